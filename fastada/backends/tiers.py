"""Choose for each call between compiled kernels and the same functions as plain Python.

Compiling takes seconds, so a small call whose kernels are not in the cache runs plain, while a
child process compiles them. A call keeps to one tier, whose addresses mean nothing to the other.
"""

import os
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, wraps
from time import perf_counter, sleep
from typing import Any, TypeVar, cast

from fastada.backends import child, stamps
from fastada.backends.linking import Function
from fastada.backends.stamps import Recipe

F = TypeVar("F", bound=Function)
T = TypeVar("T")

_IS_JIT_DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "0").strip() not in ("", "0")
#: "plain" or "compiled", if every call must take that tier.
FORCED = "plain" if _IS_JIT_DISABLED else os.environ.get("FASTADA_TIER") or None
if FORCED not in (None, "plain", "compiled"):
    raise ValueError(f"FASTADA_TIER must be 'plain' or 'compiled', got {FORCED!r}")

# A little under the time that compiling takes. Once plain calls have cost as much, the next one
# waits, so the total is at most a small multiple of the best choice's (the rule of ski rental).
PATIENCE_SECONDS = 8.0
_LONGEST_WAIT_SECONDS = 30.0

_LOADED: set[Recipe] = set()


class _OutOfPatience(BaseException):
    """Ends a plain attempt. It must get past handlers of the errors of users' functions."""


class Tier:
    """The context of one call. It is plain if given the call's recipes, and charges the first."""

    __slots__ = ("_began", "_needs", "_token", "seconds")

    def __init__(self, *needs: Recipe) -> None:
        self._needs, self.seconds = needs, 0.0
        self._began: float | None = None  # Of an attempt that may be abandoned.

    def __enter__(self) -> None:
        self._token = _PLAIN.set(self if self._needs else None)

    def __exit__(self, *_: object) -> None:
        _PLAIN.reset(self._token)
        if self._needs and not FORCED:
            stamps.charge(self._needs[0], self.seconds)

    def run(self, work: Callable[[], T]) -> T:
        """Return ``work()``. If that proves long in plain Python, begin it again, compiled."""
        self._began = perf_counter() if self._needs and not FORCED else None
        try:
            with self:
                return work()
        except _OutOfPatience:
            pass
        _wait_for_child(self._needs)
        with compiled_tier():
            return work()

    def require_patience(self) -> None:
        # Where the user's own function takes most of the time, beginning again gains nothing.
        if self._began and self.seconds > max(PATIENCE_SECONDS, (perf_counter() - self._began) / 2):
            raise _OutOfPatience


_PLAIN: ContextVar[Tier | None] = ContextVar("plain", default=None)


def choose_tier(is_small: bool, *needs: Recipe) -> Tier:
    """Return the tier for a call. `needs` are its slowest kernels to compile, slowest first."""
    if FORCED:
        return Tier(*needs) if FORCED == "plain" else Tier()
    if not is_small or _LOADED.issuperset(needs):
        return Tier()
    missing = [recipe for recipe in needs if recipe not in _LOADED and not stamps.is_cached(recipe)]
    if not missing:
        return Tier()
    if stamps.charged(needs[0]) > PATIENCE_SECONDS:
        _wait_for_child(missing)
        return Tier()
    request(*missing)
    return Tier(*needs)


def _wait_for_child(recipes: Sequence[Recipe]) -> None:
    """It has a head start. But it may be queued behind a process that has been stopped."""
    deadline = perf_counter() + _LONGEST_WAIT_SECONDS
    while child.is_building(recipes) and perf_counter() < deadline:
        announce_wait()
        sleep(0.05)


def compiled_tier() -> Tier:
    """Return the tier for work that always waits, even inside the objective of a plain call."""
    return Tier()


def is_plain() -> bool:
    """Whether the current call runs as plain Python."""
    return _PLAIN.get() is not None or _IS_JIT_DISABLED


def request(*recipes: Recipe) -> None:
    """Have these compiled in the background."""
    if not FORCED:
        child.request(recipes)


def tiered(build: F) -> F:
    """Like `functools.cache`, with a result for each tier.

    `build` makes kernels, and is at the top of its module. With its arguments, which must be
    picklable, the decorated function is a `Recipe`.
    """

    @cache
    def plain(*args: Any) -> Any:
        request((get, *args))
        return build(*args)

    @cache
    def compiled(*args: Any) -> Any:
        built = build(*args)
        if not _IS_JIT_DISABLED:
            stamps.note_cached((get, *args))
        _LOADED.add((get, *args))
        return built

    @wraps(build)
    def get(*args: Any) -> Any:
        return compiled(*args) if _PLAIN.get() is None else plain(*args)

    return cast(F, get)


def timed(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Return a plain kernel that charges its time to the current call."""

    def call(*args: Any) -> Any:
        if (tier := _PLAIN.get()) is None:
            return kernel(*args)
        tier.require_patience()
        before, start, result = tier.seconds, perf_counter(), kernel(*args)
        tier.seconds = before + perf_counter() - start  # This includes the kernels that it called.
        return result

    return call


@cache
def announce_wait() -> None:
    """Say once, on a terminal, why nothing seems to happen."""
    if sys.stderr and sys.stderr.isatty():
        print(
            "fastada is compiling, which takes some seconds. The code is kept for later runs; "
            "`python -m fastada compile` builds it ahead.",
            file=sys.stderr,
        )
