"""Objectives that answer differently each time, each with its exact mean.

They are compiled, since a comparison takes millions of evaluations, and draw from Numba's
generator, which `start` seeds.
"""

# ruff: noqa: NPY002
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.optimize
from numba import njit


class Noisy(NamedTuple):
    #: One draw of the value and the gradient at x, given `args`.
    draw: Callable[..., tuple[float, np.ndarray]]
    args: tuple[object, ...]
    mean: Callable[[np.ndarray], float]
    #: A start for each seed, in turn.
    starts: np.ndarray
    #: The least mean, or where there are many minima, a function for the one below a point.
    least: float | Callable[[np.ndarray], float]
    #: The same with no true gradient, if that is much cheaper.
    draw_value: Callable[..., tuple[float, np.ndarray]] | None = None

    def evaluate(self, x: np.ndarray, gradient: bool) -> float | tuple[float, np.ndarray]:
        if gradient:
            return self.draw(x, *self.args)
        return (self.draw_value or self.draw)(x, *self.args)[0]

    def start(self, number: int) -> np.ndarray:
        """Seed the noise, and return that seed's start."""
        _seed(number)
        return self.starts[number % len(self.starts)].copy()

    def error(self, x: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            least = self.least(x) if callable(self.least) else self.least
            return float(np.nan_to_num(self.mean(x) - least, nan=1e100, posinf=1e100))


@njit(cache=True)
def _seed(number):
    np.random.seed(number)


def _descend(mean: Callable[[np.ndarray], float], x: np.ndarray) -> float:
    return scipy.optimize.minimize(mean, x, jac="3-point", tol=1e-9).fun


@njit(cache=True)
def _negative_elbo(p, design, units):
    n = len(units)
    spread = np.random.standard_normal(n) * np.exp(p[n:])
    b = p[:n] + spread
    margins, prior = design @ b, b * units / 10
    tails = np.exp(-np.abs(margins))
    slope = prior * units / 10 - (np.where(margins > 0, tails, 1.0) / (1 + tails)) @ design
    loss = np.log(np.prod(1 + tails)) - np.minimum(margins, 0).sum()
    return loss + prior @ prior / 2 - p[n:].sum(), np.concatenate((slope, slope * spread - 1))


def _variational(raw: bool) -> Noisy:
    """Mean-field inference for a logistic regression on seven correlated predictors."""
    rng, n = np.random.default_rng(0), 8
    scaled = 0.7 * rng.normal(size=(150, 1)) + 0.7 * rng.normal(size=(150, n))
    scaled[:, 0] = 1
    signs = np.sign(scaled @ rng.normal(0, 0.7, n) + rng.logistic(size=150))
    units = np.r_[1, np.geomspace(0.01, 100, n - 1)] if raw else np.ones(n)
    design = signs[:, None] * units * (scaled + np.r_[0, [4.0 * raw] * (n - 1)])
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)

    def mean(p):
        variances = np.exp(2 * p[n:])
        margins = design @ p[:n] + np.outer(nodes, np.sqrt(design**2 @ variances))
        loss = weights @ np.logaddexp(0, -margins).sum(axis=1) / weights.sum()
        return loss + (p[:n] ** 2 + variances) @ units**2 / 200 - p[n:].sum()

    near = np.r_[np.zeros(n), -np.log(20 * units)]
    return Noisy(_negative_elbo, (design, units), mean, np.zeros((1, 2 * n)), _descend(mean, near))


@njit(cache=True)
def _energy(cos, sin, shots):
    """Run three layers of Y rotations and CNOTs, and measure an Ising chain of four spins."""
    state = np.zeros(16)
    state[0] = 1.0
    for gate in range(12):
        bit = 1 << gate % 4
        for i in range(16):
            if not i & bit:
                a, b = state[i], state[i | bit]
                state[i], state[i | bit] = (
                    cos[gate] * a - sin[gate] * b,
                    sin[gate] * a + cos[gate] * b,
                )
        if gate in (3, 7):
            for control in (1, 2, 4):
                for i in range(16):
                    if i & control and i & 2 * control:
                        state[i], state[i ^ 2 * control] = state[i ^ 2 * control], state[i]
    zz = zz_square = x = x_square = 0.0
    for i in range(16):
        walls = i ^ i >> 1
        bonds = 3 - 2 * ((walls & 1) + (walls >> 1 & 1) + (walls >> 2 & 1))
        flipped = state[i ^ 1] + state[i ^ 2] + state[i ^ 4] + state[i ^ 8]
        zz, zz_square = zz + bonds * state[i] ** 2, zz_square + (bonds * state[i]) ** 2
        x, x_square = x + flipped * state[i], x_square + flipped**2
    variance = max(zz_square - zz**2 + x_square - x**2, 0.0)
    return -zz - x + np.sqrt(variance / shots) * np.random.standard_normal()


