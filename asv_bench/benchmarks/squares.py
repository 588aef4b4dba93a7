"""`least_squares` against SciPy's, which is given the pattern of a sparse problem by hand."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
from scipy import sparse

import fastada
from asv_bench.benchmarks import common


class Case(NamedTuple):
    fun: Callable[[np.ndarray], np.ndarray]
    x0: np.ndarray
    pattern: Any = None


def shared_rate(curves: int, points: int = 50, looped: bool = False) -> Case:
    """Decays, each with its own height and offset."""
    rng, t = np.random.default_rng(0), np.linspace(0, 5, points)
    y = rng.uniform(1, 3, (curves, 1)) * np.exp(-0.7 * t) + rng.uniform(0, 1, (curves, 1))
    y += rng.normal(0, 0.05, y.shape)

    def at_once(p):
        return (p[1::2, None] * np.exp(-p[0] * t) + p[2::2, None] - y).ravel()

    def in_a_loop(p):
        rate, own = p[0], p[1:].reshape(-1, 2)
        return np.concatenate(
            [a * np.exp(-rate * t) + c - row for (a, c), row in zip(own, y, strict=True)]
        )

    own = sparse.kron(sparse.eye(curves), np.ones((points, 2)), "csr")
    pattern = sparse.hstack([np.ones((y.size, 1)), own], "csr")
    return Case(in_a_loop if looped else at_once, np.ones(1 + 2 * curves), pattern)


def lifetimes(curves: int) -> Case:
    """Counts, with heights from 100 to 10,000 and a shared rate, from guesses read off the data."""
    rng, t = np.random.default_rng(0), np.linspace(0, 200, 50)
    heights, backgrounds = 10 ** rng.uniform(2, 4, (curves, 1)), rng.uniform(5, 50, (curves, 1))
    y = rng.poisson(heights * np.exp(-t / 40) + backgrounds).astype(float)
    sigma = np.sqrt(y + 1)

    def fun(p):
        return ((p[1::2, None] * np.exp(-p[0] * t) + p[2::2, None] - y) / sigma).ravel()

    return Case(fun, np.r_[0.05, y[:, [0, -1]].ravel()], shared_rate(curves).pattern)


def tridiagonal(size: int) -> Case:
    """Broyden's system, as in SciPy's manual."""

    def fun(x):
        f = (3 - x) * x + 1
        f[1:] -= x[:-1]
        f[:-1] -= 2 * x[1:]
        return f

    return Case(fun, -np.ones(size), sparse.diags([1.0] * 3, [-1, 0, 1], (size, size), "csr"))


def diffusion_tensor() -> Case:
    rng = np.random.default_rng(0)
    g = rng.normal(size=(64, 3))
    g /= np.linalg.norm(g, axis=1, keepdims=True)
    i, j = np.tril_indices(3)
    design = np.c_[-1000 * g[:, i] * g[:, j] * np.where(i == j, 1, 2), np.ones(64)]
    design[:4, :6] = 0
    truth = np.array([1.5e-3, 1e-4, 5e-4, 0, 1e-4, 4e-4, 6])
    signal = np.exp(design @ truth) + rng.normal(0, 8, 64)
    return Case(lambda d: signal - np.exp(design @ d), np.array([1e-3, 0, 1e-3, 0, 0, 1e-3, 5.5]))


CASES: dict[str, Callable[[], Case]] = {
    "Rosenbrock": lambda: Case(
        lambda x: np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), np.array([-1.2, 1])
    ),
    "A decay, 50 points": lambda: shared_rate(1)._replace(pattern=None),
    "A diffusion tensor, 64 points": diffusion_tensor,
    "A decay, 1e5 points": lambda: shared_rate(1, 100_000)._replace(pattern=None),
    "300 decays with a shared rate": partial(shared_rate, 300),
    "The same, in a Python loop": partial(shared_rate, 300, looped=True),
    "The same, on counts of 100 to 10,000": partial(lifetimes, 300),
    "Broyden's tridiagonal system": partial(tridiagonal, 10_000),
}


class LeastSquares:
    params = ([*CASES],)
    param_names = ("problem",)

    def setup(self, name: str) -> None:
        self.case = CASES[name]()
        self.time_least_squares(name)

    def time_least_squares(self, name: str) -> None:
        fastada.least_squares(self.case.fun, self.case.x0)


def tables() -> Iterator[common.Table]:
    header = ["Problem", "Variables", "fastada", "SciPy's default", 'x_scale="jac"', 'method="lm"']
    yield common.Table("least_squares", header, map(_row, CASES))


def _row(name: str) -> list[str]:
    """SciPy is stopped after 100 evaluations, which only its default on the counts reaches."""
    fun, x0, pattern = CASES[name]()
    theirs = partial(scipy.optimize.least_squares, fun, x0, jac_sparsity=pattern, max_nfev=100)
    work = {"ours": partial(fastada.least_squares, fun, x0), "default": theirs}
    work["scaled"] = partial(theirs, x_scale="jac")
    if pattern is None:
        work["lm"] = partial(theirs, method="lm")
    with common.one_blas_thread():
        seconds = common.seconds_in_turns(work, 5)
    ours = seconds["ours"]
    ratios = [common.format_ratio(seconds.get(k), ours) for k in ("default", "scaled", "lm")]
    return [name, str(len(x0)), common.format_seconds(ours), *ratios]
