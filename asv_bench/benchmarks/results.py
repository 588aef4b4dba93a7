"""Profile intervals beside iminuit's Minos, and the likelihoods that iminuit's users write."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import integrate

import fastada
from asv_bench.problems.curves import CURVES, DENSITIES, z_peak_events, z_shape, z_yields

from . import common
from .fitting import compiling, make_likelihood_fit

#: A curve or a density, and its number of points.
CASES = {
    "gaussian, 50 points": ("gaussian", 50),
    "gaussian, 1e4 points": ("gaussian", 10**4),
    "double decay, 50 points": ("double decay", 50),
    "two lorentzians, 1,000 points": ("two lorentzians", 1000),
    "Weibull, 100 events": ("Weibull", 100),
    "Z peak, 1,000 events": ("Z peak", 1000),
    "Z peak, 1e5 events": ("Z peak", 10**5),
}


def _by_quad(mass, *p):
    area = integrate.quad(lambda m: np.exp(z_shape(m, *p)), 60, 120, points=[p[1]])[0]
    return z_shape(mass, *p) - np.log(area)


def fitted(case: str) -> fastada.FitResult:
    name, size = CASES[case]
    if name in DENSITIES:
        return make_likelihood_fit("fastada", size, name)()
    curve = CURVES[name]
    return fastada.fit(curve.model, *curve.data(size), curve.start(), curve.noise, True)


def all_intervals(result: fastada.FitResult) -> list[tuple[float, float]]:
    return [result.interval(name) for name in result.names]


def minimised(case: str, result: fastada.FitResult) -> Any:
    """Return a Minuit at the same minimum, with iminuit's own cost of the NumPy function."""
    (name, size), cost = CASES[case], common.peer("iminuit.cost")
    if name in DENSITIES:
        function = cost.UnbinnedNLL(DENSITIES[name].draw(size), DENSITIES[name].logpdf, log=True)
    else:
        function = cost.LeastSquares(
            *CURVES[name].data(size), CURVES[name].noise, CURVES[name].model
        )
    minuit = common.peer("iminuit").Minuit(function, *result.x)
    minuit.limits, minuit.errors = list(zip(*result.bounds, strict=True)), result.stderr
    return minuit.migrad().hesse()


def make_fit(library: str, option: str, size: int) -> Callable[[], Any]:
    events, is_extended = z_peak_events(size), option == "extended"
    start = [0.7 * size, 0.3 * size, 90, 5, 0.02] if is_extended else [0.02, 90, 5, 0.02]
    if library == "fastada":
        options: dict[str, Any] = {"extended": True} if is_extended else {"support": (60, 120)}
        logpdf = z_yields if is_extended else z_shape
        return partial(fastada.fit_likelihood, logpdf, events, start, (0, np.inf), **options)
    iminuit, cost = common.peer("iminuit"), common.peer("iminuit.cost")
    if is_extended:
        function = cost.ExtendedUnbinnedNLL(events, z_yields, log=True)
    else:
        function = cost.UnbinnedNLL(events, _by_quad, log=True, name=list("rcws"))

    def fit() -> Any:
        minuit = iminuit.Minuit(function, *start)
        minuit.limits, minuit.strategy = (0, None), 0
        return minuit.migrad().hesse()

    return fit


class Intervals:
    """The time to find the interval of every parameter."""

    params = (list(CASES),)
    param_names = ("case",)

    def track_seconds(self, case: str) -> float:
        with compiling(False):
            return common.seconds_per_call(partial(all_intervals, fitted(case)), samples=3)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class Densities:
    """The time to fit the Z peak's yields, or its shape over a support."""

    params = (["extended", "support"], [1000, 10**5])
    param_names = ("option", "events")

    def track_seconds(self, option: str, size: int) -> float:
        with compiling(False):
            return common.seconds_per_call(make_fit("fastada", option, size), samples=3)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


def tables() -> Iterator[common.Table]:
    header = ["fastada", "iminuit", "iminuit / fastada"]
    last = "Largest difference, in standard errors"
    yield common.Table("Intervals of all the parameters", ["Fit", *header, last], _intervals())
    yield common.Table("fit_likelihood's options", ["Option", "Events", *header], _options())


def _race(ours: Callable[[], Any], theirs: Callable[[], Any]) -> list[str]:
    with compiling(False):
        times = common.seconds_in_turns({"a": ours, "b": theirs}, turns=3, span=0.01).values()
    return [*map(common.format_seconds, times), common.format_ratio(*reversed(times))]


def _intervals() -> Iterator[list[str]]:
    with contextlib.suppress(common.Unavailable):
        for case in CASES:
            minuit = minimised(case, result := fitted(case))
            times = _race(partial(all_intervals, result), minuit.minos)
            reaches = np.array([(limits.lower, limits.upper) for limits in minuit.merrors.values()])
            gaps = all_intervals(result) - (np.array(minuit.values)[:, None] + reaches)
            yield [case, *times, f"{np.max(abs(gaps) / result.stderr[:, None]):.1g}"]


def _options() -> Iterator[list[str]]:
    with contextlib.suppress(common.Unavailable):
        for option, size in product(*Densities.params):
            fits = (make_fit(library, option, size) for library in ("fastada", "iminuit"))
            yield [option, f"{size:.0e}", *_race(*fits)]
