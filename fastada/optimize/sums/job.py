"""A problem as the user posed it, and how far its solution has got."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fastada.optimize.inputs import FloatArray, as_reals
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


@dataclass
class Job:
    """Everything that decides the result."""

    mean: Mean
    table: Table
    x0: NDArray[Any]
    bounds: tuple[FloatArray, FloatArray] | None
    #: As the solver sees it: True, None or "3-point".
    jac: Any
    settings: Settings
    tol: float
    batch_size: int | None
    seed: int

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

    def new_session(self, x: NDArray[Any], control: str, counts: Any = None) -> Session:
        """Return a session that starts afresh from x, with `counts` of the work done before."""
        handed_over = control == "secant" and self.settings.control != "secant"
        settings = self.secant_settings() if handed_over else self.settings
        session = Session(settings, x, self.bounds, self.jac)
        session.control = control
        session.runs = settings.new_run(control, as_reals(x).size, bool(self.bounds), self.jac)
        run, w = session.runs[0], session.work
        # A checkpoint or a limit may come before the solver has written its rows.
        w[TRIAL + 1 : LOWER] = w[UPPER + 1 :] = 0.0
        w[X] = w[TRIAL]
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

    def secant_settings(self, **changes: Any) -> Settings:
        """Return the settings without the options that only minibatch steps take."""
        shared = {k: v for k, v in self.settings.options.items() if k in _SHARED_OPTIONS}
        shared["weight_decay"] = self.settings.penalty
        return Settings(self.settings.method, shared | changes)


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
        session = self.session
        return session.latest()[0] if session.runs["stepped"][0] else session.view(X)
