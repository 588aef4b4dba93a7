"""The array libraries that keep a current stream for each thread, and a pool of freed memory.

None is imported here: a library that the user has not loaded holds nothing.
"""

from collections.abc import Hashable
from sys import modules
from typing import Any, Protocol

import numpy as np

# A stream is its handle. This one is the legacy default stream, which is also known as 0.
DEFAULT_STREAM = 1


class Library(Hashable, Protocol):
    """Its methods need the GPU that `ordinal` names to be the current one."""

    def is_in_use(self) -> bool: ...

    def current_stream(self, ordinal: int) -> int: ...

    def allocate(self, size: int, ordinal: int) -> tuple[object, int]:
        """Return the owner and address of bytes that are free in the current stream's order."""


class _Torch:
    def is_in_use(self) -> bool:
        return "torch" in modules and modules["torch"].cuda.is_initialized()

    def current_stream(self, ordinal: int) -> int:
        # This is the quick way that torch's own compiler uses.
        return modules["torch"]._C._cuda_getCurrentRawStream(ordinal) or DEFAULT_STREAM

    def allocate(self, size: int, ordinal: int) -> tuple[object, int]:
        torch = modules["torch"]
        block = torch.empty(size, dtype=torch.uint8, device=f"cuda:{ordinal}")
        return block, block.data_ptr()


class _CuPy:
    def is_in_use(self) -> bool:
        # numba-cuda-mlir imports it if it is installed, even for another driver.
        return "cupy" in modules and modules["cupy"].is_available()

    def current_stream(self, ordinal: int) -> int:
        return modules["cupy"].cuda.get_current_stream(ordinal).ptr or DEFAULT_STREAM

    def allocate(self, size: int, ordinal: int) -> tuple[object, int]:
        block = modules["cupy"].empty((size,), "u1")
        return block, block.data.ptr


TORCH, CUPY = _Torch(), _CuPy()


def library_of(value: object) -> Library | None:
    return TORCH if is_tensor(value) else CUPY if is_cupy(value) else None


def current_streams(ordinal: int) -> set[int]:
    """Return the streams on which this thread's libraries would now work."""
    return {library.current_stream(ordinal) for library in (TORCH, CUPY) if library.is_in_use()}


def is_device_array(value: object) -> bool:
    """Whether `value` is an array in GPU memory, from CuPy, torch, Numba or the like."""
    if isinstance(value, np.ndarray):
        return False
    # The flag first: a tensor that requires a gradient raises when asked for its interface.
    return getattr(value, "is_cuda", False) is True or hasattr(value, "__cuda_array_interface__")


def is_tensor(value: object) -> bool:
    return "torch" in modules and isinstance(value, modules["torch"].Tensor)


def is_cupy(value: object) -> bool:
    return "cupy" in modules and isinstance(value, modules["cupy"].ndarray)


def new_array(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """Allocate a tensor, or a CuPy array on the current GPU, as `like` is."""
    if is_tensor(like):
        return like.new_empty(shape, dtype=getattr(modules["torch"], dtype))
    return modules["cupy"].empty(shape, dtype)
