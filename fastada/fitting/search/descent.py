"""One run of the control: its record and work array at the start, and where it ended."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.objective import Objective, Runs
from fastada.fitting.search.attempt import Attempt, patience
from fastada.fitting.search.kernels import inverter
from fastada.rules import RULES
from fastada.solvers.levenberg.state import FACTOR, Work, X, fit_record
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

    def new_run(self, objective: Objective, size: int) -> Runs:
        """Return an array of one record, which lacks only `tol` and `maxfun`."""
        accuracy = objective.precision, objective.resolution, objective.may_reorthogonalise
        runs = blank_run(self.method, self.max_variance, *accuracy, np.float64)
        runs["freedom"] = max(objective.count - size, 1) if self.estimates_variance else 0
        if objective.edges:
            runs["edges"] = objective.edges
        return runs

    def tolerance(self, objective: Objective) -> float:
        """Return how many standard errors from the minimum a descent may stop."""
        return tolerance_for(self.ftol, objective.count) if self.ftol else objective.tolerance


def evaluation_limits(maxfev: int | None, size: int) -> tuple[int, int]:
    """Return the evaluations that one descent may spend, and that a whole fit may."""
    return patience(size), maxfev or 1500 * (size + 1)


def tolerance_for(ftol: float, count: int) -> float:
    """Return how many standard errors a relative fall of `ftol` stands for."""
    return math.sqrt(ftol * count) / 20


def blank_run(*settings: Any) -> Runs:
    """Return an array of one record, with the settings that `_blank` takes."""
    data, record = _blank(*settings)
    return np.frombuffer(bytearray(data), record)


@lru_cache
def _blank(
    method: str,
    max_variance: float,
    precision: float,
    resolution: float,
    may_reorthogonalise: bool,
    dtype: type,
) -> tuple[bytes, np.dtype[Any]]:
    """Return a record's settings as bytes, which copy much faster than its fields do."""
    runs = np.zeros(1, fit_record(dtype))
    runs["coefficients"] = RULES[method]().coefficients(1)
    runs["precision"], runs["resolution"], runs["may_reorthogonalise"] = (
        precision,
        resolution,
        may_reorthogonalise,
    )
    runs["max_variance"], runs["ceiling"] = max_variance, math.inf
    return runs.tobytes(), runs.dtype


class Descent(NamedTuple):
    """Where one run of the control ended."""

    status: int
    runs: Runs
    w: Work
    x: Floats
    inverse: Floats  # Of the curvature.
    value: float
    variance: float
    rank: int
    is_clear: bool  # Whether this is a minimum at which the data determine every parameter.
    nfev: int
    nit: int

    @property
    def noise(self) -> float:
        """How far rounding may move the value."""
        return float(self.runs["noise"].item())

    @property
    def decrement(self) -> float:
        """How far the control's quadratic model expects the value to fall."""
        return float(self.runs["decrement"].item())

    @property
    def note(self) -> int:
        """What the objective noted about the answer."""
        return int(self.runs["note"].item())

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.runs.view(np.recarray), self.w)

    def copied(self) -> "Descent":
        w = self.w.copy()
        return self._replace(runs=self.runs.copy(), w=w, x=w[X])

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


def ending(status: int, runs: Runs, w: Work) -> Descent:
    """Read the control's final state."""
    inverse = np.empty((w.shape[1],) * 2)
    if status == BAD_START:
        return Descent(status, runs, w, w[X], inverse, math.inf, math.nan, 0, False, 1, 0)
    return Descent(status, runs, w, w[X], inverse, *inverter()(status, runs, w, inverse))
