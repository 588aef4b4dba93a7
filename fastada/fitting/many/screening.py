"""Find a series in its chunk, and whether it can be fitted, as plain functions."""

import math
from collections.abc import Sequence

from fastada.backends.linking import marked
from fastada.fitting.many.results import BAD_DATA, CONSTANT, EMPTY, MASKED
from fastada.fitting.objectives.losses import POISSON
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import Reals
from fastada.solvers.status import BAD_START, EVALUATE

Triple = tuple[Reals, Reals, Reals]


@marked(inline=True)
def own(table: Reals, row: int) -> int:
    """Return the index of a row in an array that may have one for all."""
    return row if table.shape[0] > 1 else 0


@marked(inline=True)
def data_at(chunk: Sequence[Reals], row: int) -> Triple:
    x, y, sigma = chunk[0], chunk[1], chunk[2]
    return x[own(x, row)], y[own(y, row)], sigma[own(sigma, row)]


@marked(inline=True)
def limits_at(chunk: Sequence[Reals], row: int) -> Triple:
    start, lower, upper = chunk[3], chunk[4], chunk[5]
    return start[own(start, row)], lower[own(lower, row)], upper[own(upper, row)]


@marked(inline=True)
def is_gap(x: Reals, y: Reals, i: int) -> bool:
    gap = math.isnan(real(y[i]))
    for k in range(x.shape[0]):
        gap |= math.isnan(real(x[k, i]))
    return gap


def screen(
    chunk: Sequence[Reals], row: int, free: Sequence[int], loss: int, omits_nan: bool
) -> tuple[int, int]:
    """Return EVALUATE, or why the series cannot be fitted; and the points that count."""
    if not chunk[6][own(chunk[6], row)]:
        return MASKED, 0
    count, valid, varies = _inspect_data(data_at(chunk, row), loss, omits_nan)
    movable, feasible = inspect_limits(limits_at(chunk, row), free)
    if not valid:
        return BAD_DATA, count
    if count < max(movable, 1):
        return EMPTY, count
    if count > 1 and not varies:
        return CONSTANT, count
    return EVALUATE if feasible and movable else BAD_START, count


def _inspect_data(data: Triple, loss: int, omits_nan: bool) -> tuple[int, bool, bool]:
    """Return how many points count, and whether they are valid, and vary. Each loop vectorises."""
    x, y, sigma = data
    count, valid, varies, first = 0, True, False, 0
    while omits_nan and first < len(y) - 1 and is_gap(x, y, first):
        first += 1
    for i in range(len(y)):
        if not (omits_nan and is_gap(x, y, i)):
            value = real(y[i])
            valid &= math.isfinite(value) & ((loss != POISSON) | (value >= real(0)))
            varies |= value != real(y[first])
            count += 1
    for k in range(x.shape[0]):
        for i in range(len(y)):
            valid &= math.isfinite(real(x[k, i])) | (omits_nan and is_gap(x, y, i))
    for i in range(len(sigma)):
        valid &= (real(sigma[i]) > real(0)) | (omits_nan and len(sigma) > 1 and is_gap(x, y, i))
    return count, valid, varies


def inspect_limits(limits: Triple, free: Sequence[int]) -> tuple[int, bool]:
    """Return how many parameters can move, and whether the start is within the bounds."""
    start, lower, upper = limits
    movable, feasible = 0, True
    for k in range(len(start)):
        at = real(start[k])
        feasible &= math.isfinite(at) & (real(lower[k]) <= at) & (at <= real(upper[k]))
    for i in range(len(free)):
        movable += 1 if real(lower[free[i]]) < real(upper[free[i]]) else 0
    return movable, feasible
