"""Turn the basis until the noise in the slopes along its directions is uncorrelated.

The rule then runs in the eigenbasis of the gradients' covariance, as Adam does in SOAP (Vyas et
al., 2024). A rotation leaves the covariance of the steps, B B', as it was.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.state import Work
from fastada.solvers.stochastic.basis import BASIS, block_of, rotate
from fastada.solvers.stochastic.rows import ALIGNED, SLOPE, SLOPES

_SIGNIFICANT = 4.5  # A squared correlation, times the number of gradients, that is not chance.
_CYCLES = 3


@vector_op
def add_products(w: Work, block: int, keep: bool) -> None:
    """Add the products of the slopes to their sums so far, or unless `keep`, to zero."""
    for j in lanes(w):
        first, size = block_of(w, j, block)
        for k in range(size):
            total = w[BASIS + block + k, j] if keep else 0.0
            w[BASIS + block + k, j] = total + w[SLOPE, first + k] * w[SLOPE, j]


@vector_op
def whiten(w: Work, block: int, count: float, factors: int) -> None:
    """Diagonalise the covariance by Jacobi's method. The directions have grown by `factors`."""
    # With many blocks, most of the correlation lies outside them, and chance has more tries.
    chance = _SIGNIFICANT * (1.0 + math.log(w.shape[1] / block)) / count
    for lane in lanes(w):
        if lane % block == 0:
            first, size = block_of(w, lane, block)
            top = BASIS + block - first  # The covariance of i and j is w[top + i, j].
            for i in range(first, first + size):
                for j in range(first, first + size):
                    centred = w[top + i, j] - w[SLOPES, i] * w[SLOPES, j] / count
                    w[top + i, j] = centred * w[factors, i] * w[factors, j]
            for _ in range(_CYCLES):
                for i in range(first, first + size):
                    for j in range(first, i):
                        least = chance * abs(w[top + i, i] * w[top + j, j])
                        if w[top + i, j] ** 2 > least and w[ALIGNED, i] + w[ALIGNED, j] == 0.0:
                            _decorrelate(w, block, i, j)


def _decorrelate(w: Work, block: int, i: int, j: int) -> None:
    first, size = block_of(w, i, block)
    top = BASIS + block - first
    twice, gap = 2.0 * w[top + i, j], w[top + i, i] - w[top + j, j]
    tan = twice / (gap + math.copysign(math.hypot(gap, twice), gap))
    cos = 1.0 / math.sqrt(1.0 + tan * tan)
    rotate(w, block, i, j, cos, cos * tan)
    for k in range(first, first + size):
        a, b = w[top + i, k], w[top + j, k]
        w[top + i, k], w[top + j, k] = cos * (a + tan * b), cos * (b - tan * a)
