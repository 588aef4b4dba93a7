"""Drive SQP and the solver with a record of all the functions, without returning to Python."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastada.backends.entries import MATRIX, VECTOR, Array, Entry, entry
from fastada.backends.python.intrinsics import call_at
from fastada.backends.tiers import is_plain, tiered
from fastada.inputs.arrays import FloatArray
from fastada.optimize.constraints import sequential
from fastada.optimize.constraints.lagrangian import WEIGHTS, augment
from fastada.optimize.constraints.quadratic import NUMPY_FORMS, copy, fill
from fastada.solvers import state
from fastada.solvers.machine import RUN, Machine
from fastada.solvers.records import dtype_of
from fastada.solvers.status import EVALUATE, ITERATED
from fastada.tracing.record.replay import FRAME, Frame, replayer
from fastada.tracing.record.tangents import pusher
from fastada.tracing.recording import FIRST

SEQUENTIAL_RUN = dtype_of(sequential.Run)
_JACOBIAN, _VALUES, _TRIAL = sequential.JACOBIAN, sequential.VALUES, sequential.TRIAL
_X, _GRADIENT = state.TRIAL, state.TRIAL_G
#: The addresses of the forward, reverse and tangent passes.
Passes = tuple[int, int, int]
#: The passes, their frame, and the address of the values.
Replay = tuple[Passes, Frame, int]
_REPLAY = (int,) * 3, FRAME, int
_WORK = Array(SEQUENTIAL_RUN, 1), MATRIX, MATRIX, MATRIX, (MATRIX, MATRIX, Array(np.int64, 1))


class Kernels(NamedTuple):
    passes: Passes
    advance: Entry
    augment: Entry
    jacobian: Entry
    drive_sequential: Entry
    drive_solver: Entry


@tiered
def kernels() -> Kernels:
    forms: dict[str, Any] = NUMPY_FORMS if is_plain() else {}
    return Kernels(
        (replayer().forward.address, replayer().reverse.address, pusher().address),
        entry(sequential.advance, (_WORK,), **forms),
        entry(augment, (MATRIX, VECTOR)),
        entry(jacobian, (_REPLAY, MATRIX)),
        entry(drive_sequential, (int, int, _REPLAY, _WORK, int)),
        entry(drive_solver, (int, _REPLAY, MATRIX, Array(RUN, 1), MATRIX, int)),
    )


def drive_sequential(
    advance: int, differentiate: int, replay: Replay, work: sequential.Work, budget: int
) -> int:
    """Serve requests for values, and the Jacobians that follow them. Return how many there were."""
    run, trial, m = work[0][0], work[1][_TRIAL], len(work[2])
    for count in range(budget):
        if run.request != _VALUES or not _holds(replay, trial[m:]):
            return count
        copy(m, replay[1][3][replay[2] :], trial)
        if call_at(advance, (work,)) == _JACOBIAN:
            call_at(differentiate, (replay, work[2]))
            call_at(advance, (work,))
    return budget


def drive_solver(
    solver: int,
    replay: Replay,
    table: FloatArray,
    runs: Sequence[Machine],
    w: state.Work,
    budget: int,
) -> int:
    """Minimize the augmented Lagrangian. Return EVALUATE if a guard fails or the budget ends."""
    (_, reverse, _), frame, output = replay
    for _ in range(budget):
        if not _holds(replay, w[_X]):
            break
        value = augment(table, frame[3][output:])
        fill(w.shape[1], frame[4][FIRST:], 0.0)
        copy(table.shape[1], table[WEIGHTS], frame[4][output:])
        call_at(reverse, (frame, len(frame[0]) - 1))
        copy(w.shape[1], frame[4][FIRST:], w[_GRADIENT])
        status = call_at(solver, (runs, w, value))
        if status != EVALUATE and status != ITERATED:
            return status
    return EVALUATE


def _holds(replay: Replay, x: FloatArray) -> bool:
    (forward, _, _), frame, _ = replay
    copy(len(x), x, frame[3][FIRST:])
    return call_at(forward, (frame, 0)) == len(frame[0])


def jacobian(replay: Replay, out: FloatArray) -> int:
    """Make a pass for each row or for each column, whichever are fewer."""
    (_, reverse, push), frame, output = replay
    (m, n), adjoints = out.shape, frame[4]
    if m <= n:
        for k in range(m):
            fill(n, adjoints[FIRST:], 0.0)
            adjoints[output + k] = 1.0
            call_at(reverse, (frame, len(frame[0]) - 1))
            copy(n, adjoints[FIRST:], out[k])
        return 0
    fill(len(adjoints), adjoints, 0.0)  # The tangents take their place.
    for i in range(n):
        adjoints[FIRST + i] = 1.0
        call_at(push, (frame, 0))
        for k in range(m):
            out[k, i] = adjoints[output + k]
        adjoints[FIRST + i] = 0.0
    fill(len(adjoints), adjoints, 0.0)
    return 0
