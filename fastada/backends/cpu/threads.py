"""The pool of threads for kernels that release the GIL.

Numba's own parallel layers either kill a forked child or abort under concurrent callers.
`concurrent.futures` takes longer to hand over a task, and refuses work once the main
thread has ended.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain
from queue import SimpleQueue
from threading import Lock, Thread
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


def share_rows(
    work: Callable[[Iterator[range]], Iterable[int]],
    count: int,
    progress: Callable[[int], object] = lambda done: None,
    shortest: int = 1,
    longest: int = sys.maxsize,
    threads: int | None = None,
) -> None:
    """Have threads take ranges of ``range(count)`` in turn, until none is left.

    Each calls `work` once, with the ranges that it takes. That yields counts of finished rows
    for `progress`, and is dropped at its next yield if any thread has raised. The ranges shrink
    toward the end, so that the threads finish together (guided self-scheduling).
    """
    threads, edges = threads or thread_count(), [0]
    while (left := count - edges[-1]) > 0:
        length = max(min(-(-left // (3 * threads)), longest), shortest, 1)
        edges.append(edges[-1] + min(length, left))
    ranges, has_failed = iter(list(map(range, edges, edges[1:]))), False

    def take_part(*_: int) -> None:
        nonlocal has_failed
        try:
            if not has_failed and (first := next(ranges, None)):
                for done in work(chain([first], ranges)):
                    progress(done)
                    if has_failed:
                        break
        except BaseException:
            has_failed = True
            raise

    threads = min(threads, len(edges) - 1)
    try:
        map_ranges(take_part, threads, threads)
    finally:  # Ctrl-C may arrive while the caller waits.
        has_failed = True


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
