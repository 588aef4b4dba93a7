"""Solves of ``@njit`` objectives, one at a time and in batches, beside L-BFGS-B on the same."""

from collections.abc import Callable, Iterator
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


def _times() -> Iterator[list[str]]:
    for problems, measure in WORKLOADS.items():
        for gradient in GRADIENTS:
            ours, *theirs = (measure(solver, gradient) for solver in SOLVERS)
            ratios = (common.format_ratio(seconds, ours) for seconds in theirs)
            yield [problems, gradient, *map(common.format_seconds, (ours, *theirs)), *ratios]
