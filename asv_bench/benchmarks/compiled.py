"""Solves of ``@njit`` objectives, one at a time and in batches, beside L-BFGS-B on the same."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
import scipy.optimize

import fastada

from . import common

PROBLEMS = 100_000
LOOPED = 300  # A loop's time for each problem does not depend on their number.
# L-BFGS-B's own tolerances stop it several digits short of fastada's answers.
TIGHT = {"ftol": 1e-15, "gtol": 1e-10}
SOLVERS = {"fastada": None, "L-BFGS-B, equal accuracy": TIGHT, "L-BFGS-B, defaults": {}}


@numba.njit
def chain(x: np.ndarray, end: float) -> float:
    total = 0.0
    for i in range(x.size - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (end - x[i]) ** 2
    return total


@numba.njit
def chain_with_gradient(x: np.ndarray, end: float) -> tuple[float, np.ndarray]:
    gradient = np.zeros(x.size)
    for i in range(x.size - 1):
        valley = x[i + 1] - x[i] ** 2
        gradient[i] += -400 * x[i] * valley - 2 * (end - x[i])
        gradient[i + 1] += 200 * valley
    return chain(x, end), gradient


GRADIENTS = {"exact": (chain_with_gradient, True), "differences": (chain, None)}


def _solver(solver: str, gradient: str) -> Callable[[np.ndarray, float], Any]:
    (fun, jac), options = GRADIENTS[gradient], SOLVERS[solver]
    if options is None:
        return lambda x0, end: fastada.minimize(fun, x0, (end,), jac=jac)
    return lambda x0, end: scipy.optimize.minimize(
        fun, x0, (end,), "L-BFGS-B", jac, options=options
    )


def one_solve(solver: str, gradient: str) -> float:
    solve, x0 = _solver(solver, gradient), np.tile([-1.2, 1.0], 5)
    return common.seconds_per_call(lambda: solve(x0, 1.0))


def many_solves(solver: str, gradient: str) -> float:
    rng = np.random.default_rng(0)
    starts, ends = rng.uniform(-1, 2, (PROBLEMS, 3)), rng.uniform(0.5, 1.5, PROBLEMS)
    if solver == "fastada":
        fun, jac = GRADIENTS[gradient]
        return common.seconds_per_call(
            lambda: fastada.minimize_many(fun, starts, batched_args=(ends,), jac=jac), samples=1
        )
    solve = _solver(solver, gradient)
    seconds = common.seconds_per_call(lambda: list(map(solve, starts[:LOOPED], ends)), samples=1)
    return seconds * PROBLEMS / LOOPED


WORKLOADS = {"one, n = 10": one_solve, "1e5, n = 3": many_solves}


class CompiledSolves:
    params = (list(WORKLOADS), list(GRADIENTS), list(SOLVERS))
    param_names = ("problems", "gradient", "solver")
    timeout = 300

    def track_seconds(self, problems: str, gradient: str, solver: str) -> float:
        return WORKLOADS[problems](solver, gradient)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


def peakmem_minimize_many() -> None:
    many_solves("fastada", "exact")


def track_evaluations_of_minimize_many() -> float:
    starts = np.random.default_rng(0).uniform(-1, 2, (1000, 3))
    return fastada.minimize_many(chain_with_gradient, starts, (1.0,), jac=True).nfev.mean()


def tables() -> Iterator[common.Table]:
    header = ["Problems", "Gradient", *SOLVERS, "Equal accuracy / fastada", "Defaults / fastada"]
    yield common.Table("compiled solves", header, _times())
    header = ["Problems", "Variables", "Each", "A loop over L-BFGS-B", "optimistix under vmap"]
    yield common.Table("Sweep: minimize_many, robust regressions", header, _sweep())


def _times() -> Iterator[list[str]]:
    for problems, measure in WORKLOADS.items():
        for gradient in GRADIENTS:
            ours, *theirs = (measure(solver, gradient) for solver in SOLVERS)
            ratios = (common.format_ratio(seconds, ours) for seconds in theirs)
            yield [problems, gradient, *map(common.format_seconds, (ours, *theirs)), *ratios]


@numba.njit
def robust(x: np.ndarray, a: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    total, gradient = 0.0, np.zeros(x.size)
    for i in range(len(y)):
        residual = -y[i]
        for j in range(x.size):
            residual += a[i, j] * x[j]
        root = np.sqrt(1.0 + residual * residual)
        total += root
        for j in range(x.size):
            gradient[j] += residual / root * a[i, j]
    return total, gradient


def _with_optimistix(a: np.ndarray, ys: np.ndarray) -> Callable[[], Any]:
    optimistix, jax = common.peer("optimistix"), common.peer("jax")
    jax.config.update("jax_enable_x64", True)

    def solve(y: Any) -> Any:
        def loss(x: Any, _: None) -> Any:
            return jax.numpy.sqrt(1.0 + (a @ x - y) ** 2).sum()

        start = jax.numpy.zeros(a.shape[1])
        return optimistix.minimise(loss, optimistix.BFGS(1e-7, 1e-7), start, throw=False).value

    compiled = jax.jit(jax.vmap(solve))
    return lambda: compiled(ys).block_until_ready()


def _sweep() -> Iterator[list[str]]:
    rng = np.random.default_rng(7)
    for size in (2, 20):
        for count in (1, 30, 1_000, 10_000):
            a = rng.normal(size=(5 * size, size)) * rng.uniform(0.3, 3.0, size)
            ys = rng.normal(size=(count, size)) @ a.T + rng.standard_t(2, (count, len(a)))
            yield [f"{count:,}", str(size), *_race(a, ys)]


def _race(a: np.ndarray, ys: np.ndarray) -> list[str]:
    starts, looped = np.zeros((len(ys), a.shape[1])), ys[:30]
    one = partial(scipy.optimize.minimize, robust, starts[0], method="L-BFGS-B", jac=True)
    calls = {
        "fastada": lambda: fastada.minimize_many(robust, starts, (a,), (ys,), jac=True),
        "loop": lambda: [one(args=(a, y), options=TIGHT) for y in looped],
    }
    ours, loop = common.seconds_in_turns(calls, turns=3).values()
    mapped = common.unless_unavailable(
        lambda: common.seconds_per_call(_with_optimistix(a, ys), samples=1)
    )
    ratios = (common.format_ratio(t, ours) for t in (loop * len(ys) / len(looped), mapped))
    return [common.format_seconds(ours / len(ys)), *ratios]
