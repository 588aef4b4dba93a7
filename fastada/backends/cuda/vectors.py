"""Run code that is written in vector operations on one large work array on a GPU.

Its scalar logic runs on the host, as plain Python. Each `vector_op` becomes a launch.
"""

from collections.abc import Callable
from copy import copy as shallow_copy
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from fastada.backends.cuda.copies import copy, fill
from fastada.backends.cuda.driver import Device
from fastada.backends.cuda.kernels import THREADS, Kernel, blocks_for
from fastada.backends.cuda.memory import DeviceArray, empty, mapped_zeros
from fastada.backends.cuda.package import cuda
from fastada.backends.host import link_on_host, operation
from fastada.backends.linking import Function, marked

MAX_SUMS = 8


class Work:
    """A float64 work array, indexed from the host by a row, or by a row and a column."""

    def __init__(self, device: Device, shape: tuple[int, int], stream: int) -> None:
        self.array, self.shape = empty(device, shape, np.float64, stream), shape
        self.blocks = blocks_for(device, shape[1])
        self.sums, self.device_sums = mapped_zeros(device, (MAX_SUMS, self.blocks), np.float64)

    def on_stream(self, stream: int) -> "Work":
        """Return a view whose work goes on `stream`."""
        view = shallow_copy(self)
        view.array = replace(self.array, stream=stream)
        return view

    def __getitem__(self, index: int | slice | tuple[int, int]) -> Any:
        part = self._part(index)
        return part.read()[0] if isinstance(index, tuple) else part

    def __setitem__(self, index: int | slice | tuple[int, int], values: ArrayLike) -> None:
        part = self._part(index)
        if isinstance(values, DeviceArray):
            copy(values, part, part.stream)
        elif any(np.asarray(values).strides):
            part.write(values)
        else:  # One number, perhaps broadcast.
            fill(part, np.asarray(values).flat[0], part.stream)

    def _part(self, index: int | slice | tuple[int, int]) -> DeviceArray:
        if not isinstance(index, tuple):
            return self.array[index]
        row, column = index
        return self.array[row][column:][:1]


def on_host(function: Function, **bindings: object) -> Function:
    """Return `function` in a form that takes a `Work`. For `bindings`, see `link`."""
    return link_on_host(function, _launcher, bindings)


def _launcher(original: Function, bindings: dict[str, Any]) -> Callable[..., Any]:
    returns = original.__annotations__["return"]
    count = len(get_args(returns))
    assert count <= MAX_SUMS
    entry = _no_sums if returns is None else _some_sums if count else _one_sum
    kernel = Kernel(entry, operation=original, lanes=_grid_lanes, **bindings)

    def launch(w: Work, *args: object) -> Any:
        device, stream = w.array.device, w.array.stream
        kernel.bind(device, w.array, args, w.device_sums)(w.blocks, THREADS, stream)
        if returns is None:
            return None
        device.synchronize(stream)
        totals = w.sums[: count or 1].sum(axis=1)
        return tuple(totals) if count else totals[0]

    return launch


@marked(inline=True)  # Not every CUDA package can return a range.
def _grid_lanes(w: np.ndarray) -> range:
    return range(cuda.grid(1), w.shape[1], cuda.gridsize(1))


def _no_sums(w: np.ndarray, args: tuple[float, ...], sums: np.ndarray) -> None:
    operation(w, *args)


def _one_sum(w: np.ndarray, args: tuple[float, ...], sums: np.ndarray) -> None:
    _add_over_block(operation(w, *args), sums, 0)


def _some_sums(w: np.ndarray, args: tuple[float, ...], sums: np.ndarray) -> None:
    values = operation(w, *args)
    for k in range(len(values)):
        _add_over_block(values[k], sums, k)


def _add_over_block(value: float, sums: np.ndarray, k: int) -> None:
    # A tree, not atomic additions, so that a run repeats to the last bit.
    shared = cuda.shared.array(THREADS, np.float64)
    thread, half = cuda.threadIdx.x, THREADS // 2
    shared[thread] = value
    cuda.syncthreads()
    while half > 0:
        if thread < half:
            shared[thread] += shared[thread + half]
        cuda.syncthreads()
        half //= 2
    if thread == 0:
        sums[k, cuda.blockIdx.x] = shared[0]
