"""A model that works on its arrays as a whole, replayed from its record inside the fits' kernel.

The kernel's sweep asks a function for the model at a block of points. Here that function replays
the record once for each trial, and the sweep's x is the numbers of the points. So a convolution
sees its whole grid whichever points are left out.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from fastada.backends.entries import entry
from fastada.backends.python.intrinsics import array_at, call_at
from fastada.backends.tiers import tiered
from fastada.fitting.data.observations import read_observations
from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats, clean, is_finite
from fastada.fitting.many.job import Job
from fastada.fitting.many.results import Results
from fastada.fitting.many.stack import Stack, Table
from fastada.fitting.objectives.objective import work_space
from fastada.fitting.objectives.stored import has_lone_step
from fastada.fitting.objectives.sums import sums_size
from fastada.solvers.status import CONVERGED
from fastada.tracing import Untraceable
from fastada.tracing.elementwise.interpreter import FILL, REGISTERS, copy
from fastada.tracing.record.tangents import pusher
from fastada.tracing.recording import FIRST, Signature
from fastada.tracing.sandbox.objects import Adapted
from fastada.tracing.vector import TracedVector

_CONFIRMED = 8


class RecordedModel:
    """Takes the place of a `Summand`. Raises `Untraceable`."""

    def __init__(self, job: Job) -> None:
        stack, x = job.stack, _whole_x(job.stack)
        self._function = TracedVector(Signature(Adapted(_spread, job.model), (x,)), is_reused=True)
        self._free, self._loss, self._points = stack.free, job.options.loss, stack.points
        start = self._traced_start(stack)
        self._recording = self._function.recordings[0]
        self._confirm(start)
        if self._recording.record.leaves_kernel or self._recording.record.holds_here_only:
            raise self._function.doubt("calls NumPy or SciPy for a transform or a factorisation")
        numbers = Table("xdata", np.arange(stack.points, dtype=float), stack.shape, (stack.points,))
        tables = stack.tables._replace(x=numbers)
        #: The fits, with the points' numbers for x.
        self.stack = Stack(stack.shape, tables, None, stack.free, stack.omits_given_nan)

    def _traced_start(self, stack: Stack) -> Floats:
        """Trace at the first of a few fits' starts at which the model is defined."""
        table, doubt = stack.tables.start, self._function.doubt("has no finite start")
        count = 1 if table.is_shared else stack.count
        for row in range(0, count, -(-count // _CONFIRMED) or 1):
            if is_finite(start := clean(table.floats(row, row + 1)[0])):
                try:
                    self._function.evaluate(start)
                    return start
                except Untraceable as error:
                    doubt = error
                except Exception:  # The fits meet the model's own error again.
                    continue
        raise doubt

    def _confirm(self, parameters: Floats) -> None:
        function = self._function
        if not function.watched:
            function.confirm(parameters)
        if function.watched:
            raise function.doubt("has side effects")
        values = function.recordings[0].outputs()
        if len(values) != self._points:
            raise function.doubt("does not return one number for each point")
        if self._recording.has_kinks and has_lone_step(values):
            raise function.doubt("may jump, and is not elementwise")

    def confirm_answers(self, results: Results) -> None:
        rows = np.flatnonzero(results.status == CONVERGED)
        for row in rows[:: max(-(-len(rows) // _CONFIRMED), 1)]:
            self._confirm(clean(results.x[row]))

    def job(self, points: int, compiled: bool = False) -> tuple[Any, ...]:
        """Return a job for `kernels`, with memory for one thread. It lives as long as the job."""
        recording, n = self._recording.copy(), len(self._free)
        frame, kernels = recording.program.frame, recording.program.kernels
        places = [number for a in frame[:6] for number in (a.ctypes.data, len(a))]
        words = [*places, *frame[6:], kernels.forward.address, pusher().address, recording.output]
        space = work_space(n + 2, points)
        halves = np.array([*words, *self._free], np.int64).view(np.int32).view(_Holder)
        halves.held = recording
        program = halves, points, np.empty((n + 1) * points), 0, np.zeros(1), space
        parameters = np.empty(recording.size)
        return filler(), program, parameters, self._free, *self._loss, space[:-1], space[-1]

    def new_sums(self) -> Floats:
        return np.empty(sums_size(len(self._free), len(self._free) + 1))


class _Holder(np.ndarray):
    """Addresses, and what keeps their memory alive."""

    held: object


def took_another_branch(job: tuple[Any, ...]) -> bool:
    """Whether a guard has failed in this job since the last time of asking."""
    flag = job[1][4]
    failed, flag[0] = bool(flag[0]), 0.0
    return failed


def _whole_x(stack: Stack) -> Any:
    """Return the one x that the model takes in every fit."""
    table = stack.tables.x
    if not stack.x_rows:  # No table holds it, so its gaps are found as in `curve_fit`.
        with suppress(ValueError):
            data = read_observations(stack.xdata, np.zeros(stack.points), None, "omit")
            if data.points.keep is None:
                return data.model_input()[0]
    elif table.is_shared and not table.mask and is_finite(x := table.floats(0, 1)):
        return stack.model_x(x.reshape(stack.x_rows, stack.points))
    raise Untraceable("the model is not elementwise, and xdata has gaps or differs by fit")


def _spread(model: Model, parameters: Any, x: Any) -> Any:
    return model(x, *parameters)


@tiered
def filler() -> int:
    return entry(_fill, FILL).address


def _fill(program: Any, p: Any, x: Any, start: int, stop: int, fresh: bool, y: Any) -> int:
    points, table, block = program[1], program[2], program[REGISTERS]
    if fresh:
        _replay(program[0], p, table, points, program[4])
    for row in range(len(table) // points):
        if x[0, stop - 1] == stop - 1:  # No point is left out so far.
            copy(stop - start, table[row * points + start :], block[row])
        else:
            for i in range(stop - start):
                block[row, i] = table[row * points + int(x[0, start + i])]
    return 0


def _replay(halves: Any, p: Floats, table: Floats, points: int, has_failed: Floats) -> None:
    """Fill `table` with the values and a row of slopes for each free parameter."""
    words = halves.view(np.int64)
    values, tangents = array_at(words[6], (words[7],), p), array_at(words[8], (words[9],), p)
    steps, details = (
        array_at(words[0], (words[1], 5), halves),
        array_at(words[2], (words[3],), halves),
    )
    data, scratch = array_at(words[4], (words[5], 2), words), array_at(words[10], (words[11],), p)
    frame = steps, details, data, values, tangents, scratch, words[12], words[13], words[14]
    forward, push, output, free = words[15], words[16], words[17], words[18:]
    copy(len(p), p, values[FIRST:])
    if has_failed[0] or call_at(forward, (frame, 0)) < len(steps):
        has_failed[0] = 1.0
        for i in range(len(table)):
            table[i] = math.nan
        return
    copy(points, values[output:], table)
    for k in range(len(free)):
        tangents[FIRST + free[k]] = 1.0
        call_at(push, (frame, 0))
        tangents[FIRST + free[k]] = 0.0
        copy(points, tangents[output:], table[(k + 1) * points :])
