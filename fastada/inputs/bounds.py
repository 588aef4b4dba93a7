"""Bounds, as a pair for each variable or as (lower, upper). SciPy's `Bounds` serves for both."""

import math
from typing import Any, Protocol, TypeGuard

import numpy as np

from fastada.backends.devices import on_host
from fastada.inputs.arrays import Array, FloatArray, Shape, Shaped, as_floats, broadcasts, unmasked

#: The lower and the upper bounds, read.
Box = tuple[FloatArray, FloatArray]

UNBOUNDED = (-math.inf, math.inf)
FORM_OF_SIDES = "bounds must be a Bounds or (lower, upper), not a pair for each parameter"


class Bounds(Protocol):
    lb: Array
    ub: Array


def is_scipy_bounds(value: object) -> TypeGuard[Bounds]:
    return hasattr(value, "lb") and hasattr(value, "ub")


def read_bounds(bounds: Any, x0: Shaped, leading: int = 0) -> Box | None:
    """Read a pair for each variable, as `minimize` takes them. The variables are the last axis.

    The first `leading` axes of `x0` count problems, which may share their bounds.
    """
    if bounds is None:
        return None
    if x0.dtype.kind == "c":
        raise ValueError("bounds need a real x0: optimize the real and imaginary parts instead")
    if is_scipy_bounds(bounds):
        sides = bounds.lb, bounds.ub
    else:
        bounds = on_host("bounds", bounds)
        pairs = bounds
        if not isinstance(bounds, np.ndarray):  # SciPy takes an array of one element for a number.
            pairs = np.frompyfunc(_unboxed, 1, 1)(np.array(list(bounds), dtype=object))
        if pairs.shape[1:] == (2, 1):
            pairs = pairs[..., 0]
        if pairs.shape[-1] != 2:
            raise ValueError("bounds must be a Bounds, or one (lower, upper) pair a variable")
        sides = pairs[..., 0], pairs[..., 1]
    flat = (*x0.shape[:leading], math.prod(x0.shape[leading:]))
    shape = flat if np.shape(sides[0])[-1:] == flat[-1:] else x0.shape
    lower, upper = (
        np.broadcast_to(np.ascontiguousarray(side, np.float64), shape).reshape(flat)
        for side in read_sides("bounds", sides, shape)
    )
    require_room("bounds", lower, upper)
    return lower, upper


def sides_of(bounds: Any) -> Any:
    """Return (lower, upper), each as it was given, but with an infinity for None."""
    if bounds is None or bounds is UNBOUNDED:
        return UNBOUNDED
    sides = (bounds.lb, bounds.ub) if is_scipy_bounds(bounds) else bounds
    if len(sides) != 2:
        raise ValueError(FORM_OF_SIDES)
    if not any(map(_has_none, sides)):
        return sides
    is_square = all(isinstance(side, list | tuple) and len(side) == 2 for side in sides)
    if is_square and (isinstance(sides, list) or isinstance(sides[0], tuple)):
        raise ValueError(f"{FORM_OF_SIDES}. {bounds} could be either: write ([...], [...])")
    return _filled(sides[0], -math.inf), _filled(sides[1], math.inf)


def read_sides(name: str, sides: tuple[object, object], shape: Shape) -> tuple[Array, Array]:
    """Return (lower, upper) as real arrays, in their own types, that broadcast to `shape`."""
    return _read_side(name, sides[0], -math.inf, shape), _read_side(name, sides[1], math.inf, shape)


def require_room(
    name: str, lower: Array, upper: Array, hint: str = "", what: str = "variable"
) -> None:
    """Raise unless each variable may take some finite value."""
    valid = (lower <= upper) & (lower < math.inf) & (upper > -math.inf)
    if not valid.all():
        lower, upper, valid = np.broadcast_arrays(lower, upper, np.atleast_1d(valid))
        at = np.unravel_index(np.argmin(valid), valid.shape)
        raise ValueError(
            f"{name}, ({lower[at]}, {upper[at]}), leave no room for {what} {at[-1]}: "
            f"they must have lower <= upper, and no NaN{hint}"
        )


def held_slopes(x: FloatArray, slopes: FloatArray, bounds: Box) -> FloatArray:
    """Return the slopes that press their variables on to a bound, and zeros for the others."""
    return slopes * (((x == bounds[0]) & (slopes > 0.0)) | ((x == bounds[1]) & (slopes < 0.0)))


def _unboxed(value: object) -> object:
    return value.item() if type(value) is np.ndarray and value.size == 1 else value


def _read_side(name: str, side: object, limit: float, shape: Shape) -> Array:
    if type(side) is float:
        return np.array(side)
    array = unmasked(name, on_host(name, side))
    if array.dtype.kind == "O":
        array = as_floats(name, np.where(array == None, limit, array))  # noqa: E711
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, got dtype {array.dtype}")
    if array.shape != shape and not broadcasts(array.shape, shape):
        raise ValueError(
            f"{name} of shape {array.shape} do not fit: they must broadcast to {shape}"
        )
    return array


def _has_none(side: object) -> bool:
    return side is None or (isinstance(side, list | tuple) and any(v is None for v in side))


def _filled(side: object, limit: float) -> object:
    if isinstance(side, list | tuple):
        return [limit if value is None else value for value in side]
    return limit if side is None else side
