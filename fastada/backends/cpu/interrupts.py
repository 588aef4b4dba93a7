"""Hold Ctrl-C back while Numba compiles, until a point where it is safe.

Raised just anywhere, KeyboardInterrupt leaves Numba's registries half filled for the rest of the
process, or is swallowed by a callback from LLVM.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class _Held:
    """A handler of SIGINT that keeps the signal for the handler that it replaced."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self._handler = handler
        self._pending: tuple[int, FrameType | None] | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._pending = number, frame

    def deliver(self) -> None:
        if pending := self._pending:
            self._pending = None
            self._handler(*pending)


@contextmanager
def holding_interrupts() -> Iterator[None]:
    """Put off Ctrl-C until the outermost such block ends, or `deliver_interrupt` is called."""
    handler = _handler()
    if not callable(handler) or isinstance(handler, _Held):
        yield
        return
    signal.signal(signal.SIGINT, held := _Held(handler))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        held.deliver()


def deliver_interrupt() -> None:
    """Act on a Ctrl-C that is being held. Call it only where a typing error could be raised."""
    if isinstance(handler := _handler(), _Held):
        handler.deliver()


def _handler() -> object:
    """Return the handler of SIGINT, if this is the one thread in which Python runs it."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None
