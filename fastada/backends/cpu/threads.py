"""A pool of threads for kernels that release the GIL.

Numba's own parallel layers either kill a forked child or abort under concurrent callers.
`concurrent.futures` takes longer to hand over a task, and refuses work once the main
thread has ended.
"""

import os
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Generic, TypeVar

import numba

T = TypeVar("T")


def thread_count() -> int:
    """Return NUMBA_NUM_THREADS, which defaults to the cores that this process may use."""
    return int(numba.config.NUMBA_NUM_THREADS)


def map_ranges(
    function: Callable[[int, int], T], size: int, parts: int, head_start: int = 0
) -> list[T]:
    """Cut ``range(size)`` into `parts`, and return ``function(start, stop)`` for each.

    The caller works too, and never waits for a part that no thread has begun, so calls
    may be concurrent or nested. After an exception no more parts begin, and it is
    raised when those under way have ended. The first part is longer by `head_start`:
    what the caller can do while the other threads wake.
    """
    rest = max(size - head_start, 0)
    stops = [size - rest + rest * k // parts for k in range(1, parts + 1)]
    tasks = [_Task(function, start, stop) for start, stop in pairwise([0, *stops])]
    try:
        # The pool starts at the far end, so that a range tends to stay in one core's cache.
        _offer(tasks[:0:-1])
        for task in tasks:
            task.run_unless_claimed()
            if task.error:
                break
    finally:
        _withdraw(tasks)
    for task in tasks:
        if task.error:
            raise task.error
    return [task.result for task in tasks]


class _Task(Generic[T]):
    """One call, made by whichever thread claims it first."""

    result: T
    error: BaseException | None = None

    def __init__(self, function: Callable[[int, int], T], start: int, stop: int) -> None:
        # Popping is the claim. It also lets go of the function, and of the arrays it holds.
        self.unclaimed = [(function, start, stop)]
        self.running = Lock()

    def run_unless_claimed(self) -> None:
        if not self.running.acquire(blocking=False):
            return
        try:
            if self.unclaimed:
                function, start, stop = self.unclaimed.pop()
                self.result = function(start, stop)
        except BaseException as error:
            self.error = error
        finally:
            self.running.release()


def _offer(tasks: list[_Task[T]]) -> None:
    helpers = thread_count() - 1
    if helpers and tasks:
        queue = _start_helpers(helpers)
        for task in tasks:
            queue.put(task)


def _withdraw(tasks: list[_Task[T]]) -> None:
    for task in tasks:
        with task.running:
            task.unclaimed.clear()


@cache
def _start_helpers(count: int) -> SimpleQueue[_Task]:
    queue: SimpleQueue[_Task] = SimpleQueue()
    for _ in range(count):
        Thread(target=_serve, args=(queue,), name="fastada", daemon=True).start()
    return queue


def _serve(queue: SimpleQueue[_Task]) -> None:
    while True:
        queue.get().run_unless_claimed()


if hasattr(os, "register_at_fork"):  # A forked child inherits no threads.
    os.register_at_fork(after_in_child=_start_helpers.cache_clear)
