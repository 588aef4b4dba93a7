"""The landscape of a curve's fit."""

import copy
import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from fastada.fitting.data.observations import require_valid
from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.data.pointwise import is_pointwise
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.objectives.models import TracedModel
from fastada.fitting.objectives.objective import Summand
from fastada.fitting.objectives.traced import SMALL, TracedObjective
from fastada.fitting.problem import Fit, Problem
from fastada.fitting.search.descent import Descent, FitSettings
from fastada.fitting.search.host import Search, UnderLoss
from fastada.fitting.starts.formula import Formula
from fastada.fitting.starts.guard import Guarded
from fastada.fitting.starts.landscape import Landscape
from fastada.fitting.starts.sample import (
    BETWEEN,
    CERTAIN,
    FEWEST_SPARE,
    LIKELY,
    MAX_POINTS,
    Abscissae,
    Indices,
    sample_of,
    turns_too_often,
    without_outliers,
)
from fastada.fitting.starts.search import DOUBT
from fastada.tracing import Untraceable

EXACT = 1e-20  # Of the data's sum of squares: any smaller cost is rounding.
HALF_COUNT = 0.5
_POOR = 0.1  # A share of the data's variance.
_LEASH = 30.0  # How many times its start a called model's parameter may become in one descent.
_FAINT = 50.0  # In chi-square. A peak on noise alone can gain half as much.


