"""`fit_likelihood`: unbinned maximum likelihood."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastada.fitting.data.events import events_last, read_events
from fastada.fitting.data.observations import require_valid
from fastada.fitting.data.parameters import Model, Parameters, read_parameters
from fastada.fitting.data.points import Floats, Points, is_finite
from fastada.fitting.messages import MESSAGES
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.hessian import (
    BY_HESSIAN,
    DISPUTED,
    SADDLE,
    NewtonObjective,
)
from fastada.fitting.objectives.losses import LOG_DENSITY
from fastada.fitting.objectives.models import TracedModel
from fastada.fitting.objectives.objective import Loss, Objective
from fastada.fitting.objectives.remote import RemotePoints, remote_points
from fastada.fitting.objectives.scores import DifferencedLikelihood
from fastada.fitting.options import read_limit, read_method
from fastada.fitting.search.descent import Descent, FitSettings
from fastada.fitting.search.host import Search
from fastada.fitting.search.kernels import fit_tier
from fastada.inputs.bounds import UNBOUNDED
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, STALLED
from fastada.tracing import Untraceable

# Factors by which the cost may bend more, or less, than the variances imply.
_SMALL_MISFIT, _LARGE_MISFIT = 1.2, 3.0
# A rise in the cost that means nothing, a seventieth of a standard error.
_LEVEL = 1e-4
_SMALL_RISE = 0.01
_FEW = 4
_ONE_NUMBER = (
    "logpdf returned one number for all the events. It must return one for each, as a function "
    "of its first argument: leave out any sum or mean"
)


def fit_likelihood(
    logpdf: Model,
    data: Any,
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
    data : array_like of shape (m,) or (k, m), or DataFrame
        The m events. Masked ones are left out. A DataFrame has an event in each row, and
        `logpdf` takes its columns by name.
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
        If the data are not finite, or `logpdf` is not finite at `p0` or sums over the events.

    Examples
    --------
    >>> import numpy as np, fastada
    >>> def normal(x, mean, width):
    ...     return -0.5 * ((x - mean) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))
    >>> result = fastada.fit_likelihood(normal, [1.0, 2.0, 4.0, 5.0], [0, 1])
    >>> result.x.round(4), result.stderr.round(4)
    (array([3.    , 1.5811]), array([0.7906, 0.559 ]))
    """
    settings = FitSettings(
        read_method(method), read_limit(maxfev), None, 1.0, estimates_variance=False
    )
    parameters = read_parameters(logpdf, p0, bounds, fixed)
    logpdf, data = events_last(logpdf, data, parameters)
    fit = LAZY.form_of(fit_events) if is_lazy(data) else fit_events
    return fit(logpdf, data, nan_policy, parameters, settings)


def fit_events(
    logpdf: Model, data: Any, nan_policy: str | None, parameters: Parameters, settings: FitSettings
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
    settings: FitSettings,
) -> OptimizeResult:
    """Fit the graph of `logpdf` if it has one, and otherwise the objective that `called` gives."""
    tier = fit_tier(points, len(parameters.free), settings.method)
    return tier.run(partial(_fit, logpdf, points, called, parameters, settings))


def _fit(
    logpdf: Model,
    points: Points | RemotePoints,
    called: Callable[[], Objective],
    parameters: Parameters,
    settings: FitSettings,
) -> OptimizeResult:
    reason = None
    with np.errstate(all="ignore"):
        try:
            traced = TracedModel(logpdf, points, parameters, order=2)
            summed = traced.objective(Loss(LOG_DENSITY))
            result = _maximise(summed, parameters, settings, traced.trace.expression.has_branches())
            if result.status == BAD_START:
                raise Untraceable("the exact derivatives are not finite at p0")
            traced.confirm(result.x, nearby=not math.isfinite(sum(result.stderr.tolist())))
            result.update(derivatives="traced", reason=None)
        except Untraceable as error:
            reason = str(error)
        if reason is not None:
            result = _maximise(called(), parameters, settings, may_kink=True)
            result.update(derivatives="differences", reason=reason)
        # A density that ignores the events, as a uniform does, has its maximum on an edge.
        is_inside = result.curvature == "hessian" and np.any(result.stderr[~result.at_bound])
        if is_inside and _one_number(logpdf, points, result.x) is not None:
            raise ValueError(_ONE_NUMBER)
    if result.status == BAD_START:
        raise ValueError("the derivatives of logpdf are not finite at p0")
    return result


