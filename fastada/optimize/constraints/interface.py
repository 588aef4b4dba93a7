"""The arguments and the result of a constrained run."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import partial

import numpy as np
from scipy.optimize import OptimizeResult

from fastada.backends.linking import Function
from fastada.backends.tiers import Tier
from fastada.inputs.arrays import Array
from fastada.inputs.bounds import Box
from fastada.optimize.constraints.driver import Search
from fastada.optimize.constraints.functions import Caller
from fastada.optimize.constraints.problem import Interrupted, Point, Problem, first_row
from fastada.optimize.constraints.reading import Constraint, Matrix, as_slsqp_lists
from fastada.optimize.constraints.replay import kernels
from fastada.optimize.constraints.scaling import guess_sizes
from fastada.optimize.conventions import WITHOUT_DERIVATIVES
from fastada.optimize.kernels import solver_tier
from fastada.optimize.objective import Objective, why_not_traced
from fastada.optimize.observers import Observer, is_observed
from fastada.optimize.settings import Settings
from fastada.optimize.start import BadStart
from fastada.optimize.traced import DOUBTFUL
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT, MESSAGES
from fastada.tracing.elementwise.graph import Untraceable

_LONG_STEP = 1e-5  # A longer `eps` is given to look past steps or noise.
#: A constrained run cannot be resumed.
CONSTRAINED_MESSAGES = MESSAGES | {
    LIMIT: "Reached the limit on iterations or evaluations. Raise maxiter or maxfun."
}


def require_combinable(settings: Settings, start: Array, is_on_gpu: bool) -> None:
    """Refuse what has no meaning under constraints."""
    obstacles = {
        "a GPU": is_on_gpu,
        "a complex x0: optimize the real and imaginary parts instead": start.dtype.kind == "c",
        f"the {settings.control!r} control: leave out control, lr and the like": (
            settings.control != "secant"
        ),
        "resume: start from the earlier result's x instead": "resume" in settings.options,
        "weight_decay: add it to fun instead": settings.options.get("weight_decay"),
    }
    for name, is_present in obstacles.items():
        if is_present:
            raise ValueError(f"constraints cannot be combined with {name}")


def constrained_tier(settings: Settings, size: int) -> Tier:
    """`size` counts the variables of all the problems."""
    return solver_tier(settings.rule("secant"), "secant", size, (kernels,))


def minimize_constrained(
    objective: Objective,
    jac: object,
    constraints: Sequence[Constraint],
    start: Array,
    bounds: Box | None,
    settings: Settings,
    callback: Function | None = None,
    may_observe: bool = True,
) -> OptimizeResult:
    """Solve one problem, in the current tier. `jac` is the argument as it was given."""
    is_watched = may_observe and is_observed(callback, settings)
    # Trials go where NumPy would warn, and the scales divide by zero on purpose.
    with (
        closing(Observer(callback, settings)) if is_watched else nullcontext() as observer,
        np.errstate(all="ignore"),
    ):
        run = _Run(objective, constraints, start, bounds, settings, observer)
        reason = None if objective.has_gradient else why_not_traced(objective, jac)
        result = run.solve(reason, may_change=callback is not None)
    if observer:
        result.update(observer.report(start, result.x))
    return result


class _Run:
    def __init__(
        self,
        objective: Objective,
        constraints: Sequence[Constraint],
        start: Array,
        bounds: Box | None,
        settings: Settings,
        observer: Observer | None,
    ) -> None:
        run = settings.new_run("secant", start.size, False, True)[0]
        self._settings, self._tol = settings, float(run["tol"])
        first = Constraint("The objective", *objective)
        bounds = bounds or (np.full(start.size, -np.inf), np.full(start.size, np.inf))
        x0 = np.minimum(np.maximum(start.ravel(), bounds[0]), bounds[1])
        self._caller = Caller(first, start.shape, float(run["sign"]))
        self._problem = problem = Problem([first, *constraints], self._caller, x0, bounds)
        problem.maxiter, problem.maxfun = int(run["maxiter"]), int(run["maxfun"])
        problem.observe = partial(self._show, observer) if observer else None

    def solve(self, reason: str | None, may_change: bool) -> OptimizeResult:
        """Solve with a trace, unless there is a `reason`, and with differences on any doubt."""
        problem = self._problem
        if not problem.is_differenced:
            return self._result(*self._search(), derivatives="jac", reason=None)
        if not reason:
            try:
                problem.trace(may_change)
                return self._result(*self._search(), derivatives="traced", reason=None)
            except Untraceable as doubt:
                reason = str(doubt)
            problem.use_differences()
        return self._result(*self._search(), derivatives="differences", reason=reason)

    def _search(self) -> tuple[Search, int]:
        search = Search(self._problem, self._settings.method, self._tol)
        is_step_long = self._settings.options.get("difference_step", 0.0) > _LONG_STEP
        expects_roughness = is_step_long or self._settings.named in WITHOUT_DERIVATIVES
        try:
            status = search.run(expects_roughness) if self._problem.maxiter else LIMIT
        except Interrupted as interruption:
            status = interruption.status
        if self._problem.traced and status in (*DOUBTFUL, BAD_START):
            raise Untraceable("the functions have steps or infinite slopes")
        if status == BAD_START:
            raise BadStart("A gradient of the objective or a constraint is NaN or infinite at x0.")
        return search, status

    def _show(self, observer: Observer, point: Point) -> bool:
        x, value = point.x.reshape(self._caller.shape), self._caller.sign * point.values.item(0)
        violation = float(self._problem.violations(point.values).max())
        return observer.see(x, value, self._problem.nit, self._problem.nfev, violation)

    def _result(self, search: Search, status: int, **entries: object) -> OptimizeResult:
        problem, point = self._problem, self._problem.point
        sign, shape = self._caller.sign, self._caller.shape
        try:
            jacobian = problem.jacobian(point, guess_sizes(problem))
        except Interrupted:  # No evaluations are left for it.
            jacobian = np.full((len(point.values), len(point.x)), np.nan)
        gradient, values = sign * first_row(jacobian), problem.confirmed(point)
        if problem.is_differenced and not self._caller.objective.has_jac:
            gradient[problem.bounds[0] == problem.bounds[1]] = np.nan  # No room, so no difference.
        violation, limits = float(problem.violations(values).max()), (problem.lower, problem.upper)
        if self._settings.named == "trust-constr":
            entries |= self._as_trust_constr(search, values, jacobian)
        return OptimizeResult(
            message=CONSTRAINED_MESSAGES[status],
            success=status == CONVERGED,
            status=status,
            fun=sign * values.item(0),
            x=point.x.reshape(shape).copy(),
            nit=problem.nit,
            jac=gradient.reshape(shape),
            nfev=problem.nfev,
            njev=problem.njev,
            multipliers=as_slsqp_lists(search.multipliers, limits, problem.counts),
            maxcv=violation,
            constr_violation=violation,
            control="secant",
            **entries,
        )

    def _as_trust_constr(
        self, search: Search, values: Array, jacobian: Matrix
    ) -> dict[str, object]:
        """Its lists have an array for each constraint."""
        ends = np.cumsum(self._problem.counts)[:-1]
        v, constr = (np.split(rows, ends)[1:] for rows in (-search.multipliers, values))
        slopes = first_row(jacobian) - search.multipliers @ jacobian
        return {"v": v, "constr": constr, "lagrangian_grad": slopes}
