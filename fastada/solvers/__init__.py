"""The solver: a state machine that is told values and gradients, and never calls anything.

Everything here is a plain function of a `Run` record and a `Work` array, for a back end to
compile or run. `machine` holds the entry points.
"""
