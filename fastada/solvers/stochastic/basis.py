"""The directions of the steps. Each is as long as a step along it should be.

They are the columns of a matrix B, which is dense within blocks of neighbouring variables. It
lies in the rows that the secant control uses for its pairs, and under it is a second such matrix:
the covariance of the slopes if there is a gradient, and else the inverse of B's transpose.

A bound is easy to respect only along an axis. So a variable that is near one is kept aligned.
"""

import math

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.state import FIRST_PAIR, LOWER, UPPER, Core, Work
from fastada.solvers.stochastic.rows import ALIGNED, LENGTH, SLOPE

BASIS = FIRST_PAIR  # Direction j moves variable i by w[BASIS + i % block, j].
_MAX_VARIABLES = 10_000  # With more, the work on blocks would outweigh most objectives.


@marked(inline=True)
def block_size(run: Core, w: Work) -> int:
    return min(run.memory, w.shape[1]) if w.shape[1] <= _MAX_VARIABLES else 1


@marked(inline=True)
def block_of(w: Work, i: int, block: int) -> tuple[int, int]:
    """Return the first variable of the block that holds `i`, and how many it has."""
    first = int(i) - int(i) % block
    return first, min(block, w.shape[1] - first) if block > 1 else 1


@vector_op
def begin_basis(w: Work, block: int) -> None:
    """Take the axes, with the lengths in LENGTH."""
    for i in lanes(w):
        _take_axis(w, i, block)
        w[ALIGNED, i] = 1.0


def _take_axis(w: Work, i: int, block: int) -> None:
    for k in range(2 * block):
        w[BASIS + k, i] = 0.0
    k = int(i) % block
    w[BASIS + k, i], w[BASIS + block + k, i] = w[LENGTH, i], 1.0 / w[LENGTH, i]


@marked(inline=True)
def combination(w: Work, matrix: int, block: int, i: int, row: int) -> float:
    """Return element i of the sum of the matrix's columns, each times its entry in `row`."""
    first, size = block_of(w, i, block)
    total = 0.0
    for j in range(first, first + size):
        total += w[matrix + int(i) - first, j] * w[row, j]
    return total


@vector_op
def project(w: Work, block: int, gradient: int) -> None:
    """Put the slope along each direction in SLOPE."""
    for j in lanes(w):
        first, size = block_of(w, j, block)
        total = 0.0
        for k in range(size):
            total += w[BASIS + k, j] * w[gradient, first + k]
        w[SLOPE, j] = total


@vector_op
def scale_basis(w: Work, block: int, factor: float) -> None:
    for j in lanes(w):
        w[LENGTH, j] *= factor
        for k in range(block):
            w[BASIS + k, j] *= factor


def rotate(w: Work, block: int, i: int, j: int, cos: float, sin: float) -> None:
    """Turn columns i and j of both matrices in their plane."""
    for row in range(BASIS, BASIS + 2 * block):
        a, b = w[row, i], w[row, j]
        w[row, i], w[row, j] = cos * a + sin * b, cos * b - sin * a


@vector_op
def review_bounds(w: Work, block: int, point: int, margin: float) -> None:
    """Bring LENGTH up to date, and align the variables within `margin` lengths of a bound."""
    for first in lanes(w):
        if int(first) % block == 0:
            start, size = block_of(w, first, block)
            approached = False
            for i in range(start, start + size):
                square = 0.0
                for j in range(start, start + size):
                    square += w[BASIS + i - start, j] ** 2
                w[LENGTH, i] = max(math.sqrt(square), 1e-150)
                room = min(w[point, i] - w[LOWER, i], w[UPPER, i] - w[point, i])
                near = size == 1 or room < margin * w[LENGTH, i]
                approached = approached or (near and w[ALIGNED, i] == 0.0)
                w[ALIGNED, i] = 1.0 if near else 0.0
            if approached:
                for i in range(start, start + size):
                    _take_axis(w, i, block)
