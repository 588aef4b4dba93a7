"""Take the device arrays of CuPy, torch, Numba and others as they are, and give them back."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastada.backends.cuda.driver import Device, device_holding
from fastada.backends.cuda.libraries import (
    DEFAULT_STREAM,
    TORCH,
    is_device_array,
    is_tensor,
    library_of,
    new_array,
)
from fastada.backends.cuda.memory import DeviceArray, Shape, dense_strides, empty
from fastada.backends.cuda.package import cuda


def view_of(label: str, value: Any, device: Device | None = None) -> DeviceArray:
    """Describe a device array, with no copy and no wait. It must be on `device`, if given."""
    if not is_device_array(value):
        raise TypeError(f"{label} must be on {device or 'a GPU'}, got {_describe(value)}")
    resolved = value
    if is_tensor(value):
        # A lazily conjugated or negated tensor does not hold what it shows.
        resolved = value.detach().resolve_conj().resolve_neg()
    interface = resolved.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V" and getattr(value.dtype, "names", None):  # As Numba's random states are.
        dtype = value.dtype
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype))
    address, read_only = interface["data"]
    if interface.get("mask") is not None:
        raise ValueError(f"{label} has a mask; fill it")
    if not (dtype.kind in "biufc" or dtype.names) or not dtype.isnative:
        raise TypeError(f"{label} must hold numbers that NumPy knows, got {value.dtype}")
    if any(offset % dtype.alignment for offset in (address, *strides)):
        raise ValueError(f"{label} is not aligned to its elements; pass a copy")
    if is_tensor(value):
        read_only = value.is_conj() or value.is_neg()
    home = device_holding(address, library_of(value)) if address or device is None else device
    if device not in (None, home):
        raise ValueError(f"{label} is on {home}, but must be on {device}")
    with home:  # CuPy has a current stream for each device.
        stream = stream_of(resolved)
    return DeviceArray(home, address, shape, strides, dtype, resolved, stream, not read_only)


def stream_of(value: Any) -> int:
    """Return the stream in whose order the array's library would now work on it."""
    if is_tensor(value):  # Its interface omits the stream.
        return TORCH.current_stream(value.get_device())
    return value.__cuda_array_interface__.get("stream") or DEFAULT_STREAM


def empty_like(like: DeviceArray, shape: Shape, dtype: DTypeLike) -> tuple[Any, DeviceArray]:
    """Allocate an array of the library that `like` came from. Return it, and its view."""
    with like.device:
        if library_of(like.owner) is None:
            view = empty(like.device, shape, dtype, like.stream)
            return cuda.as_cuda_array(view, sync=False), view
        array = new_array(like.owner, shape, np.dtype(dtype).name)
    return array, view_of("the result", array, like.device)


def as_reals(array: DeviceArray) -> DeviceArray:
    """View complex numbers as pairs of reals, along a further axis."""
    if array.dtype.kind != "c":
        return array
    real = np.finfo(array.dtype).dtype
    shape, strides = (*array.shape, 2), (*array.strides, real.itemsize)
    return replace(array, shape=shape, strides=strides, dtype=real)


def _describe(value: object) -> str:
    return "None" if value is None else f"{type(value).__name__} in host memory"
