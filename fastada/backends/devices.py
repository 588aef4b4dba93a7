"""Tell host from device, without importing a CUDA package."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np


def is_device_array(value: Any) -> bool:
    """Whether `value` is an array in GPU memory, from CuPy, torch, Numba or the like."""
    if isinstance(value, np.ndarray):
        return False
    # The flag first: a tensor that requires a gradient raises when asked for its interface.
    return getattr(value, "is_cuda", False) is True or hasattr(value, "__cuda_array_interface__")


def all_on_device(arrays: Mapping[str, Any]) -> bool:
    """Whether all of `arrays` are in GPU memory. Raise if only some are."""
    sides = {is_device_array(array): label for label, array in arrays.items()}
    if len(sides) > 1:
        raise ValueError(f"{sides[True]} is on a GPU but {sides[False]} is not; move one of them")
    return True in sides


def asks_for_gpu(device: Any) -> bool:
    """Check a `device` argument: None, "cpu", "cuda" or "cuda:1"."""
    if device is not None and not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise ValueError(f"device must be 'cpu', 'cuda' or like 'cuda:1', got {device!r}")
    return str(device).startswith("cuda")
