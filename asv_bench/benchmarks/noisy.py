"""`minimize` on noisy objectives, beside Adam and SPSA at the best of a grid of settings."""

# ruff: noqa: NPY002
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from statistics import geometric_mean

import numpy as np
from numba import njit

import fastada

from ..problems.noisy import FURTHER, PROBLEMS, Noisy
from . import common

RATES = 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3
GAINS, PERTURBATIONS = (1e-4, *RATES), (0.03, 0.1, 0.3, 0.6)
#: The seeds for each number of evaluations.
WITH_GRADIENT, WITHOUT = {500: 20, 5000: 10, 50_000: 4}, {500: 20, 25_000: 4}
BY_VALUES = "valley", "inference, scaled", "circuit", "moments", "inventory"


@njit
def adam(draw, args, x, evaluations, lr):
    """Adam with its published constants, and a cosine schedule."""
    first, second = np.zeros_like(x), np.zeros_like(x)
    for t in range(1, evaluations + 1):
        gradient = draw(x, *args)[1]
        first += 0.1 * (gradient - first)
        second += 0.001 * (gradient**2 - second)
        rate = lr * (1 + np.cos(np.pi * (t - 1) / evaluations)) / 2 / (1 - 0.9**t)
        x -= rate * first / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)
    return x


@njit
def spsa(draw, args, x, evaluations, gain, perturbation):
    """Spall's method, with his exponents, and a tenth of the run as its stability constant."""
    delay = 1 + evaluations / 20
    for k in range(evaluations // 2):
        probe = perturbation / (k + 1) ** 0.101 * np.sign(np.random.random(len(x)) - 0.5)
        change = draw(x + probe, *args)[0] - draw(x - probe, *args)[0]
        x -= gain * (delay / (k + delay)) ** 0.602 * change / (2 * probe)
        if not np.abs(x).max() < 1e6:
            break
    return x


def mean_error(problem: Noisy, seeds: int, solve: Callable[[np.ndarray], np.ndarray]) -> float:
    return sum(problem.error(solve(problem.start(seed))) / seeds for seed in range(seeds))


def own_error(problem: Noisy, gradient: bool, evaluations: int) -> float:
    def solve(x0: np.ndarray) -> np.ndarray:
        fun = partial(problem.evaluate, gradient=gradient)
        options = {"maxfun": evaluations}
        return fastada.minimize(fun, x0, jac=gradient or "2-point", options=options).x

    return mean_error(problem, (WITH_GRADIENT if gradient else WITHOUT)[evaluations], solve)


def tuned_error(problem: Noisy, gradient: bool, evaluations: int) -> float:
    if gradient:
        run, seeds, grid = partial(adam, problem.draw), WITH_GRADIENT, product(RATES)
    else:
        run = partial(spsa, problem.draw_value or problem.draw)
        seeds, grid = WITHOUT, product(GAINS, PERTURBATIONS)
    return min(
        mean_error(
            problem, seeds[evaluations], lambda x, s=s: run(problem.args, x, evaluations, *s)
        )
        for s in grid
    )


class WithGradient:
    params = (list(PROBLEMS | FURTHER), list(WITH_GRADIENT))
    param_names = ("problem", "evaluations")
    timeout = 300

    def track_error(self, name: str, evaluations: int) -> float:
        return own_error((PROBLEMS | FURTHER)[name](), True, evaluations)


class WithoutGradient:
    params = (list(BY_VALUES), list(WITHOUT))
    param_names = ("problem", "evaluations")
    timeout = 300

    def track_error(self, name: str, evaluations: int) -> float:
        return own_error((PROBLEMS | FURTHER)[name](), False, evaluations)


def tables() -> Iterator[common.Table]:
    for gradient, peer, budgets in (True, "Adam", WITH_GRADIENT), (False, "SPSA", WITHOUT):
        header = ["Problem", *(f"{count:,} evaluations" for count in budgets)]
        for title, problems in (
            ("Noisy objectives", PROBLEMS),
            ("Further noisy objectives", FURTHER),
        ):
            rows = _ratios(problems, gradient, budgets)
            yield common.Table(f"{title}, error over that of tuned {peer}", header, rows)


def _ratios(
    problems: Mapping[str, Callable[[], Noisy]], gradient: bool, budgets: Mapping[int, int]
) -> Iterator[list[str]]:
    rows = []
    for name, build in problems.items():
        if gradient or name in BY_VALUES:
            cases = [(build(), gradient, count) for count in budgets]
            rows.append([own_error(*case) / tuned_error(*case) for case in cases])
            yield [name, *(f"{ratio:.2g}" for ratio in rows[-1])]
    yield [
        "Geometric mean",
        *(f"{geometric_mean(column):.2g}" for column in zip(*rows, strict=True)),
    ]
