"""One run of the control: its record and work array at the start, and where it ended."""

import math
from functools import cache, lru_cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.search.attempt import Attempt, patience
from fastada.fitting.search.kernels import inverter
from fastada.rules import RULES
from fastada.solvers.levenberg.state import FACTOR, NONE_HELD, Run, Runs, Work, X, fit_record
from fastada.solvers.status import BAD_START


class FitSettings(NamedTuple):
    """How to fit. Without `ftol`, the objective sets the tolerance."""

    method: str
    maxfev: int | None = None
    ftol: float | None = None
    #: 1 if the cost is a negative log-likelihood; infinity if its units are unknown.
    max_variance: float = math.inf
    #: Whether the cost is zero for a perfect fit, so that its size measures the noise.
    estimates_variance: bool = True
    #: Whether to go on when the first descent does not reach a clear minimum.
    perseveres: bool = True

    def new_run(
        self, objective: Objective, size: int, tol: float | None = None, maxfun: int = 0
    ) -> Runs:
        """Return an array of one record. `tol` is in standard errors."""
        count, ftol = objective.count, self.ftol
        tol = tol or (tolerance_for(ftol, count) if ftol else objective.tolerance)
        freedom = max(count - size, 1) if self.estimates_variance else 0
        accuracy = objective.precision, objective.resolution, objective.may_reorthogonalise
        limits = tol, maxfun, objective.edges, freedom
        return blank_run(self.method, self.max_variance, accuracy, *limits)


def evaluation_limits(maxfev: int | None, size: int) -> tuple[int, int]:
    """Return the evaluations that one descent may spend, and that a whole fit may."""
    return patience(size), maxfev or 1500 * (size + 1)


def tolerance_for(ftol: float, count: int) -> float:
    """Return how many standard errors a relative fall of `ftol` stands for."""
    return math.sqrt(ftol * count) / 20


class _Record(np.void):  # type: ignore[misc]
    """A `Run` in Python. NumPy's own records are ten times as slow to read."""


for _name in Run.__annotations__:
    _set = lambda run, value, name=_name: run.__setitem__(name, value)  # noqa: E731
    setattr(_Record, _name, property(itemgetter(_name), _set))


def blank_run(*settings: object) -> Runs:
    """Return an array of one record, with the settings that `_blank` takes."""
    data, record = _blank(*settings)
    return np.frombuffer(bytearray(data), record)


@lru_cache(maxsize=1024)
def _blank(
    method: str,
    max_variance: float,
    accuracy: tuple[float, float, bool],
    tol: float,
    maxfun: int,
    edges: int,
    freedom: int = 0,
    dtype: type = np.float64,
) -> tuple[bytes, np.dtype[np.void]]:
    """Return a record's settings as bytes, which copy much faster than its fields do."""
    runs = np.zeros(1, _record_type(dtype))
    run = runs[0]
    run.coefficients = _coefficients(method)
    run.precision, run.resolution, run.may_reorthogonalise = accuracy
    run.max_variance, run.tol, run.maxfun, run.edges = max_variance, tol, maxfun, edges
    run.freedom, run.ceiling, run.held = freedom, math.inf, NONE_HELD
    return runs.tobytes(), runs.dtype


@cache
def _record_type(dtype: type) -> np.dtype[np.void]:
    return np.dtype((_Record, fit_record(dtype)))


@cache
def _coefficients(method: str) -> object:
    return RULES[method]().coefficients(1)


class Descent(NamedTuple):
    """Where one run of the control ended."""

    status: int
    attempt: Attempt
    inverse: Floats  # Of the curvature.
    is_clear: bool  # Whether this is a minimum at which the data determine every parameter.

    @property
    def run(self) -> Run:
        return self.attempt.runs[0]

    @property
    def w(self) -> Work:
        return self.attempt.w

    @property
    def x(self) -> Floats:
        return self.attempt.w[X]

    @property
    def value(self) -> float:
        return math.inf if self.status == BAD_START else float(self.run.value)

    @property
    def distance(self) -> float:
        """How far the quadratic model expects the cost to fall, in variances."""
        return self.run.decrement / self.run.variance

    def qr(self) -> tuple[Floats, Floats]:
        """Return R and Q'r of the Jacobian's QR factorisation: the control's quadratic model."""
        size = self.w.shape[1]
        factor, slopes = self.w[FACTOR : FACTOR + size], self.w[FACTOR + size]
        roots, order = np.sqrt(factor.diagonal()), np.arange(size)
        unit = np.where(order[:, None] < order, factor.T, order[:, None] == order)
        return roots[:, None] * unit, roots * slopes

    def rise_to(self, x: Floats) -> float:
        """Return the change in the cost that the control's quadratic model predicts."""
        r, projected = self.qr()
        along = r @ (x - self.x)
        return float(along @ (along / 2 + projected))


def ending(status: int, attempt: Attempt) -> Descent:
    """Read the control's final state."""
    inverse = np.empty((attempt.w.shape[1],) * 2)
    is_clear = status != BAD_START and inverter()(status, *attempt, inverse)
    return Descent(status, attempt, inverse, is_clear)
