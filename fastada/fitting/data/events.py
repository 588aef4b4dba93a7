"""The events of a likelihood fit, read from what the user holds."""

from typing import Any

import numpy as np

from fastada.fitting.data.columns import read_table
from fastada.fitting.data.observations import fetched, kept_points
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Points
from fastada.inputs.arrays import Shape, as_real_array
from fastada.inputs.bounds import read_sides
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.inputs.masks import mask_of, with_masks


def events_last(logpdf: Model, data: Any, parameters: Parameters) -> tuple[Model, Any]:
    """Return the data with its events along the last axis, and the `logpdf` that takes it so."""
    if _is_table(data):
        return read_table(logpdf, data, parameters.start)
    data = data if is_lazy(data) else with_masks(data)
    _require_events_last(data)
    return logpdf, data


def read_events(data: Any, nan_policy: Any) -> Points:
    events = as_real_array("data", fetched("data", data))
    if events.ndim not in (1, 2) or not events.size:
        raise ValueError(f"data must have shape (m,) or (k, m) with m > 0, not {events.shape}")
    rows = events if events.ndim == 2 else events[None]
    masked = mask.reshape(rows.shape).any(axis=0) if (mask := mask_of(data)).ndim else mask
    keep = kept_points(rows.shape[1], [masked], rows, nan_policy)
    return Points(events, rows[0], keep=keep)


def read_support(support: Any, data: Any) -> tuple[float, float]:
    if not isinstance(support, list | tuple | np.ndarray) or np.shape(support) != (2,):
        raise ValueError(f"support must be (lower, upper), got {support!r}")
    lower, upper = map(float, read_sides("support", (support[0], support[1]), ()))
    if not lower < upper:
        raise ValueError(f"support must have lower < upper, got {support!r}")
    if np.ndim(data) != 1:
        raise ValueError("support needs data of shape (m,): of a DataFrame, give one column")
    return lower, upper


def with_weights(data: Any, weights: Any) -> Any:
    """Return the events with their weights as a last row, so that the two stay together."""
    weights = fetched("weights", weights)
    if is_lazy(data) or is_lazy(weights):
        return LAZY.form_of(with_weights)(data, weights)
    weights = with_masks(weights)
    parts = np.atleast_2d(as_real_array("data", data)), as_real_array("weights", weights)
    require_a_weight_each(parts[0].shape, parts[1].shape)
    rows = np.vstack(parts, dtype=float)
    if not (mask_of(data).any() or mask_of(weights).any()):
        return rows
    is_masked = np.atleast_2d(mask_of(data)).any(axis=0) | mask_of(weights)
    return np.ma.array(rows, mask=np.tile(is_masked, (len(rows), 1)))


def require_a_weight_each(data: Shape, weights: Shape) -> None:
    if len(data) > 2 or weights != data[-1:]:
        raise ValueError(f"weights must have shape {data[-1:]}, one for each event, not {weights}")


def _is_table(data: Any) -> bool:
    """Is this a DataFrame with an event in each row, and a name for each column?"""
    names = () if is_lazy(data) else getattr(data, "columns", ())
    return any(isinstance(name, str) for name in names)


def _require_events_last(data: Any) -> None:
    is_nested = isinstance(data, list | tuple) and len(data) > 0
    shape = (len(data), *np.shape(data[0])) if is_nested else np.shape(data)
    if len(shape) == 2 and shape[0] > max(4 * shape[1], 10):
        raise ValueError(
            f"data of shape {shape} would be {shape[1]} events of {shape[0]} variables, since "
            "events run along the last axis: transpose it"
        )
