"""How well a curve fits: chi-square, R-squared, and the information criteria."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from fastada.fitting.data.chunked import Chunked, add_up
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.losses import LINEAR, POISSON
from fastada.fitting.objectives.stored import whitened
from fastada.fitting.problem import Problem


class Goodness(NamedTuple):
    """For counts, the sums of squares are deviances."""

    chi2: float
    about_mean: float  # The chi-square of the best constant.
    log_likelihood: float | None

    @property
    def r_squared(self) -> float:
        return 1 - self.chi2 / self.about_mean if self.about_mean > 0 else math.nan


def criteria(log_likelihood: float | None, rank: int, points: int) -> dict[str, float | None]:
    """Return Akaike's and Schwarz's criteria."""
    if log_likelihood is None:
        return {"aic": None, "bic": None}
    return {"aic": 2 * (rank - log_likelihood), "bic": rank * math.log(points) - 2 * log_likelihood}


def goodness(problem: Problem, cost: float, residuals: Any, parts: int) -> Goodness:
    """`parts` is 2 for complex data, whose halves have a mean each."""
    count, kind = problem.points.count, problem.options.loss.kind
    if kind == POISSON:
        total, entropy, factorials = add_up(_points_of(problem), _of_counts)
        about_mean = 2 * float(entropy - xlogy(total, total / count))
        return Goodness(2 * cost, about_mean, entropy - total - factorials - cost)
    chi2 = float(residuals.dot(residuals))
    about_mean, log_sigmas = _spread(problem, parts)
    if kind != LINEAR:
        return Goodness(chi2, about_mean, None)
    # Without `absolute_sigma`, the likelihood is at its maximum over a factor on sigma too.
    misfit = chi2 if problem.is_absolute else count * (1 + float(np.log(chi2 / count)))
    return Goodness(chi2, about_mean, -(misfit + count * math.log(2 * math.pi)) / 2 - log_sigmas)


def _spread(problem: Problem, parts: int) -> tuple[float, float]:
    """Return the chi-square of the best constant, and the sum of the logarithms of sigma."""
    if isinstance(_points_of(problem), Points) and (factor := problem.data.factor) is not None:
        y = problem.data.points.cleaned().y
        y, ones = whitened(factor, np.array([y - y.mean(), np.ones(len(y))]))
        return float(y @ y - (y @ ones) ** 2 / (ones @ ones)), float(
            np.log(factor.diagonal()).sum()
        )
    if parts == 2:
        points = problem.data.points.cleaned()
        halves = points.take(np.s_[: points.size // 2]), points.take(np.s_[points.size // 2 :])
        real, imaginary = map(_about_mean, halves)
        return real[0] + imaginary[0], real[1] + imaginary[1]
    return _about_mean(_points_of(problem))


def _about_mean(points: Points | Chunked) -> tuple[float, float]:
    weight, total, log_sigmas = add_up(points, _moments)
    return add_up(points, partial(_squares, total / weight))[0], log_sigmas


def _points_of(problem: Problem) -> Points | Chunked:
    points = problem.points
    return points if isinstance(points, Points | Chunked) else problem.data.points


def _moments(points: Points) -> Floats:
    sigma, repeats = points.sigma, points.size / len(points.sigma)
    weights, logs = sigma**-2, np.log(sigma[sigma < math.inf])
    return np.array([repeats * weights.sum(), (weights * points.y).sum(), repeats * logs.sum()])


def _squares(mean: float, points: Points) -> Floats:
    deviations = (points.y - mean) / points.sigma
    return np.array([deviations @ deviations])


def _of_counts(points: Points) -> Floats:
    y = points.y
    return np.array([y.sum(), xlogy(y, y).sum(), gammaln(y + 1).sum()])
