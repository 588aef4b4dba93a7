"""Tell host from device, without importing a CUDA package."""

import re
from collections.abc import Mapping
from typing import Any

from fastada.backends.cuda.libraries import is_device_array


def all_on_device(arrays: Mapping[str, object]) -> bool:
    """Whether all of `arrays` are in GPU memory. Raise if only some are."""
    sides = {is_device_array(array): label for label, array in arrays.items()}
    if len(sides) > 1:
        raise ValueError(f"{sides[True]} is on a GPU but {sides[False]} is not; move one of them")
    return True in sides


def asks_for_gpu(device: object) -> bool:
    """Check a `device` argument: None, "cpu", "cuda" or "cuda:1"."""
    if device is not None and not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise ValueError(f"device must be 'cpu', 'cuda' or like 'cuda:1', got {device!r}")
    return str(device).startswith("cuda")


def choose_gpu(device: object, arguments: Mapping[str, object]) -> Any:
    """Return the `Device` that a `device` argument names or, by default, that holds an argument.

    Return None for the CPU. An argument may be a tuple of arrays.
    """
    held = [
        (label, item)
        for label, value in arguments.items()
        for item in (value if isinstance(value, tuple) else (value,))
        if is_device_array(item)
    ]
    if not asks_for_gpu(device):
        if not held:
            return None
        if device is not None:
            raise ValueError(f"{held[0][0]} is on a GPU, but device is {device!r}")
    from fastada.backends.cuda.arrays import view_of
    from fastada.backends.cuda.driver import device_named

    return view_of(*held[0]).device if held and ":" not in str(device) else device_named(device)


def on_host(label: str, value: object) -> Any:
    """Return a host copy of a device array, and anything else as it is."""
    if not is_device_array(value):
        return value
    from fastada.backends.cuda.copies import to_host

    return to_host(label, value)
