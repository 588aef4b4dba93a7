"""A profile's limits by Newton's method (Venzon and Moolgavkar, 1988).

At a limit the cost has a given value, and no slope in the other parameters. Each step solves those
equations for the cost's quadratic model, so a limit usually takes one or two evaluations. That
needs a smooth minimum clear of the bounds; `profile` finds any other limit.
"""

import math

import numpy as np

from fastada.backends.entries import MATRIX, VECTOR, entry
from fastada.backends.linking import Function
from fastada.backends.tiers import tiered
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.search.descent import Descent
from fastada.numerics.cholesky import eliminate, explained
from fastada.solvers.levenberg.state import (
    FACTOR,
    GRADIENT,
    LOWER,
    NONE_HELD,
    SPARE,
    TRIAL,
    UPPER,
    VALUE,
    Work,
    curvature_at,
)

_MAX_STEPS = 8
_LAST_STEP = 0.05  # Of the distance to the limit. It leaves an error of about half its square.
_LEAST_PIVOT = 1e-9  # Of a diagonal entry.
_SKEW = 3.0  # By this factor a limit may differ from the standard error's, and be taken on trust.


def limits(objective: Objective, found: Descent, i: int, least: float, rise: float) -> list[float]:
    """Return the two values of parameter i at which the profile has risen so far, or NaN."""
    runs, w = found.attempt  # A record's bytes copy much faster than its fields.
    runs, w = np.frombuffer(bytearray(runs.tobytes()), runs.dtype), w.copy()
    (step, is_inside), at = _kernels(), found.x.item(i)
    run, variance = runs[0], found.inverse.item(i, i)
    run.ceiling, run.held, run.reorthogonalised = math.inf, NONE_HELD, 0
    reach, ends = math.sqrt(2 * rise * variance), [math.nan, math.nan]
    move, trial, small = found.inverse[i] * (reach / variance), w[TRIAL], _LAST_STEP**2 * rise
    np.subtract(found.x, move, out=trial)
    for side, sign in enumerate((-1.0, 1.0)):
        size = math.inf if is_inside(w) else math.nan
        for _ in range(_MAX_STEPS):
            if not size > small:
                break
            size = step(w, objective.sums(runs, w), i, sign, least + rise)
        if size <= small and 1 / _SKEW < sign * (trial.item(i) - at) / reach < _SKEW:
            ends[side] = trial.item(i)
            trial += 2 * move  # A profile bends the same way on the other side.
        else:
            np.add(found.x, move, out=trial)
    return ends


@tiered
def _kernels() -> tuple[Function, Function]:
    return entry(_step, (MATRIX, VECTOR, int, float, float)).call, entry(_is_inside, (MATRIX,)).call


def _step(w: Work, sums: Floats, i: int, sign: float, target: float) -> float:
    """Move the trial to the model's limit. Return half the step's squared length, or NaN."""
    n = w.shape[1]
    for j in range(n):
        for k in range(j + 1):
            w[FACTOR + j, k] = sums[curvature_at(n, j, k)]
        eliminate(w, FACTOR, 0, j)
        w[FACTOR + j, j] -= explained(w, FACTOR, 0, j)
        if not w[FACTOR + j, j] > _LEAST_PIVOT * sums[curvature_at(n, j, j)]:
            return math.nan
    # With the curvature as L D L', solve L D u = (the unit vector i), and L D t = gradient.
    for j in range(n):
        w[FACTOR + n, j] = 1.0 if j == i else 0.0
    eliminate(w, FACTOR, 0, n)
    variance = explained(w, FACTOR, 0, n)
    for j in range(n):
        w[SPARE, j], w[FACTOR + n, j] = w[FACTOR + n, j], sums[GRADIENT + j]
    eliminate(w, FACTOR, 0, n)
    rise = target - (sums[VALUE] - 0.5 * explained(w, FACTOR, 0, n))  # From the model's minimum.
    multiplier, size = sign * math.sqrt(2.0 * rise / variance), 0.0
    for j in range(n - 1, -1, -1):
        move = multiplier * w[SPARE, j] - w[FACTOR + n, j]
        size += 0.5 * w[FACTOR + j, j] * move * move
        for k in range(j + 1, n):
            move -= w[FACTOR + k, j] * w[SPARE, k]
        w[SPARE, j] = move
        w[TRIAL, j] += move
    return size if _is_inside(w) else math.nan


def _is_inside(w: Work) -> bool:
    is_inside = True
    for j in range(w.shape[1]):
        is_inside &= w[LOWER, j] < w[TRIAL, j] < w[UPPER, j]
    return is_inside
