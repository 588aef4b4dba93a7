"""The CPU's intrinsics, for one thread that takes one element at a time. See there for each.

Kernels import these. The compiler puts the intrinsic of the same name in the place of each.
"""

import ctypes
import math
from typing import Any

import numpy as np

from fastada.backends.python.entries import KERNELS


def call_at(address: int, arguments: tuple[Any, ...]) -> Any:
    return KERNELS[address](*arguments)


def pointer_to(value: Any) -> tuple[Any]:
    return (value,)


def prefetch(vector: np.ndarray, index: int) -> None:
    pass


def array_at(address: int | np.ndarray, shape: tuple[int, ...], like: Any) -> np.ndarray:
    dtype = np.dtype(like) if isinstance(like, type) else like.dtype
    if isinstance(address, np.ndarray):
        return np.ndarray(shape, dtype, address)
    memory = ctypes.c_char * (int(math.prod(shape)) * dtype.itemsize)
    return np.ndarray(shape, dtype, memoryview(memory.from_address(int(address))))


class _Columns(np.ndarray):
    @property
    def size(self) -> int:
        return self.shape[-1]


def columns(matrix: np.ndarray, start: int, stop: int) -> np.ndarray:
    return matrix[:, start:stop].view(_Columns)


def stack_bytes(count: int) -> np.ndarray:
    return np.empty(count, np.uint8)


def in_lanes(x: np.ndarray, companions: tuple[np.ndarray, ...]) -> np.ndarray:
    return x


def viewed_like(array: np.ndarray, like: np.ndarray) -> np.ndarray:
    return array


def lane_count(view: np.ndarray) -> int:
    return 1


def any_nan(value: float) -> bool:
    return math.isnan(value)


def blend(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false
