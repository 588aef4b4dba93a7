"""One run of the solver, from its start to its result."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult

from fastada.backends.cpu.vectors import THREADED_COLUMNS, in_threads
from fastada.backends.stamps import Recipe
from fastada.backends.tiers import Tier, is_plain
from fastada.inputs.arrays import Array, FloatArray, as_numbers, as_reals
from fastada.inputs.bounds import Box
from fastada.optimize.conventions import TOLERANCES, WITHOUT_DERIVATIVES
from fastada.optimize.kernels import Solver, as_machine, cpu_solver, hosted_solver, solver_tier
from fastada.optimize.memory import recall, remember
from fastada.optimize.objective import Reader, Source
from fastada.optimize.paused import FORMAT, VERSION, Paused
from fastada.optimize.settings import Settings
from fastada.optimize.undefined import OUT_OF_RANGE, counts_as_nan
from fastada.solvers.machine import FRESH, STARTING, take_over
from fastada.solvers.secant import refresh
from fastada.solvers.state import (
    FIRST_PAIR,
    LATEST,
    LOWER,
    RULE_STATE,
    SIZE,
    START,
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
_MAY_CHANGE = "maxiter", "maxfun", "tol", "disp", "history", "return_all", "difference_step"


class Session(Reader):
    """The solver's whole state, with the settings that it runs under.

    Results that release 0.2.0 pickled name this class: see `paused.read_paused`.
    """

    _plain: bool | None = None  # The run's tier, once it has one.

    def __init__(
        self,
        settings: Settings,
        x0: NDArray[Any],
        bounds: Box | None,
        source: Source,
    ) -> None:
        self.settings, self.control = settings, settings.control
        self.shape, self.dtype = x0.shape, np.dtype("c16" if x0.dtype.kind == "c" else "f8")
        self.size = size = x0.size * self.dtype.itemsize // 8
        self.bounds, self._source = bounds, source
        #: The iterations and evaluations from which the limits count.
        self._nit_before = self._nfev_before = 0
        self.runs = self._new_run()
        self.work = self._new_work(x0, bounds, (FIRST_PAIR + 2 * settings.memory(size), size))

    @staticmethod
    def read_start(x0: object) -> Any:
        start = as_numbers("x0", x0)
        if start.size == 0 or not np.isfinite(as_reals(start)).all():
            raise ValueError(UNUSABLE_START)
        return start

    def _new_run(self) -> NDArray[Any]:
        runs = self.settings.new_run(self.control, self.size, self.bounds is not None, self._source)
        if self._nfev_before:
            runs["maxiter"] += self._nit_before
            runs["maxfun"] += self._nfev_before
        return runs

    def _new_work(self, x0: Array, bounds: Box | None, shape: tuple[int, int]) -> Any:
        w, start = np.empty(shape), as_reals(x0)
        w[LOWER], w[UPPER] = bounds or (-np.inf, np.inf)
        w[TRIAL] = start.clip(*bounds) if bounds else start
        return w

    def choose_tier(self, *needs: Recipe) -> Tier:
        rule = self.settings.rule(self.control)
        return solver_tier(rule, self.control, self.size, *needs, was_plain=self._plain)

    @property
    def solver(self) -> Solver:
        rule = self.settings.rule(self.control)
        if self.size >= THREADED_COLUMNS:
            return hosted_solver(rule, self.control, in_threads)
        return cpu_solver(rule, self.control)

    @property
    def expects_roughness(self) -> bool:
        """Whether the caller named a method without derivatives."""
        return self.settings.named in WITHOUT_DERIVATIVES

    def counts_as_nan(self, error: Exception) -> bool:
        """Whether an exception only shows that a trial went too far."""
        # Such a method looks only nearby, so the objective may never have been tried farther out.
        is_far = self.expects_roughness and isinstance(error, OUT_OF_RANGE)
        return bool(is_far and self.runs["stage"][0] >= STARTING) or counts_as_nan(error, self.runs)

    @property
    def varies(self) -> bool:
        return self.settings.varies(self.control)

    @property
    def next_step(self) -> int:
        # Step 1 is taken at the start, and step t + 1 when iteration t ends.
        run = self.runs[0]
        return int(run["nit"]) + 1 + int(run["fixed"]["stepped"])

    def view(self, row: int) -> NDArray[Any]:
        """Return a row of the work array in the shape and type of `x0`."""
        return self.work[row].view(self.dtype).reshape(self.shape)

    def latest(self) -> tuple[NDArray[Any], float]:
        """Return a view of the latest iterate, and its value."""
        run = self.runs[0]
        if run["fixed"]["stepped"]:
            return self.view(LATEST), float(run["sign"] * run["fixed"]["latest"])
        return self.view(X), float(run["sign"] * run["value"])

    def solve(self, loop: Loop, observe: Callable[["Session"], bool] | None = None) -> int:
        """Run to the end and return the status. `observe` sees each iteration, and may stop."""
        self._plain = is_plain()
        run, varies, status = self.runs[0], self.varies, -1
        while status < 0:
            iterations = run["nit"]
            if varies:
                run["coefficients"] = self.settings.rule(self.control).coefficients(self.next_step)
            status = loop(self, observe is not None)
            if status == NOISY:
                if not self._start_again("anneal"):
                    return LIMIT
                # Many steps are to come, so a plain call chooses its tier again.
                self._plain = None
                with self.choose_tier():
                    return self.solve(loop, observe)
            if observe and run["nit"] > iterations and observe(self):
                return STOPPED
        return status

    def switch_to_differences(self) -> bool:
        """Start again from X, if there is one yet. Return whether any evaluations are left."""
        self._source = None
        if self.runs["stage"][0] == FRESH:
            self.work[X] = self.work[TRIAL]
        return self._start_again(self.settings.control)

    def start_again_at_best(self) -> None:
        """Start again by differences from X, whose value is known, as part of the same journey."""
        before, start = self.runs[0], self.work[START].copy()
        self._source = None if self._source is True else self._source
        self._start_again(self.control)
        run = self.runs[0]
        penalty = 0.5 * run["weight_decay"] * (self.work[X] @ self.work[X])
        run["nfev"] -= 1
        self.solver.advance(self.runs, self.work, run["sign"] * (before["value"] - penalty))
        self.work[START], run["first_value"] = start, before["first_value"]
        run["precision"] = before["precision"]

    def _start_again(self, control: str) -> bool:
        before, self.control = self.runs[0], control
        self.runs = self._new_run()
        self.runs["value"], self.work[TRIAL] = before["value"], self.work[X]
        return take_over(as_machine(self.runs), before["nit"], before["nfev"], before["njev"])

    def change_objective(self) -> None:
        """Go on from X under "secant", on a like objective, keeping the pairs and the rates."""
        run = as_machine(self.runs)
        refresh(run)
        run.differences.busy = False
        self.work[TRIAL] = self.work[X]

    def rescale(self, slopes: FloatArray) -> None:
        """Make the variables' sizes inverse to these typical slopes, where they are known."""
        known = (slopes > 0.0) & (slopes < np.inf)
        if known.any():
            sizes = self.work[SIZE]
            sizes[known] = np.exp(np.log(sizes[known] * slopes[known]).mean()) / slopes[known]
            self.work[RULE_STATE : RULE_STATE + 3] = 0.0

    def resume(self, paused: Paused) -> None:
        """Go on from a paused run of the same job, under this session's limits."""
        asked, earlier = self.settings, dict(paused["options"])
        same = (paused["method"], paused["problem"]) == (asked.method, self._description())
        bounds = paused["rows"]["bounds"]
        if not (
            same
            and np.array_equal(paused["vectors"][bounds : bounds + 2], self.work[LOWER : UPPER + 1])
        ):
            raise ValueError("resume needs the same method, bounds, kind of jac and shape of x0")
        for name in asked.options.keys() - {*_MAY_CHANGE, *TOLERANCES}:
            if asked.options[name] != earlier.get(name):
                raise ValueError(f"a resumed run cannot change the option {name!r}")
        kept = {k: v for k, v in earlier.items() if k not in ("maxiter", "maxfun")}
        self.settings = Settings(asked.method, kept | asked.options)
        self.control = paused["control"]
        self._nit_before = int(paused["numbers"]["iterations"])
        self._nfev_before = int(paused["numbers"]["evaluations"])
        self.runs, limits = self._new_run(), self._new_run()
        rows = FIRST_PAIR + 2 * int(limits["memory"][0])
        if rows != self.work.shape[0]:
            self.work = self._resized_work(rows)
        self._plain = paused.get("plain")
        recall(paused, self.control, self.runs, self.work)
        for name in ("tol", "rough_tol", "fatol", "gtol", "xatol", "maxiter", "maxfun"):
            self.runs[name] = limits[name]

    def _resized_work(self, rows: int) -> Any:
        return np.resize(self.work, (rows, self.work.shape[1]))

    def _description(self) -> tuple[tuple[int, ...], bool, bool, bool | str | None]:
        return self.shape, self.dtype.kind == "c", self.bounds is not None, self._source

    def _paused(self) -> Paused:
        return {
            "format": FORMAT,
            "version": VERSION,
            "method": self.settings.method,
            "options": tuple(self.settings.options.items()),
            "control": self.control,
            "plain": bool(self._plain),
            "problem": self._description(),
            **remember(self.runs, self.work),
        }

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
            result["state"] = self._paused()
        return result

    def _gradient(self, sign: float, blank_pinned: bool) -> Any:
        jac = self.view(G) * sign
        if blank_pinned:  # No room, so no difference.
            jac.flat[self.work[LOWER] == self.work[UPPER]] = np.nan
        return jac
