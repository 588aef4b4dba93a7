"""A model that works on its arrays as a whole, replayed from its record inside a fit's kernels.

A sweep asks a function for the model at a block of points. Here that function replays the record
once for each trial, and the sweep's x is the numbers of the points. So a convolution sees its
whole grid whichever points are left out.
"""

import math
from copy import copy as shallow_copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.entries import Entry, entry
from fastada.backends.tiers import tiered
from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.kernels import sweep
from fastada.fitting.objectives.objective import ANY_EDGE, Loss, Objective, Runs, work_space
from fastada.fitting.objectives.stored import has_lone_step
from fastada.fitting.objectives.sums import sums_size
from fastada.fitting.objectives.traced import run_in_kernel
from fastada.inputs.bounds import Box
from fastada.inputs.masks import masked_as_nan
from fastada.solvers.levenberg.state import Work
from fastada.tracing import Untraceable
from fastada.tracing.blame import definition
from fastada.tracing.elementwise.interpreter import CONSTANTS, FILL, REGISTERS, copy
from fastada.tracing.nearby import point_beside
from fastada.tracing.record.jacobian import fill_jacobian, new_memory, packed
from fastada.tracing.record.replay import replayer
from fastada.tracing.record.tangents import pusher
from fastada.tracing.recording import FIRST, Signature
from fastada.tracing.sandbox.objects import Adapted
from fastada.tracing.tracer import NEARBY
from fastada.tracing.vector import TracedVector, agree

# A job's state begins with these. Then come two tables, each of the parameters, the values and the
# slopes: at the first point that the job met, where most series of a batch start, and the latest.
_HAS_FAILED, _CURRENT, _TABLES = range(3)
_NO_POINTS = np.empty((1, 0))
_MOST_NUMBERS = 2**25  # Each thread has two of each. Differences need a few for each point.


class OtherBranch(Untraceable):
    """A guard of the record has failed."""


class RecordedModel:
    """The record of ``model(x, *start)``, which holds neither. Raises `Untraceable`.

    If `x_varies`, the numbers of x follow the parameters wherever those are given.
    """

    def __init__(
        self,
        model: Model,
        x: Any,
        start: Floats,
        free: NDArray[np.intp],
        is_batch: bool = False,
        x_varies: bool = False,
    ) -> None:
        signature = Signature(Adapted(_spread, model), () if x_varies else (x,))
        function = TracedVector(signature, is_reused=is_batch)
        function.may_call = False  # A call for each parameter costs more than a difference does.
        self.recording = recording = function.record(start, (x,) if x_varies else ())
        self.free, self.count, self._place = free, recording.count, definition(model)
        self.traced_at = np.append(start, x) if x_varies else start.copy()
        if function.watched:
            raise self.doubt("has side effects")
        if recording.record.size > _MOST_NUMBERS:
            raise self.doubt("needs too much memory for its record")
        if recording.record.holds_here_only:
            raise self.doubt("catches an error at the start")
        self.is_smooth = recording.is_smooth()

    def doubt(self, deed: str) -> Untraceable:
        return Untraceable(f"{self._place} {deed}")

    def other_branch(self) -> OtherBranch:
        return OtherBranch(f"{self._place} has a branch or a mask that changes during the fit")

    def detached(self) -> "RecordedModel":
        """Return one with copies of the user's large arrays, which this reads in place."""
        if not self.recording.record.data:
            return self
        twin, record = shallow_copy(self), shallow_copy(self.recording.record)
        record.data = [array.copy() for array in record.data]
        twin.recording = self.recording.copy(record)
        vars(twin).pop("_words", None)
        return twin

    @cached_property
    def _words(self) -> NDArray[np.int32]:
        results = slice(self.recording.output, self.recording.output + self.count)
        return packed(self.recording.program, FIRST, results, self.free)

    def job(self, loss: Loss) -> tuple[Any, ...]:
        """Return a job for `kernels`, with memory for one thread. This model must outlive it."""
        n, size = len(self.free), len(self.traced_at)
        length, space = size + (n + 1) * self.count, work_space(n + 2, self.count)
        state = np.zeros(_TABLES + 2 * length)
        state[_TABLES] = state[_TABLES + length] = math.nan
        program = self._words, self.count, new_memory(self.recording.program), 0, state, space
        return filler().address, program, np.empty(size), self.free, *loss, space[:-1], space[-1]

    def new_sums(self) -> Floats:
        return np.empty(sums_size(len(self.free), len(self.free) + 1))


def _spread(model: Model, parameters: Any, x: Any) -> Any:
    return model(x, *parameters)


