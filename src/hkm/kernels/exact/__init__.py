"""The exact reading of a network.

`graph` turns layers into `steps` on covariances, refusing through `validity` those that have none. `schedule` orders
the steps' work and gives it addresses, which `planner` writes as plain tables. `loops` runs such tables on the CPU,
with the formulas in `duals` and `rare_loops`. `recursion` joins them into a kernel, on the base in `engine`.

Some activations go through `mixtures` or `hermite`. Those of `hermite`, and the channels' `means`, are numbers for each
position of an input, which the steps in `fields` read. `masks` adds dropout, and `explicit` runs the steps of a
network with attention.

`adjoint` gives gradients for the plain networks that `chains` plans, through `chain_loops`. Any other network's are
recorded by PyTorch, from the steps of `explicit`.
"""
