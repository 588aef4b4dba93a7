"""`minimize_sum` beside L-BFGS-B on all rows, both to 0.1 standard errors."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize

import fastada
from asv_bench.problems.regression import DESIGNS, Regression, make_design

from . import common

FAMILIES = ["logistic", "poisson"]
ROWS, COLUMNS = 5_000_000, 20
MAX_PASSES = 100
SWEEP = [
    ("logistic", "standard", 8, "float64"),
    ("poisson", "correlated", 5, "float32"),
    ("squares", "correlated", 12, "float64"),
    ("logistic", "correlated", 120, "float64"),
]


def solve(problem: Regression, data: Any = None) -> Any:
    data = data or (problem.a, problem.y)
    return fastada.minimize_sum(problem.loss, problem.x0, data, jac=True, rng=0)


def solve_by_lbfgsb(problem: Regression) -> Any:
    """Stop at the first iterate that is accurate enough, which a user could not know."""

    def stop_if_close(x: Any) -> None:
        if problem.error(x) <= 0.1:
            raise StopIteration

    return scipy.optimize.minimize(
        problem.loss,
        problem.x0,
        (problem.a, problem.y),
        "L-BFGS-B",
        jac=True,
        callback=stop_if_close,
        options={"ftol": 0.0, "gtol": 0.0, "maxcor": 30, "maxfun": MAX_PASSES},
    )


class Sum:
    """The time, passes over the data and error of a regression."""

    params = (FAMILIES, list(DESIGNS))
    param_names = ("family", "design")
    timeout = 300

    def setup(self, family: str, design: str) -> None:
        _compile()
        self.problem = Regression(family, *make_design(design, ROWS, COLUMNS))

    def time_solve(self, *_: str) -> None:
        solve(self.problem)

    def track_passes(self, *_: str) -> float:
        return solve(self.problem).passes

    def track_standard_errors(self, *_: str) -> float:
        return self.problem.error(solve(self.problem).x)

    def track_peak_bytes(self, *_: str) -> int:
        return _peak_on_memory_maps(self.problem)

    track_passes.unit = "passes"  # type: ignore[attr-defined]
    track_standard_errors.unit = "standard errors"  # type: ignore[attr-defined]
    track_peak_bytes.unit = "bytes"  # type: ignore[attr-defined]


def tables() -> Iterator[common.Table]:
    """Yield a table of times for each design, then one of memory."""
    columns = ["time", "passes", "error in s.e."]
    header = [f"{who} {what}" for who in ("fastada", "L-BFGS-B") for what in columns]
    for design in DESIGNS:
        title = f"minimize_sum, {ROWS:,} rows of {COLUMNS} predictors, {design}"
        yield common.Table(title, ["Model", *header, "L-BFGS-B / fastada"], _times(design))
    title = "minimize_sum, peak memory allocated with the data in memory maps"
    yield common.Table(title, ["Rows", "Data", "fastada"], _memory())
    header = ["Model", "Predictors", "Rows", "Type", "fastada", "Passes", "L-BFGS-B's"]
    yield common.Table("Sweep: minimize_sum", [*header, "Its time / fastada"], _sweep())


def _times(design: str) -> Iterator[list[str]]:
    _compile()
    predictors = make_design(design, ROWS, COLUMNS)
    for family in FAMILIES:
        problem = Regression(family, *predictors)
        (ours, mine), (theirs, peer) = _timed(solve, problem), _timed(solve_by_lbfgsb, problem)
        yield [
            family,
            *(common.format_seconds(ours), f"{mine.passes:.1f}", f"{problem.error(mine.x):.2g}"),
            *(common.format_seconds(theirs), str(peer.nfev), f"{problem.error(peer.x):.2g}"),
            common.format_ratio(theirs, ours),
        ]


def _sweep() -> Iterator[list[str]]:
    for family, design, columns, dtype in SWEEP:
        for rows in (30_000, 300_000, 3_000_000)[: 2 if columns > 50 else 3]:
            problem = Regression(family, *make_design(design, rows, columns, seed=7))
            problem.a, problem.y = problem.a.astype(dtype), problem.y.astype(dtype)
            calls = {"ours": partial(solve, problem), "theirs": partial(solve_by_lbfgsb, problem)}
            passes = f"{solve(problem).passes:.1f}", str(solve_by_lbfgsb(problem).nfev)
            with common.one_blas_thread():
                ours, theirs = common.seconds_in_turns(calls, turns=3).values()
            times = common.format_seconds(ours), *passes, common.format_ratio(theirs, ours)
            yield [family, f"{columns}, {design}", f"{rows:,}", dtype, *times]


def _memory() -> Iterator[list[str]]:
    _compile()
    for rows in (ROWS // 10, ROWS):
        problem = Regression("logistic", *make_design("standard", rows, COLUMNS))
        sizes = problem.a.nbytes + problem.y.nbytes, _peak_on_memory_maps(problem)
        yield [f"{rows:,}", *(f"{size / 1e6:.3g} MB" for size in sizes)]


def _compile() -> None:
    solve(Regression("logistic", *make_design("standard", 100, 2)))


def _timed(solver: Callable[[Regression], Any], problem: Regression) -> tuple[float, Any]:
    with common.one_blas_thread():
        start = time.perf_counter()
        result = solver(problem)
        return time.perf_counter() - start, result


def _peak_on_memory_maps(problem: Regression) -> int:
    # Resident memory would count the files' pages, which the system drops at will.
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("a.npy", "y.npy")]
        for path, array in zip(paths, (problem.a, problem.y), strict=True):
            np.save(path, array)
        data = tuple(np.load(path, mmap_mode="r") for path in paths)
        tracemalloc.start()
        try:
            solve(problem, data)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
