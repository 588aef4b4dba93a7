"""The result of a curve's fit."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fastada.backends.devices import is_device_array
from fastada.fitting.data.forms import Form
from fastada.fitting.data.named import all_names
from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.losses import LINEAR, POISSON
from fastada.fitting.objectives.traced import TracedObjective
from fastada.fitting.problem import Fit, Problem
from fastada.fitting.result.goodness import criteria, goodness
from fastada.fitting.result.result import NOISY, FitResult, new_result
from fastada.fitting.result.solution import Curve, Solution
from fastada.fitting.search.descent import FitSettings
from fastada.fitting.search.host import Search
from fastada.fitting.search.kernels import fit_tier
from fastada.fitting.search.robust import core_needed
from fastada.inputs.kinds import is_lazy
from fastada.solvers.levenberg.state import FACTOR
from fastada.solvers.status import CONVERGED

_MAD = 1.4826  # A normal distribution's standard deviation, over its median absolute deviation.
_UNLIKELY = 1e-3
_FEW_DEGREES = 10


def conclude(form: Form, jac: Model | None, is_copy: bool, problem: Problem, fit: Fit) -> FitResult:
    search, found, parameters = fit.search, fit.found, problem.parameters
    size, count, kind = len(found.x), problem.points.count, problem.options.loss.kind
    success = found.status == CONVERGED
    rank = int(np.count_nonzero(found.w[FACTOR : FACTOR + size].diagonal())) if success else size
    residuals, is_complex = problem.weighted_residuals(found.x), _is_complex(form.ydata)
    good, dof = goodness(problem, found.value, residuals, 1 + is_complex), count - rank
    reduced = good.chi2 / dof if dof > 0 else math.nan
    scatter, freedom = (1.0, math.inf) if problem.is_absolute else (reduced, float(dof))
    if kind > POISSON and success:
        scatter, freedom = _robust_scatter(fit, residuals, rank)
    if jac and problem.options.col_deriv:
        jac = partial(_transposed, jac)
    is_unchanged = partial(_is_unchanged, problem, fit, residuals)
    solution = Solution(
        parameters,
        found,
        search.covariance if success else np.full((size, size), math.nan),
        Curve(*form, is_unchanged, jac, None if kind == POISSON else scatter),
        partial(fit_tier, problem.points, size, problem.options.method),
        _search_again(problem, fit),
        None if kind > POISSON or search.is_noisy else np.full(size, scatter),
        freedom,
        search.is_noisy,
        is_copy and isinstance(search.objective, TracedObjective),
    )
    return new_result(
        all_names(form.f, len(parameters.start)),
        found.status,
        solution,
        notes=list(_notes(problem, solution, good.chi2, dof)) if success else [],
        fun=found.value,
        points=count,
        dof=dof,
        chi2=good.chi2,
        reduced_chi2=reduced,
        r_squared=good.r_squared,
        **criteria(good.log_likelihood, rank, count),
        residuals=-residuals if is_lazy(residuals) else _like_data(form, problem, -residuals),
        nit=search.nit,
        nfev=search.nfev,
        derivatives=fit.derivatives,
        reason=fit.reason,
        searched=fit.searched,
    )


def _robust_scatter(fit: Fit, residuals: Any, rank: int) -> tuple[float, float]:
    """Return the variance of a point that is no outlier, and the errors' degrees of freedom.

    Only the points in the loss's core inform its curvature. Their effective number is the sum of
    its second derivative, and takes the place of the number of points in Student's t.
    """
    count, sizes = fit.search.points, abs(residuals)
    median = float(np.asarray(np.percentile(sizes, [50]))[0])
    core = max(fit.search.core_at(fit.found.attempt), core_needed(count, rank), 2.0)
    return (_MAD * median) ** 2 * count / max(count - rank, 1), min(core, count - rank)


def _search_again(problem: Problem, fit: Fit) -> Callable[[], Search]:
    """A record holds only along the branches that it took, and in its own tier. A graph is kept."""
    search, options = fit.search, problem.options
    is_recorded = fit.derivatives == "traced" and not isinstance(search.objective, TracedObjective)
    if not (is_recorded and isinstance(problem.points, Points)):
        return partial(search.under, search.scale)
    settings = FitSettings(options.method, max_variance=1.0 if problem.is_absolute else math.inf)
    return lambda: Search(
        problem.called_objective(None), options.loss, problem.parameters, settings
    )


def _is_unchanged(problem: Problem, fit: Fit, residuals: Any) -> bool:
    if fit.search.is_noisy or is_lazy(residuals):
        return True
    change = np.linalg.norm(problem.weighted_residuals(fit.found.x) - residuals)
    return bool(change <= 1e-3 * np.linalg.norm(residuals))


def _transposed(jac: Model, *arguments: object) -> Floats:
    return np.transpose(jac(*arguments))


def _is_complex(y: Any) -> bool:
    return not is_device_array(y) and np.iscomplexobj(y)


def _like_data(form: Form, problem: Problem, values: Floats) -> np.ndarray:
    """Give values at the points that count the form of ydata, with NaN at the others."""
    if (keep := problem.data.points.keep) is not None:
        values, kept = np.full(len(keep), math.nan), values
        values[keep] = kept
    if _is_complex(form.ydata):
        values = values.reshape(2, -1).T @ np.array([1, 1j])
    shape = np.shape(form.ydata)
    return values.reshape(shape) if math.prod(shape) == values.size else values


def _notes(problem: Problem, solution: Solution, chi2: float, dof: int) -> Iterator[str]:
    kind = problem.options.loss.kind
    if kind == LINEAR and not problem.is_absolute:
        yield "The errors are scaled to the scatter of the residuals (absolute_sigma=False)."
    elif kind == LINEAR and dof > 0 and chdtrc(dof, chi2) < _UNLIKELY:
        yield "Chi-square is too large for chance: the model or sigma is wrong, and so the errors."
    elif kind == POISSON:
        yield "For counts, chi2 is the deviance."
    elif kind > POISSON:
        yield "The errors are those of a robust loss. Chi2 and R2 include the outliers."
    if solution.freedom < _FEW_DEGREES:
        yield "Few points set the size of the errors: use interval(), which allows for that."
    if solution.is_noisy:
        yield NOISY
