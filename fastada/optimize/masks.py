"""Masks that `np.asarray` would drop."""

from typing import Any

import numpy as np


def with_masks(value: Any) -> Any:
    """Return lists or tuples that hold masked elements, at any depth, as one masked array.

    Anything else is returned as it is.
    """
    if not (isinstance(value, list | tuple) and _holds_mask(value)):
        return value
    parts = [with_masks(part) for part in value]
    return np.ma.array([*map(np.ma.getdata, parts)], mask=[*map(np.ma.getmaskarray, parts)])


def _holds_mask(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))
    kinds = set(map(type, value))  # Much quicker than a look at each number.
    may = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds)
    return may and any(map(_holds_mask, value))
