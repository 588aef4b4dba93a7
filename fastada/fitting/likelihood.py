"""`fit_likelihood`: unbinned maximum likelihood."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastada.backends.devices import is_lazy
from fastada.fitting.descent import Descent, Settings
from fastada.fitting.hessian import BY_HESSIAN, DISPUTED, SADDLE, NewtonObjective, note_of
from fastada.fitting.losses import LOG_DENSITY
from fastada.fitting.messages import MESSAGES
from fastada.fitting.models import CalledModel, Model, TracedModel
from fastada.fitting.objective import Loss, Objective
from fastada.fitting.observations import as_real_array, kept_points, require_valid
from fastada.fitting.options import read_limit, read_method
from fastada.fitting.parameters import UNBOUNDED, Parameters, read_parameters
from fastada.fitting.points import Points, is_finite
from fastada.fitting.remote import RemotePoints, fetched, remote_points
from fastada.fitting.scores import DifferencedLikelihood
from fastada.fitting.search import Search
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, STALLED
from fastada.tracing import Untraceable

# Factors by which the cost may bend more, or less, than the variances imply.
_SMALL_MISFIT, _LARGE_MISFIT = 1.2, 3.0


def fit_likelihood(
    logpdf: Model,
    data: ArrayLike,
    p0: ArrayLike | None = None,
    bounds: Any = UNBOUNDED,
    method: Any = None,
    *,
    fixed: Any = None,
    nan_policy: str | None = None,
    maxfev: int | None = None,
) -> OptimizeResult:
    """Maximise the sum of ``logpdf(data, *params)``, and take errors from its Hessian.

    Parameters
    ----------
    logpdf : callable
        The logarithm of the density at each event. It must be normalised for every value of
        the parameters. It is traced if it can be, and differenced otherwise.
    data : array_like of shape (m,) or (k, m)
        The events. Masked ones are left out.
    p0, bounds, method, fixed, nan_policy, maxfev
        As for `curve_fit`.

    Returns
    -------
    OptimizeResult
        `x`, `cov` and `stderr`; `fun`, the negative log-likelihood; `success`, `status` and
        `message`; `nfev` and `nit`; `at_bound`, `derivatives` and `reason`, as in `curve_fit`'s
        `infodict`. `curvature` is "hessian", or "scores" if the Hessian is singular or misses
        a kink, and the errors come from the products of the events' gradients instead.

    Raises
    ------
    ValueError
        If the data are not finite, or `logpdf` is not finite at `p0`.

    Examples
    --------
    >>> import numpy as np, fastada
    >>> def normal(x, mean, width):
    ...     return -0.5 * ((x - mean) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))
    >>> result = fastada.fit_likelihood(normal, [1.0, 2.0, 4.0, 5.0], [0, 1])
    >>> result.x.round(4), result.stderr.round(4)
    (array([3.    , 1.5811]), array([0.7906, 0.559 ]))
    """
    settings = Settings(
        read_method(method), read_limit(maxfev), None, 1.0, estimates_variance=False
    )
    parameters = read_parameters(logpdf, p0, bounds, fixed)
    if is_lazy(data):
        from fastada.interop.dask.likelihood import fit_chunked_events

        return fit_chunked_events(logpdf, data, nan_policy, parameters, settings)
    return fit_events(logpdf, data, nan_policy, parameters, settings)


def fit_events(
    logpdf: Model, data: Any, nan_policy: Any, parameters: Parameters, settings: Settings
) -> OptimizeResult:
    """Fit events that are in host or device memory."""

    def called() -> Objective:
        return differenced(logpdf, read_events(data, nan_policy), parameters)

    points = remote_points(data, None, None, nan_policy) or read_events(data, nan_policy)
    return fit_traced_or_called(logpdf, points, called, parameters, settings)


def fit_traced_or_called(
    logpdf: Model,
    points: Points | RemotePoints,
    called: Callable[[], Objective],
    parameters: Parameters,
    settings: Settings,
) -> OptimizeResult:
    """Fit the graph of `logpdf` if it has one, and otherwise the objective that `called` gives."""
    with np.errstate(all="ignore"):
        try:
            traced = TracedModel(logpdf, points, parameters, order=2)
            summed = traced.objective(Loss(LOG_DENSITY))
            result = _maximise(summed, parameters, settings, traced.trace.expression.has_branches())
            if result.status == BAD_START:
                raise Untraceable("the exact derivatives are not finite at p0")
            traced.confirm(result.x, nearby=not math.isfinite(sum(result.stderr.tolist())))
            result.update(derivatives="traced", reason=None)
            return result
        except Untraceable as error:
            reason = str(error)
        result = _maximise(called(), parameters, settings, may_kink=True)
    if result.status == BAD_START:
        raise ValueError("the derivatives of logpdf are not finite at p0")
    result.update(derivatives="differences", reason=reason)
    return result


def read_events(data: Any, nan_policy: Any) -> Points:
    events = as_real_array("data", fetched("data", data))
    if events.ndim not in (1, 2) or not events.size:
        raise ValueError(f"data must have shape (m,) or (k, m) with m > 0, not {events.shape}")
    rows = events if events.ndim == 2 else events[None]
    keep = kept_points(rows.shape[1], [data], rows, nan_policy)
    return Points(events, rows[0], keep=keep)


def differenced(
    logpdf: Model, points: Points, parameters: Parameters, offset: int = 0
) -> Objective:
    if not is_finite(points.x):
        require_valid(points, x_name="data")
    model = CalledModel(logpdf, points.model_x(), parameters, points.count, None)
    model.require_finite_start(offset)
    return DifferencedLikelihood(model)


def _by_scores(summed: Objective, first: Search, found: Descent, misfit: float) -> Descent | None:
    """A Hessian misses the curvature at kinks. Return a fit without it, if the cost agrees more."""
    if misfit < _SMALL_MISFIT:
        return None
    search = first.sequel(NewtonObjective(summed, len(found.x), scores_only=True), found.x)
    second = search.minimum()
    first.nfev, first.nit = first.nfev + search.nfev, first.nit + search.nit
    limit = min(math.sqrt(misfit), _LARGE_MISFIT)
    return second if second.status == CONVERGED and search.misfit(second) < limit else None


def _recedes(search: Search, found: Descent, parameters: Parameters) -> bool:
    """Whether the maximum is at infinity, as for separable classes, and the errors mean nothing.

    The parameters that are lost in their errors then cost much to undo, and nothing to extend.
    """
    travel = found.x - parameters.start[parameters.free]
    is_lost = ~(found.inverse.diagonal() < 100 * travel * travel)
    if not np.count_nonzero(travel := travel * is_lost):
        return False
    onward = found.x + travel
    if np.any((onward < parameters.lower) | (onward > parameters.upper)):
        return False
    level = search.value_at(onward) <= found.value + max(found.noise, 1e-9)
    return level and search.value_at(found.x - travel) > found.value + 1.0


def _maximise(
    summed: Objective, parameters: Parameters, settings: Settings, may_kink: bool
) -> OptimizeResult:
    search = Search(NewtonObjective(summed, len(parameters.free)), parameters, settings)
    found = search.minimum()
    status = STALLED if found.status == CONVERGED and note_of(found) & SADDLE else found.status
    gave_up = status == BAD_START or (status == LIMIT and settings.maxfev)
    if may_kink and not gave_up and (status != CONVERGED or note_of(found) & DISPUTED):
        misfit = search.misfit(found) if status == CONVERGED else math.inf
        if better := _by_scores(summed, search, found, misfit):
            found, status = better, CONVERGED
    curvature = "hessian" if note_of(found) & BY_HESSIAN else "scores"
    if status == CONVERGED and _recedes(search, found, parameters):
        status = FLAT
    known = found.inverse if status == CONVERGED else np.full_like(found.inverse, math.nan)
    covariance = parameters.covariance(known)
    return OptimizeResult(
        message=MESSAGES[status],
        success=status == CONVERGED,
        status=status,
        fun=found.value,
        x=parameters.with_free(found.x),
        stderr=np.sqrt(covariance.diagonal()),
        cov=covariance,
        at_bound=parameters.at_bound(found.x),
        curvature=curvature if status == CONVERGED else None,
        nit=search.nit,
        nfev=search.nfev,
    )
