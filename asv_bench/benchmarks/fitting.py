"""`curve_fit` beside SciPy's, and `fit_likelihood` beside iminuit."""

import contextlib
import math
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
import scipy.optimize

import fastada
from asv_bench.problems.curves import CURVES, Z_BOUNDS, Z_START, z_peak, z_peak_events
from asv_bench.problems.nist import nist_datasets
from fastada.fitting import traced
from fastada.tracing import derivatives, interpreter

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


def make_fit(library: str, name: str, size: int, standing: str) -> Callable[[], Any]:
    curve = CURVES[name]
    model = (lambda x, *p: curve.model(x.real, *p)) if standing == "opaque" else curve.model
    fit = partial(LIBRARIES[library], model, *curve.data(size), curve.start())

    def as_new() -> Any:
        derivatives.differentiate.cache_clear()
        interpreter.assemble.cache_clear()
        return fit()

    return as_new if standing == "new" and library == "fastada" else fit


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


def make_likelihood_fit(library: str, size: int) -> Callable[[], Any]:
    events = z_peak_events(size)
    if library == "fastada":
        return lambda: fastada.fit_likelihood(z_peak, events, Z_START, Z_BOUNDS).x
    iminuit, logpdf = common.peer("iminuit"), numba.njit(z_peak, fastmath=True, inline="always")

    @numba.njit(parallel=True, fastmath=True)
    def cost(events: Any, a: float, b: float, c: float, d: float) -> float:
        total = 0.0
        for i in numba.prange(len(events)):
            total -= 2 * logpdf(events[i], a, b, c, d)
        return total

    def fit() -> Any:
        minuit = iminuit.Minuit(lambda p: cost(events, *p), Z_START)
        minuit.limits, minuit.strategy = list(zip(*Z_BOUNDS, strict=True)), 0
        return np.array(minuit.migrad().hesse().values)

    cost(events[:9], *Z_START)
    return fit


class CurveFit:
    """The time of a fit."""

    params = (list(CURVES), list(WORKLOADS))
    param_names = ("model", "workload")
    timeout = 300

    def track_seconds(self, name: str, workload: str) -> float:
        return seconds("fastada", name, workload)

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
        self.fit = partial(fastada.fit_likelihood, z_peak, z_peak_events(10**7), Z_START, Z_BOUNDS)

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
