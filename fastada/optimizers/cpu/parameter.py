"""One parameter array with its state and bounds, laid out for a flat loop."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastada.inputs.arrays import Array
from fastada.inputs.in_place import as_gradient, read_only_error
from fastada.optimizers.layout import Layout
from fastada.rules import Rule

CACHE_LINE, PAGE = 64, 4096
# Rows of state from this many bytes on are padded to whole pages.
LONG_ROW = 8 * PAGE
# The pass converts a gradient of this type as it reads it.
OTHER_PRECISION = {
    np.float32: np.float64,
    np.float64: np.float32,
    np.complex64: np.complex128,
    np.complex128: np.complex64,
}
# To transpose, take this many columns at a time if their elements are this many bytes apart.
STRIP, FAR_APART = 16, 1024


class Parameter(Layout):
    """A NumPy array that a step updates.

    Attributes
    ----------
    array
        The caller's array.
    dense
        `array` itself or, if that has gaps or foreign bytes, a stand-in to step instead.
    flat
        The reals of `dense`, in memory order.
    states
        A row like `flat` for each of the rule's states.
    box
        A row of lower and a row of upper bounds, like `flat` or of length one.
    """

    def __init__(self, label: str, array: Array, bounds: tuple[Array, Array], rule: Rule) -> None:
        super().__init__(label, array)
        self.array = array
        self.flat = self._in_order(array).view(self.real)
        self.dense = self.unflatten(self.flat)
        self.is_stand_in = not np.may_share_memory(self.flat, array)
        self.states = _aligned_rows(len(rule.state), self.flat)
        self.states[:] = rule.initial_state(1, self.real)
        self.box = self.lay_out_bounds(*bounds)
        self._readable = [
            self._look(kind) for kind in (self.dtype, OTHER_PRECISION[self.dtype.type])
        ]

    def flat_gradient(self, g: object) -> Array:
        """Check `g`, and return its elements in the order of `flat`: a view if possible."""
        if not self.array.flags.writeable:
            raise read_only_error(self.label)
        if type(g) is np.ndarray and (g.dtype, g.shape, g.strides) in self._readable:
            return g.ravel("K")
        return self._in_order(as_gradient(self.label, g, self.dense))

    def _look(self, kind: DTypeLike) -> tuple[Any, ...]:
        """Return the dtype, shape and strides of an array like `dense`, but of this kind."""
        dtype = np.dtype(kind)
        strides = [step * dtype.itemsize // self.dtype.itemsize for step in self.dense.strides]
        return dtype, self.dense.shape, tuple(strides)

    def _in_order(self, array: Array) -> Array:
        # A value too large for float32 becomes infinite, and the step then reports it.
        with np.errstate(over="ignore"):
            return _in_c_order(array.transpose(self._axes), self.dtype).ravel()


def _in_c_order(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return an aligned C-order array: `array` itself, if it will do."""
    if array.ndim < 2 or abs(array.strides[-1]) < FAR_APART or array[..., :STRIP].size < 4096:
        return np.require(array, dtype, ("C", "A"))
    # NumPy would take one element from each cache line, and lose the line before its next use.
    dense = np.empty(array.shape, dtype)
    for k in range(0, array.shape[-1], STRIP):
        dense[..., k : k + STRIP] = array[..., k : k + STRIP]
    return dense


def _aligned_rows(count: int, like: Array) -> Array:
    """Allocate rows that start on cache lines, so that no vector load or store straddles two."""
    unit, first, apart = CACHE_LINE, 0, 0
    if like.nbytes >= LONG_ROW:
        unit, (first, apart) = PAGE, _places_in_page(count, like.ctypes.data % PAGE)
    stride = -(-like.nbytes // unit) * unit + apart
    memory = np.empty(count * stride + unit, np.uint8)
    start = (first - memory.ctypes.data) % unit
    return np.ndarray((count, like.size), like.dtype, memory, start, (stride, like.itemsize))


def _places_in_page(count: int, taken: int) -> tuple[int, int]:
    """Return the first of `count` places that avoid `taken` and 0, and the distance between them.

    Many processors make a load wait for a recent store to the same place in another page (4K
    aliasing), so that each vector of a step waits for the last one's root. The parameter
    starts at `taken`, and allocators put a large gradient just after the start of a page.
    """
    low, high = (0, taken) if taken > PAGE // 2 else (taken, PAGE)
    apart = (high - low) // (count + 1) // CACHE_LINE * CACHE_LINE
    return -(-low // CACHE_LINE) * CACHE_LINE + apart, apart
