"""Read `curve_fit`'s data in the forms that users hold it, and say what is wrong with it."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cholesky

from fastada.fitting.points import NO_SIGMA, Floats, Points, clean


class NoPointsLeft(ValueError):
    """Every point is masked or NaN."""


class Observations(NamedTuple):
    """The data, both as a table of points and as the model would be given it."""

    points: Points  # Its x has no rows if xdata is not one value, or one column, for each y.
    xdata: Any
    factor: Floats | None  # The Cholesky factor of a covariance matrix, over the kept points.

    def model_input(self) -> tuple[Any, Any]:
        """Return what to call the model on, and an index of its results that count."""
        xdata, keep = self.xdata, self.points.keep
        if keep is not None and len(self.points.x) and xdata.shape[-1] == len(keep):
            return self.points.model_x().reshape(*xdata.shape[:-1], -1), None
        plain = isinstance(xdata, np.ndarray) and xdata.dtype.kind in "biuf"
        return clean(xdata) if plain else xdata, keep


def read_observations(xdata: Any, ydata: Any, sigma: Any, nan_policy: Any) -> Observations:
    """Arrange the data without copying them. `require_valid` checks their values."""
    if sigma is nan_policy is None and _is_plain(xdata) and _is_plain(ydata, xdata.shape[-1:]):
        return Observations(Points(xdata, ydata), xdata, None)  # A tenth of a small fit is saved.
    y = as_real_array("ydata", ydata)
    if not y.size:
        raise ValueError("`ydata` must not be empty!")
    if y.ndim > 1:
        raise ValueError(f"ydata must be one-dimensional, not of shape {y.shape}: ravel it")
    y = y.reshape(-1)
    given, x = _read_x(xdata, len(y))
    spread, matrix = _read_sigma(sigma, len(y))
    maskable = [ydata, xdata if len(x) else None, sigma if matrix is None else None]
    keep = kept_points(len(y), maskable, chain([y], x.reshape(-1, len(y))), nan_policy)
    points = Points(x, y, spread, keep)
    return Observations(points, given, None if matrix is None else _factor(matrix, keep))


def _is_plain(value: Any, shape: tuple[int, ...] | None = None) -> bool:
    """Is this a bare vector of real numbers, with some elements, and of the `shape` if given?"""
    is_vector = type(value) is np.ndarray and value.ndim == 1 and len(value) > 0
    return is_vector and value.dtype.kind in "biuf" and shape in (None, value.shape)


def as_real_array(name: str, value: Any) -> NDArray[Any]:
    """View `value` as an array of real numbers; a mask is left for `kept_points`."""
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "mM":  # NaT would become -9e18.
        return np.where(np.isnat(array), np.nan, array.astype(np.float64))
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real: stack the real and imaginary parts instead")
    try:
        return np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers: {error}") from None


def kept_points(size: int, given: list[Any], rows: Iterable[Any], nan_policy: Any) -> Any:
    """Flag the points that are not masked in `given`, nor omitted as NaN in `rows`.

    Return None if that is all of them.
    """
    if nan_policy == "propagate":
        raise ValueError("`nan_policy='propagate'` is not supported by this function.")
    if nan_policy not in (None, "raise", "omit"):
        raise ValueError("nan_policy must be one of {None, 'raise', 'omit'}")
    omitted = None
    for flags in chain(_masks(size, given), map(np.isnan, rows) if nan_policy == "omit" else ()):
        if np.count_nonzero(flags):
            omitted = flags if omitted is None else omitted | flags
    if omitted is not None and np.count_nonzero(omitted) == size:
        raise NoPointsLeft("no points are left: all are masked or NaN")
    return None if omitted is None else ~omitted


def _masks(size: int, given: list[Any]) -> Iterator[Any]:
    for array in given:
        if isinstance(array, np.ma.MaskedArray):
            if array.mask.size >= size:
                yield array.mask.reshape(-1, size).any(axis=0)
        elif isinstance(array, (tuple, list)) and len(array) < size:
            yield from _masks(size, list(array))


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


def _factor(matrix: NDArray[Any], keep: Any) -> Floats:
    matrix = clean(matrix if keep is None else matrix[np.ix_(keep, keep)])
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
