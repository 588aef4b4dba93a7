"""`curve_fit` beside SciPy's, and `fit_likelihood` beside iminuit."""

import contextlib
import math
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import scipy.linalg
import scipy.optimize

import fastada
from asv_bench.problems.curves import CURVES, DENSITIES, MORE_CURVES, gaussian_jacobian
from asv_bench.problems.nist import nist_datasets
from fastada.fitting.objectives import traced
from fastada.tracing.elementwise import derivatives, interpreter

from . import common

LIBRARIES = {"fastada": fastada.curve_fit, "scipy": scipy.optimize.curve_fit}
# The number of points, and the model's standing. "often used" is after it has been compiled.
WORKLOADS = {
    "50 points, new model": (50, "new"),
    "50 points, repeated": (50, "repeated"),
    "50 points, not traceable": (50, "opaque"),
    "1e4 points, repeated": (10**4, "repeated"),
    "1e4 points, often used": (10**4, "often used"),
    "1e4 points, not traceable": (10**4, "opaque"),
    "1e7 points, new model": (10**7, "new"),
    "1e7 points, often used": (10**7, "often used"),
}
SWEPT = [(12, "repeated"), (50, "new"), (50, "opaque"), (1000, "new"), (10**5, "repeated")]
OPTIONS: dict[str, Callable[[Any, Any], dict[str, Any]]] = {
    "sigma vector": lambda x, y: {"sigma": 6 + x},
    "sigma matrix": lambda x, y: {"sigma": scipy.linalg.toeplitz(0.5 ** np.arange(len(x)))},
    "bounds": lambda x, y: {"bounds": ([0, -5, 0.1, 0], [9, 1.26, 5, 5])},
    "jac": lambda x, y: {"jac": gaussian_jacobian},
    "huber": lambda x, y: {"ydata": _every(11, y, 2), "loss": "huber", "f_scale": 0.15},
    "cauchy": lambda x, y: {"ydata": _every(11, y, 2), "loss": "cauchy", "f_scale": 0.15},
    "NaN omitted": lambda x, y: {"ydata": _every(17, y, np.nan), "nan_policy": "omit"},
    "float32": lambda x, y: {"xdata": x.astype("f4"), "ydata": y.astype("f4")},
    "pandas": lambda x, y: {"xdata": common.peer("pandas").Series(x)},
    "full output": lambda x, y: {"full_output": True},
}


def make_fit(library: str, name: str, size: int, standing: str) -> Callable[[], Any]:
    curve = (CURVES | MORE_CURVES)[name]
    model = _opaque(curve.model) if standing == "opaque" else curve.model
    start = curve.start(0.15 if len(curve.truth) < 10 else 0.03)
    fit = partial(LIBRARIES[library], model, *curve.data(size), start)

    def as_new() -> Any:
        derivatives.with_logarithms.cache_clear()
        derivatives.differentiate.cache_clear()
        interpreter.assemble.cache_clear()
        return fit()

    return as_new if standing == "new" and library == "fastada" else fit


def make_fit_with(library: str, option: str, size: int, **settings: Any) -> Callable[[], Any]:
    """Return a fit of the Gaussian, with one of `OPTIONS`."""
    curve = CURVES["gaussian"]
    x, y = curve.data(size)
    arguments = {"xdata": x, "ydata": y} | OPTIONS[option](x, y)
    return partial(LIBRARIES[library], curve.model, p0=curve.start(), **arguments, **settings)


