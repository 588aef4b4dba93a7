"""How a parameter array, on any device, maps to the run of reals that a step goes through."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.inputs.arrays import Strided

# An array's label, and an index in that array.
Place = tuple[str, tuple[int, ...]]


class Layout:
    """An array of any shape, order and precision, seen as its reals in memory order."""

    def __init__(self, label: str, array: Strided) -> None:
        self.label, self.shape, self.dtype = label, array.shape, np.dtype(array.dtype.type)
        self.real = np.finfo(self.dtype).dtype
        self.size = math.prod(self.shape) * self.dtype.itemsize // self.real.itemsize
        self._axes = sorted(range(len(self.shape)), key=lambda axis: -abs(array.strides[axis]))
        self._inverse = [self._axes.index(axis) for axis in range(len(self.shape))]
        self._lengths = [array.shape[axis] for axis in self._axes]

    def flatten(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return host values, which broadcast to the array, in memory order."""
        return np.broadcast_to(values, self.shape).transpose(self._axes).ravel()

    def unflatten(self, reals: NDArray[Any]) -> NDArray[Any]:
        """View a run of reals in the array's shape and dtype."""
        return reals.view(self.dtype).reshape(self._lengths).transpose(self._inverse)

    def index_of(self, position: int) -> tuple[int, ...]:
        """Return the index in the array of a position among the reals."""
        element = position * self.real.itemsize // self.dtype.itemsize
        index = np.unravel_index(element, self._lengths)
        return tuple(int(index[k]) for k in self._inverse)

    def lay_out_bounds(self, lower: NDArray[Any], upper: NDArray[Any]) -> NDArray[Any]:
        """Return a row of lower and a row of upper bounds, in memory order or of length one."""
        flatten = np.ravel if lower.size == upper.size == 1 else self.flatten
        with np.errstate(over="ignore"):
            return np.array([flatten(lower), flatten(upper)], self.real)
