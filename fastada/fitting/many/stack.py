"""Read the arrays of `curve_fit_many`, and hand out their rows a chunk at a time."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.backends.devices import is_device_array, on_host
from fastada.fitting.models import Model
from fastada.fitting.observations import as_real_array
from fastada.fitting.parameters import (
    UNBOUNDED,
    Parameters,
    feasible_start,
    read_parameters,
    sides_of,
)

Shape = tuple[int, ...]
_MAX_VARIABLES = 100  # An xdata with more rows than this, one for each fit, is not tried whole.


class Table:
    """An array with an item for each fit, or one item for all, as the user holds it."""

    def __init__(self, name: str, array: Any, fits: Shape, item: Shape) -> None:
        self.name, self.item, self._fits = name, item, fits
        self.is_shared = array.size == math.prod(item) and array.shape[-1:] == item[-1:]
        if is_device_array(array) and (self.is_shared or array.shape != fits + item):
            array = on_host(name, array)
        self.is_on_device = is_device_array(array)
        self._mask = None
        if np.ma.is_masked(array):
            self._mask = Table(name, array.mask, fits, item)
        self.is_masked = self._mask is not None
        self.array: Any = array if self.is_on_device else self._arranged(np.asarray(array))

    def _arranged(self, array: NDArray[Any]) -> NDArray[Any]:
        if self.is_shared:
            return array.reshape(1, *self.item)
        if array.shape != (shape := self._fits + self.item):
            if not _broadcasts(array.shape, shape):
                raise ValueError(
                    f"{self.name} must have shape {self.item}, or {shape} for one for each fit; "
                    f"got {array.shape}"
                )
            array = np.broadcast_to(array, shape)
        axes = [(n, step) for n, step in zip(self._fits, array.strides, strict=False) if n > 1]
        is_a_view = all(outer == n * step for (_, outer), (n, step) in pairwise(axes))
        return array.reshape(math.prod(self._fits), *self.item) if is_a_view else array

    def rows(self, first: int, stop: int) -> Any:
        """Return the items of a range of fits, or the one that they share."""
        if self.is_shared:
            return self.array
        if self.is_on_device:
            from fastada.backends.cuda.copies import flat_rows

            return flat_rows(self.array, self.item, first, stop)
        if self.array.ndim == len(self.item) + 1:
            return self.array[first:stop]
        return self.array[np.unravel_index(np.arange(first, stop), self._fits)]

    def masked(self, first: int, stop: int) -> Any:
        return np.False_ if self._mask is None else self._mask.rows(first, stop)


class Chunk(NamedTuple):
    """Some fits. Each array has a row for every one of them, or a single row for all."""

    x: Any
    y: Any
    sigma: Any
    start: Any
    lower: Any
    upper: Any
    wanted: Any

    def row(self, index: int) -> "Chunk":
        return Chunk(*(array[min(index, len(array) - 1)] for array in self))


@dataclass
class Stack:
    """All the fits.

    Attributes
    ----------
    tables
        A `Table` for each of a chunk's arrays. An item of x has shape (m,) or (k, m); k is 0
        if `xdata` has no value for each point, and is passed to the model as it is.
    free
        The indices of the parameters that are not fixed for all fits.
    """

    shape: Shape
    tables: Chunk
    xdata: Any
    free: NDArray[np.intp]
    omits_given_nan: bool

    def __post_init__(self) -> None:
        self.count, self.points = math.prod(self.shape), self.tables.y.item[0]
        self.size, self.x_rows = self.tables.start.item[0], math.prod(self.tables.x.item[:-1])
        self.is_masked = any(table.is_masked for table in self.tables[:3])
        #: Whether a NaN in a chunk stands for a point to leave out.
        self.omits_nan = self.omits_given_nan or self.is_masked

    def chunk(self, first: int, stop: int) -> Chunk:
        """Return a range of the fits, in the types and layouts that they were given in."""
        chunk = Chunk(*(table.rows(first, stop) for table in self.tables))
        if not self.is_masked:
            return chunk
        x_gaps, y_gaps, sigma_gaps = (table.masked(first, stop) for table in self.tables[:3])
        gaps = y_gaps | sigma_gaps | (x_gaps.any(axis=1) if x_gaps.ndim == 3 else x_gaps)
        x, y = on_host("xdata", chunk.x), on_host("ydata", chunk.y)
        if not self.omits_given_nan:  # Another NaN must still spoil its series.
            x, y = (np.where(np.isnan(array), np.inf, array) for array in (x, y))
        return chunk._replace(x=x, y=np.where(gaps, np.nan, y))

    def of_rows(self, chunk: Chunk, count: int) -> "Stack":
        """Return a stack of `count` fits, taken from one of this stack's chunks."""
        pairs = zip(self.tables, chunk, strict=True)
        tables = Chunk(*(Table(table.name, rows, (count,), table.item) for table, rows in pairs))
        return Stack((count,), tables, self.xdata, self.free, self.omits_nan)

    def host_chunk(self, first: int, stop: int) -> Chunk:
        """Return the same as contiguous float64 in host memory, with x of shape (fits, k, m)."""
        arrays = (on_host("the data", array) for array in self.chunk(first, stop))
        x, *rest = (np.require(array, np.float64, ["C", "A"]) for array in arrays)
        return Chunk(x.reshape(len(x), self.x_rows, self.points), *rest)

    def model_x(self, rows: NDArray[np.float64]) -> Any:
        """Return one fit's x, given as rows, in the form that the model takes."""
        return self.xdata if not len(rows) else rows[0] if len(self.tables.x.item) == 1 else rows


