"""The variables' sizes, as far as the start reveals them."""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.points import clip
from fastada.solvers.state import SIZE, START, G, Work, X

#: A variable's growth, and a value, beyond which the objective is taken to be unbounded below.
GROWN, SUNK = 1e60, -1e250


def guess_sizes(w: Work) -> float:
    """Take the sizes from X, as far as the gradient bears them out. Return the typical one.

    Where x differs in size because of units, the gradient differs inversely. The slope of
    log|g| against log|x| says how much of that there is.
    """
    count, x, g, xx, xg = _log_moments(w)
    count = max(count, 1.0)
    x, g = x / count, g / count
    spread = max(xx / count - x * x, 0.0)
    power = clip(-1.5 * (xg / count - x * g) / (spread + 0.1), 0.0, 1.0)
    _set_sizes(w, x, power)
    return math.exp(x)


@vector_op
def _log_moments(w: Work) -> tuple[float, float, float, float, float]:
    count = x = g = xx = xg = 0.0
    for i in lanes(w):
        if w[X, i] != 0.0 and w[G, i] != 0.0:
            log_x, log_g = math.log(abs(w[X, i])), math.log(abs(w[G, i]))
            count += 1.0
            x += log_x
            g += log_g
            xx += log_x * log_x
            xg += log_x * log_g
    return count, x, g, xx, xg


@vector_op
def _set_sizes(w: Work, mean_x: float, power: float) -> None:
    typical = math.exp(mean_x)
    for i in lanes(w):
        w[SIZE, i] = typical
        if power > 0.0 and w[X, i] != 0.0:
            w[SIZE, i] *= math.exp(power * (math.log(abs(w[X, i])) - mean_x))


def is_unbounded(w: Work) -> bool:
    """Whether a variable has grown beyond any use."""
    return count_grown(w, GROWN, 1.0) > 0.0


@summing_op
def count_travelled(w: Work) -> float:
    """Count the variables that have moved by half their start, or by a half from zero."""
    count = 0.0
    for i in lanes(w):
        # A run that starts from an earlier answer has its zeros only nearly.
        start = max(abs(w[START, i]), 1e-3) if w[START, i] != 0.0 else 1.0
        count += 1.0 if abs(w[X, i] - w[START, i]) > 0.5 * start else 0.0
    return count


@summing_op
def count_grown(w: Work, factor: float, for_zero: float) -> float:
    """Count the variables past both `factor` and `factor` times their start.

    A start of zero counts as `for_zero`, and not at all if that is zero too.
    """
    count = 0.0
    for i in lanes(w):
        start = abs(w[START, i]) if w[START, i] != 0.0 else for_zero
        count += 1.0 if (abs(w[X, i]) > factor * max(start, 1.0)) & (start > 0.0) else 0.0
    return count
