"""Minimization of a mean over the rows of data."""

from fastada.optimize.sums.interface import minimize_sum

__all__ = ["minimize_sum"]
