"""`fit_likelihood`: unbinned maximum likelihood."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastada.fitting.data.chunked import Chunked, add_up
from fastada.fitting.data.events import events_last, read_events, read_support, with_weights
from fastada.fitting.data.named import read_named
from fastada.fitting.data.observations import fetched, require_valid
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points, is_finite
from fastada.fitting.data.pointwise import is_pointwise
from fastada.fitting.maximum import Summed, maximise
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.densities import Density, TracedDensity, joined
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.objectives.quadrature import MAX_PROBES, Quadrature
from fastada.fitting.objectives.remote import RemotePoints, remote_points
from fastada.fitting.objectives.scores import DifferencedLikelihood
from fastada.fitting.options import read_limit, read_method
from fastada.fitting.result.events import Request, conclude
from fastada.fitting.result.result import FitResult, repeatable
from fastada.fitting.result.solution import Snapshot
from fastada.fitting.search.descent import FitSettings
from fastada.fitting.search.kernels import fit_tier
from fastada.fitting.starts.events import best_maximum
from fastada.inputs.bounds import UNBOUNDED
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.solvers.status import BAD_START, CONVERGED
from fastada.tracing import Untraceable

#: From a term of the likelihood to its sum over the events, by differences.
Called = Callable[[Model, Parameters], Objective]

_FEW, _PROBED = 4, 64
_ONE_NUMBER = (
    "logpdf returned one number for all the events. It must return one for each, as a function "
    "of its first argument: leave out any sum or mean"
)


def fit_likelihood(
    logpdf: Model,
    data: Any,
    p0: ArrayLike | Mapping[str, float] | None = None,
    bounds: Any = UNBOUNDED,
    method: Any = None,
    *,
    fixed: Any = None,
    nan_policy: str | None = None,
    maxfev: int | None = None,
    weights: ArrayLike | None = None,
    support: tuple[float | None, float | None] | None = None,
    extended: bool = False,
) -> FitResult:
    """Maximise the sum of ``logpdf(data, *params)``, and take errors from its Hessian.

    Parameters
    ----------
    logpdf : callable
        The logarithm of the density at each event. Without `support`, it must be normalised for
        every value of the parameters. It is traced if it can be, and differenced otherwise.
    data : array_like of shape (m,) or (k, m), or DataFrame
        The m events. Masked ones are left out. A DataFrame has an event in each row, and
        `logpdf` takes its columns by name.
    p0, bounds, method, fixed, nan_policy, maxfev
        As for `curve_fit`.
    weights : array_like of shape (m,), optional
        A factor on each event's term. Some may be negative. The errors are sandwich errors.
    support : (lower, upper), optional
        The range of the events, over which ``exp(logpdf)`` is normalised numerically. Either
        side may be infinite or None.
    extended : bool
        Whether the number of events is fitted too. `logpdf` then returns a pair: the expected
        count, and the logarithm of the intensity, which is the count times the density.

    Returns
    -------
    FitResult
        Its `fun` is the negative log-likelihood.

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
    parameters, copied = read_named(logpdf, p0, bounds, fixed), Snapshot()
    given = logpdf, copied(data), copied(weights)
    model, events = events_last(logpdf, given[1], parameters)
    density = Density(model, bool(extended))
    if support is not None or weights is not None:
        events = fetched("data", events)
        density = density._replace(
            support=None if support is None else read_support(support, events),
            is_weighted=weights is not None,
            is_vector=np.ndim(events) == 1,
        )
        events = events if weights is None else with_weights(events, given[2])
    fit = LAZY.form_of(fit_events) if is_lazy(events) else fit_events
    request = Request(density, parameters, settings, nan_policy, given, copied.is_complete)
    result = fit(request, events)
    refit = partial(fit_likelihood, *given[:2], method=method, nan_policy=nan_policy)
    refit = partial(refit, weights=given[2], support=density.support, extended=extended)
    return repeatable(result, refit if copied.is_complete else None)


def fit_events(request: Request, data: Any) -> FitResult:
    """Fit events that are in host or device memory."""
    policy = request.nan_policy
    points = remote_points(data, None, None, policy) or read_events(data, policy)

    def called(term: Model, parameters: Parameters) -> Objective:
        host = points if isinstance(points, Points) else read_events(data, policy)
        return differenced(term, host, parameters)

    return fit_traced_or_called(request, points, called)


def fit_traced_or_called(
    request: Request, points: Points | RemotePoints, called: Called
) -> FitResult:
    """Fit the graph of the density if it has one, and otherwise the sums that `called` gives."""
    with np.errstate(all="ignore"):
        request = request._replace(density=_for_events(request.density, points))
        tier = fit_tier(points, len(request.parameters.free), request.settings.method)

        def fit(parameters: Parameters) -> FitResult:
            return _fit(request._replace(parameters=parameters), points, called)

        return tier.run(partial(best_maximum, fit, points, *request[:3]))


