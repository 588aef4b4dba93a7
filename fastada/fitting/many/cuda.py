"""Fit the series of a traced model on a GPU, a chunk at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.threads import share_rows
from fastada.backends.cuda.arrays import empty_like, view_of
from fastada.backends.cuda.copies import contiguous, on_device, put_rows, take_rows
from fastada.backends.cuda.driver import Device
from fastada.backends.cuda.memory import DeviceArray, empty, to_device
from fastada.fitting.many.cpu import fit_on_cpu
from fastada.fitting.many.job import Job, Progress, unreported
from fastada.fitting.many.results import UNFINISHED, Results, new_results
from fastada.fitting.many.stack import Chunk
from fastada.fitting.many.thread import PATIENCE, fits_in_a_thread, series_kernel
from fastada.tracing import Trace

THREADS = 128
RESIDENT_POINTS, STREAMED_POINTS = 2**27, 2**23  # In a chunk.
# Host data go through this many streams, so that copies overlap kernels and each other.
LANES = 4
_COMPILING = Lock()


def device_results(job: Job, ydata: Any) -> tuple[Results, Results]:
    """Allocate results in the library of `ydata`. Return them, and views with a row a fit."""
    stack, like = job.stack, view_of("ydata", ydata)
    pairs = new_results(
        stack.shape, stack.size, job.covariance, job.dtype, lambda *kind: empty_like(like, *kind)
    )
    views = (view.recast((stack.count, *view.shape[len(stack.shape) :])) for _, view in pairs)
    return Results(*(array for array, _ in pairs)), Results(*views)


@contextmanager
def borrowed(results: Results) -> Iterator[Results]:
    """Yield a copy of device results in host memory, and then write it back."""
    copy = Results(*(array.read() for array in results))
    yield copy
    for array, values in zip(results, copy, strict=True):
        array.write(values)


def fit_on_gpu(
    job: Job, trace: Trace, results: Results, progress: Progress, device: Device
) -> NDArray[np.int8]:
    """Fill `results`, wherever they are, and return their statuses in host memory."""
    stack = job.stack
    is_resident = isinstance(results.x, DeviceArray)
    length = max((RESIDENT_POINTS if is_resident else STREAMED_POINTS) // stack.points, 1)
    status = np.empty(stack.count, np.int8) if is_resident else results.status

    def work_through(chunks: Iterator[range]) -> Iterator[int]:
        with device.own_stream() as own:
            lane = _Lane(job, trace, device, results.x.stream if is_resident else own)
            for rows in chunks:
                first, stop = rows.start, rows.stop
                lane.fit(first, results.rows(first, stop), status[first:stop])
                yield len(rows)

    share_rows(work_through, stack.count, progress, length, length, 1 if is_resident else LANES)
    return status


class _Lane:
    """A stream, with buffers that its chunks use in turn: to free one would stall the GPU."""

    def __init__(self, job: Job, trace: Trace, device: Device, stream: int) -> None:
        self._job, self._trace, self._kernel = (
            job,
            trace,
            series_kernel(job, trace.device_code(job.dtype)),
        )
        self._device, self._stream = device, stream
        self._buffers: dict[str, DeviceArray] = {}
        runs, patience = job.settings(job.dtype.type)
        constants = np.append(trace.constants, 0.0).astype(job.dtype)
        arrays = (to_device(device, array, stream) for array in (runs, constants))
        self._settings = *arrays, min(patience, PATIENCE), job.dtype.type(job.options.loss.scale)

    def fit(self, first: int, results: Results, status: NDArray[np.int8]) -> None:
        """Fit a chunk, and copy its statuses to `status` too."""
        given = self._job.stack.chunk(first, first + len(status))
        if not fits_in_a_thread(self._job):
            status[:] = self._finish_on_cpu(given, np.arange(len(status)), results)
            return
        inputs = tuple(self._input(name, array) for name, array in given._asdict().items())
        out = results
        if not isinstance(results.x, DeviceArray):
            named = results._asdict().items()
            out = Results(*(self._buffer(f"{k} out", a.shape, a.dtype) for k, a in named))
        with _COMPILING:
            launch = self._kernel.bind(self._device, self._settings, inputs, tuple(out))
        launch(-(-len(status) // THREADS), THREADS, self._stream)
        out.status.read(out=status)
        if out is not results:
            for array, target in zip(out, results, strict=True):
                array.read(out=target)
        if status.min() < 0 and (rows := np.flatnonzero(status == UNFINISHED)).size:
            status[rows] = self._finish_on_cpu(given, rows, results)

    def _finish_on_cpu(self, chunk: Chunk, rows: NDArray[np.intp], results: Results) -> Any:
        """Fit anew the series that a thread cannot finish, and return their statuses."""
        arrays = (_take(array, rows if len(array) > 1 else rows[:1] * 0) for array in chunk)
        job = self._job._replace(stack=self._job.stack.of_rows(Chunk(*arrays), len(rows)))
        found = new_results(rows.shape, job.stack.size, job.covariance, job.dtype)
        fit_on_cpu(job, self._trace, found, unreported)
        for array, values in zip(results, found, strict=True):
            if isinstance(array, DeviceArray):
                put_rows(array, rows, values)
            else:
                array[rows] = values
        return found.status

    def _input(self, name: str, array: Any) -> DeviceArray:
        """Return one of a chunk's arrays on the GPU. ydata travels in its own type."""
        if isinstance(array, DeviceArray):
            array = contiguous(array, np.float32) if array.dtype == np.float16 else array
            array = on_device(name, array, self._device, self._stream)
        else:
            travels = name == "y" and array.dtype.char not in "eg"
            dtype = array.dtype.newbyteorder("=") if travels else self._job.dtype
            values, array = array, self._buffer(name, array.shape, dtype)
            with np.errstate(over="ignore"):
                array.write(values)
        return (
            array.recast((len(array), 1, array.shape[1]))
            if (name, array.ndim) == ("x", 2)
            else array
        )

    def _buffer(self, name: str, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        held = self._buffers.get(name)
        if held is None or len(held) < shape[0] or held.dtype != dtype:
            held = self._buffers[name] = empty(self._device, shape, dtype, self._stream)
        return held[: shape[0]]


def _take(array: Any, rows: NDArray[np.intp]) -> NDArray[Any]:
    return take_rows(array, rows) if isinstance(array, DeviceArray) else array[rows]
