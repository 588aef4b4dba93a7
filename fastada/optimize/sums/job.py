"""A problem as the user posed it, and how far its solution has got."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.inputs.bounds import Box
from fastada.optimize.objective import Source
from fastada.optimize.session import Session
from fastada.optimize.settings import Settings
from fastada.optimize.sums.distance import Point
from fastada.optimize.sums.mean import Mean
from fastada.optimize.sums.sampling import Minibatches, Sample
from fastada.optimize.sums.table import Table
from fastada.solvers.state import LOWER, TRIAL, UPPER, X

COUNTS = ("nit", "nfev", "njev")
_MINIBATCH = 256
_SHARED_OPTIONS = {"maxiter", "maxfun", "maximize", "centered"}


class SumSession(Session):
    """A session that may be saved, or asked for its point, before it has begun."""

    def __init__(
        self,
        settings: Settings,
        x0: NDArray[Any],
        bounds: Box | None,
        source: Source,
        control: str,
    ) -> None:
        super().__init__(settings, x0, bounds, source)
        self.control, w = control, self.work
        self.runs = self._new_run()
        w[TRIAL + 1 : LOWER] = w[UPPER + 1 :] = 0.0
        w[X] = w[TRIAL]

    def _new_run(self) -> NDArray[Any]:
        runs = super()._new_run()
        # Small samples are cheap, and the curvature that they measure spares passes over large
        # ones. The answer at a limit is measured on all rows, so it needs no mean.
        runs["thorough"], runs["anneal"]["max_draws"] = True, 1
        return runs


@dataclass
class Job:
    """Everything that decides the result."""

    mean: Mean
    table: Table
    x0: NDArray[Any]
    bounds: Box | None
    settings: Settings
    tol: float
    batch_size: int | None
    seed: int

    @property
    def source(self) -> Source:
        return self.mean.objective.source

    @property
    def rows_a_call(self) -> int:
        return self.batch_size or self.table.natural_batch_size()

    @property
    def rows_a_step(self) -> int:
        return self.batch_size or _MINIBATCH

    def sample(self, size: int) -> Sample:
        sample = Sample(self.table, size, self.seed)
        small = size < self.table.rows and size <= self.table.natural_batch_size()
        return sample.gathered() if small else sample

    def minibatches(self) -> Minibatches:
        return Minibatches(self.table, self.rows_a_step, self.seed)

    def new_session(
        self, x: NDArray[Any], control: str, counts: Mapping[str, int] | np.void | None = None
    ) -> Session:
        """Return a session that starts afresh from x, with `counts` of the work done before."""
        handed_over = control == "secant" and self.settings.control != "secant"
        settings = self.secant_settings() if handed_over else self.settings
        session = SumSession(settings, x, self.bounds, self.source, control)
        run = session.runs[0]
        run["tol"] = self._solver_tol(control, run["tol"])
        if counts is not None:
            for name in COUNTS:
                run[name] = counts[name]
            run["maxiter"] += 0 if "maxiter" in settings.options else counts["nit"]
        return session

    def _solver_tol(self, control: str, default: float) -> float:
        if control == "secant":
            # A standard error is worth about 1/rows of the value. The solver must see far less.
            return min(default, max(1e-4 * self.tol**2 / self.table.rows, 1e-15))
        # A minibatch's small gradient says nothing.
        return 0.0 if control == "fixed" and self.rows_a_step < self.table.rows else default

    def secant_settings(self, **changes: object) -> Settings:
        """Return the settings without the options that only minibatch steps take."""
        shared = {k: v for k, v in self.settings.options.items() if k in _SHARED_OPTIONS}
        shared["weight_decay"] = self.settings.penalty
        return Settings(self.settings.method, shared | changes)


def read_data(data: object) -> tuple[type[Job], Table]:
    """Return the table, and the kind of job that suits it."""
    return Job, Table(data)


@dataclass
class Progress:
    """All that changes during a run."""

    session: Session
    #: The size of the sample being solved, or 0 while minibatch steps are taken.
    size: int
    #: The answer of the last sample that had a minimum.
    anchor: NDArray[Any]
    #: The iteration at which this sample was taken up.
    began: int = 0
    #: The iteration at which the solver last started afresh.
    restarted: int = 0
    #: How the work on this sample ended, or -1.
    status: int = -1
    minibatches: int = 0
    #: The iterate before the latest, on this sample.
    previous: Point | None = None

    def reached(self) -> NDArray[Any]:
        """Return the current point. Under "fixed" that is not X, which met the easiest batch."""
        return self.session.latest()[0]
