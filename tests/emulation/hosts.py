"""What tests of the back end do as its users: hold arrays and streams, real or imitated."""

import ctypes
from types import SimpleNamespace

import numpy as np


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
    """The same, on the imitation of the driver."""

    def __init__(self, driver):
        self.driver, self.current_stream = driver, 1

    def array(self, values, ordinal=0):
        values = np.array(values)
        array = self.empty(values.shape, values.dtype, values.strides, ordinal)
        array.memory[...] = values
        return array

    def zeros(self, size, dtype):
        """For very large arrays only, whose pages the driver leaves as the system gives them."""
        return self.empty((size,), dtype)

    def empty(self, shape, dtype, strides=None, ordinal=0):
        from fastada.backends.cuda.driver import device_named
        from fastada.backends.cuda.memory import empty

        owner = empty(device_named(f"cuda:{ordinal}"), shape, dtype)
        memory = np.ndarray(shape, dtype, _bytes_at(owner.address, owner.nbytes), strides=strides)
        return Array(self, memory, owner)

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
        return _Stream(self)

    def capture(self, work):
        with self.driver.capture(self.current_stream) as replay:
            work()
        return replay

    def finish(self):
        self.driver.finish()


class Array:
    """Offers what a CuPy array does: views, the interface, and no reading from the host."""

    def __init__(self, gpu, memory, owner):
        self.gpu, self.memory, self._owner = gpu, memory, owner
        self.shape, self.dtype = memory.shape, memory.dtype

    @property
    def __cuda_array_interface__(self):
        return self.memory.__array_interface__ | {"version": 3, "stream": self.gpu.current_stream}

    @property
    def T(self):
        return Array(self.gpu, self.memory.T, self._owner)

    def __getitem__(self, index):
        return Array(self.gpu, self.memory[index], self._owner)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


class _Stream:
    def __init__(self, gpu):
        self._gpu, self._handle = gpu, gpu.driver.new_stream()

    def __enter__(self):
        self._before, self._gpu.current_stream = self._gpu.current_stream, self._handle

    def __exit__(self, *exception):
        self._gpu.current_stream = self._before


class _Exposed:
    def __init__(self, interface):
        self.__array_interface__ = interface


def _bytes_at(address, size):
    return (ctypes.c_char * size).from_address(address)


def real_tensors(torch):
    return SimpleNamespace(
        new=lambda values: torch.tensor(values, device="cuda"),
        host=lambda tensor: tensor.detach().cpu().numpy(),
        stream=lambda: torch.cuda.stream(torch.cuda.Stream()),
    )


def emulated_tensors(torch, gpu, monkeypatch):
    """Return the same, with CPU tensors that claim to be on the GPU. The rest is torch's own."""
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(
        torch._C, "_cuda_getCurrentRawStream", lambda _: gpu.current_stream, raising=False
    )
    monkeypatch.setattr(gpu.driver, "_owner", lambda address, size: 0)
    # No allocator keeps the memory of a temporary until its stream is done with it.
    resolve, kept = torch.Tensor.resolve_neg, []
    monkeypatch.setattr(torch.Tensor, "resolve_neg", lambda t: kept.append(resolve(t)) or kept[-1])

    def host(tensor):
        gpu.driver.finish(gpu.current_stream)
        return tensor.detach().numpy().copy()

    return SimpleNamespace(new=torch.tensor, host=host, stream=gpu.stream)
