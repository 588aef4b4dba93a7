"""Add a block of points to the sums that the Levenberg-Marquardt control is told.

Call `add_costs`, `weigh_derivatives` and `add_products`, in that order.
A block has the model's values in row 0 and a row for each derivative, and is overwritten.
On a CPU it is some hundred points wide and each loop vectorises; in a GPU thread it is one
point wide. Sums of separate points add up, whichever thread, device or machine made them.
"""

import math
from typing import Any

from fastada.backends.linking import marked
from fastada.fitting.objectives.losses import (
    FOR_ERRORS,
    LINEAR,
    LOG_DENSITY,
    POISSON,
    barrier,
    is_at_edge,
    log_density,
    poisson,
    poisson_error_weight,
    robust,
    squared,
)
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import (
    GRADIENT,
    MAGNITUDE,
    NOTE,
    VALUE,
    Reals,
    Work,
    basis_at,
    curvature_at,
    equations_size,
    variables,
)

reordered = marked(reorder_sums=True)

# After what the control is told come three sums for a robust loss's covariance: the squared
# slopes, the true curvatures and those used. Then any further rows of the block, summed.
SLOPES, BENDS, WEIGHTS, FURTHER = range(4)


def sums_size(n: int, rows: int) -> int:
    """Return the number of sums for n variables, from a block with `rows` rows."""
    return equations_size(n) + FURTHER + rows - (n + 1)


@marked(inline=True)
def second_at(n: int, i: int, j: int) -> int:
    """Return where a second derivative is summed, if those are the further rows."""
    return equations_size(n) + FURTHER + i * (i + 1) // 2 + j


@marked(inline=True)
def add_costs(
    sums: Reals,
    w: Work,
    loss: int,
    scale: float,
    block: Reals,
    y: Reals,
    weights: Reals,
    count: int,
) -> None:
    """Add the costs of the first `count` points. Row 0 becomes their residuals.

    `weights` holds one over sigma, and becomes the factors for `weigh_derivatives`.
    """
    n = variables(w)
    if loss == LINEAR:
        cost, magnitude = _apply_squared(block, y, weights, count)
    elif loss == POISSON and scale == real(FOR_ERRORS):
        cost = magnitude = real(0)
        for i in range(count):
            weights[i], block[0, i] = poisson_error_weight(block[0, i], real(y[i])), real(0)
    elif loss == POISSON:
        cost, magnitude = _apply_poisson(sums, scale, block, y, weights, count)
    elif loss == LOG_DENSITY:
        cost, magnitude = _apply_log_density(block, weights, count)
    else:
        cost, magnitude = _apply_robust(
            sums[equations_size(n) :], loss, scale, block, y, weights, count
        )
    sums[VALUE] += cost
    sums[MAGNITUDE] += magnitude


@marked(inline=True, elementwise=True)
def weigh_derivatives(w: Work, block: Reals, weights: Reals, count: int) -> None:
    """Apply the weights. This may be skipped if they are all 1."""
    for row in range(1, variables(w) + 1):
        for i in range(count):
            block[row, i] *= weights[i]


@marked(inline=True)
def add_products(sums: Reals, w: Work, reorthogonalised: bool, block: Reals, count: int) -> None:
    """Add the gradient and the curvature, in the control's basis if `reorthogonalised`."""
    n = variables(w)
    # Over a triangle these loops would not unroll, and a GPU's sums would leave its registers.
    if reorthogonalised:
        for i in range(n):
            for j in range(n):
                if j < i:
                    _subtract(block, i + 1, w[basis_at(n) + i, j], j + 1, count)
    for i in range(n):
        sums[GRADIENT + i] += _dot(block, i + 1, 0, count)
        for j in range(n):
            if j <= i:
                sums[curvature_at(n, i, j)] += _dot(block, i + 1, j + 1, count)
    for row in range(n + 1, block.shape[0]):
        sums[equations_size(n) + FURTHER + row - (n + 1)] += _dot(block, row, 0, count)


@marked(inline=True)
def weight_of(sigma: float) -> float:
    """Return one over sigma, or NaN, which spoils the sums, if it is not positive."""
    inverse = real(1) / sigma
    return inverse if sigma > real(0) else real(math.nan)


@marked(reorder_sums=True, elementwise=True)
def _apply_squared(block: Reals, y: Reals, weights: Reals, count: int) -> tuple[float, float]:
    total = magnitude = real(0)
    for i in range(count):
        model = block[0, i]
        cost, weight, block[0, i] = squared(model, real(y[i]), weights[i])
        total += cost
        magnitude += (model * weight) * (model * weight)
    return total, magnitude


@reordered
def _apply_poisson(
    sums: Reals, least: float, block: Reals, y: Reals, weights: Reals, count: int
) -> tuple[float, float]:
    total = magnitude = at_edge = real(0)
    for i in range(count):
        magnitude += block[0, i]
        at_edge += real(1) if is_at_edge(block[0, i], real(y[i])) else real(0)
    for i in range(count if least == real(0) else 0):
        cost, weights[i], block[0, i] = poisson(block[0, i], real(y[i]))
        total += cost
    for i in range(count if least > real(0) else 0):
        cost, weights[i], block[0, i] = barrier(block[0, i], real(y[i]), least)
        total += cost
    sums[NOTE] -= at_edge  # If there are any, the errors need other weights.
    return total, magnitude


@marked(reorder_sums=True, elementwise=True)
def _apply_log_density(block: Reals, weights: Reals, count: int) -> tuple[float, float]:
    total = magnitude = real(0)
    for i in range(count):
        cost, weights[i], block[0, i] = log_density(block[0, i])
        total += cost
        magnitude += cost * cost
    return total, magnitude


@reordered
def _apply_robust(
    sums: Reals, loss: int, scale: float, block: Reals, y: Reals, weights: Reals, count: int
) -> tuple[float, float]:
    total = magnitude = slopes = bends = used = real(0)
    for i in range(count):
        model, plain = block[0, i], weights[i]
        residual = squared(model, real(y[i]), plain)[2]
        cost, root, residual, bend = robust(loss, scale, residual)
        weight = weights[i] = plain * root
        block[0, i] = residual
        total += cost
        magnitude += (model * weight) * (model * weight)
        slopes += (residual * root) * (residual * root)
        bends += bend
        used += root * root
    sums[SLOPES] += slopes
    sums[BENDS] += bends
    sums[WEIGHTS] += used
    return total, magnitude


@marked(inline=True, elementwise=True)
def _subtract(block: Reals, row: int, factor: float, other: int, count: int) -> None:
    for i in range(count):
        block[row, i] -= factor * block[other, i]


@marked(reorder_sums=True, inline=True, elementwise=True)
def _dot(block: Reals, a: int, b: int, count: int) -> float:
    total = real(0)
    for i in range(count):
        total += block[a, i] * block[b, i]
    return total


@marked(inline=True)
def _subtract_one(block: Reals, row: int, factor: float, other: int, count: int) -> None:
    block[row, 0] -= factor * block[other, 0]


@marked(inline=True)
def _dot_one(block: Reals, a: int, b: int, count: int) -> float:
    return block[a, 0] * block[b, 0]


#: Bindings for a block one point wide. Without them, numba-cuda-mlir keeps the sums in memory.
ONE_POINT: dict[str, Any] = {"_subtract": _subtract_one, "_dot": _dot_one}