def _opaque(model: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *p: model(x, *np.frombuffer(np.array(p, float).tobytes()))


def _every(period: int, y: np.ndarray, change: float) -> np.ndarray:
    return np.where(np.arange(len(y)) % period == 3, y + change, y)


@contextlib.contextmanager
def compiling(wanted: bool) -> Iterator[None]:
    """Hold the choice of interpreter or compiler still, however often a fit is repeated."""
    usual = traced.OPERATIONS_BEFORE_COMPILING
    traced.OPERATIONS_BEFORE_COMPILING = 0 if wanted else math.inf
    try:
        yield
    finally:
        traced.OPERATIONS_BEFORE_COMPILING = usual


def seconds(library: str, name: str, workload: str) -> float:
    size, standing = WORKLOADS[workload]
    fit = make_fit(library, name, size, standing)
    if library == "scipy" and size > 10**6:
        return _once(fit)[0]
    with compiling(standing == "often used"):
        return common.seconds_per_call(fit, samples=5, span=0.005)


def nist_counts(library: str) -> tuple[int, int]:
    """Count the runs with every parameter right to 6 digits, and every standard error to 3."""
    values = errors = 0
    for data in nist_datasets():
        for start in data.starts:
            with contextlib.suppress(RuntimeError), np.errstate(all="ignore"):
                popt, pcov = LIBRARIES[library](data.model, data.x, data.y, start)
                values += np.allclose(popt, data.certified_values, 1e-6, 0)
                errors += np.allclose(np.sqrt(np.diag(pcov)), data.certified_errors, 1e-3, 0)
    return values, errors


def make_likelihood_fit(
    library: str, size: int, name: str = "Z peak", traceable: bool = True
) -> Callable[[], Any]:
    logpdf, draw, start, bounds = DENSITIES[name]
    events = draw(size)
    if library == "fastada":
        model = logpdf if traceable else _opaque(logpdf)
        return partial(fastada.fit_likelihood, model, events, start, bounds)
    iminuit = common.peer("iminuit")
    cost = _numba_cost(logpdf, size > 5000) if traceable else lambda x, p: -2 * logpdf(x, *p).sum()
    cost(events[:9], tuple(map(float, start)))

    def fit() -> Any:
        minuit = iminuit.Minuit(lambda p: cost(events, tuple(p.tolist())), start)
        minuit.limits, minuit.strategy = list(zip(*bounds, strict=True)), 0
        return minuit.migrad().hesse()

    return fit


@cache
def _numba_cost(logpdf: Callable[..., Any], parallel: bool) -> Any:
    compiled = numba.njit(logpdf, fastmath=True, error_model="numpy", forceinline=True)

    @numba.njit(parallel=parallel, fastmath=True)
    def cost(events: Any, p: tuple[float, ...]) -> float:
        total = 0.0
        for i in numba.prange(len(events)):
            total -= 2 * compiled(events[i], *p)
        return total

    return cost


class CurveFit:
    """The time of a fit."""

    params = (list(CURVES), list(WORKLOADS))
    param_names = ("model", "workload")
    timeout = 300

    def track_seconds(self, name: str, workload: str) -> float:
        return seconds("fastada", name, workload)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class Sweep:
    """Other models and options, on 1,000 points."""

    params = ([*MORE_CURVES, *OPTIONS],)
    param_names = ("case",)

    def setup(self, case: str) -> None:
        if case in OPTIONS:
            self.fit = make_fit_with("fastada", case, 1000)
        else:
            self.fit = make_fit("fastada", case, 1000, "repeated")

    def track_seconds(self, case: str) -> float:
        with compiling(False):
            return common.seconds_per_call(self.fit, samples=5, span=0.002)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class LargeCurveFit:
    """What a fit of 1e7 points takes, other than time."""

    params = (list(CURVES),)
    param_names = ("model",)

    def setup(self, name: str) -> None:
        curve = CURVES[name]
        self.fit = partial(fastada.curve_fit, curve.model, *curve.data(10**7), curve.start())

    def peakmem_fit(self, name: str) -> None:
        self.fit()

    def track_passes(self, name: str) -> int:
        return self.fit(full_output=True)[2]["nfev"]


class Nist:
    """The runs that miss NIST's certified answers."""

    def setup(self) -> None:
        if not nist_datasets():
            raise common.Unavailable("FASTADA_DATA is unset")

    def track_missed_values(self) -> int:
        return 54 - nist_counts("fastada")[0]

    def track_missed_errors(self) -> int:
        return 54 - nist_counts("fastada")[1]


class Likelihood:
    """The time to fit the Z peak."""

    params = (10**4, 10**7)
    param_names = ("events",)
    timeout = 300

    def track_seconds(self, size: int) -> float:
        return common.seconds_per_call(make_likelihood_fit("fastada", size), samples=3)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class LargeLikelihood:
    """What a fit of 1e7 events takes, other than time."""

    def setup(self) -> None:
        self.fit = make_likelihood_fit("fastada", 10**7)

    def peakmem_fit(self) -> None:
        self.fit()

    def track_passes(self) -> int:
        return self.fit().nfev


def tables() -> Iterator[common.Table]:
    """Yield the NIST counts, a table for each workload, then accuracy and the likelihood."""
    yield common.Table("NIST, 54 runs", ["Library", "6 digits", "Errors to 3 digits"], _nist())
    for workload in WORKLOADS:
        header = ["Model", *LIBRARIES, "SciPy / fastada"]
        yield common.Table(f"curve_fit, {workload}", header, _times(workload))
    header = ["Model", "Passes", "Standard errors from the optimum", "MB beyond the data"]
    yield common.Table("Accuracy and memory on 1e7 points", header, _accuracy())
    header = ["Events", "fastada", "iminuit with a Numba cost", "iminuit / fastada"]
    yield common.Table("fit_likelihood, a Z peak", header, _likelihood())
    header = ["Model", *(f"{size:g} points, {standing}" for size, standing in SWEPT)]
    yield common.Table("Sweep: SciPy / fastada, by model", header, _swept_models())
    header = ["Option", "50 points", "1,000 points", "1e5 points"]
    yield common.Table("Sweep: SciPy's best method / fastada, by option", header, _swept_options())
    header = ["Density", "100 events", "1e3", "1e5", "1e3, neither compiled nor traced"]
    yield common.Table("Sweep: iminuit with a Numba cost / fastada", header, _swept_densities())


def _once(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def _nist() -> Iterator[list[str]]:
    for library in LIBRARIES if nist_datasets() else ():
        yield [library, *map(str, nist_counts(library))]


def _times(workload: str) -> Iterator[list[str]]:
    for name in CURVES:
        ours, theirs = (seconds(library, name, workload) for library in LIBRARIES)
        yield [name, *map(common.format_seconds, (ours, theirs)), common.format_ratio(theirs, ours)]


def _accuracy() -> Iterator[list[str]]:
    for name, curve in CURVES.items():
        fit = partial(fastada.curve_fit, curve.model, *curve.data(10**7))
        with compiling(False):
            optimum = fit(curve.truth, ftol=1e-20)[0]
            tracemalloc.start()
            popt, pcov = fit(curve.start())
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            passes = fit(curve.start(), full_output=True)[2]["nfev"]
        distance = np.max(abs(popt - optimum) / np.sqrt(np.diag(pcov)))
        yield [name, str(passes), f"{distance:.1g}", f"{peak / 1e6:.0f}"]


def _likelihood() -> Iterator[list[str]]:
    for size in Likelihood.params:
        with compiling(False):
            ours = common.seconds_per_call(make_likelihood_fit("fastada", size), samples=3)
        theirs = common.unless_unavailable(
            lambda size: _once(make_likelihood_fit("iminuit", size))[0], size
        )
        times = map(common.format_seconds, (ours, theirs))
        yield [f"{size:.0e}", *times, common.format_ratio(theirs, ours)]


def _lead(ours: Callable[[], Any], *peers: Callable[[], Any]) -> str:
    """Format the best peer's time over ours."""
    functions = {str(k): function for k, function in enumerate((ours, *peers))}
    with compiling(False):
        mine, *theirs = common.seconds_in_turns(functions, turns=3, span=0.005).values()
    return common.format_ratio(min(theirs), mine)


def _swept_models() -> Iterator[list[str]]:
    for name, curve in MORE_CURVES.items():
        row = [name]
        for size, standing in SWEPT:
            fits = (make_fit(library, name, size, standing) for library in LIBRARIES)
            row.append(_lead(*fits) if size > 1.5 * len(curve.truth) else "-")
        yield row


def _swept_options() -> Iterator[list[str]]:
    for option in OPTIONS:
        methods = ("trf", "dogbox") if option in ("bounds", "huber", "cauchy") else ("lm",)
        row = [option]
        with contextlib.suppress(common.Unavailable):
            for size in (50, 1000, 10**5)[: 2 if option == "sigma matrix" else 3]:
                peers = (make_fit_with("scipy", option, size, method=method) for method in methods)
                row.append(_lead(make_fit_with("fastada", option, size), *peers))
        yield [*row, "-", "-", "-"][:4]


def _swept_densities() -> Iterator[list[str]]:
    with contextlib.suppress(common.Unavailable):
        for name in DENSITIES:
            row = [name]
            for size, traceable in (100, True), (1000, True), (10**5, True), (1000, False):
                fits = (
                    make_likelihood_fit(k, size, name, traceable) for k in ("fastada", "iminuit")
                )
                row.append(_lead(*fits))
            yield row
