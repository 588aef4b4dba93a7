"""Objectives with no gradient, written as people write them for SciPy.

Their mix of loops, branches, pandas, logging and foreign code follows a model-labelled sample of
public calls of `scipy.optimize.minimize`.
"""

import io
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy import cos, exp, pi, sqrt
from scipy import integrate, linalg, ndimage, sparse, special, stats
from scipy.optimize import brentq, rosen


class Case(NamedTuple):
    fun: Callable[..., Any]
    x0: Any
    args: tuple[Any, ...] = ()
    bounds: Any = None


#: Each makes its case from a generator. The foreign ones call compiled solvers, or are steps.
CASES: dict[str, Callable[[np.random.Generator], Case]] = {}
FOREIGN: dict[str, Callable[[np.random.Generator], Case]] = {}
LARGE: dict[str, Callable[[np.random.Generator], Case]] = {}


def _among(cases):
    return lambda make: cases.setdefault(make.__name__.replace("_", " "), make)


case, foreign, large = _among(CASES), _among(FOREIGN), _among(LARGE)


@case
def rosenbrock(rng):
    return Case(rosen, [1.3, 0.7, 0.8, 1.9, 1.2])


@case
def himmelblau(rng):
    def f(p):
        x, y = p
        return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2

    return Case(f, [0.0, 0.0])


@case
def decay_chi_square(rng):
    t = np.linspace(0, 5, 80)
    y = 3 * np.exp(-0.8 * t) + 0.4 + rng.normal(0, 0.05, 80)

    def chi2(p, t, y, sigma):
        return np.sum(((y - p[0] * np.exp(-p[1] * t) - p[2]) / sigma) ** 2)

    return Case(chi2, [1.0, 1.0, 0.0], (t, y, 0.05))


@case
def normal_likelihood(rng):
    data = rng.normal(3, 2, 400)

    def nll(params):
        mu, sigma = params
        if sigma <= 0:
            return 1e10
        return -np.sum(stats.norm.logpdf(data, loc=mu, scale=sigma))

    return Case(nll, [0.0, 1.0])


@case
def logistic_regression(rng):
    X = rng.normal(size=(300, 12))
    y = (rng.random(300) < special.expit(X @ rng.normal(0, 0.6, 12))).astype(int)

    def cost(theta, X, y):
        h = 1 / (1 + np.exp(-X.dot(theta)))
        return float(-np.mean(y * np.log(h + 1e-12) + (1 - y) * np.log(1 - h + 1e-12)))

    return Case(cost, np.zeros(12), (X, y))


@case
def softmax_regression(rng):
    X, labels = rng.normal(size=(200, 6)), rng.integers(0, 4, 200)
    X[:, :4] += np.eye(4)[labels]

    def loss(w):
        scores = X @ w.reshape(6, 4)
        picked = scores[np.arange(len(labels)), labels]
        return np.sum(special.logsumexp(scores, axis=1) - picked) + 0.5 * w @ w

    return Case(loss, np.zeros(24))


@case
def garch(rng):
    returns, variance = np.empty(250), 1.0
    for t in range(250):
        returns[t] = math.sqrt(variance) * rng.normal()
        variance = 0.1 + 0.2 * returns[t] ** 2 + 0.7 * variance

    def nll(params):
        omega, alpha, beta = params
        h = np.zeros(len(returns))
        h[0] = np.var(returns)
        for t in range(1, len(returns)):
            h[t] = omega + alpha * returns[t - 1] ** 2 + beta * h[t - 1]
        return 0.5 * np.sum(np.log(h) + returns**2 / h)

    return Case(nll, [0.2, 0.1, 0.6], bounds=[(1e-6, None), (0, 1), (0, 1)])


@case
def exponential_smoothing(rng):
    series = list(np.cumsum(rng.normal(0.2, 1, 60)) + rng.normal(0, 1, 60))

    def sse(params):
        alpha, beta = float(params[0]), float(params[1])
        level, trend, errors = series[0], 0.0, []
        for value in series[1:]:
            errors.append((value - level - trend) ** 2)
            previous, level = level, alpha * value + (1 - alpha) * (level + trend)
            trend = beta * (level - previous) + (1 - beta) * trend
        return sum(errors)

    return Case(sse, [0.5, 0.1], bounds=[(0, 1), (0, 1)])


