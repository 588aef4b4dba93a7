"""Kinds of array that other libraries hold. `interop` says how to tell each, and how to use it."""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., object])


class Kind:
    """A kind of array, and the functions that take it in place of those for plain arrays."""

    holds: Callable[[object], bool]
    _load: Callable[[], object]

    def __init__(self) -> None:
        self._forms: dict[object, object] = {}

    def register(self, holds: Callable[[object], bool], load: Callable[[], object]) -> None:
        """Take the test for such an array, and what imports its forms when one is first met."""
        self.holds, self._load = holds, load

    def instead_of(self, plain: F) -> Callable[[F], F]:
        """Return a decorator for this kind's form of `plain`."""
        return lambda form: cast(F, self._forms.setdefault(plain, form))

    def form_of(self, plain: F) -> F:
        self._load()
        return cast(F, self._forms[plain])


#: Arrays that are computed a chunk at a time, and arrays whose axes have names.
LAZY, LABELLED = Kind(), Kind()


def is_lazy(value: object) -> bool:
    """Whether `value` is a lazy array, is backed by one, or is a tuple or list of such."""
    if isinstance(value, np.ndarray):
        return False
    if isinstance(value, tuple | list):  # One that starts with a number is not worth searching.
        return bool(value) and not np.isscalar(value[0]) and any(map(LAZY.holds, value))
    return LAZY.holds(value)


def computed(value: object) -> object:
    """Return an array in memory, with its masks: `np.asarray` would drop those of chunks."""
    return LAZY.form_of(computed)(value) if is_lazy(value) else value
