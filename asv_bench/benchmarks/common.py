"""What the sections share: optional peers, measurement and tables."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Table(NamedTuple):
    """A table to print. Make `rows` a generator, so that an unwanted table costs nothing."""

    title: str
    header: Sequence[str]
    rows: Iterable[Sequence[str]]


class Unavailable(NotImplementedError):
    """A peer is not installed, or lacks a workload. asv skips on this exception's base."""


def peer(name: str) -> Any:
    """Import an optional package, or raise `Unavailable`."""
    if find_spec(name) is None:
        raise Unavailable(f"{name} is not installed")
    return import_module(name)


def unless_unavailable(measure: Callable[..., float], *args: Any) -> float | None:
    """Return ``measure(*args)``, or None if it needs a missing peer."""
    try:
        return measure(*args)
    except Unavailable:
        return None


def seconds_per_call(function: Callable[[], Any], samples: int = 7, span: float = 0.02) -> float:
    """Return the median over `samples` runs of at least `span` seconds each."""
    function()  # It may compile.
    calls = 1
    # This also outlasts the spinning threads of whichever library ran before.
    while _seconds(function, calls) < span:
        calls *= 2
    return statistics.median(_seconds(function, calls) for _ in range(samples)) / calls


def seconds_in_turns(
    functions: Mapping[str, Callable[[], Any]], turns: int = 7, span: float = 0.02
) -> dict[str, float]:
    """Return each function's median time, taking turns so that a drift in speed falls on all."""
    samples: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(turns):
        for name, function in functions.items():
            samples[name].append(seconds_per_call(function, 1, span))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def available(make: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
    """Return ``make(name)`` for each name, other than those that need a missing peer."""
    made = {}
    for name in names:
        with suppress(Unavailable):
            made[name] = make(name)
    return made


def one_blas_thread() -> Any:
    """Keep NumPy's and SciPy's BLAS from fighting over the cores, which slows L-BFGS-B."""
    return peer("threadpoolctl").threadpool_limits(1, "blas")


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """Return ``function(*args)`` from a process that inherits no peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *args).result()


def peak_bytes() -> int:
    """Return the most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def format_seconds(seconds: float | None) -> str:
    """Format a time to three digits, or a dash for a missing one."""
    if seconds is None:
        return "-"
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def format_ratio(theirs: float | None, ours: float) -> str:
    """Format how many times ours theirs is, or a dash if it is missing."""
    return "-" if theirs is None else f"{theirs / ours:.2f}x"


def _seconds(function: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return time.perf_counter() - start