@case
def sharpe_ratio(rng):
    returns = pd.DataFrame(rng.normal(1e-3, 0.01, (250, 8)), columns=list("abcdefgh"))

    def negative_sharpe(weights, returns):
        gain = np.sum(returns.mean() * weights) * 252
        risk = np.sqrt(np.dot(weights.T, np.dot(returns.cov() * 252, weights)))
        return -gain / risk + (weights.sum() - 1) ** 2

    return Case(negative_sharpe, np.full(8, 1 / 8), (returns,), [(0, 1)] * 8)


@case
def risk_parity(rng):
    factors = rng.normal(size=(10, 30))
    cov = factors @ factors.T / 30 + 0.3

    def spread(w):
        shares = w * (cov @ w) / (w @ cov @ w)
        return np.sum((shares[:, None] - shares[None, :]) ** 2) + (np.sum(w) - 1) ** 2

    return Case(spread, np.full(10, 0.1), bounds=[(0.001, 1)] * 10)


@case
def tracking_error(rng):
    prices = pd.DataFrame(rng.normal(0, 1, (120, 6)))
    index = prices @ rng.dirichlet(np.ones(6)) + rng.normal(0, 0.1, 120)
    return Case(lambda w: (prices.dot(w) - index).std(), np.zeros(6))


@case
def football_strengths(rng):
    skill = rng.normal(0, 0.3, 10)
    games = [(i, j) for i in range(10) for j in range(10) if i != j]
    goals = [
        rng.poisson(np.exp([0.3 + skill[i] - skill[j], skill[j] - skill[i]])) for i, j in games
    ]
    matches = [(i, j, int(a), int(b)) for (i, j), (a, b) in zip(games, goals, strict=True)]

    def nll(p):
        total = 0.0
        for home, away, scored, conceded in matches:
            rate = math.exp(p[20] + p[home] - p[10 + away])
            other = math.exp(p[away] - p[10 + home])
            total += rate - scored * math.log(rate) + other - conceded * math.log(other)
        return total + 0.1 * np.sum(p**2)

    return Case(nll, np.zeros(21))


@case
def bradley_terry(rng):
    skill, pairs = rng.normal(size=30), rng.integers(0, 30, (600, 2))
    won = rng.random(600) < special.expit(skill[pairs[:, 0]] - skill[pairs[:, 1]])
    winners, losers = np.where(won, pairs.T, pairs.T[::-1])
    return Case(
        lambda s: np.logaddexp(0, s[losers] - s[winners]).sum() + 0.01 * s @ s, np.zeros(30)
    )


@case
def trilateration(rng):
    beacons = rng.uniform(0, 10, (6, 2)).tolist()
    ranges = [math.dist(b, (4, 5)) + rng.normal(0, 0.1) for b in beacons]

    def error(position):
        total = 0
        for (bx, by), measured in zip(beacons, ranges, strict=True):
            total += (math.sqrt((position[0] - bx) ** 2 + (position[1] - by) ** 2) - measured) ** 2
        return total / len(ranges)

    return Case(error, [1.0, 1.0])


@case
def inverse_kinematics(rng):
    def link(angle, length):
        c, s = np.cos(angle), np.sin(angle)
        return np.array([[c, -s, length * c], [s, c, length * s], [0, 0, 1]])

    def miss(angles, target):
        pose = np.eye(3)
        for angle, length in zip(angles, [1.0, 0.8, 0.6, 0.4], strict=True):
            pose = pose @ link(angle, length)
        return np.linalg.norm(pose[:2, 2] - target) ** 2 + 0.01 * np.sum(angles**2)

    return Case(miss, np.full(4, 0.1), (np.array([1.2, 1.5]),))


@case
def lennard_jones(rng):
    def energy(flat):
        atoms, total = flat.reshape(-1, 3), 0.0
        for i in range(len(atoms)):
            for j in range(i + 1, len(atoms)):
                r = np.linalg.norm(atoms[i] - atoms[j])
                total += 4 * (r**-12 - r**-6)
        return total

    corners = np.vstack([np.eye(3), -np.eye(3)]) * 0.85
    return Case(energy, (corners + rng.normal(0, 0.05, (6, 3))).ravel())


