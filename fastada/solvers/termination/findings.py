"""What a second-order check finds: the Newton step, its gain, and the worst shape."""

from fastada.solvers.lbfgs.matrix import Matrix, step_row
from fastada.solvers.points import combine, copy_row, fill_row
from fastada.solvers.state import DIRECTION, NEWTON, Work
from fastada.solvers.termination.direction import Examination
from fastada.solvers.termination.taylor import BOWL, PARABOLA, PLATEAU, REDUNDANT

_OFF_CENTRE = 0.2  # A slope, over the curvature. With one side level, it is a half.


class Findings:
    #: Whether every stage ran to its end.
    complete: bool
    #: The worst shape that was met, and whether any direction was curved.
    shape: int
    curved: bool
    #: The slope of the step in the row NEWTON, and what it should gain: the Newton decrement.
    slope: float
    gain: float
    #: The curvature that probes aim at.
    height: float


def clear_findings(found: Findings, w: Work, height: float) -> None:
    found.complete, found.curved, found.shape = True, False, PARABOLA
    found.slope, found.gain, found.height = 0.0, 0.0, height
    fill_row(w, NEWTON, 0.0)


def add_to_step(
    found: Findings, exam: Examination, matrix: Matrix, w: Work, slope: float, shape: int
) -> None:
    """Minimize along the newest pair. Over conjugate steps, these sum to the Newton step."""
    if shape == REDUNDANT:
        return
    probe, curvature = exam.probe, matrix.curvature[matrix.newest]
    combine(w, NEWTON, 1.0, -slope / curvature, step_row(matrix.newest))
    gain = 0.5 * slope * (slope / curvature)
    found.slope -= 2.0 * gain
    if shape == PLATEAU:
        gain = max(-exam.taylor.change, 0.0)
    elif shape == BOWL and probe.by_values and exam.rounds == 0:
        # A wall on one side of an axis may be a kink, so that is no place to stop.
        gain = max(gain, 100.0 * found.height) if abs(slope) > _OFF_CENTRE * curvature else gain
    found.gain += gain


def follow_descent(found: Findings, w: Work, length: float, change: float) -> None:
    """In place of the Newton step, offer one along the direction that was seen to go down."""
    found.complete = False
    # Beside a far larger gain, it may be a redundant direction that rounding has tilted.
    if found.gain <= -1e3 * change:
        copy_row(w, DIRECTION, NEWTON)
        combine(w, NEWTON, length, 0.0, DIRECTION)
        found.slope, found.gain = change, -change
