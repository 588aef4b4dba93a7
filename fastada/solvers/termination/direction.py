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
    match_trial,
)
from fastada.solvers.termination.taylor import (
    TESTING,
    UNRESOLVED,
    WALL,
    Taylor,
    begin_taylor,
    continue_taylor,
)

# Besides TESTING and the shapes of `taylor`:
AGAIN = -2  # The direction has changed, and is to be probed afresh.
NO_ROOM = -3  # Values alone cannot measure it within the bounds.

_PROBE, _OVERLAP, _TAYLOR = range(3)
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
    #: The share of the probe's curvature that they explain.
    explained: float
    #: Whether the probe became the matrix's newest pair.
    stored: bool
    probe: Probe
    taylor: Taylor


def begin_examination(run: Core, own: Examination, w: Work, length: float, longest: float) -> int:
    own.stage, own.stored, own.explained = _PROBE, False, 0.0
    return NO_ROOM if begin_probe(run, own.probe, w, length, longest) == CRAMPED else TESTING


def continue_examination(
    run: Core, own: Examination, basis: Basis, matrix: Matrix, w: Work, value: float, gain: float
) -> int:
    """Take one evaluation. `gain` is what the earlier directions have left to gain."""
    probe = own.probe
    if own.stage == _TAYLOR:
        return continue_taylor(run, own.taylor, probe, w, value)
    outcome = CURVED
    if own.stage == _OVERLAP:
        if value == math.inf:
            return WALL
        take_overlap(run, basis, matrix, probe, value)
    else:
        outcome, basis.measured = continue_probe(run, probe, w, value, gain), 0
        if outcome == PROBING or outcome == CRAMPED:
            return TESTING if outcome == PROBING else NO_ROOM

    if outcome == CURVED and own.orthogonalise:
        if not probe.by_values:
            overlaps_from_gradient(run, basis, matrix, w)
        elif basis.measured < basis.count * (2 if own.rounds > 1 else 1):
            own.stage = _OVERLAP
            return TESTING if place_overlap(run, basis, matrix, probe, w) else NO_ROOM
        own.explained = explained_curvature(run, basis, matrix) / abs(probe.curvature)
        cancels = own.explained > _CANCELLATION
        if cancels and own.rounds == _MAX_ROUNDS:
            return UNRESOLVED
        if cancels and not probe.by_values:
            match_trial(w, probe.length)
        if cancels or probe.by_values:
            remove_overlaps(run, basis, matrix, probe, w, own.axis)
        if cancels:
            own.rounds += 1
            return AGAIN

    own.stage, own.stored = _TAYLOR, outcome == CURVED and probe.curvature > 0.0
    if own.stored:
        if probe.by_values:
            store_by_values(run, basis, matrix, probe, w, own.pivot)
            probe.ahead.change = 0.5 * probe.curvature + probe.slope
            probe.behind.change = 0.5 * probe.curvature - probe.slope
        else:
            store_pair(run, matrix, w, False)
        basis.count = min(basis.count + 1, run.memory)
        basis.curvature[matrix.newest] = matrix.curvature[matrix.newest]
    return begin_taylor(run, own.taylor, probe, w, outcome)
