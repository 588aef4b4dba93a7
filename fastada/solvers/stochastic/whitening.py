"""Test a mean gradient against noise that is correlated between variables.

Along a narrow valley each variable's noise is large, yet a combination of them has almost
none, and a slope there can be certain. The gradients' second moments are kept for blocks of
neighbouring variables, in the rows that the secant control uses for its pairs.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.numerics.cholesky import eliminate, explained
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
            w[FIRST_PAIR + i - first, first + k] += w[TRIAL_G, first + k] * w[TRIAL_G, i]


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
    """Leave in `mean` the part that the earlier variables do not explain. Return its z-score."""
    own, left = FIRST_PAIR + i - first, w[mean, i]
    eliminate(w, FIRST_PAIR, first, i - first)
    variance = w[own, i] - explained(w, FIRST_PAIR, first, i - first)
    for k in range(first, i):
        left -= w[own, k] * w[mean, k]
    usable = variance > 1e-12 * w[own, i] and not math.isnan(left)
    w[own, i], w[mean, i] = variance if usable else 0.0, left if usable else 0.0
    return left / math.sqrt(variance) if usable else 0.0
