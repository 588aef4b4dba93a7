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
# A fit is tiny if its record has so few steps, and numbers times passes. Its trace then takes
# longer than all its differences would. After a run of such traces, few of the fits are traced.
_TINY_STEPS, _TINY_WORK, _WASTED_TRACES = 100, 2**16, 32


class _Kept(NamedTuple):
    recorded: RecordedModel
    point: Floats
    values: bytes


_KEPT: dict[int, _Kept] = {}
#: For each model, the tiny fits in a row that could not use the record of the one before.
_MISSES: dict[int, int] = {}


def keep(model: Model, recorded: RecordedModel, point: Floats, values: Floats) -> None:
    """Keep a record that has just been confirmed, with the model's `values` at that point."""
    record = recorded.recording.record
    # `data` holds the user's large arrays, which must not be kept alive.
    if recorded.is_compiled and record.size <= _MOST_NUMBERS and not record.data:
        if len(_KEPT) + len(_MISSES) > _MOST_MODELS:
            _KEPT.clear()
            _MISSES.clear()
        _KEPT[id(code_of(model))] = _Kept(recorded, point, values.tobytes())


def is_kept(model: Model) -> bool:
    return id(code_of(model)) in _KEPT


def recalled(model: Model, x: Any, parameters: Parameters) -> RecordedModel | None:
    """Return the model's record, if it still stands. It is kept again once it is confirmed."""
    key = id(code_of(model))
    kept, misses = _KEPT.pop(key, None), _MISSES.pop(key, 0)
    if kept is None or _stands(kept, model, x, parameters):
        return kept and kept.recorded
    recording, passes = kept.recorded.recording, 1 + len(parameters.free)
    is_tiny = len(recording.program.steps) <= _TINY_STEPS and type(x) is np.ndarray
    if is_tiny and recording.record.size * passes <= _TINY_WORK:
        _MISSES[key] = misses + 1
    return None


def is_worth_tracing(model: Model) -> bool:
    """Count a fit that has no record."""
    key = id(code_of(model))
    if (misses := _MISSES.get(key, 0)) < _WASTED_TRACES or not misses % _WASTED_TRACES:
        return True
    _MISSES[key] = misses + 1
    return False


def _stands(kept: _Kept, model: Model, x: Any, parameters: Parameters) -> bool:
    free = kept.recorded.free
    if len(kept.point) != len(parameters.start) or free.tobytes() != parameters.free.tobytes():
        return False
    point = kept.point[free]
    if np.count_nonzero((point < parameters.lower) | (point > parameters.upper)):
        return False
    try:
        return np.asarray(model(x, *kept.point)).tobytes() == kept.values
    except Exception:  # It is not the model that it was.
        return False