@case
def stress_layout(rng):
    truth = rng.normal(size=(15, 2))
    wanted = np.linalg.norm(truth[:, None] - truth, axis=-1) + rng.uniform(0, 0.1, (15, 15))
    upper = np.triu_indices(15, 1)

    def stress(flat):
        points = flat.reshape(15, 2)
        distances = np.sqrt(((points[:, None, :] - points[None, :, :]) ** 2).sum(-1))
        return np.sum((distances[upper] - wanted[upper]) ** 2)

    return Case(stress, (truth + rng.normal(0, 0.3, (15, 2))).ravel())


@case
def gaussian_process(rng):
    x = np.sort(rng.uniform(0, 10, 40))
    y = np.sin(x) + rng.normal(0, 0.2, 40)

    def nll(theta):
        length, height, noise = np.exp(theta)
        K = height * np.exp(-0.5 * np.subtract.outer(x, x) ** 2 / length**2) + noise * np.eye(40)
        try:
            L = linalg.cholesky(K, lower=True)
        except np.linalg.LinAlgError:
            return np.inf
        return 0.5 * y @ linalg.cho_solve((L, True), y) + np.log(np.diag(L)).sum()

    return Case(nll, np.zeros(3))


@case
def factor_analysis(rng):
    S = np.cov(rng.normal(size=(6, 1)) * rng.normal(size=300) + rng.normal(size=(6, 300)))

    def discrepancy(p):
        sigma = np.outer(p[:6], p[:6]) + np.diag(np.exp(p[6:]))
        return np.linalg.slogdet(sigma)[1] + np.trace(np.linalg.solve(sigma, S))

    return Case(discrepancy, np.r_[np.full(6, 0.5), np.zeros(6)])


@case
def yield_curve(rng):
    t = np.array([0.25, 0.5, 1, 2, 3, 5, 7, 10, 20, 30])
    y = 4 - 2 * (1 - np.exp(-t / 2)) / (t / 2) + rng.normal(0, 0.02, 10)

    def error(tau):
        slope = (1 - np.exp(-t / tau[0])) / (t / tau[0])
        A = np.column_stack([np.ones(10), slope, slope - np.exp(-t / tau[0])])
        return np.sum((A @ np.linalg.lstsq(A, y, rcond=None)[0] - y) ** 2)

    return Case(error, [1.0], bounds=[(0.1, 10)])


@case
def predictive_control(rng):
    def cost(u, state):
        x, y, heading, speed = state
        total = 0.0
        for k in range(10):
            pedal, steering = u[2 * k], u[2 * k + 1]
            x += speed * math.cos(heading) * 0.2
            y += speed * math.sin(heading) * 0.2
            heading += speed * math.tan(steering) / 2.5 * 0.2
            speed += pedal * 0.2
            total += (x - 5) ** 2 + (y - 2) ** 2 + pedal**2 + 5 * steering**2
            if speed > 3:
                total += 10 * (speed - 3) ** 2
        return total

    return Case(cost, np.zeros(20), ((0.0, 0.0, 0.0, 1.0),), [(-3, 3), (-0.6, 0.6)] * 10)


@case
def epidemic(rng):
    def simulate(beta, gamma):
        S, I, cases = [0.99], [0.01], []  # noqa: E741
        for _ in range(60):
            new = beta * S[-1] * I[-1]
            S.append(S[-1] - new)
            I.append(I[-1] + new - gamma * I[-1])
            cases.append(I[-1])
        return np.array(cases)

    observed = simulate(0.4, 0.12) + rng.normal(0, 0.005, 60)
    return Case(lambda p: np.mean((simulate(*p) - observed) ** 2), [0.3, 0.2], bounds=[(0, 1)] * 2)