class Squares(Landscape):
    """A problem on a sample of its points, if it is large and its model allows that."""

    def __init__(
        self, problem: Problem, jac: Model | None, first: Fit | None, size: int = MAX_POINTS
    ) -> None:
        sample, parameters = sample_of(problem.points, size), problem.parameters
        if not first:
            require_valid(sample, problem.options.loss.kind == POISSON)
        self._summand = _summand(problem, sample, first)
        self._jac, self._count, self._loss = jac, problem.points.count, problem.options.loss
        is_whole = isinstance(problem.points, Points) and (
            problem.points.count <= size or not (self._summand or _may_sample(problem, sample))
        )
        self.is_whole = is_whole
        if not is_whole:
            given = sample.model_x(), sample.y, sample.sigma, None
            problem = Problem(problem.model, given, parameters, problem.options, False)
        if not self._summand:
            problem = copy.copy(problem)
            problem.model = Guarded(problem.model, parameters.start)
        self._problem, self._points = problem, problem.data.points.cleaned()
        rows, self._y = self._points.x, self._points.y
        x = Abscissae(
            rows if len(rows) else np.arange(len(self._y), dtype=float)[None], self._count
        )
        if self._loss.kind > POISSON:  # Or the best answer could be a narrow peak on one outlier.
            self._y = x.despiked(self._y)
            self._points = Points(self._points.model_x(), self._y, self._points.sigma)
        super().__init__(x, parameters, self._summand and Formula(self._summand.trace, parameters))
        sigma, factor = self._points.sigma, problem.data.factor
        if self._loss.kind == POISSON:
            sigma = np.sqrt(self._y + HALF_COUNT)
        self._weights = np.ones(x.size) / (
            sigma if factor is None else np.linalg.norm(factor, axis=1)
        )
        self.level = float(abs(self._y).max()) or 1.0
        self._floor = EXACT * float(np.sum((self._y * self._weights) ** 2)) + math.ulp(0.0)

    @cached_property
    def _called(self) -> CalledModel:
        return self._problem.called()

    def call(self, free: Floats) -> Floats:
        return self.formula.value(self.x.x, free) if self.formula else self._called(free)

    def costs(self, p: Floats, points: Indices) -> Floats:
        y, weights = self._y[points], self._weights[points]
        if self._loss.kind == POISSON:  # The half count keeps the mean of an empty point positive.
            residuals = self.project(p, points, y + HALF_COUNT, weights)
            residuals[residuals < -1 / weights] = math.nan
        else:
            residuals = self.project(p, points, y, weights)
        if self._loss.kind > POISSON:
            return abs(residuals).sum(axis=1)
        return np.einsum("dm,dm->d", residuals, residuals)

    def signal(self, free: Floats | None) -> Floats:
        model = np.median(self._y) if free is None else self.values(free)
        residuals = self._y - model
        if self._loss.kind == POISSON:
            return residuals / np.sqrt(model + HALF_COUNT)
        residuals *= self._weights
        is_robust = self._loss.kind > POISSON and free is not None
        return without_outliers(residuals) if is_robust else residuals

    def descend(self, start: Floats, most: int) -> Descent:
        summand, options, parameters = self._summand, self._problem.options, self.parameters
        if summand:
            under: UnderLoss = lambda _: TracedObjective(summand, self._points)  # noqa: E731
        else:  # One long step along a level direction could make an ODE too stiff to return.
            under, limits = self._problem.called_objective(self._jac), _LEASH * abs(start)
            limits[self.linear], limits[start == 0] = math.inf, math.inf
            lower, upper = np.clip(self.bounds.T, -limits, limits)
            parameters = parameters._replace(lower=lower, upper=upper)
        settings = FitSettings(options.method, options.maxfev)
        return Search(under, self._loss, parameters, settings).descent(start, most)

    def score(self, found: Descent) -> float:
        return self.misfit(found, self.x.size) + (0 if found.is_clear else DOUBT)

    def misfit(self, found: Descent, count: int) -> float:
        """Return the negative log-likelihood of a fit to so many points, of unknown variance."""
        cost = max(found.value, 0.0) + self._floor * count / self.x.size
        spare = max(count - len(self.start), 1)
        return spare / 2 * math.log(cost) + (DOUBT if self._is_alias(found.x) else 0)

    def is_explained(self, free: Floats, limit: float = LIKELY) -> bool:
        residuals, spare = self.signal(free), self.x.size - len(self.start)
        is_exact = spare > 0 and residuals @ residuals <= self._floor
        is_noise = is_exact or (
            spare >= FEWEST_SPARE * limit / LIKELY
            and self.x.is_white(residuals, limit, self.may_repeat)
        )
        return is_noise and not self._is_alias(free)

    def is_poor(self, free: Floats) -> bool:
        left, whole = self.signal(free), self.signal(None)
        return bool(left @ left > _POOR * (whole @ whole)) and not self.x.is_white(
            left, CERTAIN, self.may_repeat
        )

    def is_faint(self, free: Floats) -> bool:
        """Does this explain hardly more than a constant does?"""
        left, whole = self.signal(free), self.signal(None)
        return bool(whole @ whole < left @ left * (1 + _FAINT / self.x.size))

    def _is_alias(self, free: Floats) -> bool:
        if len(self._points.x) == 1 and self.may_repeat:
            with suppress(Exception):
                values = [self._at(self.x.x + t * self.x.spacing, free) for t in BETWEEN]
                return bool(turns_too_often(np.array(values)))
        return False

    def _at(self, rows: Floats, free: Floats) -> Floats:
        if self.formula:
            return self.formula.value(rows, free)
        x = rows[0] if self._points.is_vector else rows
        return np.array(self._problem.model(x, *self._called.arguments(free)), np.float64)


def _summand(problem: Problem, sample: Points, first: Fit | None) -> Summand | None:
    """Return the model's graph, if it has one."""
    if first and type(objective := first.search.objective) is TracedObjective:
        return objective.summand
    start, free = problem.parameters[:2]
    with suppress(Untraceable):
        traced = TracedModel(problem.model, sample, problem.parameters)
        traced.confirm(start, nearby=True)
        return Summand(traced.trace, start, free, problem.options.loss)
    return None


def _may_sample(problem: Problem, sample: Points) -> bool:
    """Is a model that is called worth sampling, and is each of its values that of one point?"""
    model, start = problem.model, problem.parameters.start
    with suppress(Exception):
        is_large = problem.points.count > SMALL and len(sample.x) > 0
        return is_large and is_pointwise(lambda x: model(x, *start), sample.model_x())
    return False
