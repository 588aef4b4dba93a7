"""How well each series of a batch is fitted, as plain functions for any back end."""

import math
from collections.abc import Sequence

from fastada.backends.linking import marked
from fastada.fitting.many.results import Results
from fastada.fitting.many.screening import data_at, inspect_limits, is_gap, limits_at, own
from fastada.fitting.objectives.losses import LINEAR, POISSON, poisson, robust
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import Reals


def store_goodness(
    results: Results,
    row: int,
    chunk: Sequence[Reals],
    free: Sequence[int],
    loss: tuple[int, float],
    omits_nan: bool,
    parts: int,
) -> None:
    """Set a fit's reduced chi-square and R-squared, from its cost.

    A complex series is two `parts`, each with a mean of its own.
    """
    (x, y, sigma), cost = data_at(chunk, row), results[3][row]
    count, constant, length = 0, real(0), len(y) // parts
    for first in range(0, len(y), length):
        if loss[0] == LINEAR and len(sigma) == 1 and not omits_nan:  # The usual case vectorises.
            scatter = _scatter(y[first : first + length]) * _weight(sigma, 0) ** 2
            count, constant = count + length, constant + real(0.5) * scatter
            continue
        weights = total = real(0)
        for i in range(first, first + length):
            if not (omits_nan and is_gap(x, y, i)):
                weight = _weight(sigma, i) ** 2
                count, weights, total = count + 1, weights + weight, total + weight * real(y[i])
        mean = total / weights
        for i in range(first, first + length):
            if not (omits_nan and is_gap(x, y, i)):
                constant += _cost(loss[0], loss[1], mean, real(y[i]), _weight(sigma, i))
    freedom = count - inspect_limits(limits_at(chunk, row), free)[0]
    results[8][row] = real(2) * cost / real(freedom) if freedom > 0 else real(math.nan)
    results[9][row] = real(1) - cost / constant if constant > real(0) else real(math.nan)


@marked(reorder_sums=True)
def _scatter(y: Reals) -> float:
    """Return the sum of squares about the mean."""
    total = squares = real(0)
    for i in range(len(y)):
        total += real(y[i])
    mean = total / real(len(y))
    for i in range(len(y)):
        squares += (real(y[i]) - mean) * (real(y[i]) - mean)
    return squares


def _weight(sigma: Reals, i: int) -> float:
    return real(1) / real(sigma[own(sigma, i)])


def _cost(loss: int, scale: float, model: float, y: float, weight: float) -> float:
    if loss == POISSON:
        return poisson(model, y)[0]
    residual = (model - y) * weight
    return real(0.5) * residual * residual if loss == LINEAR else robust(loss, scale, residual)[0]
