"""The latest small record of each model, so that a loop of fits is traced once.

A model may read anything, and that may have changed. So a record is kept with the model's own
values at one point, and is used again only if a new call gives those very bits.
"""

from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.recorded import RecordedModel
from fastada.tracing.blame import code_of

_MOST_MODELS, _MOST_NUMBERS = 16, 2**17  # A larger record soon repays its trace.


class _Kept(NamedTuple):
    recorded: RecordedModel
    point: Floats
    values: bytes


_KEPT: dict[int, _Kept] = {}


def keep(model: Model, recorded: RecordedModel, point: Floats, values: Floats) -> None:
    """Keep a record that has just been confirmed, with the model's `values` at that point."""
    record = recorded.recording.record
    # `data` holds the user's large arrays, which must not be kept alive.
    if recorded.is_compiled and record.size <= _MOST_NUMBERS and not record.data:
        if len(_KEPT) > _MOST_MODELS:
            _KEPT.clear()
        _KEPT[id(code_of(model))] = _Kept(recorded, point, values.tobytes())


def is_kept(model: Model) -> bool:
    return id(code_of(model)) in _KEPT


def recalled(model: Model, x: Any, parameters: Parameters) -> RecordedModel | None:
    """Return the model's record, if it still stands. It is kept again once it is confirmed."""
    kept = _KEPT.pop(id(code_of(model)), None)
    if kept is None or len(kept.point) != len(parameters.start):
        return None
    free, point = parameters.free, kept.point[kept.recorded.free]
    if free.tobytes() != kept.recorded.free.tobytes():
        return None
    if np.count_nonzero((point < parameters.lower) | (point > parameters.upper)):
        return None
    try:
        values = np.asarray(model(x, *kept.point))
    except Exception:  # It is not the model that it was.
        return None
    return kept.recorded if values.tobytes() == kept.values else None
