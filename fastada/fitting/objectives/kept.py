"""The latest small record of each model, so that a loop of fits is traced once.

A model may read anything, and that may have changed. So a record is kept with the model's own
values at one point, and is used again only if a new call gives those very bits.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastada.backends.tiers import is_plain
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.recorded import RecordedModel
from fastada.tracing import Untraceable
from fastada.tracing.blame import code_of

T = TypeVar("T")
_MOST_MODELS, _MOST_NUMBERS = 16, 2**17  # A larger record soon repays its trace.
# A record is tiny with so few steps, and numbers times passes. To trace it takes longer than to
# difference the model for a whole fit.
_TINY_STEPS, _TINY_WORK = 100, 2**16
# After so many wasted traces in a row, only one fit in so many is traced.
_PATIENCE = 16


class _Kept(NamedTuple):
    recorded: RecordedModel
    point: Floats
    values: bytes


# Both are by the identity of a model's code, which a new closure of it shares.
_KEPT: dict[int, _Kept] = {}
_WASTED: dict[int, tuple[int, str]] = {}  # How many traces, and why.


def keep(model: Model, recorded: RecordedModel, point: Floats, values: Floats) -> None:
    """Keep a record that has just been confirmed, with the model's `values` at that point."""
    record = recorded.recording.record
    # `data` holds the user's large arrays, which must not be kept alive.
    if record.size <= _MOST_NUMBERS and not (record.data or is_plain()):
        _put(_KEPT, model, _Kept(recorded, point, values.tobytes()))


def _put(table: dict[int, T], model: Model, value: T) -> None:
    if len(table) > _MOST_MODELS:
        table.clear()
    table[id(code_of(model))] = value


def is_kept(model: Model) -> bool:
    return id(code_of(model)) in _KEPT


def recalled(model: Model, x: Any, parameters: Parameters) -> RecordedModel | None:
    """Return the model's record, if it still stands. It is kept again once it is confirmed."""
    key = id(code_of(model))
    kept, (count, _) = _KEPT.pop(key, None), _WASTED.pop(key, (0, ""))
    if kept is None or _stands(kept, model, x, parameters):
        return kept and kept.recorded
    recording, passes = kept.recorded.recording, 1 + len(parameters.free)
    is_tiny = len(recording.program.steps) <= _TINY_STEPS and type(x) is np.ndarray
    if is_tiny and recording.record.size * passes <= _TINY_WORK:
        reason = "changes from fit to fit, and is too small to repay a trace"
        _put(_WASTED, model, (count + 1, str(kept.recorded.doubt(reason))))
    return None


def newly_recorded(model: Model, x: Any, parameters: Parameters) -> RecordedModel:
    """Trace the model, unless that keeps being wasted. Raises `Untraceable`."""
    count, reason = _WASTED.get(id(code_of(model)), (0, ""))
    if count < _PATIENCE or not count % _PATIENCE:
        try:
            return RecordedModel(model, x, parameters.start, parameters.free)
        except Untraceable as refusal:
            reason = str(refusal)
    _put(_WASTED, model, (count + 1, reason))
    raise Untraceable(reason)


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
