"""The problems of `minimize_many`, and the arrays that their answers go into."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.inputs.arrays import FloatArray
from fastada.inputs.bounds import Box
from fastada.optimize.kernels import as_machine
from fastada.optimize.objective import Objective, Source
from fastada.optimize.session import Session
from fastada.optimize.settings import Settings
from fastada.solvers.rows import store_row
from fastada.solvers.status import BAD_START, EVALUATE, RAISED

PASS_THE_MASK = "fill them, or pass the mask too"

Progress = Callable[[int], Any]


# The rows of the answers' counts.
STATUS, NIT, NFEV, NJEV = COUNTS = range(4)


class Answers(NamedTuple):
    """A row for each problem, with x as reals. Until a problem is solved, x is its start."""

    x: FloatArray
    jac: FloatArray
    fun: FloatArray
    counts: NDArray[np.int64]


class Batch:
    """The problems, and the arrays that their answers go into."""

    def __init__(
        self,
        objective: Objective,
        settings: Settings,
        starts: NDArray[Any],
        bounds: Box | None,
        batched: tuple[Any, ...],
    ) -> None:
        self.objective, self.settings, self.starts = objective, settings, starts
        self.batched, self.bounded = batched, bounds is not None
        count = len(starts)
        x = starts.reshape(count, math.prod(starts.shape[1:])).view(np.float64).copy()
        self.size: int = x.shape[1]
        self.lower, self.upper = (np.broadcast_to(b, x.shape) for b in bounds or (-np.inf, np.inf))
        counts = np.zeros((len(COUNTS), count), np.int64)
        self.answers = Answers(x, np.empty_like(x), np.empty(count), counts)
        self.status = counts[STATUS]
        self.status[:] = EVALUATE
        self.status[np.flatnonzero(~np.isfinite(x)) // x.shape[1]] = BAD_START
        self.annealed = np.zeros(count, bool)
        self.error: Exception | None = None
        #: Why any problem took differences.
        self.reason: str | None = None

    def new_run(self, control: str, source: Source = None) -> NDArray[np.void]:
        """Return the record that each problem starts from. `source` overrides the objective's."""
        return self.settings.new_run(
            control, self.size, self.bounded, source or self.objective.source
        )

    def bounds_of(self, row: int) -> Box | None:
        return (self.lower[row], self.upper[row]) if self.bounded else None

    def new_session(self, row: int, source: Source = None) -> Session:
        return Session(
            self.settings, self.starts[row], self.bounds_of(row), source or self.objective.source
        )

    def row(self, row: int) -> tuple[Any, ...]:
        return tuple([array[row] for array in self.batched])

    def point(self, x: NDArray[Any], row: int) -> NDArray[Any]:
        """Return a problem's `x` within its bounds, as its objective takes it."""
        inside = x.reshape(-1).view(np.float64).clip(self.lower[row], self.upper[row])
        return inside.view(self.starts.dtype).reshape(self.starts.shape[1:])

    def finish(self, row: int, session: Session, status: int) -> None:
        store_row(as_machine(session.runs), session.work, status, self.answers, row)
        self.annealed[row] = session.control == "anneal"

    def fail(self, row: int, error: Exception) -> None:
        self.status[row], self.error = RAISED, error
