"""The objective as a direct search sees it, which keeps the session at the best point so far."""

import math
from collections.abc import Callable

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.objective import Objective
from fastada.optimize.session import Session
from fastada.optimize.undefined import OUT_OF_RANGE, is_undefined
from fastada.solvers.scaling import GROWN, SUNK
from fastada.solvers.state import LOWER, START, TRIAL, UPPER, X
from fastada.solvers.status import LIMIT, STOPPED, UNBOUNDED

_LOOSER = 100.0  # Than `tol`. The test is on a spread of values, and the best is far closer.


class Halt(Exception):
    """The search must end now, with this status."""

    def __init__(self, status: int) -> None:
        self.status = status


class Values:
    """Evaluates within the bounds and the limits. An undefined point has an infinite value."""

    def __init__(
        self, session: Session, objective: Objective, observe: Callable[[Session], bool] | None
    ) -> None:
        self._session, self._objective, self._observe = session, objective, observe
        self._run, w = session.runs[0], session.work
        self.x, self.start, self.lower, self.upper = w[X], w[START], w[LOWER], w[UPPER]
        self._farthest = GROWN * np.maximum(abs(self.start), 1.0)
        self._reported = self.best
        #: How close in x the caller wants the answer.
        self.xatol = float(self._run["xatol"]) or math.inf
        #: A floor for the tolerance.
        self.least = 0.0
        #: Whether the objective has raised, and whether the last infinite value stood for a NaN.
        self.met_error = self.was_nan = False

    @property
    def best(self) -> float:
        return float(self._run["value"])

    @property
    def fall(self) -> float:
        return float(self._run["first_value"]) - self.best

    @property
    def tolerance(self) -> float:
        """The largest change in value that does not matter."""
        run, size = self._run, abs(self.best)
        tolerance = max(_LOOSER * run["tol"], 0.1 * run["rough_tol"]) * min(size, self.fall or size)
        least = max(8.0 * run["precision"] * size, self.least)
        return float(max(min(tolerance, run["fatol"] or math.inf), least))

    @property
    def is_zero(self) -> bool:
        """Whether the value has vanished, so that it cannot settle relative to itself."""
        return abs(self.best) <= 1e-12 * self.fall

    @property
    def evaluations_left(self) -> int:
        return int(self._run["maxfun"] - self._run["nfev"])

    def lengths(self) -> FloatArray:
        """Return how far to look along each variable at first."""
        sizes = np.maximum(abs(self.x), np.where(self.start == 0.0, 1.0, abs(self.start)))
        if (given := self._session.settings.first_steps) is not None:
            given = np.repeat(given, sizes.size // given.size)
            sizes = np.where(given > 0.0, given, sizes)
        return np.minimum(sizes, 0.5 * (self.upper - self.lower))

    def at(self, point: FloatArray) -> float:
        session, run = self._session, self._run
        if run["nfev"] >= run["maxfun"]:
            raise Halt(LIMIT)
        run["nfev"] += 1
        trial = point.clip(self.lower, self.upper, out=session.work[TRIAL])
        try:
            value = float(run["sign"] * self._objective.evaluate(session.view(TRIAL), session)[0])
        except OUT_OF_RANGE as error:
            self.met_error, self.was_nan = True, is_undefined(error)
            return math.inf
        if run["weight_decay"]:
            value += 0.5 * run["weight_decay"] * (trial @ trial)
        if not math.isfinite(value):
            self.was_nan = value != math.inf
            return math.inf
        if value < self.best:
            self.x[:], run["value"] = trial, value
            if value < SUNK or (abs(trial) > self._farthest).any():
                raise Halt(UNBOUNDED)
        return value

    def end_iteration(self) -> None:
        """Count an iteration and report it, if the value has fallen since the last."""
        if self.best < self._reported - self.tolerance:
            self._reported = self.best
            self._run["nit"] += 1
            if self._observe and self._observe(self._session):
                raise Halt(STOPPED)
            if self._run["nit"] >= self._run["maxiter"]:
                raise Halt(LIMIT)
