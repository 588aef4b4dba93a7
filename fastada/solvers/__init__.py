"""The solver: a state machine that is told values and gradients, and never calls anything.

Everything here is a plain function of records and a work array, for a back end to compile or
run. `machine` is the entry point. The controls `secant`, `fixed` and `stochastic.anneal` direct
the parts, each of which keeps a record of its own. docs/solver.md gives the formulas.
"""
