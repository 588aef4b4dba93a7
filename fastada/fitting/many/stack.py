"""The arrays of all the fits, which hand out their rows a chunk at a time."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.backends.devices import is_device_array, on_host
from fastada.fitting.data.points import Floats, clean
from fastada.inputs.arrays import Shape, broadcasts


class Table:
    """An array with an item for each fit, or one item for all, as the user holds it."""

    is_on_device = False
    mask: "Table | None" = None

    def __init__(self, name: str, array: Any, fits: Shape, item: Shape) -> None:
        self.name, self.item, self._fits = name, item, fits
        self.is_shared = array.size == math.prod(item) and array.shape[-1:] == item[-1:]
        if type(array) is not np.ndarray:
            if np.ma.is_masked(array):
                self.mask = Table(name, array.mask, fits, item)
            is_whole = array.shape == fits + item and not self.is_shared
            self.is_on_device = is_whole and is_device_array(array)
            array = array if self.is_on_device else np.asarray(on_host(name, array))
        self.array: Any = array if self.is_on_device else self._arranged(array)

    def _arranged(self, array: NDArray[Any]) -> NDArray[Any]:
        if self.is_shared:
            return array.reshape(1, *self.item)
        if array.shape != (shape := self._fits + self.item):
            if not broadcasts(array.shape, shape):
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

    def floats(self, first: int, stop: int) -> Floats:
        """Return the same as the CPU's kernels need them."""
        rows = self.rows(first, stop)
        return clean(on_host(self.name, rows) if self.is_on_device else rows)

    def masked(self, first: int, stop: int) -> Any:
        return False if self.mask is None else self.mask.rows(first, stop)


class Chunk(NamedTuple):
    """Some fits. Each array has a row for every one of them, or a single row for all."""

    x: Any
    y: Any
    sigma: Any
    start: Any
    lower: Any
    upper: Any
    wanted: Any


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
        self.is_masked = any([table.mask for table in self.tables[:3]])
        #: Whether a NaN in a chunk stands for a point to leave out.
        self.omits_nan = self.omits_given_nan or self.is_masked

    def chunk(self, first: int, stop: int) -> Chunk:
        """Return a range of the fits, in the types and layouts that they were given in."""
        return self._with_gaps([table.rows(first, stop) for table in self.tables], first, stop)

    def host_chunk(self, first: int, stop: int) -> Chunk:
        """Return the same as contiguous float64 in host memory, with x of shape (fits, k, m)."""
        arrays = [table.floats(first, stop) for table in self.tables]
        x, *rest = map(clean, self._with_gaps(arrays, first, stop)) if self.is_masked else arrays
        return Chunk(x.reshape(len(x), math.prod(x.shape[1:-1]), self.points), *rest)

    def _with_gaps(self, arrays: list[Any], first: int, stop: int) -> Chunk:
        """Put NaN at the masked points."""
        if not self.is_masked:
            return Chunk(*arrays)
        x_gaps, y_gaps, sigma_gaps = (table.masked(first, stop) for table in self.tables[:3])
        x, y = on_host("xdata", arrays[0]), on_host("ydata", arrays[1])
        if not self.omits_given_nan:  # Another NaN must still spoil its series.
            x, y = (np.where(np.isnan(array), np.inf, array) for array in (x, y))
        x, y = np.where(x_gaps, np.nan, x), np.where(y_gaps | sigma_gaps, np.nan, y)
        return Chunk(x, y, *arrays[2:])

    def of_rows(self, chunk: Chunk, count: int) -> "Stack":
        """Return a stack of `count` fits, taken from one of this stack's chunks."""
        pairs = zip(self.tables, chunk, strict=True)
        tables = Chunk(*(Table(table.name, rows, (count,), table.item) for table, rows in pairs))
        return Stack((count,), tables, self.xdata, self.free, self.omits_nan)

    def x_of(self, row: int) -> Floats:
        """Return the rows of one fit's x, at the points where it is known."""
        table = self.tables.x
        x = table.floats(row, row + 1).reshape(self.x_rows, self.points)
        if table.mask or np.count_nonzero(np.isfinite(x)) < x.size:
            known = np.isfinite(x) & np.logical_not(table.masked(row, row + 1))
            x = x[:, known.reshape(x.shape).all(axis=0)]
        return x

    def model_x(self, rows: NDArray[np.float64]) -> Any:
        """Return one fit's x, given as rows, in the form that the model takes."""
        return self.xdata if not len(rows) else rows[0] if len(self.tables.x.item) == 1 else rows
