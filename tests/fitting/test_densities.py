"""Extended fits, weighted events, and shapes that are normalised over a support."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from asv_bench.problems.curves import log_normal, z_peak_events, z_yields
from fastada import fit_likelihood
from fastada.fitting.objectives.quadrature import Quadrature
from tests.fitting.hidden import hidden

RNG = np.random.default_rng(0)
EVENTS, WEIGHTS = RNG.normal(3, 2, 400), RNG.uniform(-0.5, 3, 400)
YIELDS = {"signal": 5000, "background": 3000, "centre": 90, "width": 5, "slope": 0.02}
both_paths = pytest.mark.parametrize("wrap", [lambda f: f, hidden], ids=["traced", "differenced"])


def bell(x, mean, width):
    return -0.5 * ((x - mean) / width) ** 2


def counted(x, count, mean, width):
    return count, np.log(count) + log_normal(x, mean, width)


def assert_same(result, expected, tolerance=1e-3):
    assert result.success
    assert_allclose((result.x - expected.x) / expected.stderr, 0, atol=10 * tolerance)
    assert_allclose(result.stderr, expected.stderr, tolerance)


@pytest.mark.parametrize("source", ["simulated", "measured"])
def test_the_yields_of_the_z_peak_agree_with_iminuit(source):
    iminuit, cost = pytest.importorskip("iminuit"), pytest.importorskip("iminuit.cost")
    mass = z_peak_events(2000)
    if source == "measured":
        if "FASTADA_DATA" not in os.environ:
            pytest.skip("FASTADA_DATA is unset")
        path = Path(os.environ["FASTADA_DATA"], "Zmumu_Run2011A_masses.csv")
        mass = np.genfromtxt(path, delimiter=",", names=True)["M"]
        mass = mass[(mass > 60) & (mass < 120)]
    result = fit_likelihood(z_yields, mass, YIELDS, (0, np.inf), extended=True)
    minuit = iminuit.Minuit(cost.ExtendedUnbinnedNLL(mass, z_yields, log=True), **YIELDS)
    minuit.limits, minuit.tol = (0, None), 1e-4
    minuit.migrad().hesse().minos("signal", "background")
    assert (result.derivatives, result.curvature) == ("traced", "hessian")
    assert result.fun == pytest.approx(minuit.fval / 2, abs=1e-5)
    assert_allclose((result.x - minuit.values) / result.stderr, 0, atol=0.01)
    assert_allclose(result.stderr, minuit.errors, 5e-3)
    for name, limits in minuit.merrors.items():
        reach = np.array(result.interval(name)) - result.values[name]
        assert_allclose(reach, [limits.lower, limits.upper], 0.01)


@both_paths
@pytest.mark.parametrize("support", [None, (None, None)])
def test_a_weighted_count_has_the_root_of_the_squared_weights_as_its_error(wrap, support):
    def shape(x, count, mean, width):
        return count, bell(x, mean, width)

    logpdf = wrap(shape if support else counted)
    result = fit_likelihood(
        logpdf, EVENTS, [100, 1, 1], weights=WEIGHTS, extended=True, support=support
    )
    total, mean = WEIGHTS.sum(), np.average(EVENTS, weights=WEIGHTS)
    errors = np.linalg.norm([WEIGHTS, WEIGHTS * (EVENTS - mean) / total], axis=1)
    assert_allclose((result.x[:2] - [total, mean]) / errors, 0, atol=1e-3)
    assert_allclose(result.stderr[:2], errors, 1e-4)
    assert result.fun == pytest.approx(result.x[0] - WEIGHTS @ counted(EVENTS, *result.x)[1])
    assert_allclose(result.predict([1, 2]), np.exp(counted(np.array([1, 2]), *result.x)[1]))


@both_paths
def test_a_count_keeps_its_error_beside_a_kink(wrap):
    def laplace(x, count, centre, width):
        return count, np.log(count / (2 * width)) - abs(x - centre) / width

    events = np.random.default_rng(0).laplace(3, 2, 901)
    result = fit_likelihood(wrap(laplace), events, [500, 1, 1], extended=True)
    assert_allclose(result.x[:2], [901, np.median(events)], 5e-3)
    assert_allclose(result.stderr, [30, 2 / 30, 2 / 30], 0.1)


def test_a_constant_intensity_is_no_sum():
    result = fit_likelihood(lambda x, rate: (20 * rate, np.log(rate)), EVENTS, [1], extended=True)
    assert_allclose([result.x[0], result.stderr[0]], [20, 1], 1e-4)
    with pytest.raises(ValueError, match="one number for all"):
        fit_likelihood(
            lambda x, n, m: (n, counted(x, n, m, 2)[1].sum()), EVENTS, [9, 1], extended=True
        )


def test_weighted_intervals_cover():
    rng, held, near = np.random.default_rng(0), [], []
    for _ in range(400):  # Events from a wider distribution, weighted back to the true one.
        events = rng.normal(0.5, 1.5, 300)
        weights = 7 * stats.norm.pdf(events) / stats.norm.pdf(events, 0.5, 1.5)
        result = fit_likelihood(log_normal, events, [0, 1], weights=weights)
        near.append(abs(result.x - [0, 1]) < result.stderr)
        held.append(np.searchsorted(result.interval("width", 0.9), 1) == 1)
    assert_allclose(np.mean(near, axis=0), 0.683, atol=0.06)
    assert np.mean(held) == pytest.approx(0.9, abs=0.04)


def test_weights_stay_with_their_events():
    expected = fit_likelihood(log_normal, EVENTS[3:], [1, 1], weights=WEIGHTS[3:])
    events = np.ma.array(np.r_[1e200, EVENTS[1:]], mask=np.arange(400) == 1)
    weights = [0, 1, math.nan, *WEIGHTS[3:]]
    result = fit_likelihood(log_normal, events, [1, 1], weights=weights, nan_policy="omit")
    assert_same(result, expected)
    frame = pytest.importorskip("pandas").DataFrame({"x": EVENTS[3:], "w": 1e-9 * WEIGHTS[3:]})
    result = fit_likelihood(lambda d, *p: log_normal(d.x, *p), frame, [1, 1], weights=frame.w)
    assert_same(result, expected)
    assert_allclose(result.band(frame[:3]), expected.band(EVENTS[3:6]), 1e-4)


@both_paths
def test_chunked_events(wrap):
    events = pytest.importorskip("dask.array").from_array(EVENTS, 250)
    options = {"weights": WEIGHTS, "extended": True, "support": (-9, None)}
    expected = fit_likelihood(counted, EVENTS, [500, 3, 2], **options)
    assert_same(fit_likelihood(wrap(counted), events, [500, 3, 2], **options), expected)


@both_paths
@pytest.mark.parametrize(
    ("support", "shift", "unit"),
    [
        ((-math.inf, math.inf), 0, 1),
        ((-1e9, 2e9), 5, 1e-3),
        ((0, None), 1.7e9, 30),
        ((-1, 1), 0, 1e-12),
    ],
)
def test_a_narrow_peak_in_a_wide_support(wrap, support, shift, unit):
    events = shift + unit * EVENTS
    result = fit_likelihood(wrap(bell), events, [shift, unit], support=support)
    assert result.derivatives == ("differences" if wrap is hidden else "traced")
    assert_same(result, fit_likelihood(log_normal, events, [shift, unit]))
    assert result.fun == pytest.approx(-log_normal(events, *result.x).sum(), abs=1e-4)


@both_paths
def test_a_spike_on_a_background(wrap):
    def shape(x, height, centre, width):
        return np.log1p(height * np.exp(bell(x, 2 * centre, width)))

    def logpdf(x, height, centre, width):
        return shape(x, height, centre, width) - np.log(
            1e3 + height * width * math.sqrt(2 * math.pi)
        )

    rng, start = np.random.default_rng(0), [1e5, 160.00002, 2e-4]
    events = np.r_[rng.uniform(0, 1e3, 2000), rng.normal(320, 1e-4, 30)]
    result = fit_likelihood(wrap(shape), events, start, support=(0, 1e3))
    assert_same(result, fit_likelihood(logpdf, events, start), 0.01)


@pytest.mark.parametrize(
    ("shape", "support", "integral"),
    [
        (lambda x: -0.7 * np.log(x) - x, (0, math.inf), special.gamma(0.3)),
        (lambda x: -1.2 * np.log1p(x), (0, math.inf), 5),
        (lambda x: -0.5 * np.log(x * (1 - x)), (0, 1), math.pi),
        (lambda x: -abs(x - 0.31), (-math.inf, math.inf), 2),
        (lambda x: np.log(np.exp(x) / (1 + np.exp(x)) ** 2), (-math.inf, math.inf), 1),
        (lambda x: np.log(1 - x * x), (-5, 5), 4 / 3),
        (lambda x: np.where(x < 0.4, 0, np.log(3)), (0, 1), 2.2),
        (lambda x: np.log(1.1 + np.sin(200 * math.pi * x)), (0, 1), 1.1),
        (lambda x: -np.log1p(x), (0, math.inf), math.nan),
        (lambda x: x, (0, math.inf), math.nan),
        (lambda x: -np.log(x), (0, 1), math.nan),
    ],
)
def test_integrals(shape, support, integral):
    with np.errstate(all="ignore"):
        rule = Quadrature(np.linspace(0.1, 0.9, 50), *support)(shape, np.empty(0))
    assert math.exp(rule.log_integral) == pytest.approx(integral, rel=1e-8, nan_ok=True)


@pytest.mark.parametrize("below", [-2.0, -np.inf])
def test_a_jump_that_moves_is_differenced(below):
    def shape(x, edge):
        return np.where(x < edge, below, 0) - x

    assert "jump" in fit_likelihood(shape, 9 + EVENTS, [1], support=(0, 30), maxfev=1).reason


@pytest.mark.parametrize("support", [None, (0, 10)])
def test_a_step_that_moves_is_named_and_gets_no_false_error(support):
    def step(x, place, rise):
        return np.where(x < place, 0, rise) - np.log(place + (10 - place) * np.exp(rise))

    events = np.random.default_rng(1).uniform(
        np.repeat([0, 4], [40, 180]), np.repeat([4, 10], [40, 180])
    )
    result = fit_likelihood(step, events, [4.5, 0.5], support=support)
    assert not result.success
    assert "moves a step" in result.message
    fixed = fit_likelihood(step, events, [4, 0.5], support=support, fixed="place")
    assert_allclose([fixed.x[1], fixed.stderr[1]], [np.log(3), np.sqrt(1 / 40 + 1 / 180)], 1e-5)


def test_a_shape_that_ends_at_a_place_that_moves():
    def shape(x, centre, half):
        return np.log(1 - ((x - centre) / half) ** 2)

    events = 4 * np.random.default_rng(0).beta(2, 2, 200)
    expected = fit_likelihood(lambda x, c, h: shape(x, c, h) - np.log(h), events, [2, 2.1])
    assert_same(fit_likelihood(shape, events, [2, 2.1], support=(-6, 6)), expected, 0.01)


def test_a_narrow_peak_that_starts_with_no_height():
    def shape(x, height):
        return np.log(np.exp(-x / 300) + height * np.exp(bell(x, 320, 0.01)))

    def logpdf(x, height):
        return shape(x, height) - np.log(300 + height * 0.01 * math.sqrt(2 * math.pi))

    events = np.r_[np.random.default_rng(0).exponential(300, 200), 320.001, 319.99]
    result = fit_likelihood(shape, events, [0], (0, None), support=(0, None))
    assert_same(result, fit_likelihood(logpdf, events, [0], (0, None)))


def test_a_shape_that_diverges_at_an_end():
    events = np.random.default_rng(0).gamma(0.4, 2, 500)
    result = fit_likelihood(
        lambda x, k, s: (k - 1) * np.log(x) - x / s, events, [1, 1], support=(0, None)
    )
    assert result.derivatives == "traced"
    assert_same(
        result, fit_likelihood(lambda x, k, s: stats.gamma.logpdf(x, k, 0, s), events, [1, 1])
    )


@both_paths
def test_a_factor_on_the_shape_is_undetermined(wrap):
    shape = wrap(lambda x, a, *p: np.log(a * np.exp(bell(x, *p))))
    result = fit_likelihood(shape, EVENTS, [3, 2, 2], support=(-20, 30))
    assert result.cautions == {"p[0]" if wrap is hidden else "a": "undetermined"}
    assert_allclose(result.stderr[1:], EVENTS.std() / np.sqrt([400, 800]), 0.1)


@pytest.mark.parametrize(
    ("logpdf", "options", "message"),
    [
        (bell, {"support": (0, 9)}, "events are outside the support"),
        (bell, {"support": (9, 0)}, "lower < upper"),
        (bell, {"support": 9}, "must be .lower, upper"),
        (lambda x, a, b: a * x + b, {"support": (None, None)}, "no finite, positive integral"),
        (lambda x, *p: bell(x - x.mean(), *p), {"support": (-9, 20)}, "depend on the others"),
        (log_normal, {"weights": [1, 2]}, "one for each event"),
        (log_normal, {"weights": -WEIGHTS}, "positive sum"),
        (log_normal, {"weights": WEIGHTS * np.inf}, "infs or NaNs"),
        (log_normal, {"extended": True}, "must return .expected count"),
        (lambda x, a, b: (a * x, b * x), {"extended": True}, "the count has shape"),
        (lambda x, a, b: counted(x, 400, a, b), {}, "set extended=True"),
        (lambda x, a, b: log_normal(x, a, b).sum(), {"weights": WEIGHTS}, "one number for all"),
    ],
)
def test_mistakes_are_named(logpdf, options, message):
    with pytest.raises(ValueError, match=message):
        fit_likelihood(logpdf, EVENTS, [1, 1], **options)
