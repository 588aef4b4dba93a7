"""`minimize` under constraints, against SLSQP and trust-constr. No call is given a `jac`."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.optimize

import fastada
from asv_bench.benchmarks import common
from asv_bench.problems.constrained import LARGE, SMALL
from asv_bench.problems.hock_schittkowski import PROGRAMS

MAKERS = {make.__name__: make for make in (*SMALL, *LARGE)}
SMALL_SIZES, LARGE_SIZE = (5, 10, 20, 30), 1000
PEERS = "SLSQP", "trust-constr"
PATIENCE_SECONDS = 20.0  # A peer is stopped after so long on a large problem.


def score(solve: Callable[..., scipy.optimize.OptimizeResult], seed: int | None) -> tuple[int, int]:
    """Return the successes at a minimum of Hock and Schittkowski's, and those elsewhere."""
    right = wrong = 0
    for program in PROGRAMS.values():
        arguments, units = program.arguments(seed)
        with warnings.catch_warnings(action="ignore"):
            try:
                result = solve(**arguments)
            except ValueError:  # trust-constr can step to where a function is NaN.
                continue
            is_right = program.solved(result.x * units)
        right, wrong = right + (result.success and is_right), wrong + (result.success > is_right)
    return right, wrong


class HockSchittkowski:
    params = ([None, 1],)
    param_names = ("seed of the units",)
    unit = "problems"

    def track_unsolved(self, seed: int | None) -> int:
        return len(PROGRAMS) - score(fastada.minimize, seed)[0]

    def track_false_successes(self, seed: int | None) -> int:
        return score(fastada.minimize, seed)[1]


class Small:
    params = ([make.__name__ for make in SMALL], SMALL_SIZES)
    param_names = ("problem", "variables")

    def setup(self, name: str, size: int) -> None:
        self.arguments = MAKERS[name](size)
        self.time_minimize(name, size)

    def time_minimize(self, name: str, size: int) -> None:
        fastada.minimize(**self.arguments)


class Large(Small):
    params = ([make.__name__ for make in LARGE], [LARGE_SIZE])


def tables() -> Iterator[common.Table]:
    header = ["Method", "Solved", "False successes", "Solved in random units", "False successes"]
    title = f"Hock and Schittkowski's problems, of {len(PROGRAMS)}"
    yield common.Table(title, header, map(_score_row, ("fastada", *PEERS)))
    header = ["Problem", *(f"{size} variables" for size in SMALL_SIZES)]
    yield common.Table("Small constrained problems, against SLSQP", header, _small_rows())
    header = ["Problem", "fastada", *PEERS]
    yield common.Table("Constrained problems of 1,000 variables", header, map(_large_row, LARGE))


def _score_row(method: str) -> list[str]:
    solve = partial(scipy.optimize.minimize, method=method) if method in PEERS else fastada.minimize
    return [method, *map(str, score(solve, None) + score(solve, 1))]


def _small_rows() -> Iterator[list[str]]:
    ratios = []
    for make in SMALL:
        ratios.append([_small_ratio(make(size)) for size in SMALL_SIZES])
        yield [make.__name__, *(f"{ratio:.1f}x" for ratio in ratios[-1])]
    means = np.exp(np.log(ratios).mean(axis=0))
    yield [f"Geometric mean, {np.exp(np.log(means).mean()):.1f}x", *(f"{m:.1f}x" for m in means)]


def _small_ratio(arguments: dict) -> float:
    ours = partial(fastada.minimize, **arguments)
    theirs = partial(scipy.optimize.minimize, **arguments, method="SLSQP")
    with common.one_blas_thread():
        seconds = common.seconds_in_turns({"ours": ours, "theirs": theirs}, 3)
    return seconds["theirs"] / seconds["ours"]


def _large_row(make: Callable[[int], dict]) -> list[str]:
    arguments = make(LARGE_SIZE)
    with common.one_blas_thread():
        ours = common.seconds_per_call(partial(fastada.minimize, **arguments), 3)
        ratios = [_peer_ratio(arguments, method, ours) for method in PEERS]
    return [make.__name__, common.format_seconds(ours), *ratios]


def _peer_ratio(arguments: dict, method: str, ours: float) -> str:
    start = time.perf_counter()

    def stop_in_time(intermediate_result):
        if time.perf_counter() - start > PATIENCE_SECONDS:
            raise StopIteration

    with warnings.catch_warnings(action="ignore"):
        try:
            scipy.optimize.minimize(**arguments, method=method, callback=stop_in_time)
        except ValueError:  # trust-constr can break down on NaN of its own making.
            return "raises"
    seconds = time.perf_counter() - start
    return f"{'over ' * (seconds > PATIENCE_SECONDS)}{seconds / ours:.0f}x"
