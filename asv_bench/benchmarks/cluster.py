"""Two Dask workers of one thread, beside the same call in memory. Set NUMBA_NUM_THREADS=2."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import fastada
from asv_bench.problems.curves import gaussian

from . import common

CHUNKS = 20
_TRIMMING = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"
TRUTH, START = np.array([10.0, 0.3, 1.2, 2.0]), [9.0, 0.0, 1.0, 1.5]


def _peaks(da: Any, fits: int) -> tuple[Any, ...]:
    x, rng, chunk = np.linspace(-5, 5, 64), da.random.default_rng(0), fits // CHUNKS
    truths = TRUTH * rng.uniform(0.8, 1.2, (fits, 4), chunks=(chunk, -1))
    noise = rng.normal(0, 0.3, (fits, 64), chunks=(chunk, -1))
    return x, gaussian(x, *(truths[:, k, None] for k in range(4))) + noise


def _peak(da: Any, points: int) -> tuple[Any, ...]:
    x = da.linspace(-5, 5, points, chunks=points // CHUNKS)
    return x, gaussian(x, *TRUTH) + da.random.default_rng(0).normal(0, 0.3, points, chunks=x.chunks)


def _regression(da: Any, rows: int) -> tuple[Any, ...]:
    rng, chunk = da.random.default_rng(0), rows // CHUNKS
    a = rng.normal(size=(rows, 20), chunks=(chunk, -1))
    return a, (a.mean(axis=1) + rng.logistic(size=rows, chunks=chunk) > 0).astype(float)


def _fit_many(x: Any, y: Any) -> Any:
    result = fastada.curve_fit_many(gaussian, x, y, START)
    return result if isinstance(y, np.ndarray) else result.compute()


def _fit_one(x: Any, y: Any) -> Any:
    return fastada.curve_fit(gaussian, x, y, START)


def _minimize(*data: Any) -> Any:
    def logistic(x: Any, a: Any, y: Any) -> tuple[float, Any]:
        z = a @ x
        return np.mean(np.logaddexp(0, z) - y * z), (1 / (1 + np.exp(-z)) - y) @ a / len(y)

    return fastada.minimize_sum(logistic, np.zeros(20), data, jac=True, rng=0)


class Workload(NamedTuple):
    make: Callable[[Any, int], tuple[Any, ...]]
    size: int
    solve: Callable[..., Any]


WORKLOADS = {
    "curve_fit_many": Workload(_peaks, 5_000_000, _fit_many),
    "curve_fit": Workload(_peak, 100_000_000, _fit_one),
    "minimize_sum": Workload(_regression, 10_000_000, _minimize),
}


@contextmanager
def on_workers(workload: Workload, trims: bool = True) -> Iterator[tuple[Any, ...]]:
    """Start a cluster, let it compile, and yield the data in its memory."""
    dask, da, distributed = map(common.peer, ("dask", "dask.array", "distributed"))
    options = {"host": "127.0.0.1", "dashboard_address": None}
    settings = dask.config.set({} if trims else {_TRIMMING: None})
    # Dask leaves its workers' settings in this process's environment.
    with (
        patch.dict(os.environ),
        settings,
        distributed.Client(n_workers=2, threads_per_worker=1, **options),
    ):
        workload.solve(*workload.make(da, workload.size // 10))
        data = dask.persist(*workload.make(da, workload.size))
        distributed.wait(data)
        yield data


class Cluster:
    """From data on the workers to results in the caller's memory."""

    params = (list(WORKLOADS),)
    param_names = ("function",)
    timeout, repeat, rounds = 300, 1, 1

    def setup(self, name: str) -> None:
        self.stack = ExitStack()
        self.data = self.stack.enter_context(on_workers(WORKLOADS[name]))

    def teardown(self, name: str) -> None:
        self.stack.close()

    def time_solve(self, name: str) -> None:
        WORKLOADS[name].solve(*self.data)


def _seconds(workload: Workload, data: tuple[Any, ...]) -> float:
    """Time a second call, since the first may compile the model."""
    workload.solve(*data)
    start = time.perf_counter()
    workload.solve(*data)
    return time.perf_counter() - start


def _on_cluster(workload: Workload, trims: bool) -> float:
    with on_workers(workload, trims) as data:
        return _seconds(workload, data)


def _rows(name: str) -> Iterator[list[str]]:
    workload = WORKLOADS[name]
    with suppress(common.Unavailable):
        dask, da = map(common.peer, ("dask", "dask.array"))
        eager = _seconds(workload, dask.compute(*workload.make(da, workload.size)))
        for trims in (True, False) if name == "minimize_sum" else (True,):
            lazy = _on_cluster(workload, trims)
            label = f"{workload.size:,}" + ("" if trims else ", malloc's trimming unset")
            yield [
                label,
                *map(common.format_seconds, (lazy, eager)),
                common.format_ratio(lazy, eager),
            ]


def tables() -> Iterator[common.Table]:
    for name in WORKLOADS:
        header = ["size", "Dask", "in memory", "Dask / in memory"]
        yield common.Table(f"{name} on two Dask workers", header, _rows(name))
