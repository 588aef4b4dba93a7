"""Masks that `np.asarray` would drop."""

from typing import Any

import numpy as np


def with_masks(value: object) -> Any:
    """Return lists or tuples that hold masked elements, at any depth, as one masked array.

    Anything else is returned as it is.
    """
    if not (isinstance(value, list | tuple) and _holds_mask(value)):
        return value
    parts = [with_masks(part) for part in value]
    return np.ma.array([*map(np.ma.getdata, parts)], mask=[*map(np.ma.getmaskarray, parts)])


def mask_of(value: object) -> Any:
    """Return a masked array's mask, or else False. `np.ma.getmask` would take a pandas column."""
    return value.mask if isinstance(value, np.ma.MaskedArray) else np.ma.nomask


def masked_as_nan(value: object) -> Any:
    """Return an array with NaN for each masked element."""
    array, mask = np.asarray(value), mask_of(value)
    return array if mask is np.ma.nomask else np.where(mask, np.nan, array)


def _holds_mask(value: object) -> bool:
    if not isinstance(value, list | tuple):
        return bool(mask_of(value).any())
    kinds = set(map(type, value))  # Much quicker than a look at each number.
    if kinds <= {float, int}:
        return False
    may = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds)
    return may and any(map(_holds_mask, value))
