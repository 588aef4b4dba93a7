"""Count steps and follow a schedule on the GPU, for steps that a graph replays.

A replay runs no Python. So a small kernel before each step takes its coefficients from a
ring in mapped memory, which a host thread keeps filled ahead of the count. Replays can be
quicker than that thread, and then wait for it.
"""

import threading
import time
import weakref
from collections.abc import Callable

import numpy as np

from fastada.backends.cuda.kernels import THREADS, Kernel
from fastada.backends.cuda.memory import DeviceArray, mapped_zeros
from fastada.backends.cuda.package import IS_MLIR, cuda
from fastada.optimizers.cuda.coefficients import Coefficients, Words

RING = 2**15
REFILL_SECONDS = 0.01
# The times that a step looks for its row, across the bus, before it gives up. It must give
# up: the thread may need the GIL from a caller who is waiting for the GPU.
PATIENCE = 2**19

# The words that host and device share: steps taken, the last step that the ring provides
# for, the rows and columns of it in use, whether a step has been refused for want of a row,
# and whether the schedule has raised, so that no more will come.
COUNT, LIMIT, PERIOD, WIDTH, REFUSED, ENDED = BOARD = range(6)


class Clock:
    """Before each step, sets `enabled` and the coefficients' `words`."""

    def __init__(self, enabled: DeviceArray, words: DeviceArray) -> None:
        device = words.device
        self._board, board = mapped_zeros(device, (len(BOARD),), np.int64)
        self._ring, ring = mapped_zeros(device, (RING, len(words)), np.int64)
        self._rest, rest = mapped_zeros(device, (len(words),), np.int64)
        self._tick = _TICK.bind(device, board, ring, rest, enabled, words, PATIENCE)
        self._lock = threading.Lock()
        self._row: Callable[[int], Words] | None = None
        self._error: Exception | None = None
        self._refiller: threading.Thread | None = None

    @property
    def count(self) -> int:
        """The number of the last step that has begun to run."""
        return int(self._board[COUNT])

    def start(self, t: int, coefficients: Coefficients) -> None:
        """Go on from step `t`. No step may be under way."""
        row, width, varies = coefficients.row, coefficients.width, coefficients.vary
        self.hold(coefficients.rest)
        with self._lock:
            self._row, self._error = row if varies else None, None
            self._board[WIDTH], self._board[ENDED] = width, 0
            self._board[COUNT], self._board[PERIOD] = t, RING if varies else 1
            self._board[LIMIT] = t if varies else np.iinfo(np.int64).max
            if not varies:
                self._ring[0, :width] = row(t + 1)
        self.refill()
        if varies and self._refiller is None:
            self._refiller = threading.Thread(
                target=_keep_filled, args=(weakref.ref(self),), name="fastada schedule", daemon=True
            )
            self._refiller.start()

    def hold(self, rest: Words) -> None:
        """Set the words that follow every row. No step may be under way."""
        self._rest[len(self._rest) - len(rest) :] = rest

    def tick(self, stream: int) -> None:
        self._tick(1, THREADS, stream)

    def refill(self) -> None:
        """Overwrite the rows of steps that have run. Publish each row only once it is whole."""
        with self._lock:
            if self._row is None or self._error is not None:
                return
            ring = self._ring[:, : self._board[WIDTH]]
            try:
                for t in range(int(self._board[LIMIT]) + 1, self.count + RING + 1):
                    ring[t % RING] = self._row(t)
                    self._board[LIMIT] = t
            except Exception as error:  # It matters only if the steps get that far.
                self._error, self._board[ENDED] = error, 1

    def raise_if_refused(self) -> None:
        if self._board[REFUSED]:
            self._board[REFUSED] = 0
            raise RuntimeError(
                "some replays of a CUDA graph took no step, as the schedule "
                + ("raised" if self._error else f"could not keep up; read `t` every {RING} replays")
            ) from self._error


def _keep_filled(reference: "weakref.ref[Clock]") -> None:
    while clock := reference():
        clock.refill()
        del clock
        time.sleep(REFILL_SECONDS)


def _take_row(
    board: Words, ring: Words, rest: Words, enabled: Words, words: Words, patience: int
) -> None:
    chosen = cuda.shared.array(2, np.int64)
    if cuda.threadIdx.x == 0:  # One reading for all, as the host may be raising the limit.
        t, period, limit = board[COUNT] + 1, board[PERIOD], board[LIMIT]
        while t > limit and patience > 0:
            patience = 0 if board[REFUSED] or board[ENDED] else patience - 1
            _fence()  # Without it, the limit would come from a register or a cache.
            limit = board[LIMIT]
        chosen[0], chosen[1] = t, t % period if t <= limit else -1
    cuda.syncthreads()
    if chosen[1] >= 0:
        for k in range(cuda.threadIdx.x, len(words), cuda.blockDim.x):
            words[k] = ring[chosen[1], k] if k < board[WIDTH] else rest[k]
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        enabled[0] = 1 if chosen[1] >= 0 else 0
        if chosen[1] >= 0:
            board[COUNT] = chosen[0]
        else:
            board[REFUSED] = 1


def _fence() -> None:
    cuda.threadfence_system()


def _fence_in_ptx() -> None:
    """numba-cuda-mlir names the fences, but cannot compile them."""
    cuda.experimental.inline_ptx("membar.sys;")


_TICK = Kernel(_take_row, _fence=_fence_in_ptx if IS_MLIR else _fence)
