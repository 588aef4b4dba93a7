"""Read `curve_fit`'s data in the forms that users hold it, and say what is wrong with it."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cholesky

from fastada.backends.devices import is_device_array, on_host
from fastada.fitting.data.points import NO_SIGMA, Floats, Points, clean
from fastada.inputs.arrays import as_real_array
from fastada.inputs.masks import mask_of, with_masks


class NoPointsLeft(ValueError):
    """Every point is masked or NaN."""


class Observations(NamedTuple):
    """The data, both as a table of points and as the model would be given it."""

    points: Points  # Its x has no rows if xdata is not one value, or one column, for each y.
    xdata: Any
    factor: Floats | None  # The Cholesky factor of a covariance matrix, over the kept points.
    is_known: Any = None  # Where xdata is valid, if that is not everywhere.

    def model_input(self, kept_only: bool = False) -> tuple[Any, Any]:
        """Return what to call the model on, and flags for those of its results that count.

        A convolution or a running sum needs its whole grid, so the model is given the points
        that are left out too, wherever their x is valid.
        """
        xdata, keep = self.xdata, self.points.keep
        shown = keep if kept_only else self.is_known
        axis = None if keep is None else _axis_of_points(xdata, len(keep))
        if axis is not None and (len(self.points.x) or isinstance(xdata, np.ndarray)):
            xdata = np.asarray(xdata)
            if shown is not None:
                xdata, keep = xdata.compress(shown, axis), keep[shown]
            keep = None if keep.all() else keep
        elif self.is_known is not None:  # No axis can be shortened.
            xdata = np.where(
                self.is_known.reshape(_shape_of_points(xdata, len(keep))), xdata, np.nan
            )
        plain = isinstance(xdata, np.ndarray) and xdata.dtype.kind in "biuf"
        return clean(xdata) if plain else xdata, keep


def read_observations(xdata: Any, ydata: Any, sigma: Any, nan_policy: Any) -> Observations:
    """Arrange the data without copying them. `require_valid` checks their values."""
    if sigma is nan_policy is None and _is_plain(xdata) and _is_plain(ydata, xdata.shape[-1:]):
        return Observations(Points(xdata, ydata), xdata, None)  # A tenth of a small fit is saved.
    xdata, ydata, sigma = map(with_masks, (xdata, ydata, sigma))
    y = as_real_array("ydata", ydata)
    if not y.size:
        raise ValueError("`ydata` must not be empty!")
    if y.ndim > 1:
        raise ValueError(f"ydata must be one-dimensional, not of shape {y.shape}: ravel it")
    y = y.reshape(-1)
    given, x = _read_x(xdata, len(y))
    spread, matrix = _read_sigma(sigma, len(y))
    rows = _by_point(given, len(y))
    x_mask = _mask_of_x(xdata, len(y))
    masks = [mask_of(ydata), x_mask, _mask_of_sigma(sigma, matrix is not None)]
    keep = kept_points(len(y), masks, chain([y], rows), nan_policy)
    factor = None if matrix is None else _factor(matrix, mask_of(sigma), keep)
    is_known = None if keep is None else keep | (np.isfinite(rows).all(axis=0) & ~x_mask)
    if is_known is not None and is_known.all():
        is_known = None
    return Observations(Points(x, y, spread, keep), given, factor, is_known)


def _is_plain(value: Any, shape: tuple[int, ...] | None = None) -> bool:
    """Is this a bare vector of real numbers, with some elements, and of the `shape` if given?"""
    is_vector = type(value) is np.ndarray and value.ndim == 1 and len(value) > 0
    return is_vector and value.dtype.kind in "biuf" and shape in (None, value.shape)


def fetched(label: str, value: Any) -> Any:
    """Return `value`, or a copy in host memory if it is not there."""
    if type(value) is tuple and any(map(is_device_array, value)):
        return tuple(on_host(label, row) for row in value)
    return on_host(label, value)


def kept_points(size: int, masks: list[Any], rows: Iterable[Any], nan_policy: Any) -> Any:
    """Flag the points that are not in any of `masks`, nor omitted as NaN in `rows`.

    Return None if that is all of them.
    """
    if nan_policy == "propagate":
        raise ValueError("`nan_policy='propagate'` is not supported by this function.")
    if nan_policy not in (None, "raise", "omit"):
        raise ValueError("nan_policy must be one of {None, 'raise', 'omit'}")
    omitted = None
    for flags in chain(masks, map(np.isnan, rows) if nan_policy == "omit" else ()):
        if np.count_nonzero(flags):
            flags = np.broadcast_to(flags.reshape(-1), size)
            omitted = flags if omitted is None else omitted | flags
    if omitted is not None and np.count_nonzero(omitted) == size:
        raise NoPointsLeft("no points are left: all are masked or NaN")
    return None if omitted is None else ~omitted


def _shape_of_points(x: Any, size: int) -> tuple[int, ...] | None:
    """Return a shape with an element for each point, which broadcasts to that of `x`."""
    shape = x.shape
    if shape[-1:] == (size,):
        return (size,)
    if len(shape) > 1 and math.prod(shape[1:]) == size:
        return shape[1:]  # Variables, each an image.
    if shape[:1] == (size,):
        return (size, *[1] * (len(shape) - 1))
    return shape if x.size == size else None


def _axis_of_points(x: Any, size: int) -> int | None:
    if not (isinstance(x, np.ndarray) or getattr(x, "ndim", 0) == 1):
        return None
    shape = _shape_of_points(x, size)
    return -1 if shape == (size,) else 0 if shape and shape[0] == size == len(x) else None


def _by_point(x: Any, size: int) -> NDArray[Any]:
    """Return the numbers of `x` with a column for each point: no rows, if it has no such form."""
    x = np.asarray(x) if getattr(x, "ndim", 0) == 1 and hasattr(x, "__array__") else x
    is_numeric = isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and x.size
    if not (is_numeric and _shape_of_points(x, size)):
        return np.empty((0, size))
    return x.reshape(size, -1).T if _axis_of_points(x, size) == 0 else x.reshape(-1, size)


def _mask_of_x(xdata: Any, size: int) -> Any:
    if not mask_of(xdata).any():
        return np.ma.nomask
    if not len(flags := _by_point(xdata.mask, size)):
        raise ValueError(
            f"xdata has masked elements, but its shape {xdata.shape} does not say which of the "
            f"{size} points they belong to: fill them, and mask ydata instead"
        )
    return flags.any(axis=0)


def _mask_of_sigma(sigma: Any, is_matrix: bool) -> Any:
    mask = mask_of(sigma)
    return mask.diagonal() if is_matrix and mask.ndim else mask


def _read_x(xdata: Any, size: int) -> tuple[Any, NDArray[Any]]:
    is_array = isinstance(xdata, np.ndarray | list | tuple)
    # As in SciPy, any other object reaches the model as it is. A series can still be traced.
    is_series = not is_array and getattr(xdata, "ndim", 0) == 1 and hasattr(xdata, "__array__")
    if is_array or (is_series and np.asarray(xdata).dtype.kind in "biuf"):
        x = as_real_array("xdata", xdata)
        xdata = x if is_array else xdata
        if x.size and (x.shape[-1:] == (size,) or (x.ndim > 1 and math.prod(x.shape[1:]) == size)):
            return xdata, x if x.ndim == 1 else x.reshape(-1, size)
    return xdata, np.empty((0, size))


def _read_sigma(sigma: Any, size: int) -> tuple[NDArray[Any], NDArray[Any] | None]:
    if sigma is None:
        return NO_SIGMA, None
    array = as_real_array("sigma", sigma)
    if array.size == 1 or array.shape == (size,):
        return array.reshape(-1), None
    if array.shape != (size, size):
        raise ValueError(f"`sigma` has incorrect shape: {array.shape} for {size} points")
    return NO_SIGMA, array


def _factor(matrix: NDArray[Any], mask: Any, keep: Any) -> Floats:
    kept = ... if keep is None else np.ix_(keep, keep)
    if mask.ndim and mask[kept].any():
        raise ValueError("`sigma` has a masked covariance between two points that are kept")
    matrix = clean(matrix[kept])
    if not np.isfinite(matrix).all():
        raise ValueError("`sigma` must not contain infs or NaNs")
    try:
        return np.asfortranarray(cholesky(matrix, lower=True, check_finite=False))
    except LinAlgError as error:
        raise ValueError("`sigma` must be positive definite.") from error


def require_valid(
    points: Points, counts: bool = False, x_name: str = "xdata", first: int = 0
) -> None:
    """Raise ValueError at the first kept point that cannot be fitted.

    The kernels notice such a point without a pass of their own; this finds which it was.
    The message counts the points from `first`.
    """
    for name, rows in ((x_name, points.x), ("ydata", [points.y])):
        for row in rows:
            _require(
                np.isfinite(row), row, points.keep, f"{name} must not contain infs or NaNs", first
            )
    keep = points.keep if len(points.sigma) > 1 else None
    _require(points.sigma > 0, points.sigma, keep, "sigma must be positive", first)
    if counts:
        _require(points.y >= 0, points.y, points.keep, "a Poisson loss needs ydata >= 0", first)


def _require(valid: Any, values: Any, keep: Any, rule: str, first: int) -> None:
    if keep is not None:
        valid |= ~keep
    if not valid.all():
        point = valid.argmin()
        cause = ". The input contains nan values" if np.isnan(values[point]) else ""
        raise ValueError(f"{rule}, but point {first + point} is {values[point]}{cause}")
