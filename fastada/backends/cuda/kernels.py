"""Compile plain functions as kernels, and launch them.

Each CUDA package passes arrays in its own way, but both pass a pointer or a number as C
does. So the true kernel takes only those, and rebuilds the arguments from them.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from fastada.backends.cuda.compiler import kernel_body
from fastada.backends.cuda.driver import Device, check
from fastada.backends.cuda.memory import DeviceArray
from fastada.backends.cuda.package import api, assemble, carray, from_dtype, types
from fastada.backends.linking import Function

THREADS = 256
# Per multiprocessor, in a grid whose threads loop: enough to fill it several times.
BLOCKS_PER_PROCESSOR = 32
MAX_WORDS = 512  # A kernel's parameters are limited to 4 KB.
# The driver reserves a kernel's local memory for every thread that the GPU can hold at once.
MAX_LOCAL_BYTES = 12 * 2**10

_WORD = 8
_FORMATS = {"b1": "?7x", "f4": "f4x", "f8": "d", "i8": "q", "u8": "Q"}


@dataclass(frozen=True)
class Pointer:
    """An argument that arrives as a C pointer, whose index may be negative."""

    array: DeviceArray


class Kernel:
    """A plain function, compiled for each GPU and set of argument types when first met.

    Arguments are contiguous `DeviceArray`s, `Pointer`s, numbers, None, and tuples of these.
    For `bindings`, see `link`. `compact` keeps long callees out of line: numba-cuda-mlir
    would inline them all, which for the whole solver takes minutes.
    """

    def __init__(self, function: Function, compact: bool = False, **bindings: object) -> None:
        self._body = kernel_body(function, compact, **bindings)

    def bind(self, device: Device, *args: object) -> "Launch":
        """Compile if need be, and prepare `args` for any number of launches."""
        words: list[Any] = []
        form = _flatten(args, words)
        if len(words) > MAX_WORDS:
            raise ValueError(f"a kernel's arguments are limited to {MAX_WORDS} numbers")
        return Launch(device, _load(self._body, form, device), words, args)

    def __call__(self, device: Device, stream: int, size: int, *args: object) -> None:
        """Launch once, with enough threads for `size` items. Threads must loop over them."""
        self.bind(device, *args)(blocks_for(device, size), THREADS, stream)


class Launch:
    """A kernel with its arguments, packed as the driver takes them."""

    def __init__(self, device: Device, loaded: "_Loaded", words: list[Any], held: object) -> None:
        self._device, self._loaded, self._held = device, loaded, held
        #: The flattened arguments. A launch copies them, so they may be changed at any time.
        self.words = np.zeros(len(words), np.int64)
        loaded.packer.pack_into(self.words.data, 0, *words)
        self._pointers = self.words.ctypes.data + _WORD * np.arange(len(words))
        self._parameters = self._pointers.ctypes.data

    def __call__(self, blocks: int, threads: int, stream: int) -> None:
        """Queue the kernel on `stream`, and return at once."""
        if blocks:
            grid = blocks, 1, 1, threads, 1, 1
            with self._device:
                check(
                    api.cuLaunchKernel(self._loaded.function, *grid, 0, stream, self._parameters, 0)
                )


def blocks_for(device: Device, size: int) -> int:
    """Return the number of blocks of `THREADS` for a grid-stride loop over `size` items."""
    return min(-(-size // THREADS), BLOCKS_PER_PROCESSOR * device.processors)


def largest_local(nbytes: Callable[[int], int]) -> int:
    """Return the largest size of problem whose `nbytes` of state one thread may hold."""
    return next(size for size in count() if nbytes(size + 1) > MAX_LOCAL_BYTES)


@dataclass(frozen=True)
class _Loaded:
    function: Any
    packer: struct.Struct


def _flatten(value: object, words: list[Any]) -> Any:
    """Append the numbers that carry `value` to `words`, and return its form."""
    if isinstance(value, tuple):
        return "tuple", tuple([_flatten(item, words) for item in value])
    if isinstance(value, DeviceArray):
        if not value.is_contiguous or not value.ndim:
            raise ValueError("a kernel takes only contiguous arrays, of one dimension or more")
        if value.dtype.names and not value.dtype.isalignedstruct:
            raise ValueError("a kernel takes records only of a dtype made with align=True")
        words += value.address, *value.shape
        return "array", (value.dtype, value.ndim)
    if isinstance(value, Pointer):
        words.append(value.array.address)
        return "pointer", value.array.dtype
    if isinstance(value, complex | np.complexfloating):
        return "complex", _flatten((value.real, value.imag), words)
    if value is None:
        return "none", None
    words.append(value)
    return "number", _number_type(value)


def _number_type(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "b1"
    if isinstance(value, int | np.integer):
        return "i8"
    if isinstance(value, float | np.floating):
        return "f4" if isinstance(value, np.float32) else "f8"
    raise TypeError(f"a GPU takes arrays, numbers and tuples of them, got {type(value).__name__}")


def _rebuild(form: Any, parameters: list[tuple[Any, str]], numbers: Iterator[int]) -> str:
    """Append the type and format of each word of `form`. Return the expression for its value."""
    kind, detail = form

    def word(numba_type: object, code: str) -> str:
        parameters.append((numba_type, _FORMATS[code]))
        return f"p{next(numbers)}"

    if kind == "tuple":
        return "(" + "".join(f"{_rebuild(item, parameters, numbers)}, " for item in detail) + ")"
    if kind == "array":
        pointer = _rebuild(("pointer", detail[0]), parameters, numbers)
        shape = _rebuild(("tuple", [("number", "i8")] * detail[1]), parameters, numbers)
        return f"carray({pointer}, {shape})"
    if kind == "pointer":
        return word(types.CPointer(from_dtype(detail)), "u8")
    if kind == "complex":
        return "complex" + _rebuild(detail, parameters, numbers)
    return "None" if kind == "none" else word(from_dtype(np.dtype(detail)), detail)


@lru_cache(maxsize=1024)
def _load(body: Function, form: Any, device: Device) -> _Loaded:
    parameters: list[tuple[Any, str]] = []
    arguments = _rebuild(form, parameters, count())
    names = ", ".join(f"p{k}" for k in range(len(parameters)))
    scope = {"body": body, "carray": carray, "__name__": __name__}
    exec(f"def entry({names}): body{arguments}", scope)
    signature, formats = zip(*parameters, strict=True)
    with device.beside_capture():
        name, code, _ = assemble(scope["entry"], signature, device.capability)
        # The module is never unloaded: a graph may hold its kernel for good.
        function = check(api.cuModuleGetFunction(check(api.cuModuleLoadData(code)), name))
    return _Loaded(function, struct.Struct("=" + "".join(formats)))
