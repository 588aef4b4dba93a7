"""Yardsticks for the objective and the variables, so that no test depends on units."""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.points import clip
from fastada.solvers.state import DIRECTION, SIZE, START, G, Run, Work, X


def value_noise(run: Run, value: float) -> float:
    """Return how far rounding, or measured noise, may have moved a value."""
    return max(run.precision * abs(value), run.noise)


def value_scale(run: Run) -> float:
    """Return the size that a change in the objective is small against.

    The value itself overstates it under a constant offset, and the fall so far overstates
    it after a poor start.
    """
    return min(abs(run.value), max(run.first_value - run.value, 0.0))


def working_scale(run: Run) -> float:
    """Like `value_scale`, but not vanishing at a minimum of zero."""
    fall = run.first_value - run.value
    return max(value_scale(run), 1e-6 * min(fall, run.stiffness), 1e-14 * run.stiffness)


def note_stiffness(run: Run, curvature: float, relative: float) -> None:
    """Raise `run.stiffness`, a lower bound on the sum of curvature times x squared.

    It is the scale that is left when the value is zero. `relative` is the squared length
    against x of a step that met `curvature`; a long step says nothing about here.
    """
    if 0.0 < relative < 1e-2 and 100.0 * run.noise < curvature < math.inf:
        run.stiffness = max(run.stiffness, curvature / relative)


@summing_op
def relative_square(w: Work, row: int) -> float:
    """Return the squared length of a row, against each variable's distance from zero."""
    total = 0.0
    for i in lanes(w):
        total += (w[row, i] / w[X, i]) ** 2 if w[row, i] != 0.0 else 0.0
    return total


def is_negligible(run: Run, w: Work, gain: float, tol: float) -> bool:
    """Whether to forgo a step along the direction that would lower the value by `gain`."""
    if gain <= tol * value_scale(run):
        return True
    # At a minimum of zero the gain is the whole value, so x has to tell.
    fall = max(run.first_value - run.value, 1e-17 * run.stiffness)
    if not 0.01 * abs(run.value) <= gain <= tol * fall:
        return False
    return count_moving(w, tol**0.75, run.zero * tol**0.75, run.unit) == 0.0


@summing_op
def count_moving(w: Work, tol: float, zero: float, unit: float) -> float:
    """Count the variables that a step along the direction would change by more than `tol`.

    Those within `zero` of zero, against their size at the start (`unit` at most, if that
    was zero), do not count.
    """
    count = 0.0
    for i in lanes(w):
        step, x = abs(w[DIRECTION, i]), abs(w[X, i])
        # A variable that tends to zero never settles relative to itself.
        start = abs(w[START, i]) if w[START, i] != 0.0 else min(w[SIZE, i], unit)
        at_zero = step + x <= zero * start
        count += 0.0 if (step <= tol * x) | at_zero else 1.0
    return count


def guess_sizes(run: Run, w: Work) -> None:
    """Take the variables' sizes from the start, as far as the gradient bears them out.

    Where x differs in size because of units, the gradient differs inversely. The slope of
    log|g| against log|x| says how much of that there is.
    """
    count, x, g, xx, xg = _log_moments(w)
    count = max(count, 1.0)
    x, g = x / count, g / count
    spread = max(xx / count - x * x, 0.0)
    power = clip(-1.5 * (xg / count - x * g) / (spread + 0.1), 0.0, 1.0)
    run.unit = math.exp(x)
    _set_sizes(w, x, g, power, 2.0 * math.sqrt(spread))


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
def _set_sizes(w: Work, mean_x: float, mean_g: float, power: float, widest: float) -> None:
    typical = math.exp(mean_x)
    for i in lanes(w):
        w[SIZE, i] = typical
        if power > 0.0 and w[X, i] != 0.0:
            w[SIZE, i] *= math.exp(power * (math.log(abs(w[X, i])) - mean_x))
        elif power > 0.0 and w[G, i] != 0.0:
            w[SIZE, i] *= math.exp(power * clip(mean_g - math.log(abs(w[G, i])), -widest, widest))


@summing_op
def count_grown(w: Work, factor: float, for_zero: float, least: float) -> float:
    """Count the variables past both `least` and `factor` times their start.

    A start of zero counts as `for_zero`, and not at all if that is zero too.
    """
    count = 0.0
    for i in lanes(w):
        start = abs(w[START, i]) if w[START, i] != 0.0 else for_zero
        count += 1.0 if (abs(w[X, i]) > max(factor * start, least)) & (start > 0.0) else 0.0
    return count
