"""`minimize`, with the arguments of `scipy.optimize.minimize`."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import warnings
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from typing import Any

from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastada.backends.devices import all_on_device, is_device_array
from fastada.backends.jitted import once_numba_is_imported
from fastada.inputs.arrays import Array, Shaped
from fastada.inputs.bounds import Box, read_bounds
from fastada.optimize.constraints.interface import (
    constrained_tier,
    minimize_constrained,
    require_combinable,
)
from fastada.optimize.constraints.reading import read_constraints
from fastada.optimize.conventions import REPORT_HESSIANS, start_in_simplex, with_slsqps_limit
from fastada.optimize.direct import search_directly
from fastada.optimize.hess_inv import MAX_DENSE, Answer
from fastada.optimize.interpreted import interpreted_loop
from fastada.optimize.objective import (
    Objective,
    describe_derivatives,
    read_objective,
    why_not_traced,
)
from fastada.optimize.observers import Observer, is_observed
from fastada.optimize.paused import read_paused
from fastada.optimize.replay import driver
from fastada.optimize.result import Result, as_scipys
from fastada.optimize.session import Loop, Session
from fastada.optimize.settings import Settings, read_settings
from fastada.optimize.start import BadStart, solve_from_near
from fastada.optimize.traced import solve_traced
from fastada.solvers.state import RATE, X
from fastada.solvers.status import BAD_START, MESSAGES
from fastada.tracing.function import TracedFunction
from fastada.tracing.recording import Signature

_MAX_KEPT_NUMBERS = 20_000


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: object = (),
    method: object = None,
    jac: Callable[..., Any] | bool | str | None = None,
    hess: object = None,
    hessp: object = None,
    bounds: object = None,
    constraints: object = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResult:
    """Find a local minimum of a function, as `scipy.optimize.minimize` does.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args) -> float``. If it is an ``@njit`` function, and `jac` is not a Python
        one, the whole loop runs compiled.
    x0 : array_like
        The start, real or complex, of any shape. `fun` gets float64 or complex128 arrays of
        that shape. If it is on a GPU, so are they, and the result's `x` and `jac`.
    args : tuple, optional
        Further arguments for `fun` and `jac`.
    method : {"adadelta", "rmsprop", "centered-rmsprop", "adagrad", "adam"}, optional
        The rule that sets each variable's rate, "adadelta" by default. The name of any of
        SciPy's methods selects the default, and says how to read that method's options.
    jac : callable, bool, "2-point" or "3-point", optional
        The gradient ``jac(x, *args)``, or True if `fun` returns ``(value, gradient)``. For
        complex x it is ``df/dRe(x) + 1j * df/dIm(x)``. By default `fun` is traced for its
        exact gradient, with finite differences where it cannot be. A string asks for those.
    hess, hessp : optional
        Not used.
    bounds : sequence of (lower, upper) or `scipy.optimize.Bounds`, optional
        None is no bound. `fun` is never evaluated outside them.
    constraints : dict, `LinearConstraint`, `NonlinearConstraint`, or a sequence of them, optional
        As in SciPy. Those with no `jac` are traced or differenced, like `fun`. The result then
        has SLSQP's `multipliers` and the largest violation `maxcv`, and no `hess_inv`.
    tol : float, optional
        The relative accuracy of the value, 1e-9 by default. Under ``"anneal"``, the
        accuracy of the mean gradient as a share of its noise, 0.01 by default.
    callback : callable, optional
        ``callback(x)`` or ``callback(intermediate_result)``, after each iteration. It may
        raise StopIteration.
    options : dict, optional
        control : {"secant", "anneal", "fixed"}
            How steps are taken. By default ``"fixed"``, the published algorithm, if an
            option such as `lr` sets the step; ``"anneal"`` if `fun` is noisy; else
            ``"secant"``.
        maxiter, maxfun : int
            Limits on iterations and on calls of `fun`.
        memory : int
            The pairs that ``"secant"`` keeps, up to 32.
        maximize : bool
            Find a maximum.
        weight_decay : float
            Add ``weight_decay / 2 * sum(abs(x)**2)`` to what is minimized. Adam's
            `decoupled_weight_decay` adds nothing, and shrinks x at each step instead.
        disp, history : bool
            Show a progress bar; record each iteration in ``result.history``.
        resume : OptimizeResult
            Go on from this result, in place of `x0`.

        The rest are SciPy's, such as `ftol` and `gtol`, or those of the rule's optimizer
        object, such as `lr` and `rho`.

    Returns
    -------
    OptimizeResult
        With `x`, `fun`, `jac`, `success`, `status`, `message`, `nit`, `nfev`, `njev`, and
        the `method` and `control` that ran. `derivatives` is "traced", "jac" or "differences",
        and `reason` says why it is the last. `hess_inv` is the true inverse Hessian, worked out
        when first read: an array, or an operator above 500 variables.

    Raises
    ------
    ValueError
        If an argument cannot be used, or the objective is not finite at `x0`. Under the name of
        one of SciPy's methods, the run then starts near by, or ends with status 8.

    Examples
    --------
    >>> from scipy.optimize import rosen
    >>> minimize(rosen, [-1.2, 1.0]).x.round(6)
    array([1., 1.])
    """
    kind = Session
    if is_device_array(x0):
        from fastada.optimize.cuda import DeviceSession

        kind = DeviceSession
    start = kind.read_start(x0)
    constraints = read_constraints(constraints, start.size)
    if constraints and method is None and options:
        options = with_slsqps_limit(options, start.size)
    settings = read_settings(method, tol, options, start.size)
    if (hess is not None or hessp is not None) and not settings.named:
        warnings.warn("fastada does not use hess or hessp.", RuntimeWarning, stacklevel=2)
    if constraints:
        require_combinable(settings, start, kind is not Session)
    if (earlier := _result_to_resume(x0, start, settings)) is not None:
        start = kind.read_start(earlier.x)
    elif settings.named == "nelder-mead" and options and kind is Session:
        start = start_in_simplex(start, options)
    objective, box = read_objective(fun, jac, args), read_bounds(bounds, start)

    def solve(start: Array, settings: Settings) -> OptimizeResult:
        if not constraints:
            return _solve(kind, objective, jac, start, box, settings, callback, earlier)
        with constrained_tier(settings, start.size):
            return minimize_constrained(objective, jac, constraints, start, box, settings, callback)

    try:
        result = solve(start, settings)
    except BadStart:
        if not (settings.named and kind is Session and start.dtype.kind != "c") or earlier:
            raise
        result = solve_from_near(solve, objective, constraints, start.astype(float), box, settings)
    if settings.named in REPORT_HESSIANS and callable(hess):
        result["hess"] = hess(result.x.copy(), *objective.args)
    return as_scipys(result, settings, box)


def _solve(
    kind: type[Session],
    objective: Objective,
    jac: object,
    start: Array,
    bounds: Box | None,
    settings: Settings,
    callback: Callable[..., Any] | None,
    earlier: OptimizeResult | None,
) -> Result:
    reason = why_not_traced(objective, jac) or (None if kind is Session else "x0 is on a GPU")
    paused = earlier if earlier is not None and "state" in earlier else {}
    if paused.get("derivatives") == "traced":
        if reason:
            raise ValueError("resume needs the same kind of jac")
    elif paused:
        reason = reason or paused.get("reason") or "the run was paused while it took differences"
    session = kind(settings, start, bounds, objective.source if reason else True)
    if paused:
        session.resume(read_paused(paused["state"]))
    function = None
    with (
        session.choose_tier() if reason else session.choose_tier((driver,)),
        closing(Observer(callback, settings))
        if is_observed(callback, settings)
        else nullcontext() as observer,
    ):
        if reason:
            status = session.solve(_loop(objective, session), observer)
        else:
            signature = Signature(objective.fun, after=objective.args)
            function = TracedFunction(signature, may_change=callback is not None)
            status, reason = solve_traced(session, function, (), observer)
        if kind is Session:
            status, reason = search_directly(
                session, (status, reason), objective, function, observer
            )
        result = _finish(session, status)
    result.update(describe_derivatives(objective, reason))
    if kind is Session and session.control != "anneal":
        result["hess_inv"] = _answer(session, result, objective, None if reason else function)
    if observer:
        result.update(observer.report(start, session.view(X)))
    return result


def _loop(objective: Objective, session: Session) -> Loop:
    if not (objective.is_compiled and session.solver.address):
        return interpreted_loop(objective)
    from fastada.optimize.compiled import compiled_loop

    return compiled_loop(objective)


def _result_to_resume(x0: object, start: Shaped, settings: Settings) -> OptimizeResult | None:
    # Kept there, each result would hold on to all before it.
    earlier = settings.options.pop("resume", None)
    if earlier is None:
        return None
    if not isinstance(earlier, OptimizeResult) or earlier.x.shape != start.shape:
        raise ValueError("resume must be an earlier result, with x of the shape of x0")
    all_on_device({"x0": x0, "the result to resume": earlier.x})
    return earlier


def _answer(
    session: Session, result: Result, objective: Objective, traced: TracedFunction | None
) -> Answer:
    if traced:  # A small record is kept, and stays right if the objective's closure is rebound.
        del traced.recordings[1:]
        if traced.recordings and traced.recordings[0].record.size > _MAX_KEPT_NUMBERS:
            traced.recordings.clear()
    run, named = session.runs[0], session.settings.named
    has_rates = session.size > MAX_DENSE and session.control == "secant" and result.nit
    return Answer(
        objective,
        traced,
        result.x.copy(),
        result.fun,
        session.bounds,
        sign=run["sign"],
        weight_decay=run["sign"] * run["weight_decay"],
        rates=session.work[RATE].copy() if has_rates else None,
        acts_as_operator=named == "l-bfgs-b" if named else session.bounds is not None,
    )


def _finish(session: Session, status: int) -> Result:
    if status == BAD_START:
        raise BadStart(f"{MESSAGES[BAD_START]} Its value there is {session.runs['value'][0]}.")
    return Result(session.result(status))


def _register_with_numba() -> None:
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target
    from numba.extending import overload

    overload(minimize, prefer_literal=True, strict=False)(_inside_njit)
    if global_compiler_lock.is_locked():  # It may be what asked for `fastada.minimize`.
        cpu_target.typing_context.refresh()


def _inside_njit(*args: object, **kwargs: object) -> Any:
    from fastada.optimize.inside_njit import specialise

    return specialise(*args, **kwargs)


once_numba_is_imported(_register_with_numba)
