"""Check the arrays of `curve_fit_many`, and settle which are shared by all the fits."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fastada.backends.devices import is_device_array, on_host
from fastada.fitting.data.parameters import Model, Parameters, feasible_start, read_parameters
from fastada.fitting.many.arguments import Arguments
from fastada.fitting.many.maps import stacked_maps
from fastada.fitting.many.stack import Chunk, Stack, Table
from fastada.inputs.arrays import Shape, as_real_array, broadcasts, common_shape
from fastada.inputs.bounds import UNBOUNDED, sides_of
from fastada.inputs.kinds import computed
from fastada.inputs.masks import mask_of, masked_as_nan, with_masks

_MAX_VARIABLES = 100  # An xdata with more rows than this, one for each fit, is not tried whole.
_NO_SIGMA, _NO_MASK = Table("sigma", np.ones(1), (), (1,)), Table("mask", np.ones(()), (), ())


def read_stack(given: Arguments) -> Stack:
    """Check and arrange the arrays, with no copy of the data."""
    model, xdata, sigma, nan_policy = given.f, given.xdata, given.sigma, given.nan_policy
    if nan_policy not in (None, "omit"):
        raise ValueError(f"nan_policy must be None or 'omit', got {nan_policy!r}")
    y = _array("ydata", given.ydata)
    if not y.ndim or not y.shape[-1]:
        raise ValueError(f"ydata must have its points along the last axis, got shape {y.shape}")
    series, points = y.shape[:-1], y.shape[-1]
    fits, typical, start, lower, upper = _read_parameters(given, series)
    tables = Chunk(
        _read_x(model, xdata, y.shape, fits, typical),
        Table("ydata", y, fits, (points,)),
        _NO_SIGMA if sigma is None else _read_sigma(sigma, (*fits, points)),
        start,
        lower,
        upper,
        _NO_MASK if given.mask is None else _read_mask(given.mask, series, fits),
    )
    if not tables.x.item[0] and isinstance(xdata, list | tuple):  # As in `curve_fit`.
        xdata = _array("xdata", tuple(on_host("xdata", row) for row in xdata))
    return Stack(fits, tables, xdata, typical.free, nan_policy == "omit")


def _array(name: str, value: Any) -> Any:
    if type(value) is np.ndarray:
        return as_real_array(name, value)
    if is_device_array(value):
        from fastada.backends.cuda.arrays import view_of

        if (view := view_of(name, value)).dtype.kind == "c":
            raise TypeError(f"{name} must be real")
        return view
    array = as_real_array(name, value := with_masks(computed(value)))
    return np.ma.array(array, mask=value.mask) if mask_of(value).any() else array


def _read_x(model: Model, xdata: Any, shape: Shape, fits: Shape, typical: Parameters) -> Table:
    points = shape[-1]
    if isinstance(xdata, tuple):
        xdata = tuple(on_host("xdata", row) for row in xdata)
    is_array = isinstance(xdata, list | tuple) or hasattr(xdata, "__array__")
    x = _array("xdata", xdata) if is_array or is_device_array(xdata) else np.empty(0)
    if x.shape[-1:] != (points,):
        given = _shape_of_model(model, x, typical) if x.size > 1 else None
        if given and given[-1] not in (1, points):
            raise ValueError(
                f"the model returned shape {given} for {points} points: check that the data have "
                f"matching lengths. Fits run along the last axis of ydata, of shape {shape}: "
                "transpose it if each series is a column, as in a DataFrame"
            )
        return Table("xdata", np.empty((0, points)), fits, (0, points))
    if isinstance(xdata, tuple) and x.ndim == len(shape) + 1:
        x = np.moveaxis(x, 0, -2)  # Each variable was given in the shape of ydata.
    if x.ndim == 2 and fits and broadcasts(x.shape, (*fits, points)):
        # Are the rows of x the model's variables, or does each belong to one fit?
        has_rows = _shape_of_model(model, x, typical) == x.shape[1:]
    else:
        has_rows = x.ndim == 2 or x.ndim > len(shape)
    return Table("xdata", x, fits, x.shape[-2:] if has_rows else (points,))


def _shape_of_model(model: Model, x: Any, typical: Parameters) -> Shape | None:
    """Return the shape of the model's values on the whole of x, if it takes that."""
    if math.prod(x.shape[:-1]) > _MAX_VARIABLES:
        return None
    try:
        with np.errstate(all="ignore"):
            return np.shape(model(np.array(on_host("xdata", x), np.float64), *typical.start))
    except Exception:
        return None


