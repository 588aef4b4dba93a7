"""What tests of the back end do as its users: hold arrays and streams, real or imitated."""

import math
import sys
import threading
import weakref
from collections import ChainMap
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.emulation.driver import poison


class Hardware:
    """A real GPU, through CuPy."""

    driver = None

    def __init__(self, cupy):
        self._cupy = cupy

    def array(self, values, ordinal=0):
        """Copy to the GPU, keeping C or Fortran order. Slicing the result gives views."""
        with self._cupy.cuda.Device(ordinal):
            array = self._cupy.array(values)
            self._cupy.cuda.get_current_stream().synchronize()  # Any stream may use it next.
            return array

    def zeros(self, size, dtype):
        return self._cupy.zeros(size, dtype)

    def host(self, array):
        return self._cupy.asnumpy(self._cupy.asarray(array))

    def assign(self, array, source):
        """Queue a copy between device arrays on the current stream."""
        self._cupy.copyto(array, source)

    def stream(self):
        """Return a context in which a new stream is the current one."""
        return self._cupy.cuda.Stream(non_blocking=True)

    def capture(self, work):
        """Record `work` on the current stream. Return a function that replays it."""
        stream = self._cupy.cuda.get_current_stream()
        stream.begin_capture()
        try:
            work()
        finally:
            graph = stream.end_capture()
        return lambda: graph.launch(stream)

    def finish(self):
        self._cupy.cuda.Device().synchronize()


class Emulated:
    """The same, on the imitation of the driver. To the back end it poses as CuPy."""

    def __init__(self, driver):
        from fastada.backends.cuda import libraries

        self.driver, self._thread = driver, threading.local()
        #: The bytes that have been asked of the pool.
        self.pooled = 0
        current = SimpleNamespace(
            get_current_stream=lambda ordinal: SimpleNamespace(ptr=self.current_stream)
        )
        cupy = SimpleNamespace(ndarray=Array, empty=self.from_pool, cuda=current)
        cupy.is_available = lambda: True
        libraries.modules = ChainMap({"cupy": cupy}, sys.modules)

    @property
    def current_stream(self):
        return getattr(self._thread, "stream", 1)

    def array(self, values, ordinal=0):
        values = np.array(values)
        array = self.empty(values.shape, values.dtype, values.strides, ordinal)
        array.memory[...] = values
        return array

    def zeros(self, size, dtype):
        """For very large arrays only, whose pages the driver leaves as the system gives them."""
        return self.empty((size,), dtype)

    def empty(self, shape, dtype, strides=None, ordinal=0):
        """Return an array that is free at once, and lasts as long as the work queued on it."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        block = self.driver.reserve(max(size, 1), ordinal)
        array = Array(self, np.ndarray(shape, dtype, block, strides=strides), _Lease(ordinal))
        weakref.finalize(array.lease, self.driver.unreserve, block).atexit = False
        return array

    def from_pool(self, shape, dtype):
        """Allocate as CuPy and torch do: others use the bytes before and after, on this stream."""
        array, stream = self.empty(shape, dtype, ordinal=self.driver.ordinal()), self.current_stream
        scribble = partial(poison, array.memory.reshape(-1).view(np.uint8))
        self.driver.enqueue(stream, scribble)
        weakref.finalize(array.lease, self.driver.reuse, stream, scribble).atexit = False
        self.pooled += array.memory.nbytes
        return array

    def host(self, array):
        interface = array.__cuda_array_interface__
        self.driver.finish(interface["stream"] or 1)
        return (
            np.array(_Exposed(interface))
            if all(array.shape)
            else np.empty(array.shape, array.dtype)
        )

    def assign(self, array, source):
        self.driver.enqueue(self.current_stream, lambda: np.copyto(array.memory, source.memory))

    def stream(self):
        return _Stream(self.driver, self._thread)

    def capture(self, work):
        with self.driver.capture(self.current_stream) as replay:
            work()
        return replay

    def finish(self):
        self.driver.finish()


class Array:
    """Offers what a CuPy array does: views, the interface, and no reading from the host."""

    def __init__(self, gpu, memory, lease):
        self.gpu, self.memory, self.lease = gpu, memory, lease
        self.shape, self.dtype, self.strides = memory.shape, memory.dtype, memory.strides
        self.data = SimpleNamespace(ptr=memory.ctypes.data, device_id=lease.ordinal)

    @property
    def __cuda_array_interface__(self):
        return self.memory.__array_interface__ | {"version": 3, "stream": self.gpu.current_stream}

    @property
    def T(self):
        return Array(self.gpu, self.memory.T, self.lease)

    def __getitem__(self, index):
        return Array(self.gpu, self.memory[index], self.lease)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


class _Lease:
    """What the views of one allocation share."""

    def __init__(self, ordinal):
        self.ordinal = ordinal


class _Stream:
    """As in CuPy, the stream is destroyed with this object."""

    def __init__(self, driver, thread):
        self._thread, self.handle = thread, driver.new_stream()
        weakref.finalize(self, driver.destroyed.add, self.handle)

    def __enter__(self):
        self._before, self._thread.stream = getattr(self._thread, "stream", 1), self.handle

    def __exit__(self, *exception):
        self._thread.stream = self._before


class _Exposed:
    def __init__(self, interface):
        self.__array_interface__ = interface


def real_tensors(torch):
    def capture(work):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return graph.replay

    return SimpleNamespace(
        new=lambda values: torch.tensor(values, device="cuda"),
        host=lambda tensor: tensor.detach().cpu().numpy(),
        stream=lambda: torch.cuda.stream(torch.cuda.Stream()),
        capture=capture,
    )


def emulated_tensors(torch, gpu, monkeypatch):
    """Return the same, with CPU tensors that claim to be on the GPU. The rest is torch's own.

    The current stream is not CuPy's, and no stream is ever destroyed.
    """
    streams, empty = [0], torch.empty

    def on_gpu(size, dtype=None, device=None, **options):
        if not str(device).startswith("cuda"):
            return empty(size, dtype=dtype, device=device, **options)
        tensors.pooled += size
        return empty(size, dtype=dtype)

    def is_capturing():
        return streams[-1] in gpu.driver._graphs

    monkeypatch.setattr(torch, "empty", on_gpu)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", is_capturing)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: streams[-1], raising=False)
    monkeypatch.setattr(gpu.driver, "_owner", lambda address, size: 0)
    # No allocator keeps the memory of a temporary until its stream is done with it.
    resolve, kept = torch.Tensor.resolve_neg, []
    monkeypatch.setattr(torch.Tensor, "resolve_neg", lambda t: kept.append(resolve(t)) or kept[-1])

    def host(tensor):
        gpu.driver.finish(streams[-1] or 1)
        return tensor.detach().numpy().copy()

    @contextmanager
    def stream():
        streams.append(gpu.driver.new_stream())
        try:
            yield
        finally:
            streams.pop()

    def capture(work):
        with stream(), gpu.driver.capture(streams[-1]) as replay:
            work()
        return lambda: replay(streams[-1] or 1)

    tensors = SimpleNamespace(new=torch.tensor, host=host, stream=stream, capture=capture, pooled=0)
    return tensors