@njit(cache=True)
def _shifted_energies(angles, shots):
    cos, sin, gradient = np.cos(angles / 2), np.sin(angles / 2), np.zeros(12)
    for k in range(12):  # The parameter-shift rule.
        c, s = cos[k], sin[k]
        for side in (1, -1):
            cos[k], sin[k] = (c - side * s) / np.sqrt(2), (s + side * c) / np.sqrt(2)
            gradient[k] += side * _energy(cos, sin, shots) / 2
        cos[k], sin[k] = c, s
    return _energy(cos, sin, shots), gradient


@njit(cache=True)
def _one_energy(angles, shots):
    return _energy(np.cos(angles / 2), np.sin(angles / 2), shots), angles


def _circuit() -> Noisy:
    """A variational quantum eigensolver of 12 angles, with 1,000 shots in each basis."""

    def mean(angles):
        return _energy(np.cos(angles / 2), np.sin(angles / 2), np.inf)

    def least(angles):
        return scipy.optimize.minimize(_shifted_energies, angles, np.inf, jac=True, tol=1e-8).fun

    starts = np.random.default_rng(0).uniform(-1, 1, (20, 12))
    return Noisy(_shifted_energies, (1000.0,), mean, starts, least, _one_energy)


@njit(cache=True)
def _moment_distance(p, target, draws):
    moments, slopes = -target, np.zeros((4, 4))
    for _ in range(draws):
        e = np.random.standard_normal(5)
        first = p[0] + p[1] * e[0] + p[2] * e[1] + p[3] * e[2]
        moments[0] += first / draws
        for j in range(4):
            slopes[0, j] += e[j - 1] if j else 1.0
        for lag in range(3):
            y = p[0] + p[1] * e[lag] + p[2] * e[lag + 1] + p[3] * e[lag + 2]
            moments[lag + 1] += first * y / draws
            for j in range(4):
                slopes[lag + 1, j] += y * e[j - 1] + first * e[lag + j - 1] if j else y + first
    return moments @ moments, 2 * moments @ slopes / draws


def _moments() -> Noisy:
    """Match the mean and three lagged products of a moving average. The start is a saddle."""
    truth, draws = np.array([0.5, 1.0, 0.6, -0.3]), 50

    def exact(p):
        lags, level = np.correlate(p[1:], p[1:], "full")[2:], p[0] ** 2
        variance = lags[0] + np.sum(lags[0] ** 2 + lags**2 + 2 * level * (lags[0] + lags))
        return np.r_[p[0], level + lags], variance / draws

    def mean(p):
        moments, variance = exact(p)
        return np.sum((moments - exact(truth)[0]) ** 2) + variance

    args = exact(truth)[0], draws
    return Noisy(_moment_distance, args, mean, np.zeros((1, 4)), _descend(mean, truth))


@njit(cache=True)
def _pattern_misfit(x, probe, dft, corners, amplitudes, k):
    image, gradient = x.view(np.complex128).reshape(16, 16), np.zeros((16, 16), np.complex128)
    i, j = corners[k]
    wave = dft @ (probe * image[i : i + 8, j : j + 8]) @ dft
    size = np.sqrt(wave.real**2 + wave.imag**2 + 1e-3)
    back = dft.conj() @ (wave * (1 - amplitudes[k] / size)) @ dft.conj()
    gradient[i : i + 8, j : j + 8] = 2 * probe.conj() * back
    return np.sum((size - amplitudes[k]) ** 2), gradient.reshape(-1).view(np.float64)


@njit(cache=True)
def _one_pattern(x, probe, dft, corners, amplitudes):
    return _pattern_misfit(x, probe, dft, corners, amplitudes, np.random.randint(len(corners)))


