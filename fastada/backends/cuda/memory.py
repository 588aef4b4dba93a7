"""Arrays in GPU memory: their allocation, and copies to and from the host."""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastada.backends.cuda.driver import Device, check
from fastada.backends.cuda.libraries import DEFAULT_STREAM
from fastada.backends.cuda.package import api
from fastada.backends.linking import Function

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A view of GPU memory, which its `owner` keeps alive. Strides are in bytes."""

    device: Device
    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    owner: Any
    #: Where its copies go, and in whose order its contents are valid.
    stream: int = DEFAULT_STREAM
    writeable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        dense = dense_strides(self.shape, self.dtype)
        axes = zip(self.shape, self.strides, dense, strict=True)
        return not self.size or all(length == 1 or own == wanted for length, own, wanted in axes)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address if self.size else 0, not self.writeable),
            "shape": self.shape,
            "strides": None if self.is_contiguous else self.strides,
            "typestr": self.dtype.str,
            "stream": self.stream,
        }

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "DeviceArray":
        """View one row, or a run of them."""
        rows, step = range(len(self))[index], self.strides[0]
        if isinstance(rows, int):
            address = self.address + rows * step
            return replace(self, address=address, shape=self.shape[1:], strides=self.strides[1:])
        shape, strides = (len(rows), *self.shape[1:]), (rows.step * step, *self.strides[1:])
        return replace(self, address=self.address + rows.start * step, shape=shape, strides=strides)

    def transpose(self, axes: Sequence[int]) -> "DeviceArray":
        shape, strides = (tuple(side[k] for k in axes) for side in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def recast(self, shape: Sequence[int], dtype: DTypeLike | None = None) -> "DeviceArray":
        """View the bytes of a contiguous array in another shape, and perhaps type."""
        dtype = np.dtype(dtype or self.dtype)
        view = replace(self, shape=tuple(shape), strides=dense_strides(shape, dtype), dtype=dtype)
        if not self.is_contiguous or view.nbytes != self.nbytes:
            raise ValueError(f"cannot view {self.shape} {self.dtype} as {shape} {dtype}")
        return view

    def read(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Wait for the stream, and return a copy of a contiguous array."""
        host = np.empty(self.shape, self.dtype) if out is None else out
        assert (host.shape, host.dtype, host.flags.carray) == (self.shape, self.dtype, True)
        self._transfer(api.cuMemcpyDtoHAsync, host.ctypes.data, self.address)
        return host

    def write(self, values: ArrayLike) -> None:
        """Fill a contiguous array from the host, and wait until that is done."""
        host = np.ascontiguousarray(np.broadcast_to(values, self.shape), self.dtype)
        self._transfer(api.cuMemcpyHtoDAsync, self.address, host.ctypes.data)

    def _transfer(self, copy: Function, target: int, source: int) -> None:
        if not self.is_contiguous:
            raise ValueError("only a contiguous array can be copied to or from the host")
        if self.size:
            with self.device:
                check(copy(target, source, self.nbytes, self.stream))
                check(api.cuStreamSynchronize(self.stream))


def dense_strides(shape: Sequence[int], dtype: np.dtype[Any]) -> Shape:
    return tuple(dtype.itemsize * math.prod(shape[k + 1 :]) for k in range(len(shape)))


def empty(
    device: Device, shape: Shape, dtype: DTypeLike, stream: int = DEFAULT_STREAM
) -> DeviceArray:
    """Allocate a contiguous array, ready for work on `stream`."""
    dtype = np.dtype(dtype)
    size = max(math.prod(shape) * dtype.itemsize, 1)
    if device.library:  # It keeps what it frees, so the driver may have nothing left to give.
        with device.beside_capture():
            owner, address = device.library.allocate(size, device.ordinal)
            freed_on = device.library.current_stream(device.ordinal)
        block = _Block(device, address, [owner].clear)
        if freed_on != stream:
            device.order(freed_on, stream)
    else:
        block = _from_driver(device, size, api.cuMemAlloc, api.cuMemFree)
    strides = dense_strides(shape, dtype)
    return DeviceArray(device, block.address, tuple(shape), strides, dtype, block, stream)


def to_device(device: Device, array: NDArray[Any], stream: int = DEFAULT_STREAM) -> DeviceArray:
    """Return a contiguous copy of a host array."""
    copy = empty(device, array.shape, array.dtype.newbyteorder("="), stream)
    copy.write(array)
    return copy


def mapped_zeros(
    device: Device, shape: Shape, dtype: DTypeLike
) -> tuple[NDArray[Any], DeviceArray]:
    """Allocate host memory that kernels can reach too. Return the view of each side."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    # Addressing is unified on every 64-bit platform: both sides use one address.
    block = _from_driver(device, max(size, 1), api.cuMemAllocHost, api.cuMemFreeHost)
    buffer = (ctypes.c_char * size).from_address(block.address)
    vars(buffer)["owner"] = block
    host = np.ndarray(shape, dtype, memoryview(buffer))
    host.fill(0)
    return host, DeviceArray(device, block.address, shape, host.strides, dtype, block)


class _Block:
    """An allocation, which is released once no work on any stream can still be using it."""

    def __init__(self, device: Device, address: int, release: Callable[[], object]) -> None:
        self.address = address
        weakref.finalize(self, _retire, device, release).atexit = False


def _from_driver(device: Device, size: int, allocate: Function, free: Function) -> _Block:
    with device.beside_capture():
        address = int(check(allocate(size)))
    return _Block(device, address, lambda: check(free(address)))


def _retire(device: Device, release: Callable[[], object]) -> None:
    # A pool waits for no stream but one, and the driver's own release only "may" wait.
    if device.sees_capture():  # A wait would break it.
        _postponed.setdefault(device, []).append(release)
        return
    releases = [release, *_postponed.pop(device, ())]
    with device.beside_capture():
        device.synchronize()
        for each in releases:
            each()


_postponed: dict[Device, list[Callable[[], object]]] = {}
