"""The Newton steps that follow a sound check, and finish the run.

The check's findings stand for as long as the steps converge as Newton's do, each leaving a
tenth of the gain or less. On an asymptote, or towards an inflection, they leave a fifth or more.
"""

from fastada.solvers.lbfgs.matrix import Matrix
from fastada.solvers.points import value_noise
from fastada.solvers.state import Core, Work
from fastada.solvers.termination.findings import Findings
from fastada.solvers.termination.taylor import PARABOLA, REDUNDANT
from fastada.solvers.termination.tolerance import GAIN_LEFT, is_negligible, stiffness, value_scale

# The check no longer stands; the step in the direction is to be taken; this is the minimum.
LAPSED, STEP, DONE = range(3)

_CONTRACTION = 0.1


class Newton:
    #: What the step under way should gain, or zero if no check stands, and the value before it.
    promised: float
    before: float
    #: Whether that gain is negligible, so that the step is only for digits of x.
    closing: bool


def promise(run: Core, own: Newton, gain: float, closing: bool) -> None:
    own.promised, own.before, own.closing = gain, run.value, closing


def follow_newton(
    run: Core, own: Newton, found: Findings, matrix: Matrix, w: Work, gain: float, unit: float
) -> int:
    """Judge the step just taken, after which the matrix predicts `gain`."""
    value, fall = abs(run.value), own.before - run.value + 4.0 * value_noise(run, run.value)
    contracted = gain <= _CONTRACTION * own.promised and fall >= 0.5 * own.promised
    # What was level at the check's height need not be so against a far smaller value.
    plunged = found.shape == REDUNDANT and 0.0 < value < 1e-12 * found.height
    if plunged or (found.shape >= REDUNDANT and 100.0 * gain < value < found.height):
        own.closing = contracted = False
    tol = GAIN_LEFT * run.tol
    if (contracted or own.closing) and is_negligible(run, matrix, w, gain, tol, unit):
        # A minimum that is tiny, but not zero, needs more steps than x alone shows.
        tiny = 1e-6 * value < gain <= 0.3 * own.promised and found.shape == PARABOLA
        paying = tiny or gain <= 1e-3 * own.promised or not own.closing
        return close(run, own, matrix, w, gain) if paying else DONE
    promise(run, own, gain if contracted else 0.0, False)
    return STEP if contracted else LAPSED


def close(run: Core, own: Newton, matrix: Matrix, w: Work, gain: float) -> int:
    """Allow one try at a step whose gain is negligible, if it would add digits to x."""
    least = 1e-14 * value_scale(run)
    if gain >= 0.01 * abs(run.value):
        least = max(1e-80 * (run.first_value - run.value), 1e-29 * stiffness(matrix, w))
    if not gain > max(least, value_noise(run, run.value) if run.differencing else 0.0):
        return DONE
    promise(run, own, gain, True)
    return STEP
