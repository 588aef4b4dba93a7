"""`least_squares`, with the contract of SciPy's."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import mmap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult
from scipy.sparse import csr_array, csr_matrix

from fastada.backends.tiers import choose_tier
from fastada.fitting import messages
from fastada.fitting.data.points import Floats
from fastada.fitting.options import read_method
from fastada.fitting.search.kernels import control, is_small_fit
from fastada.fitting.squares import arguments
from fastada.fitting.squares.losses import Rho
from fastada.fitting.squares.problem import Outcome, Problem
from fastada.fitting.squares.progress import Tally, weighted
from fastada.fitting.squares.residuals import Function, Residuals
from fastada.inputs.bounds import UNBOUNDED
from fastada.inputs.options import read_limit
from fastada.numerics.scalars import EPS
from fastada.optimize.observers import takes_result
from fastada.rules.options import POSITIVE, choice
from fastada.solvers import status as statuses
from fastada.tracing.record.replay import replayer
from fastada.tracing.record.tangents import pusher

_LARGEST_DENSE = 2**25  # Entries of a sparse Jacobian that is returned as an array.
_CODES = {statuses.LIMIT: 0, statuses.STOPPED: -2}
_NO_MINIMUM = -3
_MESSAGES = {
    code: text.replace("p0", "x0").replace("maxfev", "max_nfev")
    for code, text in (statuses.MESSAGES | messages.MESSAGES).items()
}


def least_squares(
    fun: Callable[..., Any],
    x0: ArrayLike,
    jac: Callable[..., Any] | str = "2-point",
    bounds: Any = UNBOUNDED,
    method: str = "trf",
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: ArrayLike | str | None = None,
    loss: str | Rho = "linear",
    f_scale: float = 1.0,
    diff_step: ArrayLike | None = None,
    tr_solver: str | None = None,
    tr_options: Mapping[str, object] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Iterable[object] = (),
    kwargs: Mapping[str, object] | None = None,
    callback: Callable[..., object] | None = None,
    workers: object = None,
) -> OptimizeResult:
    """Minimize ``0.5 * sum(rho(fun(x)**2))``, as `scipy.optimize.least_squares` does.

    `fun` is traced, which gives its exact Jacobian and shows where that is sparse. A function
    that cannot be traced is differenced.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args, **kwargs)`` returns the m residuals.
    x0 : array_like of shape (n,), or float
    jac : callable, "2-point", "3-point" or "cs"
        A callable returns an array, a sparse matrix or a `LinearOperator` of shape (m, n), and
        is used in place of tracing. The three names mean the same.
    bounds : (lower, upper) or `scipy.optimize.Bounds`
    method : str
        As for `curve_fit`. SciPy's "trf", "dogbox" and "lm" mean the default.
    ftol, xtol, gtol : float or None
        A run ends when a full Gauss-Newton step would gain well under `ftol` of the cost. A
        smaller `xtol` or `gtol` than the default takes its place. Neither ends a run by itself.
    loss : {"linear", "soft_l1", "huber", "cauchy", "arctan"} or callable
        A callable takes the squared residuals, and returns rho and its two derivatives.
    f_scale : float
        The residual at which a robust loss begins to soften.
    diff_step : float or array_like, optional
        Asks for differences with this relative step, or the largest of these.
    jac_sparsity : array_like or sparse matrix of shape (m, n), optional
        Where the Jacobian may be nonzero. Only differences need it.
    max_nfev : int, optional
        The limit on evaluations, not counting those for differences.
    verbose : {0, 1, 2}
        1 prints a summary, and 2 each iteration too.
    args, kwargs
        Passed to `fun` and `jac`.
    callback : callable, optional
        ``callback(x)`` or ``callback(intermediate_result)``, after each iteration. It may raise
        `StopIteration`.
    x_scale, tr_solver, tr_options, workers
        Accepted, and have no effect: the solver scales the variables itself.

    Returns
    -------
    OptimizeResult
        SciPy's `x`, `cost`, `fun`, `jac`, `grad`, `optimality`, `active_mask`, `nfev`, `njev`,
        `status`, `message` and `success`. Also `derivatives` ("traced", "jac" or "differences")
        and `reason` (why `fun` was not traced, or None). `status` is 1, 2 or 3 at a minimum, 0 at
        `max_nfev`, -2 if the callback stopped the run, and -3 if no minimum was found.

    Examples
    --------
    >>> import fastada
    >>> result = fastada.least_squares(lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1])
    >>> result.x.round(9), result.derivatives
    (array([1., 1.]), 'traced')
    """
    if not callable(jac):
        choice("jac", jac, ("2-point", "3-point", "cs"))
    if tr_solver is not None:
        choice("tr_solver", tr_solver, ("exact", "lsmr"))
    if verbose not in (0, 1, 2):
        raise ValueError(f"verbose must be 0, 1 or 2, got {verbose!r}")
    start, lower, upper = arguments.read_start(x0, bounds)
    arguments.check_x_scale(x_scale, len(start))
    rule, tolerance = read_method(method), arguments.read_tolerance(ftol, xtol, gtol)
    rho, observer = arguments.read_loss(loss, f_scale), _observer(callback, verbose)
    limit = None if max_nfev is None else read_limit("max_nfev", max_nfev, 1)
    step = None if diff_step is None else POSITIVE.number("diff_step", np.max(diff_step))

    with np.errstate(all="ignore"):  # Trials may overflow: the solver steps back from them.
        residuals = Residuals(Function(fun, tuple(args), dict(kwargs or {})), start, lower, upper)
        given, shape = jac if callable(jac) else None, (len(residuals.first), len(start))
        has_pattern = jac_sparsity is not None and not given
        pattern = arguments.read_pattern(jac_sparsity, shape) if has_pattern else None
        problem = Problem(residuals, rho, given, step, pattern, rule, tolerance)
        needs = [(control, rule)] if given or step else [(control, rule), (replayer,), (pusher,)]
        outcome = choose_tier(is_small_fit(*shape), *needs).run(
            lambda: problem.solve(Tally(limit, observer), callback is not None)
        )
        if outcome.status == statuses.BAD_START:
            raise ValueError(_MESSAGES[statuses.BAD_START])
        result = _result(problem, outcome, ftol, gtol)
    if verbose:
        print(
            f"{result.message}\nFunction evaluations {result.nfev}, initial cost "
            f"{outcome.progress.first.cost:.4e}, final cost {result.cost:.4e}, "
            f"first-order optimality {result.optimality:.2e}."
        )
    return result


def _observer(
    callback: Callable[..., object] | None, verbose: int
) -> Callable[[OptimizeResult], None] | None:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, got {callback!r}")
    wants_result = callback is not None and takes_result(callback)

    def observe(state: OptimizeResult) -> None:
        if verbose == 2:
            print(f"Iteration {state.nit}, evaluations {state.nfev}, cost {state.cost:.4e}")
        if callback and wants_result:
            callback(intermediate_result=state)
        elif callback:
            callback(state.x)

    return observe if callback or verbose == 2 else None


def _result(
    problem: Problem, outcome: Outcome, ftol: float | None, gtol: float | None
) -> OptimizeResult:
    status, point, rows, progress, reason = outcome
    x, lower, upper = point.x, problem.residuals.lower, problem.residuals.upper
    if point.softening is None:
        gradient = rows @ point.values
    else:  # As in SciPy, J'J is the Gauss-Newton approximation of the cost's Hessian.
        gradient = rows @ (point.values * point.softening.slope)
        rows = weighted(rows, np.sqrt(np.maximum(point.softening.curvature, EPS)))
    room = np.where(gradient > 0, x - lower, upper - x)
    optimality = float(np.max(abs(gradient) * np.where(room < np.inf, room, 1.0)))

    is_sparse = not isinstance(rows, np.ndarray)
    if problem.pattern is not None or (
        is_sparse and (problem.jac or len(x) * len(point.values) > _LARGEST_DENSE)
    ):
        jacobian = csr_matrix(rows.T)
    else:  # Code that was written for SciPy expects an array.
        jacobian = (rows if isinstance(rows, np.ndarray) else _spread(rows)).T

    success = status == statuses.CONVERGED
    code = 1 if optimality < (gtol or 0) else 2 if ftol else 3
    return OptimizeResult(
        x=x,
        cost=point.cost,
        fun=point.values,
        jac=jacobian,
        grad=gradient,
        optimality=optimality,
        active_mask=(x >= upper).astype(int) - (x <= lower),
        nfev=progress.tally.nfev,
        njev=progress.tally.njev,
        status=code if success else _CODES.get(status, _NO_MINIMUM),
        message=_MESSAGES[status],
        success=success,
        derivatives=progress.source.name,
        reason=reason,
    )


def _spread(rows: csr_array) -> Floats:
    """Return an array whose pages of zeros take no memory. NumPy's own would be huge pages."""
    size, count = rows.shape
    flat = np.frombuffer(mmap.mmap(-1, 8 * size * count, access=mmap.ACCESS_COPY))
    flat[np.repeat(np.arange(size) * count, np.diff(rows.indptr)) + rows.indices] = rows.data
    return flat.reshape(size, count)
