"""Objectives with steps, kinks or noise, as callers of Nelder-Mead, Powell and COBYLA write them.

Each family draws a problem of a given size from a generator. None has a known minimum, so
solvers are compared with one another.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.spatial import KDTree
from scipy.special import expit


class Rough(NamedTuple):
    fun: Callable[[np.ndarray], float]
    x0: np.ndarray
    bounds: list[tuple[float, float]] | None = None
    #: For a random objective, its mean.
    mean: Callable[[np.ndarray], float] | None = None


def _bowl(size, rng):
    """Return a quadratic of coupled variables, with a minimum of 1 at the origin."""
    mixing = np.eye(size) + rng.normal(0, 0.5 / np.sqrt(size), (size, size))
    return lambda z: 1 + np.sum((mixing @ z) ** 2)


def _regression(size, rng, rows=60):
    design = np.c_[np.ones(rows), rng.normal(size=(rows, size - 1))]
    return design, design @ rng.normal(0, 2, size) + rng.standard_t(3, rows)


def integer_cast(size, rng):
    bowl, best = _bowl(size, rng), rng.uniform(3, 40, size)
    return Rough(lambda x: bowl(np.array([int(v) for v in x]) - best), np.full(size, 10.0))


def some_integers(size, rng):
    bowl, best, whole = _bowl(size, rng), rng.uniform(2, 12, size), np.arange(size) % 2 == 0
    return Rough(lambda x: bowl(np.where(whole, np.round(x), x) - best), np.full(size, 5.0))


def rounded_parameters(size, rng):
    bowl, best = _bowl(size, rng), rng.normal(size=size)
    return Rough(lambda x: bowl(np.round(x, 2) - best), np.zeros(size))


def rounded_value(size, rng):
    bowl, best = _bowl(size, rng), rng.normal(0, 2, size)
    return Rough(lambda x: round(float(np.log(bowl(x - best))) + 1, 3), np.ones(size))


def smoothing_window(size, rng):
    t = np.linspace(0, 1, 400)
    signals = np.sin(rng.uniform(5, 30, (size, 1)) * t)
    noisy = signals + rng.normal(0, 0.5, signals.shape)

    def fun(x):
        smoothed = [
            np.convolve(y, np.ones(int(v)) / int(v), "same") for v, y in zip(x, noisy, strict=True)
        ]
        return np.mean((smoothed - signals) ** 2)

    return Rough(fun, np.full(size, 5.0), [(1, 150)] * size)


def accuracy(size, rng):
    features = rng.normal(size=(300, size))
    labels = rng.random(300) < expit(3 * features @ rng.normal(size=size) + 1)
    return Rough(lambda w: -np.mean((features @ w + 1 > 0) == labels), np.zeros(size))


def class_thresholds(size, rng):
    grades = rng.integers(size + 1, size=500)
    scores = 0.7 * grades + 0.6 + rng.normal(0, 0.4, 500)

    def fun(cuts):
        return np.mean((np.digitize(scores, np.sort(cuts)) - grades) ** 2)

    return Rough(fun, np.arange(size) + 0.5)


def selection_cuts(size, rng):
    signal = rng.normal(rng.uniform(0.5, 2, size), 1, (400, size))
    background = rng.normal(size=(4000, size))

    def fun(cuts):
        kept, passed = (np.all(events > cuts, axis=1).sum() for events in (signal, background))
        return -kept / np.sqrt(kept + passed + 1)

    return Rough(fun, np.full(size, -1.0))


def histogram_match(size, rng):
    draws, edges = rng.normal(size=(size, 1000)), np.linspace(-4, 4, 25)

    def counts(shifts):
        return np.array([np.histogram(row, edges)[0] for row in draws + shifts[:, None]])

    observed = rng.poisson(counts(rng.uniform(-1.5, 1.5, size)))
    return Rough(lambda x: np.sum((counts(x) - observed) ** 2 / (observed + 1)), np.zeros(size))


def nearest_neighbour(size, rng):
    bowl, best = _bowl(size, rng), rng.uniform(-1, 1, size)
    points = rng.uniform(-2, 2, (2000, size))
    tree, values = KDTree(points), [bowl(point - best) for point in points]
    return Rough(lambda x: values[tree.query(x)[1]], np.full(size, 1.5), [(-2, 2)] * size)


def price_table(size, rng):
    ratings = np.geomspace(10, 5000, 30)
    prices, loads = ratings**0.8 * rng.uniform(0.97, 1.03, 30), rng.uniform(50, 500, size)

    def fun(x):
        chosen = np.searchsorted(ratings, x).clip(0, 29)
        return np.sum(prices[chosen] + loads**2 / ratings[chosen])

    return Rough(fun, np.full(size, 100.0))


def interpolated_table(size, rng):
    knots, mixing = np.linspace(-6, 6, 25), np.eye(size) + rng.normal(0, 0.2, (size, size))
    tables = np.sqrt(1 + (knots - rng.uniform(-2, 2, (size, 1))) ** 2)

    def fun(x):
        return sum(np.interp(z, knots, row) for z, row in zip(mixing @ x, tables, strict=True))

    return Rough(fun, np.zeros(size))


def absolute_errors(size, rng):
    design, y = _regression(size, rng)
    return Rough(lambda p: np.mean(np.abs(design @ p - y)), np.zeros(size))


def largest_error(size, rng):
    design, y = _regression(size, rng)
    return Rough(lambda p: max(abs(design @ p - y)), np.ones(size))


def median_error(size, rng):
    design, y = _regression(size, rng)
    return Rough(lambda p: np.median(np.abs(design @ p - y)), np.zeros(size))


def _budget(size, rng, penalty):
    gains, costs = rng.uniform(1, 3, size), rng.uniform(1, 2, size)

    def fun(x):
        if np.any(x < 0) or costs @ x > 4 * size:
            return penalty
        return -gains @ np.log1p(x)

    return Rough(fun, np.ones(size))


def large_penalty(size, rng):
    return _budget(size, rng, 1e10)


def infinite_penalty(size, rng):
    return _budget(size, rng, np.inf)


def guarded_signs(size, rng):
    design, y = _regression(size, rng)
    return Rough(lambda p: 1e10 if min(p) < 0 else np.sum((design @ p - y) ** 2), np.ones(size))


def fixed_charges(size, rng):
    bowl, best = _bowl(size, rng), rng.uniform(1, 5, size)
    return Rough(lambda x: bowl(x - best) + np.sum(np.ceil(x)), np.full(size, 6.5))


def monte_carlo(size, rng):
    demand = rng.uniform(20, 100, size)

    def fun(stock):
        sold = np.minimum(rng.exponential(demand, (500, size)), stock)
        return np.sum(stock - 3 * sold.mean(axis=0))

    def mean(stock):
        return np.sum(stock - 3 * np.where(stock > 0, -demand * np.expm1(-stock / demand), stock))

    return Rough(fun, np.full(size, 10.0), mean=mean)


def simulated_moments(size, rng):
    means = rng.normal(0, 2, size)

    def fun(x):
        return np.sum((rng.normal(x, 1, (200, size)).mean(axis=0) - means) ** 2)

    return Rough(fun, np.zeros(size), mean=lambda x: np.sum((x - means) ** 2) + size / 200)


def loose_ode(size, rng):
    t, rates = np.linspace(0, 12, 25), rng.uniform(0.8, 1.25, size)

    def swings(rates):
        a, b, c, d = np.resize(rates, 4)

        def slopes(_, y):
            return [a * y[1], -b * np.sin(y[0]) - 0.1 * c * y[1] + 0.2 * d]

        return solve_ivp(slopes, (0, 12), [2.0, 0.0], t_eval=t, rtol=1e-2).y

    observed = swings(rates) + rng.normal(0, 0.1, (2, t.size))

    def fun(x):
        return np.sum((swings(x) - observed) ** 2) + np.sum((x[4:] - x[:-4]) ** 2)

    return Rough(fun, np.ones(size), [(0.3, 3)] * size)


STEPS = [
    *(integer_cast, some_integers, rounded_parameters, rounded_value, smoothing_window, accuracy),
    *(class_thresholds, selection_cuts, histogram_match, nearest_neighbour, price_table),
]
KINKS = [interpolated_table, absolute_errors, largest_error, median_error]
JUMPS = [large_penalty, infinite_penalty, guarded_signs, fixed_charges]
NOISE = [monte_carlo, simulated_moments, loose_ode]
SIZES = 1, 2, 3, 5, 8, 12
PEERS = "Nelder-Mead", "Powell", "COBYLA"


class Ending(NamedTuple):
    value: float
    success: bool
    evaluations: int


def end(minimize, method: str | None, family, size: int, seed: int = 0) -> Ending:
    """Run a `minimize` on a fresh copy of a problem."""
    problem = family(size, np.random.default_rng([seed, size]))
    with warnings.catch_warnings(action="ignore"):
        result = minimize(problem.fun, problem.x0, method=method, bounds=problem.bounds)
    x = np.clip(result.x, *np.transpose(problem.bounds)) if problem.bounds else result.x
    return Ending(float((problem.mean or problem.fun)(x)), bool(result.success), result.nfev)


def is_as_low(value: float, lowest: float, family, size: int, seed: int = 0) -> bool:
    """Whether `value` is within a thousandth of `lowest`, and of the fall to it from the start."""
    problem = family(size, np.random.default_rng([seed, size]))
    fall = (problem.mean or problem.fun)(problem.x0) - lowest
    return value - lowest <= 1e-3 * min(max(fall, 0.0), abs(lowest))
