"""Fits with no p0: how many are right, and how long they take."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
import scipy.optimize

import fastada
from asv_bench.benchmarks import common
from asv_bench.problems.families import FAMILIES, HELD_OUT, Family, case
from asv_bench.problems.nist import nist_datasets

SETS = {"development": FAMILIES, "held out": HELD_OUT}


def untraced(model: Callable[..., Any], x: np.ndarray, y: np.ndarray) -> tuple[Any, ...]:
    @wraps(model)
    def hidden(x, *p):
        return model(x, *np.frombuffer(np.array(p, float).tobytes()))

    return fastada.curve_fit(hidden, x, y)


FITTERS = {"fastada": fastada.curve_fit, "not traced": untraced, "SciPy": scipy.optimize.curve_fit}


def survey(
    fit: Callable[..., Any], families: dict[str, Family], seeds: int, size: int | None = None
) -> tuple[float, float]:
    """Return the percentage of right fits, and their median time in milliseconds."""
    right, seconds = 0, []
    for problem in (case(f, seed, size) for f in families.values() for seed in range(seeds)):
        start, popt = time.perf_counter(), None
        with warnings.catch_warnings(action="ignore"), suppress(RuntimeError, ValueError):
            popt = fit(problem.model, problem.x, problem.y)[0]
        seconds.append(time.perf_counter() - start)
        right += popt is not None and problem.is_right(popt)
    return 100 * right / len(seconds), 1e3 * statistics.median(seconds)


def nist_solved(fit: Callable[..., Any]) -> int:
    """Count the fits within 1e-6 of the certified sum of squares."""
    solved = 0
    for data in nist_datasets():
        with warnings.catch_warnings(action="ignore"), suppress(RuntimeError, ValueError):
            total = np.sum(data.residuals(fit(data.model, data.x, data.y)[0]) ** 2)
            solved += total <= data.certified_sum_of_squares * (1 + 1e-6) + 1e-24
    return int(solved)


class NoStart:
    params = ([1, 20], list(SETS))
    param_names = ("seeds", "families")
    timeout = 300

    def track_wrong(self, seeds, families):
        return 100 - survey(fastada.curve_fit, SETS[families], seeds)[0]

    track_wrong.unit = "%"

    def track_median_time(self, seeds, families):
        return survey(fastada.curve_fit, SETS[families], seeds, 100)[1]

    track_median_time.unit = "ms"


def tables() -> Iterator[common.Table]:
    def rows() -> Iterator[list[str]]:
        for name, fit in FITTERS.items():
            seeds = 10 if fit is untraced else 50
            shares = (f"{survey(fit, families, seeds)[0]:.1f}%" for families in SETS.values())
            median = survey(fit, FAMILIES, 5, 100)[1]
            yield [name, *shares, str(nist_solved(fit)), f"{median:.2g} ms"]

    header = "", *(f"Right, {name}" for name in SETS), "NIST, of 27", "Median at 100 points"
    yield common.Table("Fits with no p0", header, rows())
