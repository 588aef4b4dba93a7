"""Examine one direction: probe it, make it conjugate, store its pair, and test its shape."""

import math

from fastada.solvers.lbfgs.matrix import Matrix, store_pair
from fastada.solvers.state import Core, Work
from fastada.solvers.termination.conjugation import (
    Basis,
    explained_curvature,
    overlaps_from_gradient,
    place_overlap,
    remove_overlaps,
    store_by_values,
    take_overlap,
)
from fastada.solvers.termination.probe import (
    CRAMPED,
    CURVED,
    PROBING,
    Probe,
    begin_probe,
    continue_probe,
)
from fastada.solvers.termination.taylor import (
    BOWL,
    DESCENT,
    KINK,
    PARABOLA,
    PLATEAU,
    REDUNDANT,
    TESTING,
    UNRESOLVED,
    WALL,
    Taylor,
    begin_taylor,
    continue_taylor,
    is_far,
    is_parabola,
)
from fastada.solvers.termination.walls import Walls, begin_walls, continue_walls

# Besides TESTING and the shapes of `taylor`:
AGAIN = -2  # The direction has changed, and is to be probed afresh.
NO_ROOM = -3  # Values alone cannot measure it within the bounds.

_PROBE, _OVERLAP, _TAYLOR, _WALLS = range(4)
# If overlaps explain more of a curvature than this, too few digits of the rest are left.
_CANCELLATION = 0.75
_MAX_ROUNDS = 5


class Examination:
    stage: int
    #: The axis that the direction set out along, or -1, and a variable that it is sure to move.
    axis: int
    pivot: int
    #: Whether overlaps are measured, and how often they have sent the probe back.
    orthogonalise: bool
    rounds: int
    #: Whether the probe became the matrix's newest pair.
    stored: bool
    probe: Probe
    taylor: Taylor
    walls: Walls


def begin_examination(run: Core, own: Examination, w: Work, length: float, longest: float) -> int:
    own.stage, own.stored = _PROBE, False
    return NO_ROOM if begin_probe(run, own.probe, w, length, longest) == CRAMPED else TESTING


def continue_examination(
    run: Core, own: Examination, basis: Basis, matrix: Matrix, w: Work, value: float, gain: float
) -> int:
    """Take one evaluation. `gain` is what the earlier directions have left to gain."""
    if own.stage == _WALLS:
        shape = continue_walls(run, own.walls, own.probe, w, value)
        own.taylor.change = own.walls.change if shape == PLATEAU else own.taylor.change
        return shape
    shape = _find_shape(run, own, basis, matrix, w, value, gain)
    if PARABOLA <= shape <= BOWL or shape == KINK:
        own.stage = _WALLS
        return begin_walls(run, own.walls, own.probe, w, shape)
    return shape


def _find_shape(
    run: Core, own: Examination, basis: Basis, matrix: Matrix, w: Work, value: float, gain: float
) -> int:
    probe, taylor = own.probe, own.taylor
    if own.stage == _OVERLAP:
        if value == math.inf:
            return WALL
        take_overlap(run, basis, matrix, probe, value)
    elif own.stage == _TAYLOR:
        shape = continue_taylor(run, taylor, probe, w, value)
        if shape != PARABOLA:
            if probe.by_values and BOWL <= shape < DESCENT:
                _store(run, own, basis, matrix, w)
            return shape
    else:
        outcome, basis.measured = continue_probe(run, probe, w, value, gain), 0
        if outcome in (PROBING, CRAMPED):
            return TESTING if outcome == PROBING else NO_ROOM
        if probe.by_values or outcome != CURVED or not is_parabola(probe):
            if outcome == CURVED and not probe.by_values:
                _store(run, own, basis, matrix, w)
            own.stage = _TAYLOR
            return begin_taylor(run, taylor, probe, w, outcome)

    # An error in conjugacy makes a parabola, so only those need their overlaps.
    if probe.by_values:
        bends = abs(taylor.inner_curvature - probe.curvature) > 0.05 * probe.curvature
        if basis.measured < basis.count * (2 if bends else 1):
            own.stage = _OVERLAP
            return TESTING if place_overlap(run, basis, matrix, probe, w) else NO_ROOM
    elif own.orthogonalise:
        overlaps_from_gradient(run, basis, matrix, w)
    if own.orthogonalise:
        cancels = explained_curvature(run, basis, matrix) > _CANCELLATION * probe.curvature
        if cancels and own.rounds == _MAX_ROUNDS:
            return REDUNDANT if is_far(probe) else UNRESOLVED
        if cancels or probe.by_values:
            remove_overlaps(run, basis, matrix, probe, w, own.axis)
        if cancels:
            own.rounds += 1
            return AGAIN
    _store(run, own, basis, matrix, w)
    return PARABOLA


def _store(run: Core, own: Examination, basis: Basis, matrix: Matrix, w: Work) -> None:
    own.stored = own.probe.curvature > 0.0
    if own.stored:
        if own.probe.by_values:
            store_by_values(run, basis, matrix, own.probe, w, own.pivot)
        else:
            store_pair(run, matrix, w, False, 1.0)
        basis.count = min(basis.count + 1, run.memory)
        basis.curvature[matrix.newest] = matrix.curvature[matrix.newest]