@case
def reward_learning(rng):
    choices, rewards, value = [], [], [0.0, 0.0]
    for _ in range(80):
        choices.append(int(rng.random() < special.expit(3 * (value[1] - value[0]))))
        rewards.append(float(rng.random() < (0.3, 0.7)[choices[-1]]))
        value[choices[-1]] += 0.3 * (rewards[-1] - value[choices[-1]])

    def nll(params):
        rate, sharpness = params
        Q, total = np.zeros(2), 0.0
        for choice, reward in zip(choices, rewards, strict=True):
            odds = np.exp(sharpness * Q)
            total -= np.log(odds[choice] / np.sum(odds))
            Q[choice] += rate * (reward - Q[choice])
        return total

    return Case(nll, [0.5, 1.0], bounds=[(0.01, 1), (0, 20)])


@case
def impedance(rng):
    omega = np.logspace(0, 5, 50)

    def model(p):
        return p[0] + 1 / (1 / p[1] + 1e-4 * p[2] * (1j * omega) ** p[3])

    measured = model([10, 100, 2, 0.85]) + rng.normal(0, 0.3, 50) + 1j * rng.normal(0, 0.3, 50)
    bounds = [(0, None), (1, None), (0.01, None), (0.3, 1)]
    return Case(lambda p: np.sum(np.abs(model(p) - measured) ** 2), [5, 50, 1, 0.7], bounds=bounds)


@case
def quantum_circuit(rng):
    Z, X, flip = np.diag([1, -1]), np.array([[0, 1], [1, 0]]), np.eye(4)[[0, 1, 3, 2]]
    H = np.kron(Z, Z) + 0.6 * np.kron(X, np.eye(2)) + 0.4 * np.kron(np.eye(2), X)

    def turn(theta, phi):
        c, s = np.cos(theta / 2), np.sin(theta / 2)
        return np.array([[c, -s * np.exp(-1j * phi)], [s * np.exp(1j * phi), c]])

    def energy(p):
        state = np.array([1, 0, 0, 0], dtype=complex)
        for layer in p.reshape(2, 4):
            state = flip @ np.kron(turn(*layer[:2]), turn(*layer[2:])) @ state
        return np.real(state.conj() @ H @ state)

    return Case(energy, rng.uniform(0, 1, 8))


@case
def phase_retrieval(rng):
    phase = rng.normal(0, 0.3, 32)
    pupil = np.linspace(0.5, 1.5, 32)
    pattern = np.abs(np.fft.fft(pupil * np.exp(1j * phase), 64)) ** 2

    def misfit(p):
        return np.mean((np.abs(np.fft.fft(pupil * np.exp(1j * p), 64)) ** 2 - pattern) ** 2) + p @ p

    return Case(misfit, phase + rng.normal(0, 0.1, 32))


@case
def gaussian_mixture(rng):
    data = np.r_[rng.normal(-1, 0.6, 300), rng.normal(2, 1, 200)]

    def nll(p):
        w, m1, s1, m2, s2 = p
        if not 0 < w < 1 or s1 <= 0 or s2 <= 0:
            return np.inf
        density = w * stats.norm.pdf(data, m1, s1) + (1 - w) * stats.norm(m2, s2).pdf(data)
        return -np.log(np.maximum(density, 1e-300)).sum()

    return Case(nll, [0.5, -0.5, 1, 1.5, 1], bounds=[(0.01, 0.99)] + [(None, None), (0.05, 5)] * 2)


@case
def censored_weibull(rng):
    life = 10 * rng.weibull(1.6, 200)
    table = pd.DataFrame({"time": np.minimum(life, 12), "failed": life < 12})

    def nll(p, df):
        shape, scale = p
        failed = df[df["failed"]]
        hazard = np.log(shape / scale) + (shape - 1) * np.log(failed["time"] / scale)
        return ((df["time"] / scale) ** shape).sum() - hazard.sum()

    return Case(nll, [1.0, 5.0], (table,), [(0.05, None)] * 2)


@case
def negative_binomial(rng):
    X = np.c_[np.ones(300), rng.normal(size=(300, 3))]
    y = rng.negative_binomial(4, 4 / (4 + np.exp(X @ [1, 0.3, -0.2, 0.1])))

    def nll(p):
        size, mean = np.exp(p[-1]), np.exp(np.dot(X, p[:-1]))
        return -stats.nbinom.logpmf(y, size, size / (size + mean)).sum()

    return Case(nll, np.zeros(5))


