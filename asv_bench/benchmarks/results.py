"""Profile intervals and likelihoods beside iminuit's, and how often intervals hold the truth."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import integrate

import fastada
from asv_bench.problems.curves import (
    CURVES,
    DENSITIES,
    decay,
    gaussian,
    log_normal,
    z_peak_events,
    z_shape,
    z_yields,
)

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


_TRIALS = 2000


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
    header = ["Fit", "Intervals", "1.96 standard errors", "Band", "Prediction band"]
    yield common.Table(f"How often 95% holds the truth, in {_TRIALS} trials", header, _coverage())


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


#: A result, its parameters' truth, some x, the true curve there, and new measurements of it.
Trial = tuple[fastada.FitResult, Any, Any, Any, Any]


def _curve_trial(model: Any, truth: Any, x: Any, loss: str, rng: np.random.Generator) -> Trial:
    mean = model(x, *truth)
    y, new = rng.poisson([mean, mean]) if loss == "poisson" else rng.normal([mean, mean], 0.1)
    if loss not in ("linear", "poisson"):  # A tenth of the points have eight times the noise.
        y += 7 * (y - mean) * (rng.random(len(x)) < 0.1)
    return fastada.fit(model, x, y, truth, loss=loss, f_scale=0.1), truth, x, mean, new


def _yields_trial(rng: np.random.Generator) -> Trial:
    truth, x = (425, 75, 91, 4, 0.04), np.linspace(70, 110, 9)
    events = z_peak_events(rng.poisson(500), int(rng.integers(2**32)))
    result = fastada.fit_likelihood(z_yields, events, truth, extended=True)
    return result, truth, x, np.exp(z_yields(x, *truth)[1]), None


def _weighted_trial(rng: np.random.Generator) -> Trial:
    events, x = rng.normal(0.5, 1.5, 300), np.linspace(-2, 2, 9)
    weights = np.exp(log_normal(events, 0, 1) - log_normal(events, 0.5, 1.5))
    result = fastada.fit_likelihood(log_normal, events, [0, 1], weights=weights)
    return result, (0, 1), x, np.exp(log_normal(x, 0, 1)), None


def _coverage() -> Iterator[list[str]]:
    ten, line = np.linspace(0, 4, 10), lambda x, a, b: a * x + b
    trials = {
        "decay, 10 points": partial(_curve_trial, decay, (3, 1.3, 0.5), ten, "linear"),
        "peak of counts, 20 points": partial(
            _curve_trial, gaussian, (30, 0, 1, 5), np.linspace(-4, 4, 20), "poisson"
        ),
        **{
            f"line with outliers, 10 points, {loss}": partial(_curve_trial, line, (2, 1), ten, loss)
            for loss in ("soft_l1", "huber", "cauchy", "arctan")
        },
        "Z peak's yields, 500 events": _yields_trial,
        "normal, 300 weighted events": _weighted_trial,
    }
    for name, trial in trials.items():
        rng = np.random.default_rng(0)
        made = (trial(rng) for _ in range(_TRIALS))
        with warnings.catch_warnings(action="ignore"):  # A few likelihoods have a second maximum.
            shares = np.mean([_held(*each) for each in made if each[0].success], axis=0)
        yield [name, *("-" if np.isnan(share) else f"{share:.1%}" for share in shares)]


def _held(result: fastada.FitResult, truth: Any, x: Any, curve: Any, new: Any) -> list[float]:
    def share(limits: Any, value: Any) -> float:
        return np.mean((limits[0] <= value) & (value <= limits[1]))

    return [
        share(np.transpose([result.interval(name, 0.95) for name in result.names]), truth),
        np.mean(abs(result.x - truth) < 1.96 * result.stderr),
        share(result.band(x, 0.95), curve),
        np.nan if new is None else share(result.band(x, 0.95, prediction=True), new),
    ]
