"""`curve_fit_many` beside a loop over SciPy's `curve_fit`, and optimistix under `vmap`."""

import contextlib
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import curve_fit
from scipy.special import voigt_profile

import fastada
from asv_bench.problems.curves import CURVES, Curve, decay, gaussian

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


def _blurred_decay(x: np.ndarray, *parameters: float) -> np.ndarray:
    return np.convolve(decay(x, *parameters), np.hanning(9) / 4, "same")


def _peaks(x: np.ndarray, *p: float) -> np.ndarray:
    return sum(gaussian(x, *p[k : k + 3], 0) for k in range(1, len(p), 3)) + p[0]


def _voigt(x: np.ndarray, area: float, centre: float, *widths: float) -> np.ndarray:
    return area * voigt_profile(x - centre, *widths)


class Case(NamedTuple):
    """A workload of the sweep. `change` turns its x and y into other ones."""

    curve: Curve = CURVES["gaussian"]
    points: int = 50
    options: dict[str, Any] = {}  # noqa: RUF012
    change: Callable[[Any, Any, Any], tuple[Any, Any]] = lambda x, y, rng: (x, y)


_BRIGHT = Curve(gaussian, (300, 1.2, 0.8, 50), (-5, 5), 5)
SWEEP = {
    "gaussian, 50": Case(),
    "gaussian, 30,000": Case(points=30_000),
    "straight line, 10": Case(Curve(lambda x, a, b: a * x + b, (2, 1), (0, 5), 0.1), 10),
    "power law, 40": Case(CURVES["power law"], 40),
    "Voigt, 100": Case(Curve(_voigt, (5, 0.3, 0.7, 0.5), (-5, 5), 0.02), 100),
    "16 parameters, 200": Case(
        Curve(_peaks, (1, *np.ravel([(3, at, 0.5) for at in (-4, -2, 0, 2, 4)])), (-7, 7), 0.1), 200
    ),
    "convolved, not traced": Case(Curve(_blurred_decay, (3, 0.8, 0.5), (0, 6), 0.1), 100),
    "uint16": Case(_BRIGHT, change=lambda x, y, rng: (x, y.astype("u2"))),
    "x for each fit": Case(change=lambda x, y, rng: (rng.normal(x, 0.01, y.shape), y)),
    "NaN points": Case(
        options={"nan_policy": "omit"},
        change=lambda x, y, rng: (x, np.where(rng.random(y.shape) < 0.1, np.nan, y)),
    ),
    "noise alone": Case(change=lambda x, y, rng: (x, rng.normal(0.5, 0.1, y.shape))),
    "sigma": Case(options={"sigma": np.linspace(1, 2, 50)}),
    "bounds": Case(options={"bounds": (0, [9, 1.3, 9, 9])}),
    "soft_l1": Case(options={"loss": "soft_l1", "f_scale": 0.1, "method": "trf"}),
}
_SWEPT_POINTS, _SWEPT_BY_SCIPY = 2**17, 20


def swept(name: str, fits: int | None = None) -> tuple[Case, np.ndarray, np.ndarray]:
    case = SWEEP[name]

    def one_at_a_time(x: np.ndarray, *parameters: Any) -> np.ndarray:
        return np.array([case.curve.model(x, *row) for row in np.column_stack(parameters)])

    fits = fits or _SWEPT_POINTS // case.points
    x, y = case.curve._replace(model=one_at_a_time).stack(fits, case.points)
    return case, *case.change(x, y, np.random.default_rng(0))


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


def with_scipy(curve: Curve, x: np.ndarray, **options: Any) -> Callable[[Any], Answers]:
    def fit(y: np.ndarray) -> Answers:
        popt, variances = np.full((2, len(y), len(curve.truth)), np.nan)
        for row, series in enumerate(y):
            own = x[row] if x.ndim > min(curve.rows, 2) else x
            with contextlib.suppress(RuntimeError), np.errstate(all="ignore"):
                popt[row], pcov = curve_fit(curve.model, own, series, curve.truth, **options)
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


class CurveFitManySweep:
    """A whole call on a hundred series, and the evaluations that a fit takes."""

    params = ([name for name, case in SWEEP.items() if case.points < 1000],)
    param_names = ("case",)

    def setup(self, name: str) -> None:
        case, x, y = swept(name, 100)
        model, start = case.curve.model, case.curve.truth
        self.fit = partial(fastada.curve_fit_many, model, x, y, start, **case.options)
        self.result = self.fit()

    def time_call(self, name: str) -> None:
        self.fit()

    def track_evaluations(self, name: str) -> float:
        return float(self.result.nfev.mean())

    track_evaluations.unit = "evaluations"  # type: ignore[attr-defined]