@case
def neural_network(rng):
    X = rng.normal(size=(100, 3))
    y = np.tanh(X @ [1, -1, 0.5]) + rng.normal(0, 0.1, 100)

    class Network:
        def __init__(self, theta):
            self.W, self.b, self.v = theta[:12].reshape(3, 4), theta[12:16], theta[16:]

        def predict(self, X):
            return np.tanh(np.dot(X, self.W) + self.b) @ self.v

    def loss(theta):
        return 0.5 * np.sum((Network(theta).predict(X) - y) ** 2) + 0.1 * np.sum(theta**2)

    return Case(loss, rng.normal(0, 0.5, 20))


@case
def hanging_chain(rng):
    def energy(inner):
        y = np.zeros(42)
        y[1:-1] = inner
        lengths = np.sqrt(np.diff(y) ** 2 + 0.05**2)
        return 50 * np.sum((lengths - 0.03) ** 2) + 0.05 * np.sum(y)

    return Case(energy, np.zeros(40))


@case
def smoothing_with_a_sparse_matrix(rng):
    y = np.sin(np.linspace(0, 6, 60)) + rng.normal(0, 0.3, 60)
    D = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], shape=(58, 60)).tocsr()
    return Case(lambda z: np.sum(np.log(np.cosh(z - y))) + 5 * np.sum((D @ z) ** 2), np.zeros(60))


@case
def robust_line(rng):
    x = np.linspace(0, 10, 40)
    y = 2 * x + 1 + rng.standard_t(2, 40)

    def huber(p):
        total = 0.0
        for xi, yi in zip(x, y, strict=True):
            r = yi - (p[0] * xi + p[1])
            if abs(r) <= 1.5:
                total += 0.5 * r * r
            else:
                total += 1.5 * (abs(r) - 0.75)
        return total

    return Case(huber, [1.0, 0.0])


@case
def spectrum_shift(rng):
    grid = np.linspace(0, 10, 300)
    template = np.exp(-((grid - 5) ** 2))
    seen = 1.4 * np.exp(-((grid - 5.3) ** 2)) + rng.normal(0, 0.02, 300)
    return Case(
        lambda p: np.sum((p[0] * np.interp(grid - p[1], grid, template) - seen) ** 2), [1, 0]
    )


@case
def fluorescence_lifetime(rng):
    t = np.arange(128) * 0.1
    response = np.exp(-(((t - 1) / 0.2) ** 2))

    def model(height, tau, background):
        return np.convolve(height * np.exp(-t / tau), response)[: len(t)] + background

    counts = rng.poisson(model(100, 2.5, 3))

    def deviance(p):
        expected = model(*p)
        return np.sum(expected - counts * np.log(expected))

    return Case(deviance, [50, 1, 1], bounds=[(0.01, None)] * 3)


@case
def option_prices(rng):
    def price(strike, expiry, vol):
        d1 = (math.log(100 / strike) + (0.02 + vol**2 / 2) * expiry) / (vol * math.sqrt(expiry))
        d2 = d1 - vol * math.sqrt(expiry)
        return 100 * stats.norm.cdf(d1) - strike * math.exp(-0.02 * expiry) * stats.norm.cdf(d2)

    def smile(p, strike):
        return max(p[0] + p[1] * (strike / 100 - 1) + p[2] * (strike / 100 - 1) ** 2, 1e-4)

    quotes = {
        k: price(k, 0.5, smile([0.2, -0.1, 0.6], k)) + rng.normal(0, 0.02)
        for k in range(80, 125, 5)
    }
    return Case(
        lambda p: sum((price(k, 0.5, smile(p, k)) - v) ** 2 for k, v in quotes.items()), [0.3, 0, 0]
    )


