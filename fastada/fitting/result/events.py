"""The result of a likelihood's fit, with sandwich errors if its events are weighted."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.data.named import all_names
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.maximum import Maximum, Summed
from fastada.fitting.messages import AT_JUMP
from fastada.fitting.objectives.densities import Density, TracedDensity
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.objectives.remote import RemotePoints
from fastada.fitting.result.goodness import criteria
from fastada.fitting.result.result import NOISY, FitResult, new_result
from fastada.fitting.result.solution import Curve, Solution, inverse_factor
from fastada.fitting.search.descent import FitSettings
from fastada.fitting.search.kernels import fit_tier
from fastada.solvers.levenberg.state import GRADIENT, TRIAL, equations_size
from fastada.solvers.status import CONVERGED
from fastada.tracing import Untraceable


class Request(NamedTuple):
    """A likelihood fit, but for its events."""

    density: Density
    parameters: Parameters
    settings: FitSettings
    nan_policy: str | None
    given: tuple[Model, Any, Any]  # logpdf, the data and the weights, as the user has them.
    is_copy: bool


def conclude(
    request: Request,
    points: Points | RemotePoints,
    best: Maximum,
    summed: Summed,
    traced: TracedDensity | None,
    reason: str | None,
) -> FitResult:
    (density, *_), (status, found, search, parameters, _) = request, best
    logpdf, data, weights = request.given
    covariance, size = found.inverse, len(found.x)
    units = np.ones(size)
    if status != CONVERGED:
        covariance = np.full_like(covariance, math.nan)
    elif density.is_weighted:
        covariance = _sandwich(best, summed(parameters))
        units = np.nan_to_num(covariance.diagonal() / found.inverse.diagonal(), nan=1.0)
    rank = size if status != CONVERGED or found.is_clear else len(inverse_factor(found)[0])
    model = density._replace(logpdf=logpdf).curve()
    is_unchanged = partial(_is_unchanged, best, traced)
    total = 1.0 if density.is_extended else density.total
    solution = Solution(
        parameters,
        found,
        covariance,
        Curve(model, data, None, weights, is_unchanged, may_trace=not density.support, total=total),
        partial(fit_tier, points, size, request.settings.method),
        partial(search.under, search.scale),
        None if search.is_noisy else units,
        is_noisy=search.is_noisy,
        is_frozen=request.is_copy and traced is not None,
    )
    result = new_result(
        all_names(logpdf, len(parameters.start)),
        status,
        solution,
        notes=list(_notes(density, best)) if status == CONVERGED else [],
        fun=found.value / density.scale,
        points=points.count,
        dof=points.count - rank,
        chi2=None,
        reduced_chi2=None,
        r_squared=None,
        **criteria(None if density.is_weighted else -found.value, rank, points.count),
        residuals=None,
        curvature=best.curvature,
        nit=search.nit,
        nfev=search.nfev,
        derivatives="traced" if traced else "differences",
        reason=reason,
    )
    if best.is_at_jump:
        result["message"] = AT_JUMP
    return result


def _sandwich(best: Maximum, summed: Objective) -> Floats:
    """Return the products of the weighted scores, between two inverses of the Hessian."""
    found, n = best.found, len(best.found.x)
    runs, w, axes = found.attempt.runs.copy(), found.w.copy(), inverse_factor(found)[0]
    w[TRIAL], runs[0].ceiling = found.x, math.inf
    is_wide = best.search.is_noisy and len(axes) == n
    sums = summed.wide_sums(runs, w, 1.5 * axes) if is_wide else summed.sums(runs, w)
    products = np.zeros((n, n))
    products[np.tril_indices(n)] = sums[GRADIENT + n : equations_size(n)]
    inverse, is_known = axes.T @ axes, found.inverse.diagonal() < math.inf
    sandwich = inverse @ (products + np.tril(products, -1).T) @ inverse
    return np.where(np.outer(is_known, is_known), sandwich, found.inverse)


def _is_unchanged(best: Maximum, traced: TracedDensity | None) -> bool:
    found, search = best.found, best.search
    if not traced:
        change = search.under(search.scale).value_at(found.x) - found.value
        return search.is_noisy or abs(change) < 0.01 + 2 * found.run.decrement + found.run.noise
    with suppress(Untraceable):
        traced.confirm(best.parameters.with_free(found.x), nearby=False)
        return True
    return False


def _notes(density: Density, best: Maximum) -> Iterator[str]:
    if density.is_weighted:
        yield "The events are weighted, so the errors are sandwich errors."
    if best.curvature == "scores":
        yield "The Hessian is singular or misses a kink, so the errors come from the scores."
    if best.search.is_noisy:
        yield NOISY
