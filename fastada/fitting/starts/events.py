"""When a likelihood's fit searches for a start, and the landscape that it searches."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats, Points, is_finite
from fastada.fitting.maximum import newton_search, status_of
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.densities import Density, TracedDensity, joined
from fastada.fitting.objectives.models import TracedModel
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.objectives.remote import RemotePoints
from fastada.fitting.objectives.scores import DifferencedLikelihood
from fastada.fitting.result.result import FitResult
from fastada.fitting.search.descent import Descent, FitSettings
from fastada.fitting.starts.formula import Formula
from fastada.fitting.starts.guard import Guarded
from fastada.fitting.starts.landscape import Landscape
from fastada.fitting.starts.natural import natural
from fastada.fitting.starts.sample import Abscissae, Indices, sample_of
from fastada.fitting.starts.search import DOUBT, MAX_SEARCHED, Best, descend, search
from fastada.solvers.status import CONVERGED, LIMIT, NOT_SMOOTH
from fastada.tracing import Untraceable

_LEAST_FALL = 0.05  # In log-likelihood over one standard error, where a half is expected.


def best_maximum(
    fit: Callable[[Parameters], FitResult],
    points: Points | RemotePoints,
    density: Density,
    parameters: Parameters,
    settings: FitSettings,
) -> FitResult:
    """Fit from the start, and search too if that is the default or leads to no clear maximum."""
    if len(parameters.free) > MAX_SEARCHED:
        return _marked(fit(parameters), False)
    if parameters.named:
        start = best_maximum(fit, points, density, parameters.holding_named(), settings).x
        return _marked(fit(parameters._replace(start=start)), True)
    first: FitResult | ValueError
    try:
        first = fit(parameters)
    except ValueError as error:
        if not parameters.is_default:
            raise
        first = error
    else:
        is_cut_short = first.status == NOT_SMOOTH or (first.status == LIMIT and settings.maxfev)
        if not parameters.is_default and (_is_clear(first) or is_cut_short):
            return _marked(first, False)
    second = None
    with suppress(ValueError):  # The first fit has reported any fault in the data or the model.
        land = Events(density, points, parameters, settings)
        if found := search(land, descend(land, land.start, Best())).found:
            start = parameters.with_free(natural(land, found.x, may_reorder=True))
            second = fit(parameters._replace(start=start))
    if second is not None and _is_clear(second) and second.fun < _to_beat(first, parameters):
        first = second
    if isinstance(first, ValueError):
        raise first
    return _marked(first, True)


def _to_beat(first: FitResult | ValueError, parameters: Parameters) -> float:
    """A likelihood that has run away from ones may be as high as it likes, and means nothing."""
    if isinstance(first, ValueError) or (parameters.is_default and not first.success):
        return math.inf
    return float(first.fun) + (-DOUBT if _is_clear(first) else 0 if first.success else DOUBT)


def _marked(result: FitResult, searched: bool) -> FitResult:
    result["searched"] = searched
    return result


def _is_clear(result: FitResult) -> bool:
    return bool(result.success) and is_finite(result.stderr)


class Events(Landscape):
    """A density on a sample of its events. No parameter is linear, and no residual guides."""

    def __init__(
        self,
        density: Density,
        points: Points | RemotePoints,
        parameters: Parameters,
        settings: FitSettings,
    ) -> None:
        sample = sample_of(points)
        self._density, self._settings = density, settings
        self._terms = [Guarded(term, parameters.start) for term in density.terms(is_called=True)]
        self._x = sample.model_x()
        self._traced = formula = None
        with suppress(Untraceable):
            self._traced = TracedDensity(density, sample, parameters)
            graph = TracedModel(density.terms(is_called=False)[0], sample, parameters, 0)
            formula = Formula(graph.trace, parameters)
            formula.linear, formula.scaled = [], []
        super().__init__(Abscissae(sample.x, points.count), parameters, formula)
        self.linear, self.patience = [], max(len(self.start) - 1, 1)

    def call(self, free: Floats) -> Floats:
        return np.asarray(self._terms[0](self._x, *self.parameters.with_free(free)))

    def basis(self, p: Floats, points: Indices) -> Floats:
        if self._density.support:  # The graph leaves out the integral.
            return np.array([[self.values(free)[points] for free in p.T]])
        return super().basis(p, points)

    def costs(self, p: Floats, points: Indices) -> Floats:
        if yields := self._yields:
            shares = np.random.default_rng(0).dirichlet(np.ones(len(yields)), p.shape[1])
            p[yields] = np.clip(self._density.total * shares, *self.bounds[yields].T).T
        logs, density = self.basis(p, points)[0], self._density
        if len(self.x.x) > 1 or density.support:
            return -logs.sum(axis=1)
        # A negative width or share can make a density of more than unit mass. That must not pay.
        mass = np.trapezoid(np.exp(logs), self.x.x[0, points])
        mass *= math.e / density.total if density.is_extended else 1.0
        return 2 * len(points) * np.log(np.maximum(mass, 1.0)) - logs.sum(axis=1)

    @cached_property
    def _yields(self) -> list[int]:
        """The parameters that add up to the count of an extended fit."""
        if not self._density.is_extended:
            return []
        logpdf, x = self._density.logpdf, self._density.x_of(self._x)

        def count(free: Floats) -> float:
            return float(logpdf(x, *self.parameters.with_free(free))[0])

        base, steps = count(self.start), np.eye(len(self.start))
        return [
            i for i, step in enumerate(steps) if math.isclose(count(self.start + step), base + 1)
        ]

    def signal(self, free: Floats | None) -> Floats:
        return np.zeros(self.x.size)

    def descend(self, start: Floats, most: int) -> Descent:
        parameters = self.parameters._replace(start=self.parameters.with_free(start))
        return newton_search(self._summed, parameters, self._settings).descent(start, most)

    def _summed(self, parameters: Parameters) -> Objective:
        if self._traced:
            return self._traced.objective()
        called = [CalledModel(term, self._x, parameters, self.x.size, None) for term in self._terms]
        return joined([DifferencedLikelihood(model) for model in called])

    def score(self, found: Descent) -> float:
        if not (found.is_clear and status_of(found) == CONVERGED):
            return math.inf
        # Far along a slope to infinity a descent converges too, but its errors then mean nothing.
        x, errors, (low, high) = found.x, np.sqrt(found.inverse.diagonal()), self.bounds.T
        for end in x + np.diag(np.copysign(errors, x))[errors > abs(x)]:
            is_open = np.all((low <= end) & (end <= high))
            if is_open and not self.values(x).sum() - self.values(end).sum() > _LEAST_FALL:
                return math.inf
        return found.value

    def is_explained(self, free: Floats) -> bool:
        return False