@case
def logged_fit(rng):
    x = np.linspace(-3, 3, 60)
    y = 2 / (1 + np.exp(-1.5 * (x - 0.5))) + rng.normal(0, 0.05, 60)
    history, log = [], io.StringIO()

    def loss(p):
        value = np.mean((p[0] / (1 + np.exp(-p[1] * (x - p[2]))) - y) ** 2)
        history.append(value)
        print(f"{len(history)}: {value:.6f} at {np.round(p, 3)}", file=log)
        return value

    return Case(loss, [1.0, 1.0, 0.0])


@case
def model_object(rng):
    class Calibration:
        def __init__(self):
            self.X, self.calls = rng.normal(size=(80, 7)), 0
            self.y = rng.poisson(np.exp(self.X @ rng.normal(0, 0.3, 7)))

        def set_parameters(self, beta):
            self.beta = beta

        def objective(self, beta):
            self.set_parameters(beta)
            self.calls += 1
            eta = self.X @ self.beta
            logging.getLogger(__name__).debug("call %d", self.calls)
            return float(np.sum(np.exp(eta) - self.y * eta))

    return Case(Calibration().objective, np.zeros(7))


@case
def dose_response(rng):
    @dataclass
    class Hill:
        top: float
        half: float
        slope: float

        def __call__(self, dose):
            return self.top / (1 + (self.half / dose) ** self.slope)

    dose = np.logspace(-2, 2, 24)
    effect = Hill(90, 1.5, 1.2)(dose) + rng.normal(0, 2, 24)

    def rss(p, dose, effect):
        try:
            return float(np.sum((Hill(*p)(dose) - effect) ** 2))
        except Exception:
            return 1e10

    return Case(partial(rss, dose=dose, effect=effect), [50, 1, 1], bounds=[(0.01, None)] * 3)


@case
def ackley(rng):
    def f(x):
        n = len(x)
        return -20 * exp(-0.2 * sqrt(sum(x**2) / n + 0.01)) - exp(sum(cos(2 * pi * x)) / n)

    return Case(f, rng.uniform(-0.2, 0.2, 6))


@case
def production_plan(rng):
    demand, cost = rng.uniform(5, 15, 12), rng.uniform(1, 2, 12)

    def total_cost(made):
        stock, total = 0.0, 0.0
        for month in range(12):
            stock += made[month] - demand[month]
            total += cost[month] * made[month] + 0.05 * made[month] ** 2
            total += 0.2 * max(stock, 0) ** 2 + 3 * min(stock, 0) ** 2
        return total

    return Case(total_cost, np.full(12, 10.0), bounds=[(0, 20)] * 12)


@case
def item_response(rng):
    answers = rng.random((60, 8)) < special.expit(rng.normal(size=(60, 1)) - rng.normal(size=8))
    answers = np.ma.masked_array(answers.astype(float), rng.random((60, 8)) < 0.1)

    def nll(p):
        chance = special.expit(p[:60, None] - p[60:])
        return -(answers * np.log(chance) + (1 - answers) * np.log(1 - chance)).sum() + p @ p / 2

    return Case(nll, np.zeros(68))


@case
def kalman_filter(rng):
    y = np.cumsum(np.cumsum(rng.normal(0, 0.1, 30))) + rng.normal(0, 0.5, 30)
    F, H = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([1.0, 0.0])

    def nll(p):
        state, P, total = np.zeros(2), np.eye(2), 0.0
        Q = np.diag([0, np.exp(p[0])])
        for observed in y:
            state, P = F @ state, F @ P @ F.T + Q
            variance, surprise = H @ P @ H + np.exp(p[1]), observed - H @ state
            gain = P @ H / variance
            state, P = state + gain * surprise, P - np.outer(gain, H @ P)
            total += 0.5 * (np.log(variance) + surprise**2 / variance)
        return total

    return Case(nll, [-1.0, 0.0])


@foreign
def ode_parameters(rng):
    t = np.linspace(0, 5, 20)

    def solve(k):
        def rates(y, t):
            return [-k[0] * y[0], k[0] * y[0] - k[1] * y[1]]

        return integrate.odeint(rates, [1, 0], t, rtol=1e-10, atol=1e-12)[:, 1]

    seen = solve([1.2, 0.4]) + rng.normal(0, 0.01, 20)
    return Case(lambda k: np.sum((solve(k) - seen) ** 2), [1.0, 1.0], bounds=[(0.01, 5)] * 2)


