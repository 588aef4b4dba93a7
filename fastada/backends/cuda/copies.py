"""Copy between device arrays of any layout and type."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastada.backends.cuda.arrays import as_reals, view_of
from fastada.backends.cuda.driver import Device
from fastada.backends.cuda.kernels import Kernel, Pointer
from fastada.backends.cuda.libraries import is_device_array
from fastada.backends.cuda.memory import DeviceArray, Shape, empty, to_device
from fastada.backends.cuda.package import cuda

CAST: Any = np.float64  # Bound when compiling: the type that a copy writes.


def copy(source: DeviceArray, target: DeviceArray, stream: int) -> None:
    """Queue ``target[...] = source``. Both have one shape."""
    if target.dtype.kind == "c" and source.dtype.kind != "c":
        fill(as_reals(target), 0.0, stream)
        target = replace(target, dtype=np.finfo(target.dtype).dtype)
    source, target = as_reals(source), as_reals(target)
    if source.shape != target.shape:
        raise ValueError(f"cannot copy shape {source.shape} to {target.shape}")
    if source.size:
        shape, reads, writes = zip(*_merged_axes(source, target), strict=True)
        arguments = Pointer(source), Pointer(target), source.size, shape, reads, writes
        _copier(target.dtype)(target.device, stream, source.size, *arguments)


def fill(target: DeviceArray, value: float, stream: int) -> None:
    """Queue ``target[...] = value``, for a contiguous real array."""
    flat = target.recast((target.size,))
    _FILL(target.device, stream, target.size, flat, target.dtype.type(value))


def contiguous(array: DeviceArray, dtype: DTypeLike | None = None) -> DeviceArray:
    """Return `array`, or a copy in the order of its stream if it has gaps or another type."""
    if array.is_contiguous and array.dtype == (dtype or array.dtype):
        return array
    dense = empty(array.device, array.shape, dtype or array.dtype, array.stream)
    copy(array, dense, array.stream)
    return dense


def flat_rows(array: DeviceArray, item: tuple[int, ...], first: int, stop: int) -> DeviceArray:
    """Return a contiguous range of ``array.reshape(-1, *item)``, copying little more than that."""
    inner = math.prod(array.shape[1 : array.ndim - len(item)])
    slabs = contiguous(array[first // inner : -(-stop // inner)])
    return slabs.recast((len(slabs) * inner, *item))[first % inner :][: stop - first]


def take_rows(array: DeviceArray, rows: NDArray[np.intp]) -> NDArray[Any]:
    """Return ``array[rows]`` of a contiguous array, in host memory."""
    taken = empty(array.device, (len(rows), *array.shape[1:]), array.dtype, array.stream)
    _move_rows(array, rows, taken, True)
    return taken.read()


def put_rows(array: DeviceArray, rows: NDArray[np.intp], values: NDArray[Any]) -> None:
    """Do ``array[rows] = values`` for a contiguous array, and host values of its type."""
    _move_rows(array, rows, to_device(array.device, values, array.stream), False)


def _move_rows(whole: DeviceArray, rows: NDArray[np.intp], part: DeviceArray, takes: bool) -> None:
    device, stream, width = whole.device, whole.stream, whole.nbytes // len(whole)
    arrays = (array.recast((len(array), width), np.uint8) for array in (whole, part))
    index = to_device(device, rows, stream)
    _MOVE(device, stream, part.nbytes, *arrays, index, takes)
    device.synchronize(stream)


def on_device(label: str, value: object, device: Device, stream: int) -> DeviceArray:
    """Return a host or device array, contiguous and ready for work on `stream`."""
    if not is_device_array(value):
        return to_device(device, np.asarray(value), stream)
    array = contiguous(view_of(label, value, device))
    if array.stream != stream:
        device.order(array.stream, stream)
    return replace(array, stream=stream)


def to_host(label: str, value: object) -> NDArray[Any]:
    """Return a copy of any device array."""
    return contiguous(view_of(label, value)).read()


def _merged_axes(source: DeviceArray, target: DeviceArray) -> list[tuple[int, int, int]]:
    """Return the length and both steps, in elements, of as few axes as will do: inmost first."""
    reads, writes = ([s // a.dtype.itemsize for s in a.strides] for a in (source, target))
    axes = [axis for axis in zip(source.shape, reads, writes, strict=True) if axis[0] > 1]
    merged: list[tuple[int, int, int]] = []
    for length, read, write in sorted(axes, key=lambda axis: abs(axis[2])):
        if merged and (read, write) == tuple(merged[-1][0] * step for step in merged[-1][1:]):
            merged[-1] = (merged[-1][0] * length, *merged[-1][1:])
        else:
            merged.append((length, read, write))
    return merged or [(1, 0, 0)]


def _copy(
    source: NDArray[Any], target: NDArray[Any], size: int, shape: Shape, reads: Shape, writes: Shape
) -> None:
    for i in range(cuda.grid(1), size, cuda.gridsize(1)):
        rest, read, write = i, 0, 0
        for k in range(len(shape) - 1):
            index = rest % shape[k]
            rest, read, write = rest // shape[k], read + index * reads[k], write + index * writes[k]
        # Left to the store, numba-cuda-mlir would convert without regard to sign.
        target[write + rest * writes[-1]] = CAST(source[read + rest * reads[-1]])


@cache
def _copier(dtype: np.dtype[Any]) -> Kernel:
    return Kernel(_copy, CAST=dtype.type)


def _fill(target: NDArray[Any], value: float) -> None:
    for i in range(cuda.grid(1), len(target), cuda.gridsize(1)):
        target[i] = value


def _move(whole: NDArray[Any], part: NDArray[Any], rows: NDArray[Any], takes: bool) -> None:
    width = part.shape[1]
    for cell in range(cuda.grid(1), part.shape[0] * width, cuda.gridsize(1)):
        row, k = cell // width, cell % width
        if takes:
            part[row, k] = whole[rows[row], k]
        else:
            whole[rows[row], k] = part[row, k]


_FILL, _MOVE = Kernel(_fill), Kernel(_move)
