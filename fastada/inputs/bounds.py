"""Read bounds in the forms that users hold them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.devices import on_host
from fastada.inputs.arrays import FloatArray, as_numbers


def read_bounds(bounds: Any, x0: NDArray[Any], leading: int = 0) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds, with the variables along the last axis.

    The first `leading` axes of `x0` count problems, which may share their bounds.
    """
    if x0.dtype.kind == "c":
        raise ValueError("bounds need a real x0: optimize the real and imaginary parts instead")
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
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