@foreign
def normalised_by_quadrature(rng):
    data = rng.beta(2, 3, 200)

    def nll(p):
        area = integrate.quad(lambda x: math.exp(p[0] * x + p[1] * x * x), 0, 1)[0]
        return len(data) * math.log(area) - np.sum(p[0] * data + p[1] * data**2)

    return Case(nll, [0.0, 0.0])


@foreign
def diode_by_root_finding(rng):
    volts = np.linspace(0.3, 1, 8)

    def currents(p):
        return [brentq(lambda i: p[0] * math.log1p(i / 1e-3) + p[1] * i - v, 0, 1e3) for v in volts]  # noqa: B023

    seen = np.array(currents([0.1, 0.5])) + rng.normal(0, 0.003, 8)
    return Case(lambda p: np.sum((currents(p) - seen) ** 2), [0.2, 1.0], bounds=[(0.02, 2)] * 2)


@foreign
def image_registration(rng):
    image = ndimage.gaussian_filter(rng.normal(size=(32, 32)), 3, mode="wrap")
    moved = ndimage.shift(image, (1.3, -0.7), mode="grid-wrap")
    return Case(lambda s: np.sum((ndimage.shift(image, s, mode="grid-wrap") - moved) ** 2), [0, 0])


@foreign
def filter_design(rng):
    from scipy.signal import lfilter

    u = rng.normal(size=300)
    y = lfilter([0.5, 0.2], [1, -0.6, 0.1], u) + rng.normal(0, 0.05, 300)
    start, bounds = [0.1, 0.1, -0.1, 0.0], [(-0.9, 0.9)] * 3 + [(-0.05, 0.5)]
    return Case(lambda p: np.sum((lfilter(p[:2], [1, *p[2:]], u) - y) ** 2), start, bounds=bounds)


@foreign
def rounded_score(rng):
    centre = rng.normal(size=3)
    return Case(lambda x: round(float(np.sum((x - centre) ** 2)), 12), np.zeros(3))


# Each of these takes the array library as its last argument, so that JAX can run it too.


@large
def regression(rng):
    X = rng.normal(size=(50_000, 30))
    y = (rng.random(50_000) < special.expit(X @ rng.normal(0, 0.3, 30))).astype(float)

    def nll(w, X, y, np=np):
        z = X @ w
        return np.sum(np.logaddexp(0, z) - y * z)

    return Case(nll, np.zeros(30), (X, y))


@large
def image(rng):
    noisy = np.kron(rng.random((10, 10)), np.ones((10, 10))) + rng.normal(0, 0.1, (100, 100))

    def denoise(flat, noisy, np=np):
        u = flat.reshape(100, 100)
        down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        return np.sum((u - noisy) ** 2) + 0.2 * np.sum(np.sqrt(down**2 + across**2 + 1e-3))

    return Case(denoise, noisy.ravel(), (noisy,))


@large
def mixture(rng):
    events = np.r_[rng.normal(-1, 0.6, 120_000), rng.normal(2, 1, 80_000)]

    def nll(p, events, np=np):
        share, s1, s2 = 1 / (1 + np.exp(-p[0])), np.exp(p[2]), np.exp(p[4])
        first = share / s1 * np.exp(-0.5 * ((events - p[1]) / s1) ** 2)
        second = (1 - share) / s2 * np.exp(-0.5 * ((events - p[3]) / s2) ** 2)
        return -np.mean(np.log(first + second))

    return Case(nll, np.array([0, -0.5, 0, 1.5, 0]), (events,))


@large
def factorisation(rng):
    table = rng.normal(size=(140, 5)) @ rng.normal(size=(5, 100)) + rng.normal(0, 0.1, (140, 100))
    seen = (rng.random((140, 100)) < 0.3).astype(float)

    def loss(p, table, seen, np=np):
        U, V = p[:700].reshape(140, 5), p[700:].reshape(100, 5)
        return np.sum((seen * (U @ V.T - table)) ** 2) + 0.5 * np.sum(p**2)

    return Case(loss, rng.normal(0, 0.3, 1200), (table, seen))
