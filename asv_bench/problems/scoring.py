"""Run a solver on a problem, and count its evaluations from outside."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.optimize

import fastada

from .problem import Problem


class Attempt(NamedTuple):
    name: str
    success: bool
    solved: bool
    #: Evaluations in all, and until the first that was within the tolerance of a minimum.
    evaluations: int
    reached: int | None


def solve_fastada(fun, x0, bounds, method="adadelta", **options):
    return fastada.minimize(fun, x0, method=method, jac=True, bounds=bounds, options=options)


def solve_lbfgsb(fun, x0, bounds, **options):
    with warnings.catch_warnings(action="ignore"):
        return scipy.optimize.minimize(
            fun, x0, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )


def attempt(solve, problem: Problem, **options) -> Attempt:
    values = []

    def fun(x):
        value, gradient = problem.fun(x)
        values.append(value)
        return value, gradient

    bounds = problem.bounds and scipy.optimize.Bounds(*problem.bounds)
    result = solve(fun, problem.x0, bounds, **options)
    solved = problem.solved(result.fun)
    reached = next(k for k, f in enumerate(values, 1) if problem.solved(f)) if solved else None
    return Attempt(problem.name, bool(result.success), solved, len(values), reached)


def geometric_mean_ratio(ours: list[Attempt], theirs: list[Attempt], count: str) -> float:
    """Compare a count over the problems that both solved."""
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a.solved and b.solved]
    return float(np.exp(np.mean([np.log(getattr(a, count) / getattr(b, count)) for a, b in pairs])))
