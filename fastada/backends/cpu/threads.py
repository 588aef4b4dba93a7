"""The pool of threads for kernels that release the GIL.

Numba's own parallel layers either kill a forked child or abort under concurrent callers.
`concurrent.futures` takes longer to hand over a task, and refuses work once the main
thread has ended.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Generic, TypeVar

import numpy as np

from fastada.backends.tiers import is_plain

T = TypeVar("T")
Job = Callable[[], object]

FIRST_PROCESS = os.getpid()  # That which imported fastada; any other is a fork of it.
_ALONE = ContextVar("alone", default=False)


def thread_count() -> int:
    """Return NUMBA_NUM_THREADS, which defaults to the cores that this process may use."""
    return 1 if _is_alone() else _configured_threads()


def _is_alone() -> bool:
    # Plain Python holds the GIL, and the pool's threads would take the other tier.
    return _ALONE.get() or is_plain()


def _configured_threads() -> int:
    import numba

    return int(numba.config.NUMBA_NUM_THREADS)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep the caller's work on its own thread, where a scheduler already fills the cores."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def map_ranges(function: Callable[[int, int], T], size: int, parts: int) -> list[T]:
    """Cut ``range(size)`` into `parts`, and return ``function(start, stop)`` for each.

    The caller works too, and never waits for a part that no thread has begun, so calls
    may be concurrent or nested. After an exception the caller begins no more parts, and
    raises it when those under way have ended.
    """
    tasks = [_Task(function, size * k // parts, size * (k + 1) // parts) for k in range(parts)]
    try:
        for task in () if _is_alone() else tasks[1:]:
            pool().offer(task.run_unless_claimed)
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


def stopping(function: Callable[[int, int], T], stop: Event) -> Callable[[int, int], T]:
    """Return `function` for `map_ranges`, setting `stop` if it raises. Long parts watch that."""

    def call(first: int, last: int) -> T:
        try:
            return function(first, last)
        except BaseException:
            stop.set()
            raise

    return call


class Pool:
    """Threads that help their callers. No caller may depend on its job being run.

    Attributes
    ----------
    backlog
        One integer that compiled code can watch: the jobs that no thread has begun.
    """

    def __init__(self, size: int) -> None:
        self.backlog = np.zeros(1, np.int64)
        self._size = size
        self._queue: SimpleQueue[Job] = SimpleQueue()
        self._unfinished: set[Job] = set()
        for _ in range(size):
            Thread(target=self._serve, name="fastada", daemon=True).start()

    def offer(self, job: Job) -> None:
        """Queue `job`, which must not raise, unless it is already queued or running."""
        if self._size and job not in self._unfinished:
            self._unfinished.add(job)
            self._queue.put(job)
            self.backlog[0] = self._queue.qsize()

    def _serve(self) -> None:
        while True:
            self._run(self._queue.get())

    def _run(self, job: Job) -> None:
        self.backlog[0] = self._queue.qsize()
        job()
        self._unfinished.discard(job)


@cache
def pool() -> Pool:
    """Return this process's pool, which starts on first use."""
    return Pool(_configured_threads() - 1)


if hasattr(os, "register_at_fork"):  # A forked child inherits no threads.
    os.register_at_fork(after_in_child=pool.cache_clear)


class _Task(Generic[T]):
    """One call, made by whichever thread claims it first."""

    result: T
    error: BaseException | None = None

    def __init__(self, function: Callable[[int, int], T], start: int, stop: int) -> None:
        # Emptying this is the claim. It also lets go of the function, and of its arrays.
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


def _withdraw(tasks: list[_Task[T]]) -> None:
    # Last first, so that no thread moves on to another part while this waits for it.
    for task in reversed(tasks):
        with task.running:
            task.unclaimed.clear()
