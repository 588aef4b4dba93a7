import numpy as np
import pytest

from asv_bench.problems.curves import (
    CURVES,
    Z_BOUNDS,
    Z_START,
    gaussian,
    z_peak,
    z_peak_events,
    z_yields,
)
from fastada import curve_fit, fit, fit_likelihood

X, Y = CURVES["gaussian"].data(70)
P0 = [2.5, 1.0, 1.0, 0.4]
SPOT = CURVES["2-D spot"]
CASES = {
    "weighted": (gaussian, X, Y, P0, {"sigma": np.linspace(1, 2, 70), "fixed": [3]}),
    "counts": (gaussian, X.astype("f4"), abs(9 * Y).astype("i4"), P0, {"loss": "poisson"}),
    "robust rows": (SPOT.model, *SPOT.data(70), SPOT.start(), {"loss": "cauchy", "f_scale": 0.2}),
    "ill-conditioned": (lambda t, a, b: a * t + b, 1e8 + X, Y, [1, 1], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_device_data_give_the_hosts_fit(gpu, case, monkeypatch):
    from fastada.backends.cuda import copies

    model, x, y, p0, options = CASES[case]
    popt, pcov = curve_fit(model, x, y, p0, **options)
    monkeypatch.delattr(copies, "to_host")  # The data stay where they are.
    ours = curve_fit(model, gpu.array(x), gpu.array(y), p0, **options)
    assert np.all(abs(ours[0] - popt) <= 1e-5 * np.sqrt(np.diag(pcov)))
    np.testing.assert_allclose(ours[1], pcov, 1e-4)


def test_a_result(gpu):
    expected, result = fit(gaussian, X, Y, P0), fit(gaussian, gpu.array(X), gpu.array(Y), P0)
    assert str(result) == str(expected)
    np.testing.assert_allclose(result.interval("width"), expected.interval("width"), 1e-6)
    np.testing.assert_allclose(result.band(), expected.band(), 1e-6)


def test_options_of_a_likelihood(gpu):
    events, start, weights = z_peak_events(60), [50, 10, 91, 4, 0.04], np.linspace(1, 2, 60)
    for options in {}, {"weights": weights, "support": (60, 120)}:
        options |= {"extended": True, "fixed": [2, 3, 4]}
        expected = fit_likelihood(z_yields, events, start, **options)
        result = fit_likelihood(z_yields, gpu.array(events), start, **options)
        np.testing.assert_allclose(result.cov, expected.cov, 1e-6)


def test_a_likelihood(gpu, monkeypatch):
    from fastada.backends.cuda import copies

    events = z_peak_events(300)
    expected = fit_likelihood(z_peak, events, Z_START, Z_BOUNDS)
    monkeypatch.delattr(copies, "to_host")
    result = fit_likelihood(z_peak, gpu.array(events), Z_START, Z_BOUNDS)
    np.testing.assert_allclose([result.x, result.stderr], [expected.x, expected.stderr], 1e-6)


def test_what_the_gpu_cannot_fit_is_fitted_on_the_host(gpu):
    x, y = gpu.array(X), gpu.array(np.r_[np.nan, Y[1:]])
    expected = curve_fit(gaussian, X[1:], Y[1:], P0)[0]
    np.testing.assert_allclose(curve_fit(gaussian, x, y, P0, nan_policy="omit")[0], expected)
    opaque = curve_fit(lambda x, *p: gaussian(x + 0 * x.mean(), *p), x[1:], y[1:], P0)[0]
    np.testing.assert_allclose(opaque, expected, 1e-5)
    with pytest.raises(ValueError, match="ydata must not contain"):
        curve_fit(gaussian, x, y, P0, np.linspace(1, 2, 70), fixed=[3])
