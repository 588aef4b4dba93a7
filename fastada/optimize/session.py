"""One run of the solver, from its start to its result."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult

from fastada.backends.cpu.vectors import THREADED_COLUMNS, in_threads
from fastada.backends.host import Record
from fastada.optimize.inputs import FloatArray, as_numbers, as_reals
from fastada.optimize.kernels import Solver, cpu_solver, hosted_solver
from fastada.optimize.settings import Settings
from fastada.solvers.controls import CONTROLS
from fastada.solvers.machine import take_over
from fastada.solvers.state import (
    FIRST_PAIR,
    LOWER,
    REFRESHING,
    RULE_STATE,
    SIZE,
    TRIAL,
    UPPER,
    G,
    X,
)
from fastada.solvers.status import CONVERGED, LIMIT, MESSAGES, NOISY, STOPPED

# Evaluates and advances until the run ends or, if the flag is set, an iteration does. It may
# also return after an iteration for the next step's coefficients.
Loop = Callable[["Session", bool], int]

UNUSABLE_START = "x0 must be finite and not empty"


class Session:
    """The solver's whole state, with the settings that it runs under."""

    def __init__(
        self,
        settings: Settings,
        x0: NDArray[Any],
        bounds: tuple[FloatArray, FloatArray] | None,
        jac: Any,
    ) -> None:
        self.settings, self.control = settings, settings.control
        self.shape, self.dtype = x0.shape, np.dtype("c16" if x0.dtype.kind == "c" else "f8")
        size = x0.size * self.dtype.itemsize // 8
        self._problem = size, bounds is not None, True if callable(jac) else jac
        self.runs = settings.new_run(self.control, *self._problem)
        self.work = self._new_work(x0, bounds, (FIRST_PAIR + 2 * settings.memory(size), size))

    @staticmethod
    def read_start(x0: Any) -> Any:
        start = as_numbers("x0", x0)
        if start.size == 0 or not np.isfinite(as_reals(start)).all():
            raise ValueError(UNUSABLE_START)
        return start

    def _new_work(self, x0: Any, bounds: Any, shape: tuple[int, int]) -> Any:
        w, start = np.empty(shape), as_reals(x0)
        w[LOWER], w[UPPER] = bounds or (-np.inf, np.inf)
        w[TRIAL] = start.clip(*bounds) if bounds else start
        return w

    def __repr__(self) -> str:
        return f"<a paused {self.settings.method} run>"

    @property
    def solver(self) -> Solver:
        rule = self.settings.rule(self.control)
        if self._problem[0] >= THREADED_COLUMNS:
            return hosted_solver(rule, self.control, in_threads)
        return cpu_solver(rule, self.control)

    @property
    def varies(self) -> bool:
        return self.settings.varies(self.control)

    @property
    def next_step(self) -> int:
        # Step 1 is taken at the start, and step t + 1 when iteration t ends.
        run = self.runs[0]
        return int(run["nit"]) + 1 + int(run["stepped"])

    def view(self, row: int) -> NDArray[Any]:
        """Return a row of the work array in the shape and type of `x0`."""
        return self.work[row].view(self.dtype).reshape(self.shape)

    def latest(self) -> tuple[NDArray[Any], float]:
        """Return a view of the latest iterate, and its value."""
        (row, field), run = CONTROLS[self.control].latest, self.runs[0]
        return self.view(row), float(run["sign"] * run[field])

    def solve(self, loop: Loop, observe: Callable[["Session"], bool] | None = None) -> int:
        """Run to the end and return the status. `observe` sees each iteration, and may stop."""
        run, varies, status = self.runs[0], self.varies, -1
        while status < 0:
            iterations = run["nit"]
            if varies:
                run["coefficients"] = self.settings.rule(self.control).coefficients(self.next_step)
            status = loop(self, observe is not None)
            if status == NOISY:
                return self.solve(loop, observe) if self._switch_to_anneal() else LIMIT
            if observe and run["nit"] > iterations and observe(self):
                return STOPPED
        return status

    def _switch_to_anneal(self) -> bool:
        """Return whether any evaluations are left for it."""
        before, self.control = self.runs[0], "anneal"
        self.runs = self.settings.new_run(self.control, *self._problem)
        for field in ("value", "noise", "precision", "maxfun"):
            self.runs[field] = before[field]
        self.runs["maxiter"] += before["resumed_at"]
        self.work[TRIAL] = self.work[X]
        return take_over(Record(self.runs[0]), before["nit"], before["nfev"], before["njev"])

    def change_objective(self) -> None:
        """Go on from X under "secant", on a like objective, keeping the pairs and the rates."""
        run = self.runs[0]
        run["phase"], run["ceiling"], run["coordinate"] = REFRESHING, np.inf, -1
        run["strikes"], run["surveyed_value"], run["surveyed_at"] = 0, np.inf, run["nit"]
        self.work[TRIAL] = self.work[X]

    def rescale(self, slopes: FloatArray) -> None:
        """Make the variables' sizes inverse to these typical slopes, where they are known."""
        known = (slopes > 0.0) & (slopes < np.inf)
        if known.any():
            sizes = self.work[SIZE]
            sizes[known] = np.exp(np.log(sizes[known] * slopes[known]).mean()) / slopes[known]
            self.work[RULE_STATE : RULE_STATE + 3] = 0.0

    def resumed(self, fresh: "Session") -> "Session":
        """Return a copy that goes on, under the limits of `fresh`, a session for the same job."""
        same = (
            (self.settings.method, self.shape, self.dtype, self._problem)
            == (fresh.settings.method, fresh.shape, fresh.dtype, fresh._problem)
        ) and np.array_equal(self.work[LOWER : UPPER + 1], fresh.work[LOWER : UPPER + 1])
        if not same:
            raise ValueError("resume needs the same method, bounds, kind of jac and shape of x0")
        changed = fresh.settings.options.keys() - {"maxiter", "maxfun", "tol", "disp", "history"}
        for name in changed:
            if fresh.settings.options[name] != self.settings.options.get(name):
                raise ValueError(f"a resumed run cannot change the option {name!r}")
        session = copy.copy(self)
        kept = {k: v for k, v in self.settings.options.items() if k not in ("maxiter", "maxfun")}
        session.settings = Settings(self.settings.method, kept | fresh.settings.options)
        session.runs, session.work = self.runs.copy(), fresh.work
        session.work[:] = self.work[:]
        run, limits = session.runs[0], session.settings.new_run(self.control, *self._problem)[0]
        run["tol"], run["resumed_at"] = limits["tol"], run["nit"]
        run["maxiter"] = run["nit"] + limits["maxiter"]
        run["maxfun"] = run["nfev"] + limits["maxfun"]
        return session

    def result(self, status: int) -> OptimizeResult:
        run = self.runs[0]
        sign = run["sign"]
        jac = self._gradient(sign, blank_pinned=run["differencing"] and run["bounded"])
        result = OptimizeResult(
            message=MESSAGES[status],
            success=status == CONVERGED,
            status=status,
            fun=float(sign * run["value"]),
            x=self.view(X).copy(),
            nit=int(run["nit"]),
            jac=jac,
            nfev=int(run["nfev"]),
            njev=int(run["njev"]),
            control=self.control,
        )
        if status in (LIMIT, STOPPED):
            result["state"] = self
        return result

    def _gradient(self, sign: float, blank_pinned: bool) -> Any:
        jac = self.view(G) * sign
        if blank_pinned:  # No room, so no difference.
            jac.flat[self.work[LOWER] == self.work[UPPER]] = np.nan
        return jac
