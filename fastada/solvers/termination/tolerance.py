"""When is a gain too small to go after? No test here depends on units."""

import math

from fastada.backends.vectors import lanes, summing_op
from fastada.solvers.lbfgs.matrix import Matrix, square_over_rates
from fastada.solvers.points import value_noise
from fastada.solvers.scaling import count_grown, count_travelled
from fastada.solvers.state import DIRECTION, FREE, SIZE, START, Core, G, Work, X

GAIN_LEFT = 0.5  # The share of `tol` that a check may find still to be gained.
_NEXT = 0.1  # The share of what is left that the next step may be, if there is no check.
_MOVING = 1e-3  # Of x. At any `tol`, such steps may be those along an asymptote.
_VANISHED = 1e-80  # Of the fall: where the step is `_MOVING`, no power below the 26th is so small.


def value_scale(run: Core) -> float:
    """Return the size that a change in the objective is small against.

    The value itself overstates it under a constant offset, and the fall so far overstates
    it after a poor start.
    """
    return min(abs(run.value), max(run.first_value - run.value, 0.0))


def journey_scale(run: Core, w: Work) -> float:
    """Return the size that errors in the objective are large against, even at a minimum of zero."""
    value, fall = abs(run.value), run.first_value - run.value
    # After a journey, a value that exceeds its fall is mostly a constant offset.
    return max(min(value, fall) if count_travelled(w) else value, 0.01 * fall)


def stiffness(matrix: Matrix, w: Work) -> float:
    """Estimate the sum of H[i, i] x[i]**2: the scale that is left when the value is zero."""
    return square_over_rates(w, X) / matrix.gamma if matrix.pairs else 0.0


def probe_height(run: Core, matrix: Matrix, w: Work, gain: float) -> float:
    """Return the change in value at which curvature is best measured.

    That is the geometric mean of the noise and the scale. If `gain` is the whole value, the
    minimum is zero, and the probes must reach past it.
    """
    noise = value_noise(run, run.value)
    height = max(math.sqrt(noise) * math.sqrt(value_scale(run)), 1e4 * noise)
    if run.differencing:  # Variables that cancel leave rounding errors of about this size.
        cancellation = run.precision * math.sqrt(abs(run.value) * stiffness(matrix, w))
        height = max(height, min(1e3 * cancellation, 1e-2 * abs(run.value)))
    # The value may have rounded to zero, or be about to, and then so would the shortest probes.
    height = max(height, (1e-100 if run.value else 1e-20) * (run.first_value - run.value))
    return (
        max(height, 100.0 * min(gain, abs(run.value))) if gain >= 0.01 * abs(run.value) else height
    )


def is_negligible(run: Core, matrix: Matrix, w: Work, gain: float, tol: float, unit: float) -> bool:
    """Whether to forgo the step in the direction, which would lower the value by `gain`.

    `unit` is the typical size of a variable at the start.
    """
    if _exceeds_absolute(run, w, gain, max(tol / run.tol, 1.0) if run.tol > 0.0 else 1.0):
        return False
    if gain <= tol * value_scale(run):
        return True
    # At a minimum of zero the gain is the whole value, so x has to tell.
    fall = run.first_value - run.value
    if not gain >= 0.01 * abs(run.value) or (gain > tol * fall and fall > abs(run.value)):
        return False
    moving, nonzero = _count_moving(w, min(tol**0.75, _MOVING), unit)
    if moving > 0.0:
        return False
    scale = stiffness(matrix, w)
    # In a * exp(k * t) with k too large, the right a only looks like zero: k is still at work.
    settled = nonzero == 0.0 or gain <= tol ** (4 / 3) * scale
    return settled and gain <= tol * max(fall, 1e-17 * scale)


def is_rough_answer(run: Core, w: Work, gain: float) -> bool:
    """SciPy's test, that a step gains under ``tol * max(|f|, 1)``, made safe in small units."""
    scale = max(value_scale(run), min(1.0, run.first_value - run.value))
    return gain <= _NEXT * run.rough_tol * scale and not _exceeds_absolute(run, w, gain, _NEXT)


def _exceeds_absolute(run: Core, w: Work, gain: float, slack: float) -> bool:
    """Whether any absolute tolerance is not met. `slack` is on the value, so its root is on x."""
    if 0.0 < slack * run.fatol < gain:
        return True
    root = math.sqrt(slack)
    return run.gtol + run.xatol > 0.0 and _count_over(w, root * run.gtol, root * run.xatol) > 0.0


@summing_op
def _count_over(w: Work, gtol: float, xatol: float) -> float:
    count = 0.0
    for i in lanes(w):
        is_steep = (gtol > 0.0) & (abs(w[G, i]) * w[FREE, i] > gtol)
        count += 1.0 if is_steep | ((xatol > 0.0) & (abs(w[DIRECTION, i]) > xatol)) else 0.0
    return count


@summing_op
def _count_moving(w: Work, tol: float, unit: float) -> tuple[float, float]:
    """Count the variables that the direction changes by more than `tol`, and those not at zero.

    A variable that tends to zero never settles relative to itself, so that is against its start.
    """
    moving = nonzero = 0.0
    for i in lanes(w):
        step, x = abs(w[DIRECTION, i]), abs(w[X, i])
        start = abs(w[START, i]) if w[START, i] != 0.0 else min(w[SIZE, i], unit)
        at_zero = step + x <= tol * start
        moving += 0.0 if (step <= tol * x) | at_zero else 1.0
        nonzero += 0.0 if at_zero else 1.0
    return moving, nonzero


def is_underflowing(run: Core, w: Work) -> bool:
    """Whether a run that has not settled is following an asymptote down to zero."""
    vanished = 0.0 < abs(run.value) < _VANISHED * min(run.first_value - run.value, 1.0)
    return vanished and count_grown(w, 4.0, 1.0) > 0.0


def is_zero(run: Core, matrix: Matrix, w: Work) -> bool:
    """Whether the value is zero, against both its start and what x can resolve."""
    fall = run.first_value - run.value
    least = (1e-16 if run.differencing else 1e-20) * fall
    return abs(run.value) <= min(1e-14 * stiffness(matrix, w), least)
