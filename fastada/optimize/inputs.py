"""Read `x0`, `bounds` and `jac` in the forms that users hold them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds

from fastada.backends.devices import on_host

MAX_VARIABLES = 2**31 - 1
MAX_DIFFERENCED = 10**6

FloatArray = NDArray[np.float64]


def as_numbers(name: str, value: Any) -> NDArray[Any]:
    """Return `value` as a contiguous float64 or complex128 array, of one dimension or more."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked elements: fill them or leave them out")
    array = np.asarray(value)
    if array.dtype.kind not in "biufcO" or value is None:
        raise TypeError(f"{name} must hold numbers, got {array.dtype if array.ndim else value!r}")
    if array.size > MAX_VARIABLES:
        raise ValueError(f"{name} has {array.size} elements; the limit is {MAX_VARIABLES}")
    return np.ascontiguousarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def as_reals(array: NDArray[Any]) -> FloatArray:
    """View a contiguous array as a vector, with complex numbers as pairs of reals."""
    return array.ravel().view(np.float64) if array.dtype.kind == "c" else array.ravel()


def read_bounds(bounds: Any, x0: NDArray[Any], leading: int = 0) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds, with the variables along the last axis.

    The first `leading` axes of `x0` count problems, which may share their bounds.
    """
    if x0.dtype.kind == "c":
        raise ValueError("bounds need a real x0: optimize the real and imaginary parts instead")
    if isinstance(bounds, Bounds):
        sides = [bounds.lb, bounds.ub]
    else:
        bounds = on_host("bounds", bounds)
        pairs = bounds if isinstance(bounds, np.ndarray) else np.array(list(bounds), dtype=object)
        if pairs.shape[-1] != 2:
            raise ValueError("bounds must be a Bounds, or one (lower, upper) pair a variable")
        sides = [pairs[..., 0], pairs[..., 1]]
    flat = (*x0.shape[:leading], int(np.prod(x0.shape[leading:])))
    lower, upper = (
        _spread(side, none, x0.shape, flat) for side, none in zip(sides, _NO_BOUND, strict=True)
    )
    valid = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if not valid.all():
        at = np.unravel_index(np.argmin(valid), flat)
        raise ValueError(f"bounds ({lower[at]}, {upper[at]}) leave no room for variable {at[-1]}")
    return lower, upper


_NO_BOUND = (-np.inf, np.inf)


def _spread(side: Any, none: float, shape: tuple[int, ...], flat: tuple[int, ...]) -> FloatArray:
    if side.dtype == object:
        side = np.where(side == None, none, side)  # noqa: E711
    side = as_numbers("bounds", side)
    try:
        if side.shape[-1] == flat[-1]:
            return np.broadcast_to(side, flat)
        return np.broadcast_to(side, shape).reshape(flat)
    except ValueError:
        raise ValueError(f"bounds of shape {side.shape} do not fit x0 of shape {shape}") from None


def read_objective(fun: Any, jac: Any, size: int) -> tuple[Any, Any]:
    """Return `fun`, and `jac` as a callable, True, "3-point", or None for differences."""
    if not callable(fun):
        raise TypeError(f"fun must be callable, got {fun!r}")
    if type(fun).__name__ == "MemoizeJac":
        # SciPy's wrapper for jac=True repeats its last answer, which would hide noise.
        return fun.fun, True
    if callable(jac):
        return fun, jac
    if not isinstance(jac, str | bool | np.bool_ | None) or jac not in _JAC_FORMS:
        raise ValueError(f"jac must be callable or one of {tuple(_JAC_FORMS)}, got {jac!r}")
    jac = _JAC_FORMS[jac]
    if jac is not True and size > MAX_DIFFERENCED:
        raise ValueError(f"pass jac: finite differences are limited to {MAX_DIFFERENCED} variables")
    return fun, jac


_JAC_FORMS: dict[Any, Any] = {
    None: None,
    False: None,
    True: True,
    "2-point": None,
    "3-point": "3-point",
}


def as_arguments(args: Any) -> tuple[Any, ...]:
    """As in SciPy, anything but a tuple is one argument."""
    return args if isinstance(args, tuple) else (args,)
