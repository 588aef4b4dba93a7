"""Work through the rows of `minimize_many` with one record, whose inputs are a row's arguments."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.pacing import budgets
from fastada.backends.cpu.threads import share_rows
from fastada.backends.entries import MATRIX, VECTOR, Array, Entry, entry
from fastada.backends.python.intrinsics import call_at
from fastada.backends.tiers import is_plain, tiered
from fastada.inputs.arrays import FloatArray
from fastada.optimize.kernels import cpu_solver
from fastada.optimize.many.batch import Batch, Progress
from fastada.optimize.replay import LINKS, UNCOVERED, Links, driver, links
from fastada.optimize.session import Session
from fastada.optimize.traced import DOUBTFUL, evaluate_trial, solve_traced
from fastada.solvers.machine import RUN, Machine
from fastada.solvers.rows import Results, load_row, store_row
from fastada.solvers.state import Work
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE, ITERATED, NOISY
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.function import TracedFunction
from fastada.tracing.record.replay import FRAME, Frame
from fastada.tracing.recording import FIRST, Signature, may_wrap

_CHECKED_ROWS = 8  # At which the real function is compared, at the start and at the answer.
_MOST_NUMBERS = 2**17  # In the arguments of the rows that a thread takes at a time.
_SLICE = 32  # The evaluations between looks at the budget.


def solve_by_tracing(batch: Batch, progress: Progress) -> None:
    """Solve the rows that are waiting. Raise `Untraceable`, with none solved, if none can be."""
    if any(array.dtype.kind not in "biuf" for array in batch.batched):
        raise Untraceable("batched_args holds something other than real numbers")
    function = TracedFunction(Signature(batch.objective.fun, batch.objective.args), is_reused=True)
    rows = np.flatnonzero(batch.status == EVALUATE)
    if not rows.size:
        return
    sample = rows[np.unique(np.linspace(0, rows.size - 1, _CHECKED_ROWS).astype(int))]
    _check_starts(batch, function, sample)
    is_compiled = function.compiled_recording(batch.row(sample[0])) is not None
    if is_compiled and not (is_plain() or batch.settings.varies(batch.settings.control)):
        _solve_compiled(batch, function, rows, progress)
        _check_answers(batch, function, sample, rows)
        progress = _ignore
    for row in map(int, np.flatnonzero(batch.status == EVALUATE)):
        session = batch.new_session(row, True)
        try:
            status, reason = solve_traced(session, function, batch.row(row))
        except Exception as error:
            batch.fail(row, error)
        else:
            batch.finish(row, session, status)
            batch.reason = batch.reason or (reason if status == CONVERGED else None)
        progress(1)


def _ignore(count: int) -> None:
    pass


def _check_starts(batch: Batch, function: TracedFunction, sample: NDArray[np.intp]) -> None:
    for row in sample:
        x, doubt = batch.point(batch.starts[row], row), None
        function.bounds = batch.bounds_of(row)
        try:
            function.prepare(x, batch.row(row))
        except Untraceable as error:  # It may be this row's data that is at fault.
            doubt = error
            continue
        if not function.is_replayed_alone:
            return
        function.confirm(x, batch.row(row))
    if doubt and not function.recordings:
        raise doubt


def _check_answers(
    batch: Batch, function: TracedFunction, sample: NDArray[np.intp], rows: NDArray[np.intp]
) -> None:
    """Leave waiting the rows that need differences, or a control with other steps."""
    again = rows[np.isin(batch.status[rows], [*DOUBTFUL, BAD_START, NOISY, EVALUATE])]
    try:
        for row in np.setdiff1d(sample, again):
            function.bounds = batch.bounds_of(row)
            function.confirm(
                batch.point(batch.answers.x[row], row), batch.row(row), batch.answers.fun[row]
            )
        suspects = np.setdiff1d(rows[_is_suspect(batch)[rows]], again)
        again = np.append(again, [r for r in suspects if _differs(batch, function, r)]).astype(int)
    except Untraceable:
        again = rows
        raise
    finally:
        batch.status[again] = EVALUATE


def _is_suspect(batch: Batch) -> NDArray[np.bool_]:
    """Mark the rows on which the real function might differ, though it does not on the others."""
    marks = np.full(len(batch.starts), any(map(may_wrap, batch.batched)))
    for array in batch.batched:
        marks |= ~np.isfinite(array.sum(tuple(range(1, array.ndim))))
    return marks


def _differs(batch: Batch, function: TracedFunction, row: int) -> bool:
    x = batch.answers.x[row].view(batch.starts.dtype).reshape(batch.starts.shape[1:])
    with suppress(Exception):
        return not math.isclose(function.real(x, batch.row(row)), batch.answers.fun[row])
    return True


def _solve_compiled(
    batch: Batch, function: TracedFunction, rows: NDArray[np.intp], progress: Progress
) -> None:
    settings, size, template = (
        batch.settings,
        batch.size,
        batch.new_run(batch.settings.control, True),
    )
    solver = cpu_solver(settings.rule(settings.control), settings.control)
    solve, drive = row_solver().call, driver().address
    width = sum(array[0].size for array in batch.batched)

    def work_through(shares: Iterator[range]) -> Iterator[int]:
        own, session = function.copy(), batch.new_session(rows[0], True)
        runs, w = session.runs, session.work
        cursor, pace = np.zeros(2, np.int64), budgets()
        budget = next(pace)
        for share in shares:
            chosen, cursor[:] = rows[share.start : share.stop], 0
            parts = [array[chosen].reshape(len(chosen), -1) for array in batch.batched]
            inputs = np.concatenate([np.empty((len(chosen), 0)), *parts], 1)
            sides = batch.lower[chosen], batch.upper[chosen]
            while (done := cursor[0]) < len(chosen):
                recording = own.compiled_recording(())
                if recording is None:
                    return  # Side effects have shown up, so the rest wait for Python's loop.
                linked, frame = links(solver.address, recording), recording.program.frame
                problems = chosen, inputs, *sides, tuple(batch.answers)
                status = solve(drive, linked, frame, template, runs, w, problems, cursor, budget)
                if status == UNCOVERED:
                    row = int(chosen[cursor[0]])
                    status = _step_in_python(batch, own, session, row)
                    if status != EVALUATE:
                        cursor[:] = cursor[0] + 1, 0
                elif cursor[0] < len(chosen):
                    budget = next(pace)
                yield int(cursor[0] - done)

    share_rows(work_through, rows.size, progress, longest=max(_MOST_NUMBERS // (width + size), 1))


def _step_in_python(batch: Batch, function: TracedFunction, session: Session, row: int) -> int:
    """Evaluate until compiled code can go on. Return EVALUATE, or else the row is over for now."""
    status, function.bounds = UNCOVERED, batch.bounds_of(row)
    try:
        while status == UNCOVERED:
            value = evaluate_trial(function, batch.row(row), session)
            status = session.solver.advance(session.runs, session.work, value)
            if status in (EVALUATE, ITERATED):
                status = EVALUATE if function.compiled_recording(()) else UNCOVERED
    except Exception:  # The loop in Python meets it again, and knows what to do.
        return BAD_START
    if status != EVALUATE:
        batch.finish(row, session, status)
    return status


#: Some rows, with their inputs and their lower and upper bounds; then all the rows' answers.
Problems = tuple[NDArray[np.intp], FloatArray, FloatArray, FloatArray, Results]


@tiered
def row_solver() -> Entry:
    driver()
    runs, integers = Array(RUN, 1), Array(np.int64, 1)
    problems = integers, *[MATRIX] * 3, (MATRIX, MATRIX, VECTOR, Array(np.int64, 2))
    return entry(solve_rows, (int, LINKS, FRAME, runs, runs, MATRIX, problems, integers, int))


def solve_rows(
    drive: int,
    linked: Links,
    frame: Frame,
    template: Sequence[Machine],
    runs: list[Machine],
    w: Work,
    problems: Problems,
    cursor: NDArray[np.intp],
    budget: int,
) -> int:
    """Spend `budget` slices. `cursor` is the place among the rows, and 1 if that row is begun."""
    rows, inputs, lower, upper, answers = problems
    values = frame[3][FIRST + w.shape[1] :]
    for _ in range(budget):
        at = cursor[0]
        if at == len(rows):
            break
        if not cursor[1]:
            runs[0], cursor[1] = template[0], 1
            load_row(w, answers[0][rows[at] :], lower[at:], upper[at:], 0)
        for i in range(inputs.shape[1]):
            values[i] = inputs[at, i]
        status = call_at(drive, (linked, frame, runs, w, _SLICE))
        if status == UNCOVERED:
            return UNCOVERED
        if status != EVALUATE:
            store_row(runs[0], w, status, answers, rows[at])
            cursor[0], cursor[1] = at + 1, 0
    return EVALUATE
