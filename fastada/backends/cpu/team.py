"""Share out a short pass that is repeated often, without returning to Python.

Waking a thread takes as long as updating some 1e5 elements, and so does being woken by
it. Here the caller starts at once and never sleeps. Threads join when they can, claim
pieces through atomic counters, and linger briefly in case another pass follows.
"""

import math
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.intrinsics import (
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_min,
    yield_core,
)
from fastada.backends.cpu.threads import pool
from fastada.backends.entries import entry, type_of
from fastada.backends.linking import Function

# The board's counters each have a cache line: pieces not finished, the lowest result,
# then for each thread the pieces of its own share that nobody has claimed.
LINE = 16
UNFINISHED, LOWEST, UNCLAIMED = 0, LINE, 2 * LINE

Board = NDArray[np.int64]
#: The size of the range, the number of threads, and the pieces in each one's share.
Plan = tuple[int, int, int]

# How many times an idle thread looks for work before it sleeps, and about how long that is.
PATIENCE = 400
PATIENCE_SECONDS = 1e-4

# A run this short is over before a sleeping thread can repay the cost of waking it.
SHORT_RUN_SECONDS = 5e-5

# More pieces even out the threads' loads; each costs a little to start.
MAX_PIECES_PER_THREAD = 32
MIN_PIECE = 8192


class ThreadTeam:
    """Runs ``work(*arguments, start, stop)`` over ``range(size)``, for one caller at a time.

    `work` is a plain function that returns an integer, at most `size`. The arrays in
    `arguments` may be rewritten between runs, and no thread uses them in between.
    """

    def __init__(
        self,
        work: Function,
        arguments: tuple[Any, ...],
        size: int,
        threads: int,
        **bindings: Any,
    ) -> None:
        pieces = min(max(size // (threads * MIN_PIECE), 1), MAX_PIECES_PER_THREAD)
        board = np.zeros(UNCLAIMED + threads * LINE, np.int64)
        self._arguments = board, (size, threads, pieces), arguments
        # Compiled now, so that a fork never finds the pool compiling.
        signature = tuple(map(type_of, (*self._arguments, board, 0)))
        self._entry = entry(_take_part, signature, team_work=work, **bindings)
        self._take_part = partial(self._entry.call, *self._arguments)
        self._jobs = [partial(_assist, self._take_part, seat) for seat in range(1, threads)]
        self._began, self._ended = -math.inf, 0.0

    def run(self) -> int:
        """Cover the whole range, and return the lowest result of any piece."""
        helpers = pool()
        if self._is_worth_waking():
            for job in self._jobs:
                helpers.offer(job)
        self._began = perf_counter()
        lowest = self._take_part(helpers.backlog, 0)
        self._ended = perf_counter()
        return lowest

    def _is_worth_waking(self) -> bool:
        """Was the last run long, or so recent that a thread would stay awake for the next?"""
        was_long = self._ended - self._began > SHORT_RUN_SECONDS
        return was_long or perf_counter() - self._ended < PATIENCE_SECONDS


def team_work(*arguments: object) -> int:
    """Stand in for a team's `work`."""
    raise NotImplementedError("bind team_work")


def _assist(take_part: Function, seat: int) -> None:
    take_part(pool().backlog, seat)


def _take_part(
    board: Board, plan: Plan, arguments: tuple[object, ...], backlog: Board, seat: int
) -> int:
    """Seat 0 starts a run and sees it through. The others help until they are idle."""
    if seat == 0:
        open_board(board, plan)
    idle = 0
    while True:
        idle = 0 if _do_pieces(board, plan, arguments, seat) else idle + 1
        if seat == 0 and atomic_load(board, UNFINISHED) == 0:
            return atomic_load(board, LOWEST)
        if seat > 0 and (idle > PATIENCE or atomic_load(backlog, 0) > 0):
            return 0
        yield_core()


def open_board(board: Board, plan: Plan) -> None:
    """Put up the pieces of a run."""
    size, threads, pieces = plan
    atomic_exchange(board, LOWEST, size)
    atomic_exchange(board, UNFINISHED, threads * pieces)
    for seat in range(threads):
        atomic_exchange(board, UNCLAIMED + seat * LINE, pieces)


def _do_pieces(board: Board, plan: Plan, arguments: tuple[object, ...], seat: int) -> bool:
    """Do this seat's share, which its cache may still hold, then the others'. Was there any?"""
    size, threads, pieces = plan
    worked = False
    for k in range(threads):
        share = (seat + k) % threads
        while True:
            left = _claim(board, UNCLAIMED + share * LINE)
            if left <= 0:
                break
            piece = (share + 1) * pieces - left
            start = _edge(piece, threads * pieces, size)
            stop = _edge(piece + 1, threads * pieces, size)
            call = arguments + (start, stop)  # noqa: RUF005 (Numba cannot mix * with more)
            atomic_min(board, LOWEST, team_work(*call))
            atomic_add(board, UNFINISHED, -1)
            worked = True
    return worked


def _claim(board: Board, counter: int) -> int:
    # Looking first keeps idle threads from fighting over the cache line.
    return atomic_add(board, counter, -1) if atomic_load(board, counter) > 0 else 0


def _edge(piece: int, pieces: int, size: int) -> int:
    # Multiples of 128 leave no slow scalar tail after a piece's vector loop.
    return size if piece == pieces else size * piece // pieces // 128 * 128
