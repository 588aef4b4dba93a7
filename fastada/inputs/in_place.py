"""What an array must be to serve as a parameter or a gradient."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastada.backends.devices import is_device_array
from fastada.inputs.arrays import Array, Shaped, Strided, unmasked

_TYPES = (np.float32, np.float64, np.complex64, np.complex128)


def as_parameter(label: str, value: object) -> Array:
    """Return `value` as a plain array, or say why it cannot be updated in place."""
    if not isinstance(value, np.ndarray) or np.ma.isMaskedArray(value):
        raise TypeError(
            f"{label} must be a NumPy array, to be updated in place, got {type(value).__name__}. "
            "For torch's parameters, use fastada.torch."
        )
    check_updatable(label, value, value.flags.writeable)
    return np.asarray(value)


def check_updatable(label: str, value: Strided, writeable: bool) -> None:
    """Raise unless an array, on any device, has a type and layout that a step can update."""
    if value.dtype.type not in _TYPES:
        raise TypeError(
            f"{label} must be float32, float64, complex64 or complex128, got {value.dtype}"
        )
    if _may_overlap_itself(value):
        raise ValueError(f"{label} has elements that overlap in memory; pass a copy")
    if not writeable:
        raise read_only_error(label)


def read_only_error(label: str) -> ValueError:
    """Return the error for a parameter that may not be written."""
    return ValueError(f"{label} is read-only, so it cannot be updated in place")


def as_gradient(label: str, value: object, parameter: Array) -> Array:
    """Return `value` as an array, or say why it cannot be the gradient of `parameter`."""
    subject = f"the gradient of {label}"
    if is_device_array(value):
        raise TypeError(f"{subject} is on a GPU but {label} is not; move one of them")
    array = unmasked(subject, value, "fill them, as with .filled(0)")
    check_gradient(label, value, array, parameter)
    return array


def check_gradient(label: str, value: object, array: Shaped, parameter: Shaped) -> None:
    """Raise unless `array`, a view of `value` on any device, fits `parameter`."""
    subject = f"the gradient of {label}"
    if not np.can_cast(array.dtype, parameter.dtype, "same_kind"):
        got = f"{type(value).__name__} of dtype {array.dtype}"
        raise TypeError(f"{subject} must be convertible to {parameter.dtype}, got {got}")
    if array.shape != parameter.shape:
        raise ValueError(f"{subject} must have shape {parameter.shape}, got {array.shape}")


def require_disjoint(arrays: Mapping[str, Array]) -> None:
    """Raise if two arrays share an element. Interleaved views do not."""
    reaching: list[tuple[int, str]] = []
    for (start, end), label in sorted((byte_bounds(a), label) for label, a in arrays.items()):
        reaching = [(other_end, other) for other_end, other in reaching if other_end > start]
        for _, other in reaching:
            if np.shares_memory(arrays[other], arrays[label]):
                raise ValueError(f"{other} and {label} overlap in memory; pass each element once")
        reaching.append((end, label))


def _may_overlap_itself(array: Strided) -> bool:
    axes = sorted(zip(map(abs, array.strides), array.shape, strict=True))
    extent = array.dtype.itemsize
    for stride, length in axes:
        if length > 1 and stride < extent:
            return 0 not in array.shape
        extent += stride * (length - 1)
    return False
