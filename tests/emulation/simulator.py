"""Numba's CUDA simulator, in the place of `fastada.backends.cuda.package`."""

import ctypes
from types import ModuleType, SimpleNamespace

import numpy as np
from numba import cuda
from numba.cuda.simulator.api import jit


class Pointer:
    """A C pointer: no bounds, and no counting from the end."""

    def __init__(self, dtype, word=bytes(8)):
        self.dtype, self.address = dtype, int.from_bytes(word, "little")

    def array(self, shape, offset=0):
        size = int(np.prod(shape)) * self.dtype.itemsize
        memory = (ctypes.c_char * size).from_address(self.address + offset * self.dtype.itemsize)
        array = np.ndarray(shape, self.dtype, memory)
        return array.view(np.recarray) if self.dtype.names else array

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
        jit(thread)[blocks, threads]()


def as_package(driver):
    def assemble(entry, signature, capability):
        code = b"%d" % len(driver.programs)
        driver.programs[code] = Program(entry, signature)
        return code, b"entry"

    # The simulator finds its way into a function by a global that is this very module.
    cuda.jit, cuda.as_cuda_array = jit, lambda array, sync: array
    package = ModuleType("package")
    vars(package).update(
        api=driver,
        assemble=assemble,
        carray=Pointer.array,
        cuda=cuda,
        from_dtype=np.dtype,
        types=SimpleNamespace(CPointer=Pointer),
        DEVICE_FUNCTION={"device": True},
    )
    return package
