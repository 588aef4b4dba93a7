"""`minimize` on Python objectives, beside L-BFGS-B: its own time, and what it solves."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize

import fastada

from ..problems import Problem, further_problems, scoring, standard_problems
from ..problems.applied import TASKS, Task
from . import common

SIZES = [2, 1_000, 1_000_000]
SOLVERS = {
    "fastada": (scoring.solve_fastada, {}),
    "L-BFGS-B": (scoring.solve_lbfgsb, {}),
    "L-BFGS-B, tolerances zero": (scoring.solve_lbfgsb, {"ftol": 0, "gtol": 0}),
}


def rosenbrock_pairs(x: np.ndarray) -> tuple[float, np.ndarray]:
    a, b = x[::2], x[1::2]
    valley, gradient = b - a * a, np.empty_like(x)
    gradient[::2], gradient[1::2] = -400 * a * valley - 2 * (1 - a), 200 * valley
    return float(np.sum(100 * valley**2 + (1 - a) ** 2)), gradient


def own_seconds(solver: str, size: int) -> float:
    """Return a whole solve's time outside the objective, for each evaluation."""
    solve, _ = SOLVERS[solver]
    x0 = np.tile([-1.2, 1.0], size // 2) + np.random.default_rng(0).uniform(-0.01, 0.01, size)
    inside = []

    def fun(x: np.ndarray) -> tuple[float, np.ndarray]:
        start = time.perf_counter()
        answer = rosenbrock_pairs(x)
        inside.append(time.perf_counter() - start)
        return answer

    def once() -> float:
        inside.clear()
        start = time.perf_counter()
        solve(fun, x0, None, **limit)
        return (time.perf_counter() - start - sum(inside)) / len(inside)

    limit = {"maxiter": 100}
    solve(rosenbrock_pairs, x0, None, maxiter=2)  # It may compile.
    return statistics.median(once() for _ in range(max(min(10**5 // size, 200), 1)))


def attempts(
    solver: str, problems: Callable[[], list[Problem]] = standard_problems
) -> list[scoring.Attempt]:
    solve, options = SOLVERS[solver]
    return [scoring.attempt(solve, problem, **options) for problem in problems()]


class OwnTime:
    params = (["fastada", "L-BFGS-B"], SIZES)
    param_names = ("solver", "variables")
    timeout = 300

    def track_seconds_per_evaluation(self, solver: str, size: int) -> float:
        return own_seconds(solver, size)

    track_seconds_per_evaluation.unit = "seconds"  # type: ignore[attr-defined]

    def peakmem_solve(self, solver: str, size: int) -> None:
        SOLVERS[solver][0](rosenbrock_pairs, np.tile([-1.2, 1.0], size // 2), None)


class StandardProblems:
    params = (list(SOLVERS),)
    param_names = ("solver",)
    timeout = 300

    def setup(self, solver: str) -> None:
        self.runs = attempts(solver)

    def track_unsolved(self, solver: str) -> int:
        return sum(not run.solved for run in self.runs)

    def track_false_successes(self, solver: str) -> int:
        return sum(run.success and not run.solved for run in self.runs)

    def track_evaluations(self, solver: str) -> float:
        return statistics.geometric_mean(run.evaluations for run in self.runs)


class Applied:
    params = ([build.__name__ for build in TASKS],)
    param_names = ("objective",)

    def setup(self, name: str) -> None:
        build = next(build for build in TASKS if build.__name__ == name)
        self.task = build(TASKS[build], np.random.default_rng(7))._asdict()
        self.evaluations = fastada.minimize(**self.task).nfev

    def time_through_scipy(self, name: str) -> None:
        scipy.optimize.minimize(**self.task, method=fastada.methods.adadelta)

    def track_evaluations(self, name: str) -> int:
        return self.evaluations


def tables() -> Iterator[common.Table]:
    header = ["Variables", "fastada", "L-BFGS-B", "L-BFGS-B / fastada"]
    yield common.Table("minimize, own time for each evaluation", header, _own_times())
    header = ["Solver", "Solved", "False successes", "fastada's evaluations to 1e-6", "and in all"]
    yield common.Table("minimize, standard problems", header, _scores(standard_problems))
    yield common.Table("minimize, further problems", header, _scores(further_problems))
    header = ["Objective", "Variables", "Gradient", "fastada", "Evaluations", "To reach its answer"]
    header += ["L-BFGS-B's at equal accuracy", "Its time / fastada", "With its defaults"]
    yield common.Table("Sweep: minimize on applied objectives", header, _sweep())


def _own_times() -> Iterator[list[str]]:
    for size in SIZES:
        ours, theirs = (own_seconds(solver, size) for solver in ("fastada", "L-BFGS-B"))
        times = map(common.format_seconds, (ours, theirs))
        yield [f"{size:,}", *times, common.format_ratio(theirs, ours)]


def _scores(problems: Callable[[], list[Problem]]) -> Iterator[list[str]]:
    results = {solver: attempts(solver, problems) for solver in SOLVERS}
    for solver, runs in results.items():
        solved = f"{sum(run.solved for run in runs)} of {len(runs)}"
        false = sum(run.success and not run.solved for run in runs)
        ratios = (
            scoring.geometric_mean_ratio(results["fastada"], runs, count)
            for count in ("reached", "evaluations")
        )
        yield [solver, solved, str(false), *(f"{ratio:.2f}x" for ratio in ratios)]


def _sweep() -> Iterator[list[str]]:
    for build, smaller in TASKS.items():
        for size in (smaller, 10 * smaller):
            task = build(size, np.random.default_rng(7))
            gradient = "exact" if task.jac else "differences"
            with common.one_blas_thread():
                race = _race(task)
            yield [build.__name__.replace("_", " "), f"{size:,}", gradient, *race]


def _level_with(value: float) -> float:
    return value + 1e-11 * abs(value)


def _race(task: Task) -> list[str]:
    ours = partial(fastada.minimize, **task._asdict())
    result = ours(options={"history": True})
    reached = result.history.nfev[np.argmax(result.history.fun <= _level_with(result.fun))]

    def lbfgsb(**options: float) -> Any:
        return scipy.optimize.minimize(**task._asdict(), method="L-BFGS-B", options=options)

    # Its loosest tolerance that comes as low, or failing that, none.
    for ftol in (*10.0 ** np.arange(-8, -16, -1), 0.0):
        equal = partial(lbfgsb, ftol=ftol, gtol=0.0)
        if (theirs := equal()).fun <= _level_with(result.fun):
            break
    calls = {"fastada": ours, "equal": equal, "defaults": lbfgsb}
    own, *others = common.seconds_in_turns(calls, turns=3).values()
    ratios = (common.format_ratio(seconds, own) for seconds in others)
    return [common.format_seconds(own), str(result.nfev), str(reached), str(theirs.nfev), *ratios]
