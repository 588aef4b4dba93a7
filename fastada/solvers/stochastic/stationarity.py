"""Test whether fresh slopes at a point average to zero, within their standard error.

Along a narrow valley each variable's noise is large, yet a combination of them has almost none,
and a slope there can be certain. So the test is made along the directions of the basis.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.state import LOWER, START, UPPER, Work
from fastada.solvers.stochastic.rows import ALIGNED, LENGTH, MEAN, SLOPE, SLOPE_SQUARES, SLOPES

_PINNED = 1e-8


@vector_op
def add_slopes(w: Work) -> None:
    for j in lanes(w):
        w[SLOPES, j] += w[SLOPE, j]
        w[SLOPE_SQUARES, j] += w[SLOPE, j] ** 2


@summing_op
def count_loose(w: Work, tol: float) -> float:
    """Count the variables that do more than dither in their last digits."""
    count = 0.0
    for i in lanes(w):
        count += 0.0 if _is_pinned(w, i, tol) or w[LOWER, i] == w[UPPER, i] else 1.0
    return count


def _is_pinned(w: Work, i: int, tol: float) -> bool:
    mean, start = abs(w[MEAN, i]), abs(w[START, i])
    if start == 0.0 and mean <= w[LENGTH, i]:  # From zero to zero, it shows no size.
        start = 1.0
    return w[LENGTH, i] <= min(tol**4, _PINNED) * max(mean, 1e-3 * start)


def _deviation(w: Work, j: int, count: float) -> float:
    return math.sqrt(max(w[SLOPE_SQUARES, j] / count - (w[SLOPES, j] / count) ** 2, 0.0))


@summing_op
def sum_deviations(w: Work, count: float) -> tuple[float, float]:
    """Return the noise's total work over a step, and how many directions have any slope."""
    work = responding = 0.0
    for j in lanes(w):
        work += _deviation(w, j, count)
        responding += 1.0 if w[SLOPE_SQUARES, j] > 0.0 else 0.0
    return work, responding


def standard_errors(w: Work, count: float) -> float:
    """Return the share of their deviation that the mean of `count` slopes may be, by chance."""
    # The largest of n standard normal variables is about sqrt(2 log n).
    return (3.0 + math.sqrt(2.0 * math.log(w.shape[1]))) / math.sqrt(count)


@vector_op
def count_sloping(
    w: Work, count: float, share: float, work: float, margin: float, tol: float
) -> float:
    """Count the directions whose mean slope exceeds `share` of their noise, or of the mean `work`.

    One that leads to a bound within `margin` lengths does not count.
    """
    sloping = 0.0
    for j in lanes(w):
        slope = w[SLOPES, j] / count
        room = w[MEAN, j] - w[LOWER, j] if slope > 0.0 else w[UPPER, j] - w[MEAN, j]
        # A direction with an exact slope is still shaken by the noise in the others.
        level = abs(slope) <= share * max(_deviation(w, j, count), work)
        settled = w[ALIGNED, j] and (room <= margin * w[LENGTH, j] or _is_pinned(w, j, tol))
        sloping += 0.0 if level or settled else 1.0
    return sloping
