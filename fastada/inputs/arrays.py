"""Read arrays in the forms that users hold them."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

MAX_VARIABLES = 2**31 - 1

Array = NDArray[Any]
FloatArray = NDArray[np.float64]


class Shaped(Protocol):
    """An array on any device, of which only the form matters."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


def as_numbers(name: str, value: Any) -> Array:
    """Return `value` as a contiguous float64 or complex128 array, of one dimension or more."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked elements: fill them or leave them out")
    array = np.asarray(value)
    if array.dtype.kind not in "biufcO" or value is None:
        raise TypeError(f"{name} must hold numbers, got {array.dtype if array.ndim else value!r}")
    if array.size > MAX_VARIABLES:
        raise ValueError(f"{name} has {array.size} elements; the limit is {MAX_VARIABLES}")
    return np.ascontiguousarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def as_reals(array: Array) -> FloatArray:
    """View a contiguous array as a vector, with complex numbers as pairs of reals."""
    return array.ravel().view(np.float64) if array.dtype.kind == "c" else array.ravel()
