"""Implicit filtering (Nocedal and Wright, 9.6), for an objective with steps or much noise.

SQP runs on differences so long that they look past both, and then on shorter and shorter ones.
"""

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.constraints.problem import Interrupted, Problem
from fastada.optimize.constraints.projection import project
from fastada.optimize.constraints.scaling import Scales
from fastada.optimize.constraints.subproblems import solve_sequential
from fastada.optimize.constraints.termination import is_feasible
from fastada.solvers.status import CONVERGED, LIMIT, STALLED

_STENCILS = 0.5 ** np.arange(9)  # In sizes.
_MOST_SWEEPS = 5


def filter_implicitly(problem: Problem, scales: Scales, sizes: FloatArray, tol: float) -> int:
    """Lower the problem's feasible point. It has converged if a sweep gains nothing."""
    best, none = problem.point, np.zeros(len(problem.lower))
    maxfun = problem.maxfun
    problem.maxfun -= 2 * len(sizes) + 1  # These are for the answer's gradient.
    try:
        for _ in range(_MOST_SWEEPS):
            before = best.values[0]
            for stencil in _STENCILS:
                sizes = np.maximum(sizes, abs(best.x))
                with problem.looking_wide(stencil * sizes):
                    slopes = np.sqrt(problem.jacobian(best, sizes) ** 2 @ sizes**2)
                    if not 0.0 < slopes[0] < np.inf:
                        continue
                    spreads = np.where(slopes > 0.0, slopes, scales.spreads)
                    wide = Scales(stencil * sizes, stencil * spreads, stencil * slopes)
                    found, _ = solve_sequential(problem, best, wide, tol)
                found = project(problem, found, scales, none)
                is_lower = found.values[0] < best.values[0] - tol * abs(best.values[0])
                if is_lower and is_feasible(problem, found, scales):
                    problem.iterate(best := found)
            if before - best.values[0] <= max(tol, 3 * problem.errors.precision) * abs(before):
                return CONVERGED
        return STALLED
    except Interrupted as interruption:
        if interruption.status != LIMIT:
            raise
        return LIMIT
    finally:
        problem.maxfun = maxfun
