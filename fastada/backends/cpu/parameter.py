"""One parameter array with its state and bounds, laid out for a flat loop."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.checks import as_gradient, read_only_error
from fastada.rules import Rule

Array = NDArray[Any]

CACHE_LINE = 64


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
        self._layout = self.dtype, self.dense.shape, self.dense.strides

    def flat_gradient(self, g: Any) -> Array:
        """Check `g`, and return its elements in the order of `flat`: a view if possible."""
        if not self.array.flags.writeable:
            raise read_only_error(self.label)
        in_order = type(g) is np.ndarray and (g.dtype, g.shape, g.strides) == self._layout
        if in_order and g.flags.aligned:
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

    def _flatten(self, array: Array, dtype: np.dtype[Any]) -> Array:
        # A value too large for float32 becomes infinite, and the step then reports it.
        with np.errstate(over="ignore"):
            return np.require(array.transpose(self._axes), dtype, ("C", "A")).ravel()

    def _lay_out_bounds(self, lower: Array, upper: Array) -> Array:
        if lower.size == upper.size == 1:
            with np.errstate(over="ignore"):
                return np.array([lower.ravel(), upper.ravel()], self.flat.dtype)
        sides = [np.broadcast_to(side, self.array.shape) for side in (lower, upper)]
        return np.array([self._flatten(side, self.flat.dtype) for side in sides])


def _aligned_rows(count: int, like: Array) -> Array:
    """Allocate rows that start on cache lines, so that no vector load or store straddles two."""
    stride = -(-like.nbytes // CACHE_LINE) * CACHE_LINE
    memory = np.empty(count * stride + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.ndarray((count, like.size), like.dtype, memory, start, (stride, like.itemsize))
