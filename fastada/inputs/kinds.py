"""Tell what kind an array is, without importing the library that it comes from."""

import sys
from typing import Any

import numpy as np


def is_lazy(value: Any) -> bool:
    """Whether `value` is a Dask collection, is backed by one, or is a tuple or list of such."""
    if isinstance(value, np.ndarray):
        return False
    if isinstance(value, tuple | list):  # One that starts with a number is not worth searching.
        return bool(value) and not np.isscalar(value[0]) and any(map(_has_graph, value))
    return _has_graph(value)


def is_labelled(value: Any) -> bool:
    """Whether `value` is an xarray DataArray."""
    return isinstance(value, getattr(sys.modules.get("xarray"), "DataArray", ()))


def _has_graph(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None
