"""Constrained problems as their users write them, each as the arguments of `minimize`."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint

Arguments = dict[str, Any]
_INVESTED = {"type": "eq", "fun": lambda w: np.sum(w) - 1}


def _market(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean returns and their covariance, from three factors."""
    rng = np.random.default_rng(size)
    loadings = rng.normal(0, 0.1, (size, 3)) + np.array([0.15, 0, 0])
    return rng.uniform(0.03, 0.15, size), loadings @ loadings.T + np.diag(
        rng.uniform(0.01, 0.05, size)
    )


def _long_only(fun, size: int, *others) -> Arguments:
    constraints = [_INVESTED, *others]
    return dict(fun=fun, x0=np.ones(size) / size, bounds=[(0, 1)] * size, constraints=constraints)


def least_variance(size: int) -> Arguments:
    mean, cov = _market(size)
    target = np.quantile(mean, 0.7)
    return _long_only(
        lambda w: w @ cov @ w, size, {"type": "ineq", "fun": lambda w: w @ mean - target}
    )


def sharpe_ratio(size: int) -> Arguments:
    mean, cov = _market(size)
    return _long_only(lambda w: -(w @ mean - 0.02) / np.sqrt(w @ cov @ w), size)


def risk_parity(size: int) -> Arguments:
    _, cov = _market(size)

    def imbalance(w):
        risks = w * (cov @ w)
        return np.sum((risks / risks.sum() - 1 / size) ** 2)

    return _long_only(imbalance, size)


def diet(size: int) -> Arguments:
    rng = np.random.default_rng(size)
    units = np.array([[500], [30], [20], [0.3], [0.01], [60]])
    nutrients, prices = units * rng.uniform(0, 1, (6, size)) ** 2, rng.uniform(0.5, 3, size)
    needs = [
        {"type": "ineq", "fun": lambda x, row, need: row @ x - need, "args": (row, 4 * row.mean())}
        for row in nutrients
    ]
    return dict(
        fun=lambda x: prices @ x, x0=np.ones(size), bounds=[(0, 10)] * size, constraints=needs
    )


def hanging_chain(size: int) -> Arguments:
    joints = size // 2

    def links(z):
        x, y = np.r_[0, z[:joints], 1], np.r_[0, z[joints:], 0]
        return np.diff(x) ** 2 + np.diff(y) ** 2 - (1.5 / (joints + 1)) ** 2

    t = np.linspace(0, 1, joints + 2)[1:-1]
    rigid = {"type": "eq", "fun": links}
    return dict(fun=lambda z: np.sum(z[joints:]), x0=np.r_[t, t * (t - 1)], constraints=rigid)


def enclosing_ball(size: int) -> Arguments:
    points = np.random.default_rng(size).normal(size=(40, size - 1))
    inside = {"type": "ineq", "fun": lambda z: z[-1] - np.linalg.norm(points - z[:-1], axis=1)}
    return dict(fun=lambda z: z[-1], x0=np.ones(size), constraints=inside)


def circle_packing(size: int) -> Arguments:
    """Spread points in a square. The last variable is the least squared distance."""
    count = (size - 1) // 2
    i, j = np.transpose([*combinations(range(count), 2)])

    def gaps(z):
        points = z[:-1].reshape(-1, 2)
        return np.sum((points[i] - points[j]) ** 2, axis=1) - z[-1]

    x0 = np.r_[np.random.default_rng(size).uniform(0, 1, 2 * count), 0]
    apart = {"type": "ineq", "fun": gaps}
    return dict(fun=lambda z: -z[-1], x0=x0, bounds=[(0, 1)] * len(x0), constraints=apart)


def greatest_entropy(size: int) -> Arguments:
    t = np.linspace(-1, 1, size)
    moments = LinearConstraint([t**0, t, t**2], [1, 0.2, 0.25], [1, 0.2, 0.25])
    bounds = [(1e-12, 1)] * size
    return dict(
        fun=lambda p: np.sum(p * np.log(p)),
        x0=np.ones(size) / size,
        bounds=bounds,
        constraints=moments,
    )


def smoothing(size: int) -> Arguments:
    """The smoothest signal within a distance of the data, with the same sum. It has no bounds."""
    rng = np.random.default_rng(size)
    y = np.sin(np.linspace(0, 9, size)) + rng.normal(0, 0.3, size)
    near = NonlinearConstraint(lambda x: np.sum((x - y) ** 2), -np.inf, 0.07 * size)
    level = LinearConstraint(np.ones(size), y.sum(), y.sum())
    return dict(fun=lambda x: np.sum(np.diff(x) ** 2), x0=y.copy(), constraints=[near, level])


def nearest_on_sphere(size: int) -> Arguments:
    rng = np.random.default_rng(size)
    weights, target = rng.uniform(1, 10, size), rng.normal(size=size)
    constraints = [
        {"type": "eq", "fun": lambda x: x @ x - size / 4},
        {"type": "ineq", "fun": lambda x: np.sum(x) - size / 10},
    ]
    return dict(
        fun=lambda x: np.sum(weights * (x - target) ** 2), x0=np.ones(size), constraints=constraints
    )


SMALL = (
    *(least_variance, sharpe_ratio, risk_parity, diet),
    *(hanging_chain, enclosing_ball, circle_packing),
)
LARGE = least_variance, greatest_entropy, smoothing, nearest_on_sphere
