"""The CPU's intrinsics, for one thread that takes one element at a time. See there for each.

Kernels import these. The compiler puts the intrinsic of the same name in the place of each.
"""

import ctypes
import math
from typing import Any

import numpy as np

from fastada.backends.linking import Function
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


#: By the name of the intrinsic.
FORMS: dict[str, Function] = {
    "array_at": array_at,
    "stack_bytes": lambda count: np.empty(count, np.uint8),
    "in_lanes": lambda x, companions: x,
    "viewed_like": lambda array, like: array,
    "lane_count": lambda view: 1,
    "any_nan": math.isnan,
    "blend": lambda condition, if_true, if_false: if_true if condition else if_false,
}
