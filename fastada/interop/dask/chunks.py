"""Arrays cut at the same places along one axis, and functions run on each cut."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import accumulate, repeat
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.typing import DaskCollection
from numpy.typing import ArrayLike
from scipy import sparse

from fastada.backends.cpu.threads import one_thread
from fastada.inputs.kinds import LAZY, computed, is_lazy
from fastada.inputs.masks import with_masks

MAX_GATHERED_BYTES = 2**27  # Dask's own size for one chunk.


class Chunks:
    """Arrays of equal length along `axis`, in the chunks of the most finely cut Dask array.

    A member with no dimensions, such as None, goes whole to every chunk.
    """

    def __init__(self, arrays: Sequence[Any], axis: int) -> None:
        cuts = max((a.chunks[axis] for a in arrays if isinstance(a, da.Array)), key=len)
        self.sizes = tuple(size for size in cuts if size)
        self.starts = list(accumulate(self.sizes[:-1], initial=0))
        self._members = [self._member(array, axis) for array in arrays]

    def _member(self, array: ArrayLike, axis: int) -> Any:
        if not np.ndim(array):
            return array
        chunked = cut(array, {axis % np.ndim(array): self.sizes})
        # What is in memory would otherwise be sent to the cluster with every pass.
        return chunked if is_lazy(array) else chunked.persist()

    def map(self, function: Callable[..., Any], notes: Sequence[Any] | None = None) -> list[Any]:
        """Return ``function(note, *arrays)`` for each chunk. By default a note is its start.

        If any raise ValueError or TypeError, the first chunk's is raised, whichever ran first.
        """
        tasks = self._tasks(partial(_caught, function), self.starts if notes is None else notes)
        results = list(blocks_of(da.Array(*tasks, (self.sizes,), meta=np.empty(0, object))))
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def joined(self, function: Callable[..., Any], sizes: Sequence[int]) -> da.Array:
        """Return a lazy vector, of which each chunk gives ``function(size, *arrays)``."""
        return da.Array(*self._tasks(function, sizes), (tuple(sizes),), meta=np.empty(0))

    def _tasks(self, function: Callable[..., Any], notes: Sequence[Any]) -> tuple[Any, str]:
        """Return a graph with one task for each chunk and no other, and the tasks' name."""
        name, arrays = task_name(), [m for m in self._members if isinstance(m, da.Array)]
        columns = [
            flatten(member.__dask_keys__()) if isinstance(member, da.Array) else repeat(member)
            for member in self._members
        ]
        layer = {
            (name, k): (partial(_on_one_thread, function, note), *keys)
            for k, (note, *keys) in enumerate(zip(notes, *columns, strict=False))
        }
        return HighLevelGraph.from_collections(name, layer, arrays), name


def task_name() -> str:
    """Return a new name. A hash would miss a change in the globals that a model reads."""
    return f"fastada-{uuid4().hex}"


def blocks_of(collection: DaskCollection, scheduler: object = None, **options: object) -> Any:
    """Compute the blocks of a collection, and fetch them as they are.

    Dask would first join them on one worker, whose one large message is many times slower.
    """
    keys, run = collection.__dask_keys__(), get_scheduler(None, scheduler, [collection])
    return run(collection.__dask_optimize__(collection.__dask_graph__(), keys), keys, **options)


def _on_one_thread(function: Callable[..., Any], *arguments: object) -> Any:
    with one_thread():
        return function(*arguments)


def _caught(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except (TypeError, ValueError) as error:
        return error


def as_array(value: Any) -> Any:
    """Return anything lazy as a Dask array of known shape, and anything else as it is."""
    if not is_lazy(value):
        return value
    if isinstance(value, tuple | list):
        return da.stack([_lazy(as_array(row)) for row in value])
    array = value.to_dask_array() if hasattr(value, "to_dask_array") else da.asanyarray(value)
    # The sizes are set in place, and the array is the user's.
    return copy(array).compute_chunk_sizes() if np.isnan(array.size) else array


@LAZY.instead_of(computed)
def _computed(value: object) -> object:
    return as_array(value).compute()


def _lazy(array: ArrayLike) -> da.Array:
    return array if isinstance(array, da.Array) else cut(with_masks(array), {})


def cut(array: Any, cuts: dict[int, tuple[int, ...]]) -> da.Array:
    """Return a Dask array with these chunks along some axes, and whole along the others."""
    chunks = tuple(cuts.get(axis, -1) for axis in range(np.ndim(array)))
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    array = array.tocsr() if sparse.issparse(array) else np.asanyarray(array)
    return da.from_array(array, chunks, name=False, asarray=False)


def may_gather(size: int) -> bool:
    return size <= MAX_GATHERED_BYTES


def gathered(values: Sequence[Any], reason: str) -> tuple[Any, ...]:
    """Return `values` in memory, unless they are too large."""
    arrays = [as_array(value) for value in values]
    size = sum(array.nbytes for array in arrays if isinstance(array, da.Array))
    if not may_gather(size):
        raise ValueError(
            f"{reason}, so the data cannot be fitted chunk by chunk, and {size >> 20} MiB are "
            "too many to gather unasked: compute() them first if they fit in memory"
        )
    return dask.compute(*arrays, traverse=False)