def read_stack(
    model: Model,
    data: tuple[Any, Any, Any],
    parameters: tuple[Any, Any, Any],
    mask: Any,
    nan_policy: Any,
) -> Stack:
    """Check and arrange (xdata, ydata, sigma) and (p0, bounds, fixed), with no copy of the data."""
    xdata, ydata, sigma = data
    if nan_policy not in (None, "omit"):
        raise ValueError(f"nan_policy must be None or 'omit', got {nan_policy!r}")
    y = _array("ydata", ydata)
    if not y.ndim or not y.shape[-1]:
        raise ValueError(f"ydata must have its points along the last axis, got shape {y.shape}")
    fits, points = y.shape[:-1], y.shape[-1]
    typical, start, lower, upper = _read_parameters(model, *parameters, fits)
    tables = Chunk(
        _read_x(model, xdata, y.shape, typical),
        Table("ydata", y, fits, (points,)),
        _read_sigma(sigma, y.shape),
        start,
        lower,
        upper,
        _read_mask(mask, fits),
    )
    return Stack(fits, tables, xdata, typical.free, nan_policy == "omit")


def _array(name: str, value: Any) -> Any:
    if is_device_array(value):
        from fastada.backends.cuda.arrays import view_of

        if (view := view_of(name, value)).dtype.kind == "c":
            raise TypeError(f"{name} must be real")
        return view
    if isinstance(value, list | tuple) and any(map(np.ma.is_masked, value)):
        value = np.ma.array(value)
    array = as_real_array(name, value)
    return np.ma.array(array, mask=value.mask) if np.ma.is_masked(value) else array


def _read_x(model: Model, xdata: Any, shape: Shape, typical: Parameters) -> Table:
    fits, points = shape[:-1], shape[-1]
    if isinstance(xdata, tuple):
        xdata = tuple(on_host("xdata", row) for row in xdata)
    is_array = isinstance(xdata, list | tuple) or hasattr(xdata, "__array__")
    x = _array("xdata", xdata) if is_array or is_device_array(xdata) else np.empty(0)
    if x.shape[-1:] != (points,):
        return Table("xdata", np.empty((0, points)), fits, (0, points))
    if isinstance(xdata, tuple) and x.ndim == len(shape) + 1:
        x = np.moveaxis(x, 0, -2)  # Each variable was given in the shape of ydata.
    if x.ndim == 2 and len(shape) > 1 and _broadcasts(x.shape, shape):
        has_rows = _takes_rows(model, x, typical)
    else:
        has_rows = x.ndim == 2 or x.ndim > len(shape)
    return Table("xdata", x, fits, x.shape[-2:] if has_rows else (points,))


def _takes_rows(model: Model, x: Any, typical: Parameters) -> bool:
    """Settle whether the rows of x are the model's variables, or belong to one fit each."""
    if len(x) > _MAX_VARIABLES:
        return False
    try:
        with np.errstate(all="ignore"):
            values = model(np.array(on_host("xdata", x), np.float64), *typical.start)
    except Exception:
        return False
    return np.shape(values) == x.shape[1:]


def _read_sigma(sigma: Any, shape: Shape) -> Table:
    spread = _array("sigma", 1.0 if sigma is None else sigma)
    if not spread.ndim:
        spread = on_host("sigma", spread).reshape(1)
        if not spread[0] > 0:
            raise ValueError(f"sigma must be positive, got {spread[0]}")
    return Table("sigma", spread, shape[:-1], (1,) if spread.shape[-1] == 1 else shape[-1:])


def _read_parameters(
    model: Model, p0: Any, bounds: Any, fixed: Any, fits: Shape
) -> tuple[Parameters, Table, Table, Table]:
    """Return a fit's parameters, checked as far as they are shared; then the starts and bounds."""
    bounds = sides_of(bounds)
    lower, upper = (_array("bounds", side) for side in bounds)
    start = None if p0 is None else _array("p0", p0)
    if lower.ndim > 1 or upper.ndim > 1:
        bounds = UNBOUNDED
    elif bounds is not UNBOUNDED:
        bounds = on_host("bounds", lower), on_host("bounds", upper)
    if start is not None and start.ndim > 1:
        inside = feasible_start(*(np.resize(side, start.shape[-1]) for side in bounds))
        typical = read_parameters(model, inside, bounds, fixed)
        start = np.ma.filled(start.astype(float), np.nan) if np.ma.is_masked(start) else start
    elif p0 is None and max(lower.ndim, upper.ndim) > 1:
        raise ValueError("bounds for each fit need a p0")
    else:
        typical = read_parameters(model, on_host("p0", start), bounds, fixed)
        start = typical.start
    item = typical.start.shape
    limits = _side(lower, fits, item), _side(upper, fits, item)
    return typical, Table("p0", start, fits, item), *limits


def _side(limit: Any, fits: Shape, item: Shape) -> Table:
    limit = limit if limit.ndim > 1 else np.full(item, on_host("bounds", limit))
    return Table("bounds", limit, fits, item)


def _read_mask(mask: Any, fits: Shape) -> Table:
    flags = _array("mask", True if mask is None else mask)
    if flags.ndim and (flags.ndim != len(fits) or not _broadcasts(flags.shape, fits)):
        raise ValueError(
            f"mask must have one flag for each fit, in shape {fits}; got {flags.shape}. "
            "To leave out points, pass ydata as a masked array"
        )
    return Table("mask", np.ma.filled(flags, 0) if np.ma.is_masked(flags) else flags, fits, ())


def _broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, wanted) for own, wanted in pairs)
