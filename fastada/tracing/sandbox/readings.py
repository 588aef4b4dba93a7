"""What a trace read from the user's objects, to tell later whether its record still stands."""

from collections.abc import Callable
from functools import partial
from operator import is_

import numpy as np

# Past this, comparing arrays with copies of them costs more than tracing again.
_MOST_BYTES = 2**22


class Readings:
    def __init__(self) -> None:
        self._tests: list[Callable[[], bool]] = []
        self._bytes = 0
        #: False once something has been read that cannot be compared.
        self.are_complete = True

    def note(self, read: Callable[[], object], value: object) -> None:
        self._tests.append(lambda: read() is value)

    def note_items(self, read: Callable[[], list[object]]) -> None:
        self._tests.append(partial(_are_same, read, read()))

    def note_array(self, array: np.ndarray) -> None:
        self._bytes += array.nbytes
        self.are_complete &= self._bytes <= _MOST_BYTES and not array.dtype.hasobject
        if self.are_complete:
            self._tests.append(partial(np.array_equal, array, array.copy()))

    def still_hold(self) -> bool:
        return self.are_complete and all(test() for test in self._tests)


def _are_same(read: Callable[[], list[object]], before: list[object]) -> bool:
    now = read()
    return len(now) == len(before) and all(map(is_, now, before))
