"""The exact reading of a network.

`graph` turns layers into `steps` on covariances, refusing through `validity` those that have none. `schedule` orders
the steps' work and gives it addresses, which `planner` writes as plain tables. `loops` runs such tables on the CPU,
with the formulas in `duals`. `recursion` joins them into a kernel.
"""
