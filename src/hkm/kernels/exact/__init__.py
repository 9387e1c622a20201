"""The exact reading of a network.

`graph` turns layers into steps on covariances, refusing through `validity` those that have none. `planner` orders
the steps' work and gives it addresses, as plain tables. `loops` runs such tables on the CPU, with the formulas in
`duals`. `recursion` joins them into a kernel.
"""
