"""Locate a step, an onset or a kink, which derivatives do not see.

As the place of an edge moves, the cost jumps each time that the edge passes a point. Between
jumps a descent converges as usual, so each gap between two points has a minimum of its own.
"""

import numpy as np

from fastada.fitting.objectives.objective import LAST_EDGE
from fastada.fitting.search.attempt import (
    ORIGIN,
    Fit,
    Workspace,
    copy_row,
    is_idle,
    margin,
    place,
    probe,
    size_of,
)
from fastada.fitting.search.profiles import walk
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import DIAGONAL, TRIAL, G, X, variables

_HALVINGS = 52  # Down to rounding. Halving never steps over the next gap.
_PAIR_RATIOS = tuple(np.array([1, -1, 2, -2], "f4"))  # For a centre, then a half or a full width.
_SMOOTH_FALL = 32.0  # Halving a move cuts a smooth model's departure from its quadratic by 8.


def probe_edges(fit: Fit, space: Workspace, has_stalled: bool) -> None:
    """Scan each parameter that may place an edge. Scan idle ones in pairs too, as for a box."""
    run, w, last = space.best.runs[0], space.best.w, -1
    for i in range(variables(w)):
        idle, may_jump = is_idle(run, w, i), (run.edges >> min(i, LAST_EDGE)) & 1 != 0
        size = max(size_of(w, i), abs(space.notes[ORIGIN, i]))
        for side in range(2 if may_jump or has_stalled else 0):
            sign = real(1 - 2 * side)
            jump = _scan(fit, space, i, sign * size, i, real(0))
            if jump and may_jump:
                walk(fit, space, i, w[X, i], jump, real(2))
            for k in range(len(_PAIR_RATIOS) if idle and last >= 0 else 0):
                move = sign * min(size_of(w, last), size_of(w, i))
                _scan(fit, space, last, move, i, move * _PAIR_RATIOS[k])
        last = i if idle and may_jump else last


def _scan(fit: Fit, space: Workspace, i: int, move: float, j: int, second: float) -> float:
    """Probe ever nearer, until the cost is what its derivatives predict.

    Parameter j moves along with i. Return the shortest move of i that crossed a jump, or zero.
    """
    run, w, trial = space.best.runs[0], space.best.w, space.other.w
    value, least, slope, curvature = run.value, margin(run), w[G, i], w[DIAGONAL, i]
    jump = before = real(0)
    for _ in range(_HALVINGS):
        move, second = real(0.5) * move, real(0.5) * second
        copy_row(w, X, trial, TRIAL)
        place(trial, j, w[X, j] + second)
        place(trial, i, w[X, i] + move)
        step = trial[TRIAL, i] - w[X, i]
        bend = real(0.5) * curvature * step * step
        excess = abs(probe(fit, space) - value - slope * step - bend)
        if before > real(_SMOOTH_FALL) * max(excess, least):
            jump = real(2) * move
        if excess <= least:
            break
        before = excess
    return jump
