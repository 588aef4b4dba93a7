"""The `bounds` argument of the optimizer objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.devices import on_host
from fastada.optimizers.structure import Structure

Pair = tuple[NDArray[Any], NDArray[Any]]


def bounds_by_array(bounds: Any, structure: Structure, arrays: Mapping[str, Any]) -> list[Pair]:
    """Return checked lower and upper bounds that broadcast to each array's shape."""
    if isinstance(bounds, (list, Mapping)):
        entries = structure.flatten(bounds, "bounds")
    else:
        entries = [bounds] * len(arrays)
    return [
        _checked_pair(f"the bounds of {label}", entry, array)
        for (label, array), entry in zip(arrays.items(), entries, strict=True)
    ]


def _checked_pair(subject: str, bounds: Any, array: Any) -> Pair:
    if bounds is not None and array.dtype.kind == "c":
        raise ValueError(f"{subject} must be None, because complex numbers have no order")
    lower, upper = _sides(subject, bounds)
    lower = _checked_side(subject, -np.inf if lower is None else lower, array.shape)
    upper = _checked_side(subject, np.inf if upper is None else upper, array.shape)
    if not np.all(lower <= upper):
        raise ValueError(f"{subject} must have lower <= upper, and no NaN")
    largest = np.finfo(array.dtype).max
    if np.any(lower > largest) or np.any(upper < -largest):
        raise ValueError(f"{subject} leave no finite {array.dtype} value")
    return lower, upper


def _sides(subject: str, bounds: Any) -> tuple[Any, Any]:
    if bounds is None:
        return None, None
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):  # SciPy's Bounds makes scalars 1-D.
        return (bounds.lb, bounds.ub) if bounds.lb.size > 1 else (*bounds.lb, *bounds.ub)
    # With two variables, SciPy's pair for each would pass for (lower, upper).
    if not isinstance(bounds, tuple) or len(bounds) != 2 or tuple in map(type, bounds):
        raise TypeError(
            f"{subject} must be a tuple (lower, upper) of numbers, arrays or None, "
            "not a list, nor a (min, max) pair for each element"
        )
    return bounds


def _checked_side(subject: str, side: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    array = np.array(on_host(subject, side))
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{subject} must be real numbers, got dtype {array.dtype}")
    try:
        np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{subject} must broadcast to {shape}, got {array.shape}") from None
    return array
