"""Numba's CUDA simulator, in the place of `fastada.backends.cuda.package`."""

import ctypes
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
from numba.cuda.simulator.api import jit
from numba.cuda.simulator.kernel import _get_kernel_context
from numba.cuda.simulator.kernelapi import FakeCUDALocal, FakeCUDAShared


class Array(np.ndarray):
    """Gives records as compiled code has them."""

    def __getitem__(self, index):
        from fastada.backends.python.values import Record

        item = super().__getitem__(index)
        return Record(item) if isinstance(item, np.void) else item

    def __setitem__(self, index, value):
        super().__setitem__(index, getattr(value, "_record", value))


class Pointer:
    """A C pointer: no bounds, and no counting from the end."""

    def __init__(self, dtype, word=bytes(8)):
        self.dtype, self.address = dtype, int.from_bytes(word, "little")

    def array(self, shape, offset=0):
        size = int(np.prod(shape)) * self.dtype.itemsize
        memory = (ctypes.c_char * size).from_address(self.address + offset * self.dtype.itemsize)
        return np.ndarray(shape, self.dtype, memory).view(Array)

    def __getitem__(self, index):
        return self.array(1, int(index))[0]

    def __setitem__(self, index, value):
        self.array(1, int(index))[0] = value


class Program:
    name = "entry"

    def __init__(self, entry, signature):
        self._entry, self._signature, self.parameters = entry, signature, len(signature)

    def run(self, words, first, blocks, threads):
        words = [words[k : k + 8] for k in range(0, len(words), 8)]
        arguments = [
            Pointer(kind.dtype, word)
            if isinstance(kind, Pointer)
            else np.ndarray((), kind, word)[()]
            for kind, word in zip(self._signature, words, strict=True)
        ]

        def thread():
            with np.errstate(all="ignore"):
                self._entry(*arguments)

        assert first == 0, "the simulator cannot skip blocks"
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)  # The simulator spins while it waits for its threads.
        try:
            jit(thread)[blocks, threads]()
        finally:
            sys.setswitchinterval(interval)


def _shared_array(self, shape, dtype):
    """The simulator's own looks and then stores, so two threads can each get an array."""
    caller = sys._getframe(1)
    place = caller.f_code.co_filename, caller.f_lineno
    return self._allocations.setdefault(place, np.full(shape, np.nan, dtype))


def as_package(driver):
    def assemble(entry, signature, capability):
        code = b"%d" % len(driver.programs)
        driver.programs[code] = Program(entry, signature)
        return b"entry", code, ""

    # The simulator's own swapping of the global `cuda` races between threads.
    cuda = ModuleType("cuda")
    cuda.__getattr__ = lambda name: getattr(_get_kernel_context(), name)
    cuda.jit = lambda **options: lambda function: function
    cuda.as_cuda_array = lambda array, sync: array
    FakeCUDALocal.array = lambda self, shape, dtype: np.full(shape, np.nan, dtype).view(Array)
    FakeCUDAShared.array = _shared_array
    package = ModuleType("package")
    vars(package).update(
        allow_named_tuples=lambda *classes: None,
        IS_MLIR=False,
        api=driver,
        assemble=assemble,
        carray=Pointer.array,
        cuda=cuda,
        from_dtype=np.dtype,
        types=SimpleNamespace(CPointer=Pointer),
    )
    return package
