"""From the findings of a second-order check to a status."""

from fastada.solvers.lbfgs.matrix import Matrix
from fastada.solvers.points import copy_row, value_noise
from fastada.solvers.scaling import count_grown, count_travelled
from fastada.solvers.state import DIRECTION, NEWTON, Core, Work
from fastada.solvers.status import (
    CONVERGED,
    FLAT,
    NOT_FINITE,
    NOT_SMOOTH,
    STALLED,
    WRONG_GRADIENT,
)
from fastada.solvers.termination.findings import Findings
from fastada.solvers.termination.taylor import (
    BOWL,
    JUMP,
    KINK,
    PLATEAU,
    REDUNDANT,
    WALL,
    WRONG_SLOPE,
)
from fastada.solvers.termination.tolerance import (
    GAIN_LEFT,
    is_negligible,
    is_zero,
    journey_scale,
    stiffness,
    value_scale,
)

_STALLED_TOL = 3e-8  # What will do if no step helps: about the root of the precision.
_COARSEST = 1e-4  # The most noise under which a minimum can be shown, over the scale.


def is_stationary(run: Core, found: Findings, matrix: Matrix, w: Work, unit: float) -> bool:
    """Whether the Newton decrement is under the tolerance or the noise.

    This leaves the check's step in the direction.
    """
    copy_row(w, NEWTON, DIRECTION)
    hidden = found.gain <= value_noise(run, run.value) and run.tol > 0.0
    tol = GAIN_LEFT * run.tol
    return found.complete and (hidden or is_negligible(run, matrix, w, found.gain, tol, unit))


def is_near_enough(run: Core, found: Findings) -> bool:
    """Whether the decrement will do, given that no step helps."""
    allowed = max(10.0 * value_noise(run, run.value), _STALLED_TOL * value_scale(run))
    return found.complete and found.gain <= allowed


def is_swamped(run: Core, found: Findings, matrix: Matrix, w: Work, rounding: float) -> bool:
    """Whether errors are so large, against the value and its whole fall, that they hide any gain.

    That is usual in a run that starts at a minimum of zero. After a journey, it shows that the
    curvature has grown without limit, as it does when a variance collapses onto its data.
    `rounding` is what rounding x is known to change the value by.
    """
    value, fall = abs(run.value), run.first_value - run.value
    most = min(_COARSEST * max(value, fall), 10.0 * _COARSEST * journey_scale(run, w))
    swamped = max(run.noise, 1e-7 * found.height) > most
    swamped |= rounding > max(1e-6 * fall, 1e4 * run.precision * value)
    return swamped and count_travelled(w) > 0.0 and not is_zero(run, matrix, w)


def stationary_status(run: Core, found: Findings, matrix: Matrix, w: Work) -> int:
    """Return the status of a smooth point where there is nothing to gain."""
    scale = max(abs(run.value), 1e-9 * (run.first_value - run.value), stiffness(matrix, w))
    # A curved valley that leads to infinity flattens out until it passes for a minimum.
    cancels = found.shape >= REDUNDANT and run.noise > 1e4 * run.precision * abs(run.value)
    growth = 4.0 if cancels else 1e5
    runaway = (found.shape == BOWL or cancels) and count_grown(w, growth, 0.0) > 0.0
    constant = found.shape == REDUNDANT and not found.curved and not run.bounded
    if is_zero(run, matrix, w) and (found.curved or run.nit > 0 or found.shape == PLATEAU):
        return CONVERGED
    if run.noise > _COARSEST * scale:
        return STALLED
    plateau = found.shape == PLATEAU and found.gain < 0.01 * abs(run.value)  # Not one at zero.
    return FLAT if plateau or runaway or constant else CONVERGED


def stalled_status(run: Core, found: Findings, matrix: Matrix, w: Work, met_nonfinite: bool) -> int:
    """Return why no step helps, although the check did not find a minimum."""
    if found.shape == WRONG_SLOPE and not run.differencing:
        return WRONG_GRADIENT
    if is_zero(run, matrix, w):
        return CONVERGED
    if met_nonfinite or found.shape == WALL:
        return NOT_FINITE
    if found.shape == KINK or found.shape == JUMP:
        return NOT_SMOOTH
    return FLAT if found.shape == PLATEAU else STALLED
