"""`curve_fit_many` beside a loop over SciPy's `curve_fit`, and optimistix under `vmap`."""

import contextlib
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

import fastada
from asv_bench.problems.curves import CURVES, Curve, decay

from . import common

MODELS = CURVES | {"decay": Curve(decay, (3, 0.8, 0.5), (0, 6), 0.1)}
REFERENCE = "gaussian, 64"
# A model, and the points in a series.
WORKLOADS = {
    f"{name}, {points}": (name, points)
    for name, points in [
        ("gaussian", 64),
        ("gaussian", 16),
        ("gaussian", 1000),
        ("decay", 16),
        ("decay", 256),
        ("oscillation", 128),
        ("2-D spot", 49),
        ("two lorentzians", 64),
        ("two lorentzians", 1000),
    ]
}
# Points in all. The peers get a prefix of the same stack, and cost the same for each fit of it.
POINTS = {"fastada": 2**24, "scipy": 2**15, "optimistix": 2**17}
_DISTINCT_POINTS = 2**20
GPU_FITS = 2**23


class Answers(NamedTuple):
    x: np.ndarray
    stderr: np.ndarray
    success: np.ndarray


def stack(workload: str, points: int) -> tuple[Curve, np.ndarray, np.ndarray]:
    name, size = WORKLOADS[workload]
    x, y = MODELS[name].stack(_DISTINCT_POINTS // size, size)
    return MODELS[name], x, np.resize(y, (max(points // size, 1), size))


def with_fastada(curve: Curve, x: Any, **options: Any) -> Callable[[Any], Answers]:
    def fit(y: Any) -> Answers:
        result = fastada.curve_fit_many(curve.model, x, y, curve.truth, **options)
        return Answers(result.x, result.stderr, result.success)

    return fit


def with_scipy(curve: Curve, x: np.ndarray) -> Callable[[Any], Answers]:
    def fit(y: np.ndarray) -> Answers:
        popt, variances = np.full((2, len(y), len(curve.truth)), np.nan)
        for row, series in enumerate(y):
            with contextlib.suppress(RuntimeError), np.errstate(all="ignore"):
                popt[row], pcov = scipy.optimize.curve_fit(curve.model, x, series, curve.truth)
                variances[row] = pcov.diagonal()
        return Answers(popt, np.sqrt(variances), np.isfinite(popt[:, 0]))

    return fit


def with_optimistix(curve: Curve, x: np.ndarray) -> Callable[[Any], Answers]:
    jax, optimistix, lineax = map(common.peer, ("jax", "optimistix", "lineax"))
    jax.config.update("jax_enable_x64", True)
    model = type(curve.model)(curve.model.__code__, {"np": jax.numpy})
    # The normal equations are its quickest, and these tolerances come near SciPy's accuracy.
    solver = optimistix.LevenbergMarquardt(
        1e-4, 1e-4, linear_solver=lineax.Normal(lineax.Cholesky())
    )

    def fit(y: Any) -> tuple[Any, ...]:
        residuals = lambda p, _=None: model(x, *p) - y  # noqa: E731
        start = jax.numpy.array(curve.truth, float)
        found = optimistix.least_squares(residuals, solver, start, throw=False)
        jacobian, left = jax.jacfwd(residuals)(found.value), residuals(found.value)
        scale = left @ left / (len(left) - len(start))
        variances = jax.numpy.linalg.inv(jacobian.T @ jacobian).diagonal() * scale
        return found.value, variances**0.5, found.result == optimistix.RESULTS.successful

    compiled = jax.jit(jax.vmap(fit))
    return lambda y: Answers(*map(np.asarray, compiled(y)))


LIBRARIES = {"fastada": with_fastada, "scipy": with_scipy, "optimistix": with_optimistix}


def seconds_per_fit(library: str, workload: str) -> float:
    curve, x, y = stack(workload, POINTS[library])
    fit = partial(LIBRARIES[library](curve, x), y)
    return common.seconds_per_call(fit, samples=3) / len(y)


def gpu_seconds_per_fit(workload: str, is_resident: bool) -> float:
    cupy = common.peer("cupy")
    curve, x, y = stack(workload, _DISTINCT_POINTS)
    y = np.resize(y.astype("f4"), (GPU_FITS * 64 // y.shape[1], y.shape[1]))
    fit = with_fastada(curve, x, dtype="f4", device="cuda")  # It waits for the GPU.
    return common.seconds_per_call(partial(fit, cupy.asarray(y) if is_resident else y)) / len(y)


def spare_bytes(fits: int) -> int:
    """Return the peak of memory beyond the input and the output, for 16-bit counts."""
    curve, x, y = stack(REFERENCE, _DISTINCT_POINTS)
    counts = np.resize((100 * abs(y)).astype("u2"), (fits, len(x)))
    start = np.multiply(curve.truth, [100, 1, 1, 100])
    fit = partial(fastada.curve_fit_many, curve.model, x, counts, start)
    fit(), fit()  # Either may compile.
    tracemalloc.start()
    result = fit()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.success.all()
    return peak - kept


class CurveFitMany:
    """The time for each fit in a large stack."""

    params = (list(WORKLOADS), list(LIBRARIES))
    param_names = ("workload", "library")
    timeout = 300

    def track_seconds(self, workload: str, library: str) -> float:
        return seconds_per_fit(library, workload)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class GpuCurveFitMany:
    """The same on a GPU, in float32."""

    params = (list(WORKLOADS), [True, False])
    param_names = ("workload", "resident")
    timeout = 600

    def setup(self, *_: Any) -> None:
        common.peer("cupy")

    def track_seconds(self, workload: str, is_resident: bool) -> float:
        return gpu_seconds_per_fit(workload, is_resident)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class CurveFitManyMemory:
    """The memory that a call needs beyond its input and output."""

    params = (100_000, 1_000_000)
    param_names = ("fits",)
    timeout = 300

    def track_bytes(self, fits: int) -> int:
        return spare_bytes(fits)

    track_bytes.unit = "bytes"  # type: ignore[attr-defined]


def tables() -> Iterator[common.Table]:
    """Yield the speed and accuracy on the CPU, then hard cases, memory and the GPU."""
    header = ["Model, points", *LIBRARIES, "SciPy / fastada", "optimistix / fastada"]
    yield common.Table("curve_fit_many, each reference fit", header, _times([REFERENCE]))
    others = [workload for workload in WORKLOADS if workload != REFERENCE]
    yield common.Table("curve_fit_many, each fit of other sizes", header, _times(others))
    header = ["Library", "Converged", "Most standard errors from the optimum"]
    yield common.Table("curve_fit_many, accuracy", header, _accuracy())
    header = ["Stack", "fastada", "scipy", "SciPy / fastada", "Converged", "SciPy converged"]
    yield common.Table("curve_fit_many, a whole call on small or empty stacks", header, _hard())
    rows = ([f"{n:.0e}", f"{spare_bytes(n) / 1e6:.1f}"] for n in CurveFitManyMemory.params)
    yield common.Table("curve_fit_many, memory", ["Fits", "MB beyond input and output"], rows)
    header = ["Model, points", "Resident", "From host memory"]
    yield common.Table("curve_fit_many on a GPU, each float32 fit", header, _gpu_times())


def _times(workloads: list[str]) -> Iterator[list[str]]:
    for workload in workloads:
        ours = seconds_per_fit("fastada", workload)
        theirs = [
            common.unless_unavailable(seconds_per_fit, library, workload)
            for library in ("scipy", "optimistix")
        ]
        ratios = [common.format_ratio(seconds, ours) for seconds in theirs]
        yield [workload, *map(common.format_seconds, (ours, *theirs)), *ratios]


def _accuracy() -> Iterator[list[str]]:
    curve, x, y = stack(REFERENCE, POINTS["optimistix"])
    optimum = with_fastada(curve, x, ftol=1e-20)(y)
    for library, make in LIBRARIES.items():
        with contextlib.suppress(common.Unavailable):
            found = make(curve, x)(y)
            distance = np.nanmax(abs(found.x - optimum.x) / optimum.stderr)
            yield [library, f"{found.success.mean():.2%}", f"{distance:.1g}"]


def _hard() -> Iterator[list[str]]:
    curve, x, y = stack(REFERENCE, 1000 * 64)
    noise = np.random.default_rng(0).normal(0.5, curve.noise, y.shape)
    stacks = {f"{count} fits": y[:count] for count in (1, 3, 10, 100)}
    stacks |= {"1000, noise alone": noise, "1000, flat": 0 * y}
    for label, series in stacks.items():
        fits = [partial(make(curve, x), series) for make in (with_fastada, with_scipy)]
        ours, theirs = (common.seconds_per_call(fit, samples=3) for fit in fits)
        shares = [f"{fit().success.mean():.1%}" for fit in fits]
        times = map(common.format_seconds, (ours, theirs))
        yield [label, *times, common.format_ratio(theirs, ours), *shares]


def _gpu_times() -> Iterator[list[str]]:
    for workload in WORKLOADS:
        times = (common.unless_unavailable(gpu_seconds_per_fit, workload, r) for r in (True, False))
        yield [workload, *map(common.format_seconds, times)]