class Replay:
    """A recorded model as a function of all its parameters, for one thread."""

    def __init__(self, recorded: RecordedModel, loss: Loss) -> None:
        self.recorded, self.job, self._fill = recorded, recorded.job(loss), filler().call

    def outputs(self, p: Floats) -> Floats:
        """Return rows of the values and the slopes, until the next call. Raises `OtherBranch`."""
        program, rows = self.job[1], len(self.recorded.free) + 1
        at = self._fill(program, p, _NO_POINTS, 0, 0, True, p)
        if took_another_branch(self.job):
            raise self.recorded.other_branch()
        return program[CONSTANTS][at : at + rows * program[1]].reshape(rows, -1)

    def confirm(self, model: Model, x: Any, p: Floats, inputs: Floats | None = None) -> Floats:
        """Return the model's values, if they are the record's."""
        try:
            real = masked_as_nan(model(x, *p))
        except Exception as error:
            raise self.recorded.doubt(f"raised {type(error).__name__} on real arrays") from error
        self._require(real, p if inputs is None else np.append(p, inputs))
        return real

    def confirm_beside(
        self, model: Model, x: Any, p: Floats, bounds: Box | None, inputs: Floats | None = None
    ) -> None:
        """Compare at a point nearby too, and so in a directional derivative."""
        nearby = point_beside(p, NEARBY, bounds)
        given = nearby if inputs is None else np.append(nearby, inputs)
        try:
            self.outputs(given)
            real = masked_as_nan(model(x, *nearby))
        except Exception:  # Nobody asked for this point, so a guard or the model may refuse it.
            return
        self._require(real, given)

    def _require(self, real: Floats, p: Floats) -> None:
        if real.dtype.kind not in "biuf" or (real.ndim > 1 and real.squeeze().ndim > 1):
            raise self.recorded.doubt("does not return one real number for each point")
        if not agree(real.ravel(), self.outputs(p)[0]):
            raise self.recorded.doubt("gives other values on real arrays than when it is traced")


class RecordedObjective(Objective):
    """A loss of a replay's values, at the `points` whose x is their numbers."""

    def __init__(self, replay: Replay, points: Points, start: Floats, loss: Loss) -> None:
        self._replay, self.count, job = replay, points.size, replay.job
        self._trial = start.copy()
        self._job = *job[:2], self._trial, job[3], *loss, *job[6:]
        self._data, self._sums = points.data(0, points.size), replay.recorded.new_sums()
        self.edges = 0 if replay.recorded.is_smooth else ANY_EDGE

    def sums(self, runs: Runs, w: Work) -> Floats:
        sweep().call(runs, w, self._job, self._data, self._sums)
        self._require_same_branch()
        return self._sums

    def run(self, control: Entry, runs: Runs, w: Work) -> int:
        numbers = self._replay.recorded.recording.record.size
        status = run_in_kernel(control, runs, w, self._job, self._data, self._sums, numbers)
        self._require_same_branch()
        return status

    def has_edge(self) -> bool:
        return self.edges != 0 and has_lone_step(self._replay.outputs(self._trial)[0])

    def _require_same_branch(self) -> None:
        if took_another_branch(self._job):
            raise self._replay.recorded.other_branch()


def took_another_branch(job: tuple[Any, ...]) -> bool:
    """Whether a guard has failed in this job since the last time of asking."""
    state = job[1][CONSTANTS]
    failed, state[_HAS_FAILED] = bool(state[_HAS_FAILED]), 0.0
    return failed


@tiered
def filler() -> Entry:
    replayer(), pusher()  # So that one recipe builds all that a recorded model needs.
    return entry(_fill, FILL)


def _fill(program: Any, p: Floats, x: Floats, start: int, stop: int, fresh: bool, y: Floats) -> int:
    """Return where the state has the values."""
    points, state, block = program[1], program[CONSTANTS], program[REGISTERS]
    if fresh:
        state[_CURRENT] = _replay(program, p)
    table = state[int(state[_CURRENT]) :]
    for row in range(len(block) - 1 if start < stop else 0):
        if x[0, stop - 1] == stop - 1:  # No point is left out so far.
            copy(stop - start, table[row * points + start :], block[row])
        else:
            for i in range(stop - start):
                block[row, i] = table[row * points + int(x[0, start + i])]
    return int(state[_CURRENT])


def _replay(program: Any, p: Floats) -> int:
    """Return the place of a table for `p`. It is NaN once a guard has failed."""
    state = program[CONSTANTS]
    length = (len(state) - _TABLES) // 2
    for at in _TABLES, _TABLES + length:
        if _is_same(p, state[at:]):
            return at + len(p)
    at = _TABLES if math.isnan(state[_TABLES]) else _TABLES + length
    copy(len(p), p, state[at:])
    table = state[at + len(p) : at + length]
    if state[_HAS_FAILED] or not fill_jacobian(program[0], program[2], p, table):
        state[_HAS_FAILED] = 1.0
        for i in range(at, at + length):
            state[i] = math.nan
    return at + len(p)


def _is_same(p: Floats, other: Floats) -> bool:
    is_same = True
    for i in range(len(p)):
        is_same &= p[i] == other[i]
    return is_same