def _one_number(logpdf: Model, points: Points | RemotePoints, parameters: Floats) -> Any:
    """Return the value of `logpdf` on a few of the events, if that is one number for several."""
    rows = points.glimpse(_FEW)
    with suppress(Exception):  # It may hold arrays of its own, as long as the data.
        value = logpdf(rows[0] if points.is_vector else rows, *parameters)
        return value if np.size(value) == 1 < rows.shape[1] else None
    return None


def differenced(
    logpdf: Model, points: Points, parameters: Parameters, offset: int = 0
) -> Objective:
    if not is_finite(points.x):
        require_valid(points, x_name="data")
    model = CalledModel(logpdf, points.model_x(), parameters, points.count, None)
    model.require_finite_start(offset)
    is_shared = model.is_single and points.count > _FEW
    if is_shared and _one_number(logpdf, points, parameters.start) != model.first[0]:
        raise ValueError(_ONE_NUMBER)
    return DifferencedLikelihood(model)


def _search(
    summed: Objective, parameters: Parameters, settings: FitSettings, scores_only: bool = False
) -> Search:
    objective = NewtonObjective(summed, len(parameters.free), scores_only)
    return Search(lambda _: objective, Loss(LOG_DENSITY), parameters, settings)


def _by_scores(search: Search, first: Search, found: Descent, misfit: float) -> Descent | None:
    """A Hessian misses the curvature at kinks. Return a fit without it, if the cost agrees more."""
    if misfit < _SMALL_MISFIT:
        return None
    second = search.minimum(found.x)
    first.nfev, first.nit = first.nfev + search.nfev, first.nit + search.nit
    limit = min(math.sqrt(misfit), _LARGE_MISFIT)
    is_maximum = _status_of(second) == CONVERGED and not search.is_noisy
    return second if is_maximum and search.misfit(second) < limit else None


def _status_of(found: Descent) -> int:
    """Return the search's status, unless it converged to what is not a maximum.

    A standard error raises the cost by a half. It measures distance only where the cost's rounding
    is less than that, and where the events do not all pull one way.
    """
    is_resolved = found.run.noise < _SMALL_RISE or (
        found.is_clear and found.run.decrement < _SMALL_RISE
    )
    is_maximum = is_resolved and found.run.decrement < 2 and not int(found.run.note) & SADDLE
    return STALLED if found.status == CONVERGED and not is_maximum else found.status


def _recedes(search: Search, found: Descent, parameters: Parameters) -> bool:
    """Whether the maximum is at infinity, as for separable classes, and the errors mean nothing.

    The parameters that are lost in their errors then cost something to undo, and nothing to extend.
    """
    travel, variances = found.x - parameters.start[parameters.free], found.inverse.diagonal()
    is_lost = ~(variances < 10 * travel * travel)
    if not np.count_nonzero(travel := travel * is_lost):
        return False
    # Some may be lost only because they started near their answers.
    vaguest = travel * ~(variances < found.x * found.x)
    level = max(found.run.noise, _LEVEL)
    for move in [travel] if np.array_equal(travel, vaguest) else [travel, vaguest]:
        onward = found.x + move
        is_open = np.all((parameters.lower <= onward) & (onward <= parameters.upper))
        is_level = move.any() and is_open and search.value_at(onward) <= found.value + level
        if is_level and search.value_at(found.x - move) > found.value + 10 * level:
            return True
    return False


def _maximise(
    summed: Objective, parameters: Parameters, settings: FitSettings, may_kink: bool
) -> OptimizeResult:
    search = _search(summed, parameters, settings)
    found = search.minimum(parameters.start[parameters.free])
    status = _status_of(found)
    gave_up = status == BAD_START or search.is_noisy or (status == LIMIT and settings.maxfev)
    if may_kink and not gave_up and (status != CONVERGED or int(found.run.note) & DISPUTED):
        misfit = search.misfit(found) if status == CONVERGED else math.inf
        if better := _by_scores(_search(summed, parameters, settings, True), search, found, misfit):
            found, status = better, CONVERGED
    curvature = "hessian" if int(found.run.note) & BY_HESSIAN else "scores"
    if status in (CONVERGED, STALLED) and _recedes(search, found, parameters):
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
