"""`minimize`, with the arguments of `scipy.optimize.minimize`."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import warnings
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from typing import Any

from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult, OptimizeWarning

from fastada.backends.devices import all_on_device, is_device_array
from fastada.backends.jitted import once_numba_is_imported
from fastada.inputs.bounds import read_bounds
from fastada.optimize.interpreted import interpreted_loop
from fastada.optimize.objective import (
    Objective,
    describe_derivatives,
    read_objective,
    why_not_traced,
)
from fastada.optimize.observers import Observer
from fastada.optimize.paused import read_paused
from fastada.optimize.replay import driver
from fastada.optimize.session import Loop, Session
from fastada.optimize.settings import Settings, read_settings
from fastada.optimize.traced import solve_traced
from fastada.solvers.state import X
from fastada.solvers.status import BAD_START, MESSAGES
from fastada.tracing.function import TracedFunction
from fastada.tracing.recording import Signature


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: object = (),
    method: object = "adadelta",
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
        The rule that sets each variable's rate.
    jac : callable, bool, "2-point" or "3-point", optional
        The gradient ``jac(x, *args)``, or True if `fun` returns ``(value, gradient)``. For
        complex x it is ``df/dRe(x) + 1j * df/dIm(x)``. By default `fun` is traced for its
        exact gradient, with finite differences where it cannot be. A string asks for those.
    hess, hessp : optional
        Not used.
    bounds : sequence of (lower, upper) or `scipy.optimize.Bounds`, optional
        None is no bound. `fun` is never evaluated outside them.
    constraints : optional
        Not supported.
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

        The rest are those of the method's optimizer object, such as `lr` and `rho`.

    Returns
    -------
    OptimizeResult
        With `x`, `fun`, `jac`, `success`, `status`, `message`, `nit`, `nfev`, `njev`, and
        the `control` that ran. `derivatives` is "traced", "jac" or "differences", and
        `reason` says why it is the last.

    Raises
    ------
    ValueError
        If the objective is not finite at `x0`, or an argument cannot be used.

    Examples
    --------
    >>> from scipy.optimize import rosen
    >>> minimize(rosen, [-1.2, 1.0]).x.round(6)
    array([1., 1.])
    """
    if constraints is not None and (not isinstance(constraints, tuple | list) or constraints):
        raise ValueError("constraints are not supported, only bounds: try SciPy's SLSQP")
    if hess is not None or hessp is not None:
        warnings.warn("fastada does not use hess or hessp.", RuntimeWarning, stacklevel=2)
    settings = read_settings(method, tol, options)
    kind = Session
    if is_device_array(x0):
        from fastada.optimize.cuda import DeviceSession

        kind = DeviceSession
    start, earlier = _read_start(kind, x0, settings)
    objective = read_objective(fun, jac, args)
    if not objective.has_gradient:
        _warn_of_scipys_eps(settings)
    reason = why_not_traced(objective, jac) or (None if kind is Session else "x0 is on a GPU")
    is_resumed = earlier is not None and "state" in earlier
    was_traced = is_resumed and earlier.get("derivatives") == "traced"
    if was_traced and reason:
        raise ValueError("resume needs the same kind of jac")
    if is_resumed and not was_traced:
        reason = reason or earlier.get("reason") or "the run was paused while it took differences"
    session = kind(
        settings, start, read_bounds(bounds, start), objective.source if reason else True
    )
    if is_resumed:
        session.resume(read_paused(earlier.state))
    is_observed = callback is not None or settings.disp or settings.history
    with (
        session.choose_tier() if reason else session.choose_tier((driver,)),
        closing(Observer(callback, settings)) if is_observed else nullcontext() as observer,
    ):
        if reason:
            status = session.solve(_loop(objective, session), observer)
        else:
            signature = Signature(objective.fun, after=objective.args)
            function = TracedFunction(signature, may_change=callback is not None)
            status, reason = solve_traced(session, function, (), observer)
        result = _finish(session, status)
    result.update(describe_derivatives(objective, reason))
    if observer and settings.history:
        result["history"] = observer.history(session.view(X))
    return result


def _loop(objective: Objective, session: Session) -> Loop:
    if not (objective.is_compiled and session.solver.address):
        return interpreted_loop(objective)
    from fastada.optimize.compiled import compiled_loop

    return compiled_loop(objective)


def _warn_of_scipys_eps(settings: Settings) -> None:
    if settings.options.keys() & {"eps", "lr", "control"} == {"eps"}:
        warnings.warn(
            "eps is the rule's constant, and selects its published fixed-rate steps. SciPy's "
            "finite-difference step needs no setting: leave eps out, or give lr too.",
            OptimizeWarning,
            stacklevel=3,
        )


def _read_start(kind: type[Session], x0: object, settings: Settings) -> tuple[Any, Any]:
    """Return the start, and the result that it is taken from, if the run is resumed."""
    # Kept there, each result would hold on to all before it.
    earlier = settings.options.pop("resume", None)
    start = kind.read_start(x0)
    if earlier is None:
        return start, None
    if not isinstance(earlier, OptimizeResult) or earlier.x.shape != start.shape:
        raise ValueError("resume must be an earlier result, with x of the shape of x0")
    all_on_device({"x0": x0, "the result to resume": earlier.x})
    return kind.read_start(earlier.x), earlier


def _finish(session: Session, status: int) -> OptimizeResult:
    if status == BAD_START:
        raise ValueError(f"{MESSAGES[BAD_START]} Its value there is {session.runs['value'][0]}.")
    return session.result(status)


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
