"""One fit of a model that works on its arrays as a whole, from its record."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from fastada.fitting.data.observations import Observations
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points, is_finite
from fastada.fitting.objectives.kept import (
    Kept,
    hides_nothing,
    keep,
    may_keep,
    newly_recorded,
    recalled,
)
from fastada.fitting.objectives.objective import Loss
from fastada.fitting.objectives.recorded import (
    OtherBranch,
    RecordedModel,
    RecordedObjective,
    Replay,
)
from fastada.fitting.objectives.stored import ExactJacobian, StoredObjective
from fastada.fitting.search.descent import Descent
from fastada.fitting.search.host import Search, UnderLoss
from fastada.solvers.status import BAD_START, CONVERGED
from fastada.tracing import Untraceable

Found = tuple[Search, Descent]
_FEW_POINTS = 2**12  # With more, a wasted trace is little beside the fit.
_LEAST_MOVE = 1e-6  # Relative. Any less from the point of the trace could hide a frozen parameter.


class WholeFit:
    """Its methods raise `Untraceable` where differences should take over."""

    def __init__(
        self,
        model: Model,
        data: Observations,
        parameters: Parameters,
        loss: Loss,
        search: Callable[[UnderLoss], Found],
    ) -> None:
        self._model, self._data, self._parameters = model, data, parameters
        self._loss, self._search = loss, search
        self._x, self._counted = data.model_input()
        if not is_finite(data.points.cleaned().x):
            raise Untraceable("xdata is not finite")

    def recall(self) -> Found | None:
        """Fit the record of an earlier call, or return None if the model needs a new one."""
        is_small = self._data.points.size <= _FEW_POINTS
        if not (kept := recalled(self._model, self._x, self._parameters, is_small)):
            return None
        replay = Replay(kept.recorded, self._loss)
        try:
            if kept.recorded.recording.record.has_guards:
                replay.outputs(self._parameters.start)
        except OtherBranch:
            return None
        try:
            return self._fit(replay, kept)
        except OtherBranch:  # A new record would be left in the same way.
            raise
        except Untraceable:
            return None

    def trace(self) -> Found:
        return self._fit(Replay(newly_recorded(self._model, self._x, self._parameters), self._loss))

    def _fit(self, replay: Replay, kept: Kept | None = None) -> Found:
        recorded, parameters = replay.recorded, self._parameters
        try:
            search, found = self._search(self._objective(replay))
        except OtherBranch:
            # The next fit finds that out without a trace.
            self._confirm(replay, parameters.start, kept)
            raise
        if found.status == BAD_START:
            raise Untraceable("the exact derivatives are not finite at p0")
        if found.status != CONVERGED and not recorded.is_smooth:
            raise recorded.doubt("has steps or kinks at which its exact derivatives stall")
        answer = parameters.with_free(found.x)
        if not found.is_clear or _is_special(answer, recorded):
            lower, upper = parameters.start.copy(), parameters.start.copy()
            lower[parameters.free], upper[parameters.free] = parameters.lower, parameters.upper
            replay.confirm_beside(self._model, self._x, answer, (lower, upper))
        self._confirm(replay, answer, kept)
        return search, found

    def _confirm(self, replay: Replay, point: Floats, kept: Kept | None) -> None:
        values = replay.confirm(self._model, self._x, point)
        with suppress(Untraceable):  # The fit did not need the point at which that arose.
            if kept := kept or self._to_keep(replay, point, values):
                keep(self._model, kept)

    def _to_keep(self, replay: Replay, point: Floats, values: Floats) -> Kept | None:
        """Where a part of the model is absent at `point`, try halfway back to the start."""
        recorded, free = replay.recorded, self._parameters.free
        if not may_keep(recorded):
            return None
        if not hides_nothing(point[free], replay.outputs(point)):
            point = (point + self._parameters.start) / 2
            if not hides_nothing(point[free], replay.outputs(point)):
                return None
            values = replay.confirm(self._model, self._x, point)
        return Kept(recorded.detached(), point, values.tobytes())

    def _objective(self, replay: Replay) -> UnderLoss:
        points, factor, kept = self._data.points.cleaned(), self._data.factor, self._counted
        if replay.recorded.count != (points.size if kept is None else len(kept)):
            raise replay.recorded.doubt("does not return one number for each point")
        numbers = slice(None) if kept is None else kept
        if factor is None:
            x = np.arange(replay.recorded.count, dtype=float)[numbers]
            numbered = Points(x, points.y, points.sigma)
            return partial(RecordedObjective, replay, numbered, self._parameters.start)
        complete = self._parameters.with_free
        jacobian = ExactJacobian(
            lambda p: replay.outputs(complete(p))[0, numbers],
            lambda p: replay.outputs(complete(p))[1:, numbers],
        )
        return partial(StoredObjective, jacobian, len(self._parameters.free), points.y, factor)


def _is_special(answer: Floats, recorded: RecordedModel) -> bool:
    """Could the record be right at the answer, and yet have the wrong slopes?"""
    values, traced_at = answer.tolist(), recorded.traced_at.tolist()
    return 0.0 in values or any(
        abs(values[i] - traced_at[i]) <= _LEAST_MOVE * abs(values[i])
        for i in recorded.free.tolist()
    )