def _read_sigma(sigma: Any, shape: Shape) -> Table:
    spread = _array("sigma", sigma)
    if not spread.ndim:
        spread = masked_as_nan(on_host("sigma", spread)).reshape(1)
        if not spread[0] > 0:
            raise ValueError(f"sigma must be positive, got {spread[0]}")
    return Table("sigma", spread, shape[:-1], (1,) if spread.shape[-1] == 1 else shape[-1:])


def _read_parameters(
    given: Arguments, series: Shape
) -> tuple[Shape, Parameters, Table, Table, Table]:
    """Return the fits' shape; a fit's parameters, checked if shared; the starts and bounds."""
    model, p0, bounds, fixed = given.f, given.p0, given.bounds, given.fixed
    start = None if p0 is None else _per_parameter(model, "p0", p0, series)
    sides = []
    if (bounds := sides_of(bounds)) is not UNBOUNDED:
        sides = [_per_parameter(model, "bounds", side, series) for side in bounds]
        is_shared = all(side.ndim < 2 for side in sides)
        if p0 is None and not is_shared:
            raise ValueError("bounds for each fit need a p0")
        bounds = [on_host("bounds", side) for side in sides] if is_shared else UNBOUNDED
    fits = series
    for array in (start, *sides):
        if array is not None and array.ndim > 1:  # `Table` names an array that does not fit.
            fits = common_shape(fits, array.shape[:-1]) or fits
    if start is not None and start.ndim > 1:
        inside = feasible_start(*(np.resize(side, start.shape[-1]) for side in bounds))
        typical = read_parameters(model, inside, bounds, fixed)
        start = masked_as_nan(start) if mask_of(start).any() else start
    else:
        typical = read_parameters(model, on_host("p0", start), bounds, fixed)
        start = typical.start
    item = typical.start.shape
    lower, upper = [_side(side, fits, item) for side in sides] or _unbounded(item)
    return fits, typical, Table("p0", start, fits, item), lower, upper


def _per_parameter(model: Model, name: str, value: Any, fits: Shape) -> Any:
    if isinstance(value, list | tuple) and {float, int}.issuperset(map(type, value)):
        return np.array(value, np.float64)  # The usual case, without the searches below.
    return _array(name, stacked_maps(model, name, value, fits))


def _side(limit: Any, fits: Shape, item: Shape) -> Table:
    limit = masked_as_nan(limit) if mask_of(limit).any() else limit
    limit = limit if limit.ndim > 1 else np.full(item, on_host("bounds", limit))
    return Table("bounds", limit, fits, item)


@lru_cache
def _unbounded(item: Shape) -> list[Table]:
    return [_side(np.array(limit), (), item) for limit in UNBOUNDED]


def _read_mask(mask: Any, series: Shape, fits: Shape) -> Table:
    flags = _array("mask", mask)
    if flags.ndim and (
        flags.ndim not in (len(series), len(fits)) or not broadcasts(flags.shape, fits)
    ):
        raise ValueError(
            f"mask must have one flag for each fit, in shape {fits}; got {flags.shape}. "
            "To leave out points, pass ydata as a masked array"
        )
    return Table("mask", np.ma.filled(flags, 0) if np.ma.is_masked(flags) else flags, fits, ())
