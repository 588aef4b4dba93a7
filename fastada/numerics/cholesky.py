"""Cholesky's method without square roots, A = L D L', a row at a time and in place.

The matrix is the block of `w` whose corner is at (`top`, `left`). L is a unit lower triangle,
and D is kept on its diagonal. The caller judges each pivot before it stores it there, and
stores zero for a variable that is to take no part.
"""

import numpy as np
from numpy.typing import NDArray

from fastada.backends.linking import marked
from fastada.numerics.scalars import real


@marked(inline=True)
def eliminate(w: NDArray[np.floating], top: int, left: int, i: int) -> None:
    """Turn row i of A, before its diagonal, into that of L. The earlier rows must be done."""
    for j in range(i):
        entry, pivot = w[top + i, left + j], w[top + j, left + j]
        for k in range(j):
            entry -= w[top + i, left + k] * w[top + k, left + k] * w[top + j, left + k]
        w[top + i, left + j] = entry / pivot if pivot > real(0) else real(0)


@marked(inline=True)
def explained(w: NDArray[np.floating], top: int, left: int, i: int) -> float:
    """Return the part of A[i, i] that the earlier rows account for. The rest is the pivot."""
    total = real(0)
    for k in range(i):
        total += w[top + i, left + k] * w[top + k, left + k] * w[top + i, left + k]
    return total
