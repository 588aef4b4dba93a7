"""`curve_fit_many` on a DataArray: arguments are aligned by name, and results are labelled."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import OptimizeResult

from fastada.fitting.data.parameters import parameter_names
from fastada.fitting.many.arguments import Arguments
from fastada.fitting.many.dispatch import fit_all
from fastada.fitting.many.maps import stack_parameters
from fastada.fitting.many.results import Results
from fastada.inputs.arrays import Array
from fastada.inputs.bounds import sides_of
from fastada.inputs.kinds import LABELLED, is_lazy
from fastada.inputs.masks import mask_of, with_masks

# The names that `DataArray.curvefit` uses.
_PARAM = "param"
_CORE_DIMS = {"x": (_PARAM,), "stderr": (_PARAM,), "cov": ("cov_i", "cov_j")}


@LABELLED.instead_of(fit_all)
def fit_labelled(given: Arguments) -> OptimizeResult:
    """Return the result of `curve_fit_many` for these arguments, with DataArrays as its fields."""
    y, model = given.ydata, given.f
    x = _looked_up(given.xdata, y)
    layout = _Layout(y, _fitted_dims(given.dim, x, y), parameter_names(model))
    lower, upper = sides_of(given.bounds)
    plain = given._replace(
        ydata=layout.at_points("ydata", y),
        xdata=layout.variables(x),
        sigma=layout.at_points("sigma", given.sigma),
        mask=layout.at_fits("mask", given.mask),
        p0=layout.parameters("p0", given.p0, 1.0),
        bounds=(
            layout.parameters("bounds", lower, -np.inf),
            layout.parameters("bounds", upper, np.inf),
        ),
    )
    result = fit_all(plain)
    if (shape := result.status.shape) != plain.ydata.shape[:-1]:
        raise ValueError(f"p0 and bounds make fits of shape {shape}: broadcast ydata to name them")
    result.update({k: layout.labelled(k, result[k]) for k in Results._fields if k in result})
    return result


def _looked_up(xdata: object, y: xr.DataArray) -> Any:
    """Replace the names of coordinates by their values."""
    if isinstance(xdata, tuple | list) and any(isinstance(v, str | xr.DataArray) for v in xdata):
        return tuple(_looked_up(variable, y) for variable in xdata)
    if isinstance(xdata, str) and xdata not in (*y.coords, *y.dims):
        raise ValueError(f"xdata names {xdata!r}, but the coordinates are {list(y.coords)}")
    return y[xdata] if isinstance(xdata, str) else xdata


def _fitted_dims(dim: object, x: object, y: xr.DataArray) -> tuple[Hashable, ...]:
    if dim is None:
        labelled = [v for v in (x if isinstance(x, tuple) else [x]) if isinstance(v, xr.DataArray)]
        if any(variable.ndim > 1 for variable in labelled):
            raise ValueError("xdata has several dimensions: say which to fit along with dim")
        dim = list(dict.fromkeys(d for v in labelled for d in v.dims)) or y.dims[-1:]
    dims = tuple(dim) if isinstance(dim, tuple | list) else (dim,)
    if not dims or not set(dims) <= set(y.dims):
        raise ValueError(f"cannot fit along {dim!r}: the dimensions of ydata are {y.dims}")
    return dims


class _Layout:
    """Turns DataArrays into arrays with the fits' axes first, in the order of `y`, and back."""

    def __init__(self, y: xr.DataArray, fitted: tuple[Hashable, ...], names: list[str]) -> None:
        self._y, self._fitted, self._names = y, fitted, names
        self._kept = tuple(dim for dim in y.dims if dim not in fitted)
        self._coords = {k: v for k, v in y.coords.items() if set(v.dims) <= set(self._kept)}
        if taken := {*self._kept, *self._coords} & {_PARAM, *_CORE_DIMS["cov"]}:
            raise ValueError(f"the results need the names {sorted(map(str, taken))}: rename them")

    def at_points(self, name: str, value: Any) -> Any:
        """Return an array that broadcasts to (..., m). One shaped like `y` is labelled like it."""
        if not isinstance(value, xr.DataArray):
            if getattr(value, "shape", None) != self._y.shape:
                return value
            axes = self._y.get_axis_num(self._kept + self._fitted)
            array = value if self._y.ndim == 1 else value.transpose(axes)
        else:
            points = {dim: self._y.sizes[dim] for dim in self._fitted}
            array = self._arranged(name, value, points).data
        return array.reshape(*array.shape[: array.ndim - len(self._fitted)], -1)

    def variables(self, x: object) -> Any:
        """Return xdata, in a shape that leaves no doubt which axis is which."""
        if isinstance(x, tuple):
            given = [np.asanyarray(with_masks(v)) if isinstance(v, list) else v for v in x]
            rows = [self.at_points("xdata", variable) for variable in given]
            table = np.stack(np.broadcast_arrays(*rows), -2)
            if not any(mask_of(row).any() for row in rows):
                return table
            shape = np.broadcast_shapes(*map(np.shape, rows))
            mask = np.stack([np.broadcast_to(mask_of(row), shape) for row in rows], -2)
            if is_lazy(table):
                from dask.array import ma

                return ma.masked_array(table, mask)
            return np.ma.array(table, mask=mask)
        return self.at_points("xdata", x)

    def at_fits(self, name: str, value: object) -> Any:
        if not isinstance(value, xr.DataArray):
            return value
        return self._arranged(name, value, {}).data

    def parameters(self, name: str, value: Any, default: float) -> Any:
        """Return (p,) or (..., p), given a "param" dimension, or an entry for each parameter."""
        if isinstance(value, xr.DataArray):
            if _PARAM not in value.dims:
                raise ValueError(f"{name} needs a dimension {_PARAM!r}, or an entry for each")
            entries = [value.isel({_PARAM: k}, drop=True) for k in range(value.sizes[_PARAM])]
            labels = value.indexes.get(_PARAM)
            value = entries if labels is None else dict(zip(labels, entries, strict=True))
        if isinstance(value, Mapping):
            names = self._labels(len(value))
            if unknown := [key for key in value if key not in names]:
                raise ValueError(f"{name} names {unknown}, but the parameters are {names}")
            value = [value.get(key, default) for key in names]
        if isinstance(value, tuple | list) and any(isinstance(v, xr.DataArray) for v in value):
            return stack_parameters([self.at_fits(name, entry) for entry in value])
        return value

    def labelled(self, name: str, array: Array) -> xr.DataArray:
        core = _CORE_DIMS.get(name, ())
        labels = {dim: self._labels(array.shape[-1])[: array.shape[-1]] for dim in core}
        return xr.DataArray(array, self._coords | labels, self._kept + core, name)

    def _labels(self, size: int) -> list[str]:
        """Parameters that the model takes as ``*args`` are named by their position."""
        return self._names + [f"p{k}" for k in range(len(self._names), size)]

    def _arranged(self, name: str, value: xr.DataArray, core: dict[Hashable, int]) -> xr.Variable:
        """Return `value` over `core`, after all of the fits' dimensions if it has any of them."""
        if extra := [dim for dim in value.dims if dim not in (*self._kept, *core)]:
            raise ValueError(f"{name} must not have the dimensions {extra}")
        value = self._aligned(name, value)
        kept = self._kept if set(value.dims) & set(self._kept) else ()
        return value.variable.set_dims({dim: value.sizes.get(dim, 1) for dim in kept} | core)

    def _aligned(self, name: str, value: xr.DataArray) -> xr.DataArray:
        """Return `value` at the labels of `y`, in their order."""
        own, wanted = value.indexes, self._y.indexes
        shared = [dim for dim in value.dims if dim in own and dim in wanted]
        try:
            value = value.sel({d: wanted[d] for d in shared if not own[d].equals(wanted[d])})
        except KeyError as error:
            raise ValueError(f"{name} lacks some of the coordinates of ydata: {error}") from None
        if any(size != self._y.sizes[dim] for dim, size in value.sizes.items()):
            raise ValueError(f"{name} has sizes {dict(value.sizes)}, ydata {dict(self._y.sizes)}")
        return value
