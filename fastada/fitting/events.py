"""The events of a likelihood fit, read from what the user holds."""

from functools import partial
from typing import Any

import numpy as np

from fastada.backends.devices import is_lazy
from fastada.fitting.models import Model
from fastada.fitting.observations import as_real_array, kept_points
from fastada.fitting.parameters import Parameters
from fastada.fitting.points import Points
from fastada.fitting.remote import fetched


def events_last(logpdf: Model, data: Any, parameters: Parameters) -> tuple[Model, Any]:
    """Return the data with its events along the last axis, and the `logpdf` that takes it so."""
    if _is_table(data):
        logpdf, data = partial(_by_name, logpdf, list(data.columns)), data.T
    _require_events_last(data)
    return logpdf, data


def read_events(data: Any, nan_policy: Any) -> Points:
    events = as_real_array("data", fetched("data", data))
    if events.ndim not in (1, 2) or not events.size:
        raise ValueError(f"data must have shape (m,) or (k, m) with m > 0, not {events.shape}")
    rows = events if events.ndim == 2 else events[None]
    keep = kept_points(rows.shape[1], [data], rows, nan_policy)
    return Points(events, rows[0], keep=keep)


def _is_table(data: Any) -> bool:
    """Is this a DataFrame with an event in each row, and a name for each column?"""
    names = () if is_lazy(data) else getattr(data, "columns", ())
    return 0 < len(names) < len(data) and all(isinstance(name, str) for name in names)


class _Columns(dict[str, Any]):
    """A table's columns, as items or attributes. Unlike a DataFrame, this can be traced."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"logpdf is given only the columns of data, {list(self)}")
        return self[name]

    __missing__ = __getattr__


def _by_name(logpdf: Model, names: list[str], rows: Any, *parameters: Any) -> Any:
    return logpdf(_Columns({name: rows[k] for k, name in enumerate(names)}), *parameters)


def _require_events_last(data: Any) -> None:
    is_nested = isinstance(data, list | tuple) and len(data) > 0
    shape = (len(data), *np.shape(data[0])) if is_nested else np.shape(data)
    if len(shape) == 2 and shape[0] > max(4 * shape[1], 10):
        raise ValueError(
            f"data of shape {shape} would be {shape[1]} events of {shape[0]} variables, since "
            "events run along the last axis: transpose it"
        )
