"""`curve_fit_many` on a Dask array: one lazy task for each chunk of series."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import DaskMethodsMixin
from dask.highlevelgraph import HighLevelGraph
from scipy.optimize import OptimizeResult

from fastada.backends.cpu.threads import map_ranges, one_thread
from fastada.backends.devices import asks_for_gpu, on_host
from fastada.fitting.many.arguments import Arguments
from fastada.fitting.many.driver import fit_arrays, fit_in_memory
from fastada.fitting.many.looped import raise_if_none_ran, require_callable
from fastada.fitting.many.maps import stacked_maps
from fastada.fitting.many.reading import read_stack
from fastada.fitting.many.results import Results, summary
from fastada.fitting.many.stack import Stack
from fastada.inputs.arrays import Array
from fastada.inputs.bounds import sides_of
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.inputs.masks import with_masks
from fastada.interop.dask.chunks import as_array, blocks_of, cut, task_name
from fastada.interop.dask.frozen import frozen

# The arrays of a call by name, in the order of `Stack.tables`.
Tables = dict[str, Any]
_TABLES = "xdata", "ydata", "sigma", "p0", "lower", "upper", "mask"


class LazyResult(DaskMethodsMixin, OptimizeResult):
    """The result of `curve_fit_many`, as a Dask collection: `compute` fits each series once.

    `errors` holds, for each chunk, an exception that one of its fits raised, or None.
    """

    __dask_optimize__ = staticmethod(da.Array.__dask_optimize__)
    __dask_scheduler__ = staticmethod(da.Array.__dask_scheduler__)

    def __init__(self, errors: da.Array | None = None, /, **fields: object) -> None:
        super().__init__(**fields)
        object.__setattr__(self, "_errors", errors)  # Plain assignment would make a field.

    def compute(self, **options: object) -> OptimizeResult:
        """Return the result in memory. The options are those of `dask.compute`."""
        finish, arguments = self.__dask_postcompute__()
        return finish(blocks_of(self, **options), *arguments)

    def __dask_graph__(self) -> HighLevelGraph:
        return HighLevelGraph.merge(*(part.__dask_graph__() for part in self._parts()))

    def __dask_layers__(self) -> list[str]:
        return [layer for part in self._parts() for layer in part.__dask_layers__()]

    def __dask_keys__(self) -> list[Any]:
        return [part.__dask_keys__() for part in self._parts()]

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        finishers = [part.__dask_postcompute__() for part in self._parts()]
        notes = {name: self[name] for name in ("shared", "reason") if name in self}
        # As arguments, the finishers would look like tasks to `dask.delayed`.
        return partial(_computed, finishers, self._names(), notes), ()

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self._rebuilt, ()

    def _names(self) -> list[str]:
        return [name for name in Results._fields if name in self]

    def _parts(self) -> list[Any]:
        return [self._errors, *map(self.get, self._names())]

    def _rebuilt(self, graph: HighLevelGraph, **options: object) -> "LazyResult":
        builders = (part.__dask_postpersist__() for part in self._parts())
        errors, *arrays = (build(graph, *arguments, **options) for build, arguments in builders)
        return LazyResult(errors, **self | dict(zip(self._names(), arrays, strict=True)))


def _computed(
    finishers: Sequence[Any], names: list[str], notes: Tables, blocks: Sequence[Any]
) -> OptimizeResult:
    def join(part: int, _: int) -> Any:
        finish, arguments = finishers[part]
        return finish(blocks[part], *arguments)

    errors, *arrays = map_ranges(join, len(blocks), len(blocks))
    fields = dict(zip(names, arrays, strict=True))
    status = np.asarray(on_host("status", fields["status"]))
    raise_if_none_ran(next((e for e in np.ravel(errors) if e is not None), None), status)
    return OptimizeResult(message=summary(status), **fields, **notes)


class Plan(NamedTuple):
    """The arguments of a lazy call, checked, and divided for its chunks."""

    given: Arguments  # Without its arrays.
    common: Tables  # What each chunk is given whole,
    own: Tables  # and the arrays to cut.
    shape: tuple[int, ...]
    stand_in: Arguments  # With ones in place of the lazy values.
    example: OptimizeResult  # Of no fits.


@LAZY.instead_of(fit_arrays)
def fit_lazily(given: Arguments) -> OptimizeResult:
    """Check the arguments of `curve_fit_many` now, and leave the fits for later."""
    plan = plan_fits(given)
    task = partial(_fit_chunk, *frozen((plan.given, plan.common)), tuple(plan.own))
    fits = map_chunks(task, plan.own, plan.shape)
    return lazy_result(fits, plan.example, reason=plan.example.reason)


def plan_fits(given: Arguments) -> Plan:
    if given.progress:
        raise ValueError("a lazy fit has no progress to show: use Dask's bar when you compute it")
    asks_for_gpu(given.device)  # Only the workers need have one.
    tables = _tables(given)
    given = _holding(given, dict.fromkeys(tables))
    # The arrays are read as a call in memory does, with ones in place of the lazy values.
    stand_in = _holding(given, {name: _ones_if_lazy(a) for name, a in tables.items()})
    stack = read_stack(stand_in)
    common, own = _divided(tables, stack)
    example = _fit_nothing(given, tables, stack)
    is_known = not (is_lazy(tables["xdata"]) or is_lazy(tables["p0"]))
    may_have_gaps = any(np.ma.isMA(getattr(array, "_meta", None)) for array in own.values())
    if is_known and not may_have_gaps:
        require_callable(given.f, stack)
    own = {"ydata": _whole_series(own.pop("ydata")), **own}
    return Plan(given, common, own, stack.shape, stand_in, example)


def lazy_result(fits: da.Array, example: OptimizeResult, **notes: object) -> LazyResult:
    """Return the fields of an array whose blocks are results."""
    fields = {k: _field(fits, k, example[k]) for k in Results._fields if k in example}
    errors = fits.map_blocks(getitem, "errors", chunks=(1,) * fits.ndim, meta=fits._meta)
    message = "The fits have not been computed."
    return LazyResult(errors, message=message, **fields, **notes)


def _tables(given: Arguments) -> Tables:
    y, (lower, upper) = as_array(given.ydata), sides_of(given.bounds)
    x = as_array(given.xdata)
    if isinstance(given.xdata, tuple) and np.shape(x)[y.ndim :] == y.shape[-1:]:
        x = np.moveaxis(x, 0, -2)  # Each variable was given in the shape of ydata.
    limits = []
    for label, value in ("p0", given.p0), ("bounds", lower), ("bounds", upper):
        array = as_array(stacked_maps(given.f, label, value, y.shape[:-1]))
        # If they are shared, their values are checked at once.
        limits.append(array.compute() if is_lazy(array) and array.ndim < 2 else array)
    arrays = x, y, as_array(given.sigma), *limits, as_array(given.mask)
    return dict(zip(_TABLES, arrays, strict=True))


def _holding(given: Arguments, tables: Tables) -> Arguments:
    x, y, sigma, p0, lower, upper, mask = map(tables.get, _TABLES)
    return given._replace(xdata=x, ydata=y, sigma=sigma, p0=p0, bounds=(lower, upper), mask=mask)


def _ones_if_lazy(array: da.Array) -> object:
    return np.broadcast_to(np.ones((), array.dtype), array.shape) if is_lazy(array) else array


def _divided(tables: Tables, stack: Stack) -> tuple[Tables, Tables]:
    """Return what each chunk is given whole, and the arrays to cut, with all the fits' axes."""
    own = {}
    for (name, value), table in zip(tables.items(), stack.tables, strict=True):
        if name == "xdata" and not stack.x_rows:
            continue
        if is_lazy(value) or np.ndim(value) > min(len(table.item), 1):
            array = value if is_lazy(value) else np.asanyarray(with_masks(value))
            own[name] = array[(None,) * (len(stack.shape) + len(table.item) - array.ndim)]
    return {name: value for name, value in tables.items() if name not in own}, own


