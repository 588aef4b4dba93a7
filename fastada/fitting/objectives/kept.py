"""The latest small record of each model, so that a loop of fits is traced once.

A model may read anything, and that may have changed. So a record is kept with the model's own
values at one point, and is used again only if a new call gives those very bits. No parameter may
be negligible at that point, or it would hide a change to whatever it multiplies.
"""

from types import CodeType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastada.backends.tiers import is_plain
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.recorded import RecordedModel
from fastada.tracing import Untraceable
from fastada.tracing.blame import code_of

T = TypeVar("T")
_MOST_MODELS, _MOST_NUMBERS = 16, 2**18  # A larger record soon repays its trace.
# A record is tiny with so few steps, and numbers times passes. To trace it takes longer than to
# difference the model for a whole fit.
_TINY_STEPS, _TINY_WORK = 100, 2**16
# After so many wasted traces in a row, only one fit in so many is traced.
_PATIENCE = 16
_NEGLIGIBLE = 1e-6  # A parameter's share of the model's values.


class Kept(NamedTuple):
    recorded: RecordedModel
    point: Floats
    values: bytes


class _Waste(NamedTuple):
    traces: int = 0
    reason: str = ""
    code: CodeType | None = None  # While it lives, no other has its identity.


# Both are by the identity of a model's code, which a new closure of it shares.
_KEPT: dict[int, Kept] = {}
_WASTED: dict[int, _Waste] = {}


def may_keep(recorded: RecordedModel) -> bool:
    record = recorded.recording.record
    return record.size + sum(map(len, record.data)) <= _MOST_NUMBERS and not is_plain()


def hides_nothing(free: Floats, outputs: Floats) -> bool:
    """Whether each free parameter has a share in the values. `outputs` are those and the slopes."""
    sizes = np.fmax.reduce(abs(outputs), axis=1)
    return bool((abs(free) * sizes[1:] > _NEGLIGIBLE * sizes[0]).all())


def keep(model: Model, kept: Kept) -> None:
    """Keep a record that has just been confirmed."""
    _put(_KEPT, model, kept)


def _put(table: dict[int, T], model: Model, value: T) -> None:
    if len(table) > _MOST_MODELS:
        table.clear()
    table[id(code_of(model))] = value


def is_kept(model: Model) -> bool:
    """Whether `recalled` could have anything to say."""
    return (key := id(code_of(model))) in _KEPT or key in _WASTED


def recalled(model: Model, x: Any, parameters: Parameters, is_small: bool) -> Kept | None:
    """Return the model's record, if it still stands. It is kept again once it is confirmed.

    Raises `Untraceable` if this fit is not to be traced, as so many traces have been wasted.
    """
    key = id(code_of(model))
    kept, (count, reason, _) = _KEPT.pop(key, None), _WASTED.pop(key, _Waste())
    if kept:
        if _stands(kept, model, x, parameters):
            return kept
        if not _is_tiny(kept.recorded, x):
            return None
        count += 1
        reason = str(kept.recorded.doubt("changes from fit to fit, and is too small to trace"))
    is_skipped = is_small and count > _PATIENCE and count % _PATIENCE != 0
    _put(_WASTED, model, _Waste(count + is_skipped, reason, code_of(model)))
    if is_skipped:
        raise Untraceable(f"in earlier fits, {reason}")
    return None


def _is_tiny(recorded: RecordedModel, x: Any) -> bool:
    """Any x but an array, such as a DataFrame, makes each call slow."""
    recording, passes = recorded.recording, 1 + len(recorded.free)
    is_short = len(recording.program.steps) <= _TINY_STEPS and type(x) is np.ndarray
    return is_short and recording.record.size * passes <= _TINY_WORK


def newly_recorded(model: Model, x: Any, parameters: Parameters) -> RecordedModel:
    """Trace the model, and count a refusal."""
    try:
        return RecordedModel(model, x, parameters.start, parameters.free)
    except Untraceable as refusal:
        code = code_of(model)
        _put(_WASTED, model, _Waste(_WASTED.get(id(code), _Waste()).traces + 1, str(refusal), code))
        raise


def _stands(kept: Kept, model: Model, x: Any, parameters: Parameters) -> bool:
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