def _for_events(density: Density, points: Points | RemotePoints) -> Density:
    """Check the weights and the support against the events, and complete the density."""
    if not (density.is_weighted or density.support):
        return density._replace(total=points.count)
    assert isinstance(points, Points | Chunked)
    finite, outside, total, squares = add_up(points, partial(_totals, density))
    if finite < points.count:
        names = "data and weights" if density.is_weighted else "data"
        raise ValueError(f"{names} must not contain infs or NaNs")
    if outside:
        raise ValueError(f"{outside:.0f} events are outside the support: leave them out")
    if not total > 0:
        raise ValueError(f"the weights must have a positive sum, not {total}")
    density = density._replace(total=total, scale=total / squares)
    if not density.support:
        return density
    rows = points.cleaned().x if isinstance(points, Points) else points.glimpse(MAX_PROBES)
    return density._replace(quadrature=Quadrature(rows[0].clip(*density.support), *density.support))


def _totals(density: Density, points: Points) -> Floats:
    x, (lower, upper) = points.x[0], density.support or UNBOUNDED
    weights = points.x[-1] if density.is_weighted else np.ones(len(x))
    finite = np.count_nonzero(np.isfinite(points.x).all(axis=0))
    outside = np.count_nonzero(((x < lower) | (x > upper)) & (weights != 0))
    return np.array([finite, outside, weights.sum(), weights @ weights])


def _fit(request: Request, points: Points | RemotePoints, called: Called) -> FitResult:
    density, parameters, settings = request[:3]
    traced: TracedDensity | None
    try:
        graphs = traced = TracedDensity(density, points, parameters)
        summed: Summed = lambda _: graphs.objective()  # noqa: E731
        best, reason = maximise(summed, parameters, settings, graphs.may_kink), None
        if best.status == BAD_START:
            raise Untraceable("the exact derivatives are not finite at p0")
        is_known = best.status == CONVERGED and is_finite(best.found.inverse)
        graphs.confirm(parameters.with_free(best.found.x), nearby=not is_known)
    except Untraceable as error:
        traced, reason = None, str(error)
    if traced is None:
        if density.support:
            _require_integral(density, points.glimpse(_PROBED)[0], parameters.start)
        summed = partial(_differenced_terms, density, called)
        best = maximise(summed, parameters, settings, may_kink=True)
    if best.status == BAD_START:
        raise ValueError("the derivatives of logpdf are not finite at p0")
    # A density that ignores the events, as a uniform does, has its maximum on an edge.
    x, bounds = best.found.x, best.parameters
    if best.curvature == "hessian" and np.any((bounds.lower < x) & (x < bounds.upper)):
        _require_one_each(density, points, parameters.with_free(x))
    return conclude(request, points, best, summed, traced, reason)


def _require_one_each(density: Density, points: Points | RemotePoints, parameters: Floats) -> None:
    rows = points.glimpse(_FEW)
    few = rows[0] if points.is_vector else density.x_of(rows)
    if (value := _one_number(density.shape, few, parameters)) is None:
        return
    # An intensity may be constant. Unlike a sum, it is then the same for fewer events.
    if not (density.is_extended and value == _one_number(density.shape, few[..., :2], parameters)):
        raise ValueError(_ONE_NUMBER)


def _one_number(logpdf: Model, few: Floats, parameters: Floats) -> Any:
    """Return the value of `logpdf` on a few of the events, if that is one number for several."""
    with suppress(Exception):  # It may hold arrays of its own, as long as the data.
        value = logpdf(few, *parameters)
        return value if np.size(value) == 1 < few.shape[-1] else None
    return None


def _require_integral(density: Density, x: Floats, start: Floats) -> None:
    if math.isnan(density.log_integral(tuple(start))):
        raise ValueError("exp(logpdf) has no finite, positive integral over the support at p0")
    if not is_pointwise(lambda x: density.shape(x, *start), x):
        raise ValueError("with a support, logpdf's value at an event must not depend on the others")


def _differenced_terms(density: Density, called: Called, parameters: Parameters) -> Objective:
    return joined([called(term, parameters) for term in density.terms(is_called=True)])


def differenced(
    logpdf: Model, points: Points, parameters: Parameters, offset: int = 0
) -> Objective:
    if not is_finite(points.x):
        require_valid(points, x_name="data")
    model = CalledModel(logpdf, points.model_x(), parameters, points.count, None)
    model.require_finite_start(offset)
    if model.is_single and points.count > _FEW:
        few = points.glimpse(_FEW)[0 if points.is_vector else ...]
        if _one_number(logpdf, few, parameters.start) != model.first[0]:
            raise ValueError(_ONE_NUMBER)
    return DifferencedLikelihood(model)