def _fit_nothing(given: Arguments, tables: Tables, stack: Stack) -> OptimizeResult:
    """Return the result of no fits. It checks the options, and shows each field's type."""
    x, item = tables["xdata"], stack.tables.x.item
    if stack.x_rows and not stack.tables.x.is_shared:
        x = np.empty((1, 0, *item))
    elif is_lazy(x):  # Any grid shows whether the model can be traced.
        x = np.linspace(1, 2, math.prod(item)).reshape(item)
    empty = given._replace(
        xdata=x,
        ydata=np.empty((1, 0, stack.points)),
        sigma=None if tables["sigma"] is None else 1.0,
        p0=np.ones(stack.size),
        bounds=None,
        device=None,
    )
    return fit_in_memory(empty)[0]


def _whole_series(y: da.Array) -> da.Array:
    """Return `y` with each series in one chunk, and with no more in a chunk than Dask likes."""
    return y if y.numblocks[-1] == 1 else y.rechunk((*["auto"] * (y.ndim - 1), -1))


def map_chunks(task: Callable[..., object], own: Tables, shape: tuple[int, ...]) -> da.Array:
    """Return an array that is cut like the fits, and whose blocks are what `task` returns."""
    axes = len(shape)
    y, operands, index = own["ydata"], [], tuple(f"fits.{axis}" for axis in range(axes))
    for name, array in own.items():
        cuts = {axis: y.chunks[axis] for axis in range(axes) if array.shape[axis] == y.shape[axis]}
        operands += [cut(array, cuts), (*index, *(f"{name}.{k}" for k in range(axes, array.ndim)))]
    meta = np.empty((0,) * axes, object)
    # Where one series has many starts, they are all in its chunk.
    added = {index[axis]: size for axis, size in enumerate(shape) if size != y.shape[axis]}
    return da.blockwise(
        task, index, *operands, name=task_name(), meta=meta, align_arrays=False, adjust_chunks=added
    )


def arguments_of(
    given: Arguments, common: Tables, names: tuple[str, ...], blocks: Sequence[object]
) -> Arguments:
    """Return the arguments of one chunk."""
    # With one more axis, no x for each fit can be taken for the variables of all.
    own = {name: _unnested(block)[None] for name, block in zip(names, blocks, strict=True)}
    return _holding(given, common | own)


def _fit_chunk(given: Arguments, common: Tables, names: tuple[str, ...], *blocks: object) -> Tables:
    with one_thread():
        result, error = fit_in_memory(arguments_of(given, common, names, blocks))
    fields = {name: result[name][0, ...] for name in Results._fields if name in result}
    return fields | {"errors": np.full((1,) * fields["status"].ndim, error, object)}


def _unnested(block: object) -> Any:
    """Dask wraps a block in one list for each axis that the result lacks."""
    return _unnested(block[0]) if isinstance(block, list) else block


def _field(fits: da.Array, name: str, example: Array) -> da.Array:
    index, core = tuple(range(fits.ndim)), dict(enumerate(example.shape[2:], fits.ndim))
    meta = np.empty((0,) * (fits.ndim + len(core)), example.dtype)
    return da.blockwise(
        getitem, (*index, *core), fits, index, name, None, new_axes=core, meta=meta, token=name
    )
