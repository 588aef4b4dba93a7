"""What is known of a kernel without importing Numba: is it cached, and what has its lack cost?

A fingerprint is exact, but takes longer than a small call. A stamp goes by the sizes and dates of
files. It only ever chooses the tier, so one that is wrong costs time and nothing else.
"""

import hashlib
import os
import platform
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from fastada.backends import disk

#: A function that `tiers.tiered` decorates, and then its arguments.
Recipe = tuple[Any, ...]

_PACKAGE = Path(__file__).parents[1]
# Loading cached code takes about this long, so a process that spends less has lost nothing.
_FREE_SECONDS = 0.3
_SECONDS_A_BYTE = 0.1

_spent: defaultdict[Recipe, float] = defaultdict(float)


def is_cached(recipe: Recipe) -> bool:
    """Whether these sources have been compiled into the cache for `recipe`."""
    return disk.read_checked(_path(recipe, "stamp")) == _state_of_sources()


def note_cached(recipe: Recipe) -> None:
    if not is_cached(recipe):
        disk.write_checked(_path(recipe, "stamp"), _state_of_sources())
        with suppress(OSError):
            _path(recipe, "debt").unlink()


def charge(recipe: Recipe, seconds: float) -> None:
    """Note time spent in plain Python. A script may end before its child on every run."""
    before = _spent[recipe]
    _spent[recipe] = after = before + seconds
    if count := _bytes_for(after) - _bytes_for(before):
        path = _path(recipe, "debt")
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("ab") as file:  # The length is the sum, as appending needs no lock.
                file.write(bytes(count))


def charged(recipe: Recipe) -> float:
    """Return the seconds that all processes have lost for want of `recipe`."""
    with suppress(OSError):
        return max(_path(recipe, "debt").stat().st_size * _SECONDS_A_BYTE, _spent[recipe])
    return _spent[recipe]


def _bytes_for(seconds: float) -> int:
    return int(max(seconds - _FREE_SECONDS, 0.0) / _SECONDS_A_BYTE)


def _path(recipe: Recipe, suffix: str) -> Path:
    processor = [os.environ.get(f"NUMBA_CPU_{name}") for name in ("NAME", "FEATURES")]
    installation = _digest((str(_PACKAGE), sys.prefix, platform.machine(), processor))
    return disk.entry("stamps", installation) / f"{_digest(_named(recipe))}.{suffix}"


def _named(value: object) -> object:
    if isinstance(value, FunctionType):
        return value.__module__, value.__qualname__
    return tuple(map(_named, value)) if isinstance(value, tuple) else value


@cache
def _state_of_sources() -> bytes:
    numba = find_spec("numba")
    paths = [numba.origin] if numba and numba.origin else []
    for folder, _, names in os.walk(_PACKAGE):
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    # Whole seconds, which is all that a container's image keeps.
    files = sorted((path, (found := os.lstat(path)).st_size, int(found.st_mtime)) for path in paths)
    return _digest((files, sys.version, np.__version__)).encode()


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
