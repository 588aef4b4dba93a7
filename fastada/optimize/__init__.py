"""Minimization with SciPy's conventions."""

from fastada.optimize import methods
from fastada.optimize.inside_njit import register_with_numba
from fastada.optimize.many import minimize_many
from fastada.optimize.single import minimize
from fastada.optimize.sums import minimize_sum

__all__ = ["methods", "minimize", "minimize_many", "minimize_sum"]

register_with_numba(minimize)