class CurveFitManyShared:
    """Series with one parameter in common, beside the same series fitted apart."""

    params = ([1000, 100_000], ["decay", "gaussian"], [True, False])
    param_names = ("series", "model", "shared")
    timeout = 300

    def setup(self, series: int, name: str, is_shared: bool) -> None:
        curve, rng, common_to_all = MODELS[name], np.random.default_rng(0), 1 + (name != "decay")
        x, truth = curve.stack(1, 32)[0], np.array(curve.truth, float)
        maps = truth * rng.uniform(0.8, 1.2, (series, len(truth)))
        maps[:, common_to_all] = truth[common_to_all]
        y = rng.normal(curve.model(x, *maps.T[..., None]), 0.1)
        shared = [common_to_all] if is_shared else None
        self.fit = partial(fastada.curve_fit_many, curve.model, x, y, 1.2 * truth, shared=shared)
        assert self.fit().success.all()

    def time_call(self, series: int, name: str, is_shared: bool) -> None:
        self.fit()


def _impedance(omega: np.ndarray, r0: float, r1: float, tau: float) -> np.ndarray:
    return r0 + r1 / (1 + 1j * omega * tau)


def _spot(xy: np.ndarray, height: float, x0: float, y0: float) -> np.ndarray:
    return height * np.exp(-((xy[0] - x0) ** 2) - (xy[1] - y0) ** 2)


class CurveFitManyForms:
    """Ten thousand complex spectra, or images on their grid."""

    params = (["complex", "grid"],)
    param_names = ("form",)

    def setup(self, form: str) -> None:
        rng, start = np.random.default_rng(0), [1.5, 0.7, 0.3]
        if form == "complex":
            model, x = _impedance, np.geomspace(0.02, 50, 32)
            noise = rng.normal(0, 0.02, (10_000, 32, 2)) @ [1, 1j]
        else:
            model, x = _spot, np.mgrid[-2:2:7j, -2:2:7j]
            noise = rng.normal(0, 0.02, (10_000, 7, 7))
        self.fit = partial(fastada.curve_fit_many, model, x, model(x, 2, 0.5, 0.5) + noise, start)
        assert self.fit().success.all()

    def time_call(self, form: str) -> None:
        self.fit()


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
    """Yield the speed and accuracy on the CPU, then the sweep, memory and the GPU."""
    header = ["Model, points", *LIBRARIES, "SciPy / fastada", "optimistix / fastada"]
    yield common.Table("curve_fit_many, each reference fit", header, _times([REFERENCE]))
    others = [workload for workload in WORKLOADS if workload != REFERENCE]
    yield common.Table("curve_fit_many, each fit of other sizes", header, _times(others))
    header = ["Library", "Converged", "Most standard errors from the optimum"]
    yield common.Table("curve_fit_many, accuracy", header, _accuracy())
    header = ["Case", "1 fit", "10 fits", "Many", "Converged", "SciPy", "Most errors apart"]
    yield common.Table("Sweep: curve_fit_many, SciPy's time over ours", header, _sweep())
    header = ["Fits", "fastada", "xarray", "xarray / fastada"]
    yield common.Table("Sweep: curve_fit_many beside DataArray.curvefit", header, _labelled())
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


def _sweep() -> Iterator[list[str]]:
    for name in SWEEP:
        ratios = []
        for fits in (1, 10, None):
            case, x, y = swept(name, fits)
            ours = partial(with_fastada(case.curve, x, **case.options), y)
            theirs = partial(with_scipy(case.curve, x, **case.options), few := y[:_SWEPT_BY_SCIPY])
            times = (common.seconds_per_call(fit, 3, 0.01) for fit in (theirs, ours))
            ratios.append(common.format_ratio(next(times) / len(few), next(times) / len(y)))
        found, peer = ours(), theirs()
        apart = np.nanmax(abs(found.x[: len(few)] - peer.x) / peer.stderr)
        yield [name, *ratios, *(f"{a.success.mean():.1%}" for a in (found, peer)), f"{apart:.1g}"]


def _labelled() -> Iterator[list[str]]:
    curve = CURVES["gaussian"]
    p0 = dict(zip(("height", "centre", "width", "base"), curve.truth, strict=True))
    with contextlib.suppress(common.Unavailable):
        for fits in (1, 10, 1000):
            x, y = curve.stack(fits, 50)
            y = common.peer("xarray").DataArray(y, {"x": x}, ("fit", "x"))
            calls = (
                partial(fastada.curve_fit_many, gaussian, "x", y, p0, covariance=True),
                partial(y.curvefit, "x", gaussian, p0=p0, skipna=False),
            )
            ours, theirs = (common.seconds_per_call(call, samples=3) for call in calls)
            times = map(common.format_seconds, (ours, theirs))
            yield [str(fits), *times, common.format_ratio(theirs, ours)]


def _gpu_times() -> Iterator[list[str]]:
    for workload in WORKLOADS:
        times = (common.unless_unavailable(gpu_seconds_per_fit, workload, r) for r in (True, False))
        yield [workload, *map(common.format_seconds, times)]