def _ptychography() -> Noisy:
    """Recover 16 by 16 complex pixels from 25 patterns of counts, of which a draw reads one."""
    rng, (u, v) = np.random.default_rng(0), np.mgrid[-3.5:4, -3.5:4]
    probe = 10 * np.exp(-(u * u + v * v) * (1 / 18 - 0.3j))
    truth = rng.uniform(0.6, 1, (16, 16)) * np.exp(1j * rng.uniform(-0.8, 0.8, (16, 16)))
    dft, corners = np.fft.fft(np.eye(8), norm="ortho"), 2 * np.mgrid[:5, :5].reshape(2, -1).T.copy()
    waves = np.array([dft @ (probe * truth[i : i + 8, j : j + 8]) @ dft for i, j in corners])
    args = probe, dft, corners, np.sqrt(rng.poisson(abs(waves) ** 2))

    def whole(x):
        values, gradients = zip(*(_pattern_misfit(x, *args, k) for k in range(25)), strict=True)
        return np.mean(values), np.mean(gradients, axis=0)

    call = {"jac": True, "method": "L-BFGS-B", "tol": 0}
    best = scipy.optimize.minimize(whole, truth.ravel().view(float), **call)
    return Noisy(_one_pattern, args, lambda x: whole(x)[0], np.tile([1.0, 0.0], (1, 256)), best.fun)


@njit(cache=True)
def _rosenbrock(x, noise):
    valley, gradient = x[1:] - x[:-1] ** 2, noise * np.random.standard_normal(len(x))
    gradient[:-1] += 2 * (x[:-1] - 1) - 400 * x[:-1] * valley
    gradient[1:] += 200 * valley
    value = np.sum(100 * valley**2 + (1 - x[:-1]) ** 2)
    return value + 0.1 * noise * np.random.standard_normal(), gradient


def _valley() -> Noisy:
    """Rosenbrock's function of four variables, with noise added."""
    return Noisy(_rosenbrock, (0.1,), scipy.optimize.rosen, np.zeros((1, 4)), 0.0)


@njit(cache=True)
def _softmax_loss(x, features, labels):
    weights = x.reshape(-1, 4)
    odds = np.exp(features @ weights)
    shares = odds / odds.sum(axis=1).reshape(-1, 1)
    loss = -np.sum(labels * np.log(shares + 1e-300)) / len(labels) + 5e-4 * x @ x
    return loss, (features.T @ (shares - labels)).ravel() / len(labels) + 1e-3 * x


@njit(cache=True)
def _softmax_batch(x, features, labels):
    rows = np.random.randint(0, len(labels), 16)
    return _softmax_loss(x, features[rows], labels[rows])


def _softmax() -> Noisy:
    """Tell four classes from 12 features that are correlated and not centred, 16 rows a draw."""
    rng = np.random.default_rng(0)
    features = 1 + np.cumsum(rng.normal(size=(2000, 12)), axis=1) / 3
    scores = features @ rng.normal(0, 0.7, (12, 4)) + rng.gumbel(size=(2000, 4))
    args = features, np.eye(4)[scores.argmax(axis=1)]
    best = scipy.optimize.minimize(_softmax_loss, np.zeros(48), args, jac=True, tol=1e-9)
    return Noisy(
        _softmax_batch, args, lambda x: _softmax_loss(x, *args)[0], np.zeros((1, 48)), best.fun
    )


@njit(cache=True)
def _shortfall(stock, demand, prices):
    cost, slope = stock.sum(), np.ones(len(stock))
    for _ in range(20):
        wanted = demand * np.random.standard_exponential(len(stock))
        cost -= prices @ np.minimum(wanted, stock) / 20
        slope -= prices * (wanted > stock) / 20
    return cost, slope


def _inventory() -> Noisy:
    """Choose the stock of six goods by simulating 20 days of demand, which has kinks."""
    demand, prices = np.geomspace(5, 200, 6), np.array([2.0, 5, 3, 8, 1.5, 4])

    def mean(stock):
        return stock.sum() - prices @ np.where(
            stock > 0, -demand * np.expm1(-stock / demand), stock
        )

    best = mean(demand * np.log(prices))
    return Noisy(_shortfall, (demand, prices), mean, np.full((1, 6), 10.0), best)


#: These played no part in choosing the method or its constants.
FURTHER = {"softmax": cache(_softmax), "inventory": cache(_inventory)}
PROBLEMS = {
    "valley": cache(_valley),
    "inference, scaled": cache(partial(_variational, False)),
    "inference, raw": cache(partial(_variational, True)),
    "circuit": cache(_circuit),
    "moments": cache(_moments),
    "ptychography": cache(_ptychography),
}
