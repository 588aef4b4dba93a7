"""One parameter array with its state and bounds, laid out for a flat loop."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.checks import as_gradient, read_only_error
from fastada.rules import Rule

Array = NDArray[Any]

CACHE_LINE = 64
# The pass converts a gradient of this type as it reads it.
OTHER_PRECISION = {
    np.float32: np.float64,
    np.float64: np.float32,
    np.complex64: np.complex128,
    np.complex128: np.complex64,
}
# To transpose, take this many columns at a time if their elements are this many bytes apart.
STRIP, FAR_APART = 16, 1024


class Parameter:
    """An array of any shape, order and precision, seen as a run of reals in memory.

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
        self.label = label
        self.array = array
        self.dtype = np.dtype(array.dtype.type)
        self._axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        self.flat = self._flatten(array, self.dtype).view(array.real.dtype.type)
        self.dense = self.unflatten(self.flat)
        self.is_stand_in = not np.may_share_memory(self.flat, array)
        self.states = _aligned_rows(len(rule.state), self.flat)
        self.states[:] = rule.initial_state(1, self.flat.dtype)
        self.box = self._lay_out_bounds(*bounds)
        self._layouts = [
            self._layout(kind) for kind in (self.dtype, OTHER_PRECISION[self.dtype.type])
        ]

    def flat_gradient(self, g: Any) -> Array:
        """Check `g`, and return its elements in the order of `flat`: a view if possible."""
        if not self.array.flags.writeable:
            raise read_only_error(self.label)
        if type(g) is np.ndarray and (g.dtype, g.shape, g.strides) in self._layouts:
            return g.ravel("K")
        return self._flatten(as_gradient(self.label, g, self.dense), self.dtype)

    def unflatten(self, reals: Array) -> Array:
        """View a row like `flat` in the parameter's shape and dtype."""
        shape = [self.array.shape[axis] for axis in self._axes]
        return reals.view(self.dtype).reshape(shape).transpose(np.argsort(self._axes))

    def index_of(self, position: int) -> tuple[int, ...]:
        """Return the index in `array` of a position in `flat`."""
        element = position * self.flat.itemsize // self.dtype.itemsize
        index = np.unravel_index(element, self.array.transpose(self._axes).shape)
        return tuple(int(index[k]) for k in np.argsort(self._axes))

    def _layout(self, kind: Any) -> tuple[Any, ...]:
        dtype = np.dtype(kind)
        strides = [step * dtype.itemsize // self.dtype.itemsize for step in self.dense.strides]
        return dtype, self.dense.shape, tuple(strides)

    def _flatten(self, array: Array, dtype: np.dtype[Any]) -> Array:
        # A value too large for float32 becomes infinite, and the step then reports it.
        with np.errstate(over="ignore"):
            return _in_c_order(array.transpose(self._axes), dtype).ravel()

    def _lay_out_bounds(self, lower: Array, upper: Array) -> Array:
        if lower.size == upper.size == 1:
            with np.errstate(over="ignore"):
                return np.array([lower.ravel(), upper.ravel()], self.flat.dtype)
        sides = [np.broadcast_to(side, self.array.shape) for side in (lower, upper)]
        return np.array([self._flatten(side, self.flat.dtype) for side in sides])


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
    stride = -(-like.nbytes // CACHE_LINE) * CACHE_LINE
    memory = np.empty(count * stride + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.ndarray((count, like.size), like.dtype, memory, start, (stride, like.itemsize))
