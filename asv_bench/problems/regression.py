"""Seeded regressions for `minimize_sum`, with their exact minima and standard errors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit


def logistic(x: Any, a: Any, y: Any) -> tuple[float, Any]:
    z = a @ x
    e = np.exp(-np.abs(z))
    value = np.mean(np.log1p(e) + np.maximum(z, 0.0) - y * z)
    return value, (np.where(z > 0.0, 1.0, e) / (1.0 + e) - y) @ a / len(y)


def poisson(x: Any, a: Any, y: Any) -> tuple[float, Any]:
    z = a @ x
    with np.errstate(over="ignore", invalid="ignore"):
        mean = np.exp(z)
        return np.mean(mean - y * z), (mean - y) @ a / len(y)


def squares(x: Any, a: Any, y: Any) -> tuple[float, Any]:
    residual = a @ x - y
    return 0.5 * np.mean(residual**2), residual @ a / len(y)


class Family(NamedTuple):
    """A generalized linear model with its canonical link."""

    loss: Callable[..., tuple[float, Any]]
    mean: Callable[[Any], Any]
    variance: Callable[[Any], Any]
    draw: Callable[[np.random.Generator, Any], Any]


FAMILIES = {
    "logistic": Family(logistic, expit, lambda m: m * (1 - m), lambda r, m: r.random(len(m)) < m),
    "poisson": Family(poisson, np.exp, lambda m: m, lambda r, m: r.poisson(m)),
    "squares": Family(squares, lambda z: z, np.ones_like, lambda r, m: r.normal(m)),
}
DESIGNS = ("standard", "correlated", "badly scaled")


class Regression:
    """Predictors `a`, the first of them 1, and responses `y` drawn at the coefficients `truth`."""

    def __init__(self, family: str, a: Any, truth: Any, seed: int = 0) -> None:
        self.family, self.a, self.truth = FAMILIES[family], a, truth
        self.loss, self.x0 = self.family.loss, np.zeros(len(truth))
        rng = np.random.default_rng([seed, 1])
        self.y = self.family.draw(rng, self.family.mean(a @ truth)).astype(float)
        self.best, self.stderr = self._newton()

    def error(self, x: Any) -> float:
        """Return how many standard errors the worst coefficient is from the minimum."""
        return float(np.max(np.abs(x - self.best) / self.stderr))

    def _newton(self) -> tuple[Any, Any]:
        x = self.truth
        for _ in range(50):
            weights = self.family.variance(self.family.mean(self.a @ x))
            covariance = np.linalg.inv(self.a.T @ (weights[:, None] * self.a))
            step = covariance @ self.loss(x, self.a, self.y)[1] * len(self.y)
            x, stderr = x - step, np.sqrt(np.diag(covariance))
            if np.all(np.abs(step) < 1e-2 * stderr):
                return x, stderr
        raise ValueError("the regression has no minimum")


def make_design(design: str, rows: int, columns: int, seed: int = 0) -> tuple[Any, Any]:
    """Return predictors and coefficients. Badly scaled ones are correlated and off centre too."""
    rng = np.random.default_rng(seed)
    a, truth = rng.standard_normal((rows, columns)), rng.standard_normal(columns) / columns**0.5
    if design != "standard":
        a += 2.0 * a[:, :1]
        truth[1:] -= truth[1:].mean()
    if design == "badly scaled":
        units = 10.0 ** rng.uniform(-3.0, 3.0, columns)
        units[0] = 1.0
        a += 3.0
        a *= units
        truth /= units
    a[:, 0] = 1.0
    return a, truth
