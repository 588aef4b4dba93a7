"""Test a mean gradient against noise that is correlated between variables.

Along a narrow valley each variable's noise is large, yet a combination of them has almost
none, and a slope there can be certain. The gradients' second moments are kept for blocks of
neighbouring variables, in the rows that the secant control uses for its pairs.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.points import fill_row
from fastada.solvers.state import FIRST_PAIR, TRIAL_G, Core, Work

_MAX_VARIABLES = 10_000


def block_size(run: Core, w: Work) -> int:
    """Return how many variables are tested together, or 0 if there are too many to test."""
    return min(2 * run.memory, w.shape[1]) if w.shape[1] <= _MAX_VARIABLES else 0


def clear_moments(w: Work, block: int) -> None:
    for k in range(block):
        fill_row(w, FIRST_PAIR + k, 0.0)


@vector_op
def add_moments(w: Work, block: int) -> None:
    for i in lanes(w):
        first = i - i % block
        for k in range(i - first + 1):
            w[FIRST_PAIR + k, i] += w[TRIAL_G, first + k] * w[TRIAL_G, i]


@vector_op
def count_significant(w: Work, block: int, mean: int, limit: float) -> float:
    """Whiten the row `mean` by Cholesky's method, in place, and count what exceeds `limit`.

    Variables whose mean is NaN are left out.
    """
    count = 0.0
    for first in lanes(w):
        if first % block == 0:
            for i in range(first, min(first + block, w.shape[1])):
                count += 1.0 if abs(_whiten(w, first, i, mean)) > limit else 0.0
    return count


def _whiten(w: Work, first: int, i: int, mean: int) -> float:
    own = FIRST_PAIR + i - first
    variance, left = w[own, i], w[mean, i]
    for k in range(i - first):
        entry, pivot = w[FIRST_PAIR + k, i], w[FIRST_PAIR + k, first + k]
        for j in range(k):
            entry -= w[FIRST_PAIR + j, i] * w[FIRST_PAIR + j, first + k]
        entry /= pivot
        w[FIRST_PAIR + k, i] = entry
        variance -= entry * entry
        left -= entry * w[mean, first + k]
    usable = variance > 1e-12 * w[own, i] and not math.isnan(left)
    w[own, i] = math.sqrt(variance) if usable else math.inf
    w[mean, i] = left / w[own, i] if usable else 0.0
    return w[mean, i]
