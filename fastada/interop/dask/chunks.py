"""Arrays cut at the same places along one axis, and functions run on each cut."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import accumulate
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from fastada.backends.cpu.threads import one_thread
from fastada.backends.devices import is_lazy

MAX_GATHERED_BYTES = 2**27  # Dask's own size for one chunk.


class Chunks:
    """Arrays of equal length along `axis`, in the chunks of the most finely cut Dask array.

    A member with no dimensions, such as None, goes whole to every chunk.
    """

    def __init__(self, arrays: Sequence[Any], axis: int) -> None:
        cuts = max((a.chunks[axis] for a in arrays if isinstance(a, da.Array)), key=len)
        self.sizes = tuple(size for size in cuts if size)
        self.starts = list(accumulate(self.sizes[:-1], initial=0))
        self._operands: list[Any] = []
        for k, array in enumerate(arrays):
            index = [f"{k}.{other}" for other in range(np.ndim(array))]
            if index:
                index[axis], chunked = "chunk", cut(array, {axis % len(index): self.sizes})
                # What is in memory would otherwise be sent to the cluster with every pass.
                array = chunked if is_lazy(array) else chunked.persist()
            self._operands += [array, tuple(index) or None]

    def map(self, function: Callable[..., Any], notes: Sequence[Any] | None = None) -> list[Any]:
        """Return ``function(note, *arrays)`` for each chunk. By default a note is its start.

        If any raise ValueError or TypeError, the first chunk's is raised, whichever ran first.
        """
        results = self._blockwise(partial(_boxed, function), notes, object, 1).compute().tolist()
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def joined(self, function: Callable[..., Any], sizes: Sequence[int]) -> da.Array:
        """Return a lazy vector, of which each chunk gives ``function(size, *arrays)``."""
        return self._blockwise(function, sizes, np.float64, tuple(sizes))

    def _blockwise(self, function: Callable[..., Any], notes: Any, dtype: Any, sizes: Any) -> Any:
        cells = np.fromiter(self.starts if notes is None else notes, object)
        return da.blockwise(
            partial(_run, function),
            ("chunk",),
            da.from_array(cells, chunks=1, name=False),
            ("chunk",),
            *self._operands,
            name=task_name(),
            meta=np.empty(0, dtype),
            adjust_chunks={"chunk": sizes},
            align_arrays=False,
        )


def task_name() -> str:
    """Return a new name. A hash would miss a change in the globals that a model reads."""
    return f"fastada-{uuid4().hex}"


def _run(function: Callable[..., Any], note: Any, *blocks: Any) -> Any:
    with one_thread():
        return function(note[0], *map(unnested, blocks))


def unnested(block: Any) -> Any:
    """Dask wraps a block in one list for each axis that the result lacks."""
    return unnested(block[0]) if isinstance(block, list) else block


def _boxed(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return np.fromiter([function(*arguments)], object)
    except (TypeError, ValueError) as error:
        return np.fromiter([error], object)


def as_array(value: Any) -> Any:
    """Return anything lazy as a Dask array of known shape, and anything else as it is."""
    if not is_lazy(value):
        return value
    if isinstance(value, tuple | list):
        return da.stack([da.asanyarray(as_array(row)) for row in value])
    array = value.to_dask_array() if hasattr(value, "to_dask_array") else da.asanyarray(value)
    # The sizes are set in place, and the array is the user's.
    return copy(array).compute_chunk_sizes() if np.isnan(array.size) else array


def cut(array: Any, cuts: dict[int, tuple[int, ...]]) -> da.Array:
    """Return a Dask array with these chunks along some axes, and whole along the others."""
    chunks = tuple(cuts.get(axis, -1) for axis in range(np.ndim(array)))
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    array = array.tocsr() if sparse.issparse(array) else np.asanyarray(array)
    return da.from_array(array, chunks, name=False, asarray=False)


def gathered(values: Sequence[Any], reason: str) -> tuple[Any, ...]:
    """Return `values` in memory, unless they are too large."""
    arrays = [as_array(value) for value in values]
    size = sum(array.nbytes for array in arrays if isinstance(array, da.Array))
    if size > MAX_GATHERED_BYTES:
        raise ValueError(
            f"{reason}, so the data cannot be fitted chunk by chunk, and {size >> 20} MiB are "
            "too many to gather unasked: compute() them first if they fit in memory"
        )
    return dask.compute(*arrays, traverse=False)
