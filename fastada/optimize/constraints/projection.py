"""Move on to the active constraints by Newton's shortest steps (Nocedal and Wright, 18.7)."""

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import lsmr

from fastada.inputs.arrays import FloatArray
from fastada.numerics.scalars import EPS
from fastada.optimize.constraints.problem import Point, Problem
from fastada.optimize.constraints.reading import Matrix
from fastada.optimize.constraints.scaling import Scales

_MOST_STEPS = 10
_ROUNDING = 2  # In units of the last place of a row's terms.


def project(problem: Problem, point: Point, scales: Scales, multipliers: FloatArray) -> Point:
    """Return a point near by at which the rows that are violated, or have multipliers, hold.

    If there is none, return the nearest to that. Variables that are at their bounds stay there.
    """
    (lower, upper), spreads = problem.bounds, scales.spreads
    pinned = np.where(multipliers > 0.0, problem.lower, problem.upper)
    floor = np.where(multipliers, pinned, problem.lower)
    ceiling = np.where(multipliers, pinned, problem.upper)
    is_held, best, least = (multipliers != 0.0) | (floor == ceiling), point, np.inf
    is_cut = False
    for _ in range(_MOST_STEPS):
        x, values = point
        errors = np.minimum(np.maximum(values, floor), ceiling) - values
        if (error := np.abs(errors / spreads).max()) < least:
            best, least = point, error
        elif not (is_cut and error < np.inf):  # After a bound has cut a step, the next may gain.
            break
        jacobian = problem.jacobian(point, scales.sizes)
        terms = abs(jacobian) @ abs(x) + EPS * spreads
        if (abs(errors) <= _ROUNDING * problem.errors.rows * terms).all():
            break
        is_held |= errors != 0.0
        rows, sizes = is_held.nonzero()[0], scales.sizes * ((lower < x) & (x < upper))
        block = jacobian[rows] * sizes / spreads[rows, None]
        if not np.isfinite(block.sum()):
            break
        step = _shortest(block, errors[rows] / spreads[rows], problem.errors.resolution)
        target = x + sizes * step
        point = problem.at(np.minimum(np.maximum(target, lower), upper))
        is_cut = bool(np.count_nonzero(point.x != target))
    return best


def _shortest(matrix: Matrix, errors: FloatArray, resolution: float) -> FloatArray:
    if issparse(matrix):
        return lsmr(matrix, errors, atol=1e-10, btol=1e-10, maxiter=10 * len(errors))[0]
    return np.linalg.lstsq(matrix, errors, resolution)[0]
