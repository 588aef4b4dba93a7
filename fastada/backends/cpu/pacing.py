"""Keep compiled loops short enough that Ctrl-C is noticed."""

from collections.abc import Iterator
from time import perf_counter

_SECONDS_A_CALL = 0.02


def budgets() -> Iterator[int]:
    """Yield amounts of work, each sized from how long the caller took over the last."""
    budget = 1
    while True:
        start = perf_counter()
        yield budget
        speed = budget / max(perf_counter() - start, 1e-9)
        budget = max(min(int(speed * _SECONDS_A_CALL), 32 * budget), 1)
