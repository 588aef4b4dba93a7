"""The columns of a DataFrame that a density reads. The others have no effect on its fit."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats, is_finite
from fastada.inputs.arrays import as_real_array
from fastada.tracing import Untraceable
from fastada.tracing.elementwise.model import record
from fastada.tracing.sandbox.objects import Adapted


class Columns(Mapping[Hashable, Any]):
    """A table's columns, as items or attributes. Unlike a DataFrame, this can be traced."""

    def __init__(self, names: list[Hashable], read: Callable[[Hashable], Any]) -> None:
        self._names, self._read = names, read

    def __getitem__(self, name: Any) -> Any:
        if name not in self._names:
            raise KeyError(f"logpdf is given only the columns of data, {self._names}")
        return self._read(name)

    def __getattr__(self, name: str) -> Any:
        if name not in self._names:
            raise AttributeError(f"logpdf is given only the columns of data, {self._names}")
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_table(logpdf: Model, table: Any, start: Floats) -> tuple[Model, Floats]:
    """Return a density that takes rows of numbers, and a row for each column that it may read."""
    names = list(table.columns)
    wanted = _traced_reads(logpdf, names, len(start))
    if wanted is None:
        # At other parameters it may read other columns. Those that can do no harm are kept.
        wanted = _called_reads(logpdf, table, start)
        wanted |= {name for name in names if _is_harmless(table, name)}
    chosen = [name for name in names if name in wanted]
    rows = np.array([_column(table, name) for name in chosen] or [np.zeros(len(table))], float)
    places = {name: k for k, name in enumerate(chosen)}
    return Adapted(partial(_by_name, names, places), logpdf), rows


def _by_name(
    names: list[Hashable], places: dict[Hashable, int], logpdf: Model, rows: Any, *parameters: Any
) -> Any:
    def read(name: Hashable) -> Any:
        if name not in places:
            raise ValueError(
                f"logpdf did not read the column {name!r} at p0, so it was set aside: "
                "read it on every call"
            )
        return rows[places[name]]

    return logpdf(Columns(names, read), *parameters)


def _traced_reads(logpdf: Model, names: list[Hashable], count: int) -> set[Hashable] | None:
    """Return the columns that `logpdf` reads at any parameters, if it can be traced."""
    seen: set[Hashable] = set()

    def on_one(logpdf: Model, x: Any, *parameters: Any) -> Any:
        def read(name: Hashable) -> Any:
            seen.add(name)
            return x

        return logpdf(Columns(names, read), *parameters)

    with suppress(Untraceable):
        record(Adapted(on_one, logpdf), (), count)
        return seen
    return None


def _called_reads(logpdf: Model, table: Any, start: Floats) -> set[Hashable]:
    seen: set[Hashable] = set()

    def read(name: Hashable) -> Floats:
        seen.add(name)
        column = _column(table, name).astype(float)
        is_valid = np.isfinite(column)  # A NaN could stop it before it has read them all.
        return np.where(is_valid, column, column[is_valid.argmax()])

    with suppress(Exception), np.errstate(all="ignore"):  # The fit will meet the error again.
        logpdf(Columns(list(table.columns), read), *start)
    return seen


def _is_harmless(table: Any, name: Hashable) -> bool:
    column = np.asarray(table[name])
    return column.ndim == 1 and column.dtype.kind in "biuf" and is_finite(column)


def _column(table: Any, name: Hashable) -> Any:
    column = as_real_array(f"data[{name!r}]", table[name])
    if column.ndim != 1:
        raise ValueError(f"data has several columns named {name!r}")
    return column
