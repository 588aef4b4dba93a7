"""The evolution strategy CMA-ES, with the constants of Hansen's tutorial and its active update.

Each generation is drawn from a normal distribution, which then moves towards the better half and
takes its shape. Only the order of the values is used, so steps, kinks and penalties do not matter.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.direct.values import Values

_NARROWEST = 1e-14  # Of x, which cannot resolve a narrower distribution.
_RESERVE = 40  # Evaluations for each variable that a limit must leave for the poll.


class Distribution:
    """``mean + sigma * root @ z`` for standard normal z, and how it adapts."""

    def __init__(self, n: int, sigma: float) -> None:
        self.mean, self.sigma = np.zeros(n), sigma
        self.covariance, self.root = np.eye(n), np.eye(n)
        self.sigma_path, self.path = np.zeros(n), np.zeros(n)
        #: Four more than usual, as a few variables with small steps have many local minima.
        self.population = 8 + int(3.0 * math.log(n))
        self.parents = self.population // 2
        self.weights = np.log(0.5 * (self.population + 1) / np.arange(1, self.population + 1))
        better, worse = np.split(self.weights, [self.parents])
        self.mass = mass = better.sum() ** 2 / (better @ better)
        self.c_sigma = (mass + 2.0) / (n + mass + 5.0)
        self.c_path = (4.0 + mass / n) / (n + 4.0 + 2.0 * mass / n)
        self.c_one = 2.0 / ((n + 1.3) ** 2 + mass)
        self.c_mu = min(1.0 - self.c_one, 2.0 * (mass - 1.75 + 1.0 / mass) / ((n + 2) ** 2 + mass))
        negative = min(
            1.0 + self.c_one / self.c_mu,
            1.0 + 2.0 * worse.sum() ** 2 / (worse @ worse) / (mass + 2.0),
            (1.0 - self.c_one - self.c_mu) / (n * self.c_mu),
        )
        better /= better.sum()
        worse *= negative / -worse.sum()

    def adapt(self, z: FloatArray) -> None:
        """Take a generation's standard normal draws, from best to worst."""
        n, weights = self.mean.size, self.weights
        y, shift = z @ self.root, weights[: self.parents] @ z[: self.parents]
        self.mean += self.sigma * shift @ self.root
        self.sigma_path = self._cumulate(self.sigma_path, shift, self.c_sigma)
        self.path = self._cumulate(self.path, shift @ self.root, self.c_path)
        # So scaled, the negative weights keep the covariance positive.
        scaled = np.where(weights < 0.0, weights * n / (z * z).sum(axis=1), weights)
        self.covariance *= 1.0 - self.c_one - self.c_mu * weights.sum()
        self.covariance += self.c_one * np.outer(self.path, self.path)
        self.covariance += self.c_mu * (y.T * scaled) @ y
        variances, axes = np.linalg.eigh(self.covariance)
        self.root = axes * np.sqrt(variances.clip(0.0)) @ axes.T
        expected = math.sqrt(n) * (1.0 - 1.0 / (4 * n) + 1.0 / (21 * n * n))
        excess = math.sqrt(self.sigma_path @ self.sigma_path) / expected - 1.0
        self.sigma *= math.exp(min(excess * self.c_sigma / (1.0 + self.c_sigma), 1.0))

    def _cumulate(self, path: FloatArray, step: FloatArray, rate: float) -> FloatArray:
        return (1.0 - rate) * path + math.sqrt(rate * (2.0 - rate) * self.mass) * step


def evolve(
    values: Values, sigma: float, rng: np.random.Generator, held: Sequence[int] = ()
) -> float:
    """Search around the best point, at first within `sigma` of each variable's length.

    Return the value that the generations settled on, or infinity if they did not.
    """
    origin, lengths = values.x.copy(), values.lengths()
    free = lengths > 0.0
    free[list(held)] = False
    if not free.any():
        return values.best
    lengths, n = lengths[free], int(free.sum())
    lower, upper = ((bound - origin)[free] / lengths for bound in (values.lower, values.upper))
    own, patience, leaders = Distribution(n, sigma), 3 + n // 2, []
    points = np.tile(origin, (own.population, 1))
    for _ in range(100 + 50 * n):
        if values.evaluations_left < own.population + _RESERVE * n:
            return values.best
        z = rng.standard_normal((own.population, n))
        draws = own.mean + own.sigma * z @ own.root
        points[:, free] = origin[free] + lengths * draws
        found = np.array([values.at(point) for point in points])
        values.end_iteration()
        # Ties go to the nearer: to the bounds, and to the mean among points under one penalty.
        outside = ((draws - draws.clip(lower, upper)) ** 2).sum(axis=1)
        is_penalised = (found == found.max()) & (found > values.best)
        order = np.lexsort((np.where(is_penalised, (z * z).sum(axis=1), outside), found))
        own.adapt(z[order])
        own.mean = own.mean.clip(lower, upper)

        leaders.append(found.min())
        recent, spread = leaders[-patience:], np.ptp(points, axis=0)[free]
        highest = max(*recent, found[order[own.parents - 1]])
        agree = len(recent) == patience and highest <= min(recent) + values.tolerance < math.inf
        if agree and (highest == min(recent) or spread.max() <= values.xatol):
            return float(min(recent))
        if own.sigma * math.sqrt(own.covariance.trace()) < _NARROWEST:
            break
    return values.best if values.is_zero else math.inf
