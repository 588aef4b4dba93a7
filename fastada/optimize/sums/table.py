"""The user's data, read a few rows at a time."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from fastada.inputs.arrays import as_floats, unmasked

Batch = tuple[Any, ...]
Indices = NDArray[np.intp]

# A batch of this many numbers stays in cache, yet makes the cost of a call small.
_BATCH_ELEMENTS = 2**17


class Table:
    """Arrays that share their first axis. A memory map is never read whole."""

    def __init__(self, data: object) -> None:
        members = data if isinstance(data, tuple) else (data,)
        self._arrays = [self._read_member(f"data[{k}]", member) for k, member in enumerate(members)]
        lengths = [array.shape[0] for array in self._arrays]
        if len(set(lengths)) != 1 or 0 in lengths:
            raise ValueError(f"data must be arrays with equal, nonzero row counts, got {lengths}")
        self.rows: int = lengths[0]

    @staticmethod
    def _read_member(name: str, member: object) -> Any:
        return _as_rows(name, member)

    def natural_batch_size(self) -> int:
        width = sum(
            array.nnz / self.rows if issparse(array) else math.prod(array.shape[1:])
            for array in self._arrays
        )
        return max(int(_BATCH_ELEMENTS / max(width, 8)), 32)

    def read(self, rows: slice | Indices) -> Batch:
        """Return a copy of these rows, C-ordered and in native byte order."""
        return pick(self._arrays, rows)

    def glimpse(self, count: int) -> Batch:
        """Return any `count` rows, at little cost."""
        return self.read(np.arange(count) * self.rows // count)

    def checksum(self) -> int:
        """Return a CRC of the data's shapes and contents."""
        crc = zlib.crc32(repr([array.shape for array in self._arrays]).encode())
        step = self.natural_batch_size()
        for array in self._arrays:
            dense = (_copy(array, slice(at, at + step)) for at in range(0, self.rows, step))
            for part in (array.data, array.indices, array.indptr) if issparse(array) else dense:
                crc = zlib.crc32(part.view(np.uint8), crc)
        return crc


def pick(arrays: Sequence[Any], rows: slice | Indices) -> Batch:
    return tuple([_copy(array, rows) for array in arrays])


def _as_rows(name: str, member: Any) -> Any:
    if issparse(member):
        return member.tocsr()
    array = unmasked(
        name, member, "fill them or leave those rows out", ": pass several arrays as a tuple"
    )
    if array.ndim == 0:
        raise ValueError(f"{name} has no rows: pass constants in args, and arrays as a tuple")
    return as_floats(name, array) if array.dtype == object else array


def _copy(array: Any, rows: slice | Indices) -> Any:
    if not isinstance(array, np.ndarray):  # A sparse matrix.
        return array[rows]
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if isinstance(rows, slice):
        return np.array(array[rows], native, order="C")
    # `take` is the faster, but would first copy the whole of any other array.
    plain = array.flags.c_contiguous and array.flags.aligned
    return np.ascontiguousarray(array.take(rows, 0) if plain else array[rows], native)
