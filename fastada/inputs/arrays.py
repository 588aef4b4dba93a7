"""Read arrays in the forms that users hold them."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastada.inputs.masks import with_masks

MAX_VARIABLES = 2**31 - 1

Shape = tuple[int, ...]
Array = NDArray[Any]
FloatArray = NDArray[np.float64]


class Shaped(Protocol):
    """An array on any device, of which only the form matters."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...


class Strided(Shaped, Protocol):
    @property
    def strides(self) -> Shape: ...


def unmasked(
    name: str, value: object, if_masked: str = "fill them or leave them out", if_ragged: str = ""
) -> Array:
    """View `value` as an array of any type, for a caller that has no use for a mask."""
    if type(value) is np.ndarray:
        return value
    if np.ma.is_masked(with_masks(value)):
        raise ValueError(f"{name} has masked elements: {if_masked}")
    return _as_array(name, value, if_ragged)


def as_numbers(name: str, value: object) -> Array:
    """Return `value` as a contiguous float64 or complex128 array, of one dimension or more."""
    array = unmasked(name, value)
    if array.dtype.kind not in "biufcO" or value is None:
        raise TypeError(f"{name} must hold numbers, got {array.dtype if array.ndim else value!r}")
    if array.size > MAX_VARIABLES:
        raise ValueError(f"{name} has {array.size} elements; the limit is {MAX_VARIABLES}")
    array = as_floats(name, array) if array.dtype.kind == "O" else array
    return np.ascontiguousarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def as_real_array(name: str, value: object) -> Array:
    """View data as an array of real numbers, in their own type. A mask is left for the caller."""
    array = _as_array(name, value)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "mM":  # NaT would become -9e18.
        return np.where(np.isnat(array), np.nan, array.astype(np.float64))
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real: stack the real and imaginary parts instead")
    return as_floats(name, value)


def as_floats(name: str, value: object) -> FloatArray:
    """Convert objects or text. pandas makes objects of a frame whose columns differ in type."""
    try:
        return np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers: {error}") from None


def _as_array(name: str, value: object, hint: str = "") -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        if not isinstance(value, list | tuple):
            raise
        raise ValueError(f"{name} has rows of unequal shape{hint}") from error


def as_reals(array: Array) -> FloatArray:
    """View a contiguous array as a vector, with complex numbers as pairs of reals."""
    return array.ravel().view(np.float64) if array.dtype.kind == "c" else array.ravel()


def broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, wanted) for own, wanted in pairs)


def common_shape(*shapes: Shape) -> Shape | None:
    """Return the shape that these broadcast to, if there is one."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None
