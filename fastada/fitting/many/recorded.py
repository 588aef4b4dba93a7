"""The series of a model that is not elementwise, in the form that its record is fitted to."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from fastada.fitting.data.observations import read_observations
from fastada.fitting.data.points import Floats, clean, is_finite
from fastada.fitting.many.job import Job
from fastada.fitting.many.results import NO_DERIVATIVES, Results
from fastada.fitting.many.screening import inspect_limits
from fastada.fitting.many.stack import Chunk, Stack
from fastada.fitting.objectives.recorded import RecordedModel, Replay
from fastada.fitting.objectives.stored import has_lone_step
from fastada.solvers.status import BAD_START, CONVERGED
from fastada.tracing import Untraceable

_CONFIRMED = 8


class RecordedSeries:
    """Takes the place of a `Summand`. Raises `Untraceable`."""

    def __init__(self, job: Job) -> None:
        self._job, stack = job, job.stack
        self._x = None if stack.x_rows and not stack.tables.x.is_shared else (_shared_x(stack),)
        #: The fits, as the kernels are to read them.
        self.stack = _Numbered(stack.shape, stack.tables, None, stack.free, stack.omits_given_nan)
        row, start = self._trace()
        if self.recorded.count != stack.points:
            raise self.recorded.doubt("does not return one number for each point")
        self._replay = Replay(self.recorded, job.options.loss)
        self._confirm(row, start)

    def _x_of(self, row: int) -> Any:
        stack = self._job.stack
        if self._x:
            return self._x[0]
        if stack.count:
            return stack.model_x(stack.x_of(row))
        # A lazy call only asks whether the model can be traced, which any grid shows.
        return stack.model_x(np.tile(np.linspace(1, 2, stack.points), (stack.x_rows, 1)))

    def _trace(self) -> tuple[int, Floats]:
        """Trace the first of a few fits at whose start the model is defined."""
        stack, doubt = self._job.stack, Untraceable("no series has a finite p0 and a whole xdata")
        are_alike = stack.tables.start.is_shared and (self._x or not stack.count)
        count = 1 if are_alike else stack.count
        for row in range(0, count, -(-count // _CONFIRMED) or 1):
            start, x = clean(stack.tables.start.floats(row, row + 1)[0]), self._x_of(row)
            if is_finite(start) and (self._x or x.shape[-1] == stack.points):
                try:
                    given = self._job.model, x, start, stack.free
                    self.recorded = RecordedModel(*given, is_batch=True, x_varies=not self._x)
                    return row, start
                except Untraceable as error:
                    doubt = error
        raise doubt

    def _confirm(self, row: int, parameters: Floats) -> None:
        model, x = self._job.model, self._x_of(row)
        inputs = None if self._x else x
        with np.errstate(all="ignore"):
            self._replay.confirm_beside(model, x, parameters, None, inputs)
            values = self._replay.confirm(model, x, parameters, inputs).ravel()
            if self.recorded.recording.has_kinks and has_lone_step(values):
                raise self.recorded.doubt("may jump, and is not elementwise")

    def confirm_answers(self, results: Results) -> None:
        rows = np.flatnonzero(results.status == CONVERGED)
        for row in rows[:: max(-(-len(rows) // _CONFIRMED), 1)].tolist():
            self._confirm(row, clean(results.x[row]))

    def leave_gaps_in_x(self, results: Results) -> None:
        """Mark for the loop the fits that could not start because their x is too short."""
        stack = self._job.stack
        for row in () if self._x else np.flatnonzero(results.status == BAD_START).tolist():
            x, _, _, start, lower, upper, _ = stack.host_chunk(row, row + 1)
            _, is_feasible = inspect_limits((start[0], lower[0], upper[0]), stack.free.tolist())
            if is_feasible and not is_finite(x):
                results.status[row] = NO_DERIVATIVES

    def job(self, points: int, compiled: bool = False) -> tuple[Any, ...]:
        return self.recorded.job(self._job.options.loss)

    def new_sums(self) -> Floats:
        return self.recorded.new_sums()


class _Numbered(Stack):
    """Its x is the numbers of the points. A series' own x follows its start, as if fixed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.x_rows = 1

    def host_chunk(self, first: int, stop: int) -> Chunk:
        chunk = super().host_chunk(first, stop)
        numbered = chunk._replace(x=np.arange(self.points, dtype=float)[None, None])
        if self.tables.x.is_shared or not chunk.x.size:
            return numbered
        own = chunk.x.reshape(stop - first, -1)
        if not is_finite(own):  # The screening must still see these.
            totals = chunk.x.sum(axis=1, keepdims=True)
            numbered = chunk._replace(x=np.where(np.isfinite(totals), numbered.x, totals))

        def longer(rows: Floats, more: Floats | float) -> Floats:
            count = len(rows) if isinstance(more, float) else len(more)
            joined = np.empty((count, self.size + own.shape[1]))
            joined[:, : self.size], joined[:, self.size :] = rows, more
            return joined

        limits = {"lower": longer(chunk.lower, -math.inf), "upper": longer(chunk.upper, math.inf)}
        return numbered._replace(start=longer(chunk.start, own), **limits)


def _shared_x(stack: Stack) -> Any:
    """Return the one x that the model takes in every fit."""
    if not stack.x_rows:  # No table holds it, so its gaps are found as in `curve_fit`.
        with suppress(ValueError):
            data = read_observations(stack.xdata, np.zeros(stack.points), None, "omit")
            if data.points.keep is None:
                return data.model_input()[0]
    elif (x := stack.x_of(0)).shape[1] == stack.points:
        return stack.model_x(clean(x))
    raise Untraceable("the model is not elementwise, and xdata has gaps")
