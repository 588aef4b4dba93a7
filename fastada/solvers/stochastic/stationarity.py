"""Test whether fresh gradients at a point average to zero, within their standard error."""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.state import LOWER, START, TRIAL, TRIAL_G, UPPER, Core, G, Work, X
from fastada.solvers.stochastic.rows import LENGTH, MEAN, MEMORY, SUM, SUM_SQUARES
from fastada.solvers.stochastic.whitening import block_size, count_significant

DRIFTING = 0.2  # A variable that needs this share of a window to forget is still on its way.


@vector_op
def add_gradient(w: Work) -> None:
    for i in lanes(w):
        w[SUM, i] += w[TRIAL_G, i]
        w[SUM_SQUARES, i] += w[TRIAL_G, i] ** 2


@summing_op
def adopt_mean(w: Work, count: float) -> tuple[float, float]:
    """Make the trial X, with the mean gradient, and leave each one's deviation in SUM.

    Return the noise's total work over a step, and how many variables have any gradient.
    """
    work = responding = 0.0
    for i in lanes(w):
        w[X, i], w[G, i] = w[TRIAL, i], w[SUM, i] / count
        w[SUM, i] = math.sqrt(max(w[SUM_SQUARES, i] / count - w[G, i] ** 2, 0.0))
        work += w[SUM, i] * w[LENGTH, i]
        responding += 1.0 if w[SUM_SQUARES, i] > 0.0 else 0.0
    return work, responding


def is_level(run: Core, w: Work, count: int, work: float, moments: int) -> bool:
    """Test the mean of `count` gradients. `moments` is how many the second moments are over."""
    # The largest of n standard normal variables is about sqrt(2 log n).
    errors = (3.0 + math.sqrt(2.0 * math.log(w.shape[1]))) / math.sqrt(count)
    # After a short window, too few are drawn to tell a slope from noise.
    errors = errors if moments else 0.0
    if _count_sloping(w, errors, work / w.shape[1], run.tol**4) > 0.0:
        return False
    block = block_size(run, w) if moments else 0
    return not block or count_significant(w, block, SUM, errors / math.sqrt(moments)) == 0.0


def is_pinned(w: Work, i: int, tol: float) -> bool:
    """Whether a variable only dithers in its last digits, as it does when noise dies away."""
    mean, start = abs(w[MEAN, i]), abs(w[START, i])
    if start == 0.0 and mean <= w[LENGTH, i]:  # From zero to zero, it shows no size.
        start = 1.0
    size = max(mean, 1e-3 * start)
    return w[LENGTH, i] <= tol * size and w[MEMORY, i] < DRIFTING


@vector_op
def _count_sloping(w: Work, errors: float, work: float, tol: float) -> float:
    """Test each variable alone. Leave in SUM the gradient of those that can move, else NaN."""
    count = 0.0
    for i in lanes(w):
        g, length = w[G, i], w[LENGTH, i]
        room = w[X, i] - w[LOWER, i] if g > 0.0 else w[UPPER, i] - w[X, i]
        # A variable with an exact gradient is still shaken by the noise in the others.
        level = abs(g) <= errors * max(w[SUM, i], work / length)
        settled = room <= 10.0 * length or is_pinned(w, i, tol)
        count += 0.0 if level or settled else 1.0
        w[SUM, i] = math.nan if settled else g
    return count
