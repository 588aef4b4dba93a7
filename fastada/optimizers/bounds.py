"""The `bounds` argument of the optimizer objects."""

from collections.abc import Mapping

import numpy as np

from fastada.inputs.arrays import Array, Shaped
from fastada.inputs.bounds import UNBOUNDED, is_scipy_bounds, read_sides, require_room
from fastada.optimizers.structure import Structure

Pair = tuple[Array, Array]


def bounds_by_array(
    bounds: object, structure: Structure, arrays: Mapping[str, Shaped]
) -> list[Pair]:
    """Return checked lower and upper bounds that broadcast to each array's shape."""
    if isinstance(bounds, (list, Mapping)):
        entries = structure.flatten(bounds, "bounds")
    else:
        entries = [bounds] * len(arrays)
    return [
        _checked_pair(f"the bounds of {label}", entry, array)
        for (label, array), entry in zip(arrays.items(), entries, strict=True)
    ]


def _checked_pair(subject: str, bounds: object, array: Shaped) -> Pair:
    if bounds is not None and array.dtype.kind == "c":
        raise ValueError(f"{subject} must be None, because complex numbers have no order")
    lower, upper = read_sides(subject, _sides(subject, bounds), array.shape)
    largest = np.finfo(array.dtype).max
    if np.any(lower > largest) or np.any(upper < -largest):
        raise ValueError(f"{subject} leave no finite {array.dtype} value")
    require_room(subject, lower, upper)
    return lower, upper


def _sides(subject: str, bounds: object) -> tuple[object, object]:
    if bounds is None:
        return UNBOUNDED
    if is_scipy_bounds(bounds):  # It makes scalars 1-D.
        return (bounds.lb, bounds.ub) if bounds.lb.size > 1 else (bounds.lb[0], bounds.ub[0])
    # With two variables, SciPy's pair for each would pass for (lower, upper).
    if not isinstance(bounds, tuple) or len(bounds) != 2 or tuple in map(type, bounds):
        raise TypeError(
            f"{subject} must be a tuple (lower, upper) of numbers, arrays or None, "
            "not a list, nor a (min, max) pair for each element"
        )
    return bounds
