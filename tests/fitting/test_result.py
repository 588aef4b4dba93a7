"""`fit`, and what its result holds, prints and survives."""

import copy
import pickle
import pprint

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize

import fastada
from asv_bench.problems.curves import decay, log_normal
from fastada import curve_fit, fit, fit_likelihood
from fastada.fitting.result import solution
from fastada.fitting.result.table import rounded

RNG = np.random.default_rng(0)
X = np.linspace(0, 4, 25)
SIGMA = 0.05 + 0.02 * X
Y = RNG.normal(decay(X, 3, 1.3, 0.5), SIGMA)
COUNTS = RNG.poisson(np.exp(2 - 0.8 * X))
EVENTS = RNG.normal(3, 2, 100)
P0 = [2, 1, 0]


def parabola(x, a, b, c):
    return a + b * x + c * x * x


def test_the_answer_is_that_of_curve_fit_by_name():
    options = {"sigma": SIGMA, "fixed": ["base"], "bounds": {"k": (0, 9)}}
    result = fit(decay, X, Y, {"k": 1, "a": 2, "base": 0.5}, **options)
    popt, pcov = curve_fit(decay, X, Y, [2, 1, 0.5], **options)
    assert_array_equal(result.cov, pcov)
    assert result.values == dict(zip(["a", "k", "base"], popt, strict=True))
    assert result.errors == {"a": pcov[0, 0] ** 0.5, "k": pcov[1, 1] ** 0.5, "base": 0}
    assert result.correlation[0, 1] == pytest.approx(pcov[0, 1] / (pcov[0, 0] * pcov[1, 1]) ** 0.5)
    assert_allclose(result.residuals, (Y - decay(X, **result.values)) / SIGMA)
    assert (result.points, result.dof) == (25, 23)


@pytest.mark.parametrize("sigma", [None, SIGMA, 0.01 * linalg.toeplitz(0.5 ** np.arange(25))])
def test_statistics_and_bands_are_those_of_statsmodels(sigma):
    sm, design = pytest.importorskip("statsmodels.api"), np.vander(X, 3, increasing=True)
    covariance = sigma if np.ndim(sigma) != 1 else sigma**2
    theirs, ours = sm.GLS(Y, design, covariance).fit(), fit(parabola, X, Y, P0, sigma)
    assert_allclose(
        [ours.chi2, ours.dof, ours.r_squared, ours.aic, ours.bic],
        [theirs.ssr, theirs.df_resid, theirs.rsquared, theirs.aic, theirs.bic],
    )
    assert_allclose([ours.interval(i, 0.95) for i in range(3)], theirs.conf_int(), 1e-6)
    if np.ndim(sigma) < 2:
        x, noise = np.array([-1, 2, 7]), None if sigma is None else 0.3
        predicted = sm.WLS(Y, design, 1.0 if sigma is None else sigma**-2).fit()
        predicted = predicted.get_prediction(np.vander(x, 3, True), weights=(noise or 1) ** -2)
        assert_allclose(ours.band(x, 0.95), predicted.conf_int().T)
        assert_allclose(
            ours.band(x, 0.95, prediction=True, sigma=noise), predicted.conf_int(True).T
        )


def test_counts_have_the_statistics_of_a_generalised_linear_model():
    sm = pytest.importorskip("statsmodels.api")
    theirs = sm.GLM(COUNTS, np.c_[X**0, X], sm.families.Poisson()).fit()
    ours = fit(lambda x, a, b: np.exp(a + b * x), X, COUNTS, [1, 0], loss="poisson")
    explained = 1 - theirs.deviance / theirs.null_deviance
    assert_allclose(
        [ours.chi2, ours.r_squared, ours.aic, ours.bic],
        [theirs.deviance, explained, theirs.aic, theirs.bic_llf],
    )


def test_criteria_differ_from_those_of_lmfit_by_a_constant():
    theirs = pytest.importorskip("lmfit").Model(decay).fit(Y, x=X, a=2, k=1, base=0)
    ours, constant = fit(decay, X, Y, P0), 25 * (1 + np.log(2 * np.pi))
    assert_allclose(
        [ours.chi2, ours.reduced_chi2, ours.r_squared, ours.aic - constant, ours.bic - constant],
        [theirs.chisqr, theirs.redchi, theirs.rsquared, theirs.aic, theirs.bic],
        1e-6,
    )


def test_a_curve_and_its_likelihood_have_the_same_criteria():
    curve = fit(decay, X, Y, P0, SIGMA, absolute_sigma=True)
    events = fit_likelihood(
        lambda d, *p: log_normal(d[1], decay(d[0], *p), d[2]), [X, Y, SIGMA], P0
    )
    assert_allclose([curve.aic, curve.bic], [events.aic, events.bic])


def test_residuals_have_the_form_of_the_data():
    masked = fit(decay, X, np.ma.array(Y, mask=X == 0), P0)
    assert_allclose(masked.residuals, np.where(X == 0, np.nan, Y - masked.predict()))
    assert masked.r_squared == pytest.approx(fit(decay, X[1:], Y[1:], P0).r_squared)
    grid, image = np.meshgrid(X[:5], X[:4]), Y[:20].reshape(4, 5)
    plane = fit(lambda xy, a, b, c: a + b * xy[0] + c * xy[1], grid, image, P0)
    assert_allclose(plane.residuals, image - plane.predict(grid))
    assert plane.band()[0].shape == (4, 5)
    z = Y + 1j * (5 + Y[::-1])
    line = fit(lambda x, a, b, c: a + 1j * b + c * (1 - 1j) * x, X, z, P0)
    assert_allclose(line.residuals, z - line.predict())
    assert line.r_squared == pytest.approx(1 - line.chi2 / (25 * z.var()))
    lower, upper = line.band(0)
    assert_allclose((upper - lower) / 2, 1.0108 * line.stderr[:2] @ [1, 1j], 1e-4)


def test_chunked_data_have_the_same_result():
    dask = pytest.importorskip("dask.array")
    whole = fit(decay, X, Y, P0, SIGMA)
    chunked = fit(decay, X, dask.from_array(Y, 10), P0, SIGMA)
    for key in "chi2", "r_squared", "aic", "residuals":
        assert_allclose(chunked[key], whole[key], 1e-6)
    assert_allclose(chunked.interval("k"), whole.interval("k"), 1e-6)
    assert_allclose(chunked.band([1, 2]), whole.band([1, 2]), 1e-6)
    assert str(pickle.loads(pickle.dumps(chunked))) == str(whole)


def test_a_model_of_a_series_is_given_one_again():
    x = pytest.importorskip("pandas").Series(X)
    result = fit(lambda x, *p: decay(x.to_numpy(), *p), x, Y, P0)
    assert_allclose(result.band([1, 2]), fit(decay, X, Y, P0).band([1, 2]), 1e-5)


def test_the_table():
    result = fit(decay, X, Y, [2, 1, 0.6], SIGMA, True, bounds={"base": (0.6, 1)})
    assert str(result) == repr(result) == pprint.pformat(result)
    assert str(result).splitlines() == [
        "Converged to a minimum.",
        "25 points, chi2 / dof = 29.518 / 22 = 1.34, R2 = 0.9925, AIC = -40.8, BIC = -37.2",
        "",
        "      value  error",
        "a     2.943  0.048",
        "k     1.432  0.061",
        "base  0.600  0.035  at a bound: use interval()",
        "",
        "Correlations beyond 0.5: (k, base) +0.748, (a, base) -0.513",
    ]


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (1234.5, 123, ("1230", "120")),
        (-0.0004, 0.3, ("0.00", "0.30")),
        (0.99996, 0.00996, ("1.000", "0.010")),
        (1.7e9 + 0.1234, 0.031, ("1700000000.123", "0.031")),
        (6.02214e23, 4.2e19, ("6.02214e+23", "0.00042e+23")),
        (2e-10, 3e-9, ("0.2e-09", "3.0e-09")),
        (2.0, 1e-17, ("2", "1.0e-17")),
        (2.5, np.inf, ("2.5", "inf")),
    ],
)
def test_values_are_rounded_to_their_errors(value, error, expected):
    assert rounded(value, error) == expected


def test_errors_that_cannot_be_trusted_are_named():
    result = fit(
        lambda x, a, b, k, c: decay(x, a * b, k, c), X, Y, [1, 2, 1, 0], bounds={"c": (0, 0.53)}
    )
    assert result.cautions == {
        "a": "undetermined",
        "b": "undetermined",
        "c": "near a bound: use interval()",
    }
    assert result.dof == 22
    assert "too large for chance" in str(fit(decay, X, Y, P0, SIGMA / 3, absolute_sigma=True))
    failed = fit(decay, X, Y, P0, maxfev=2)
    assert not failed.success
    assert np.isnan(failed.stderr).all()
    assert str(failed).startswith("FAILED")
    with pytest.raises(RuntimeError, match="the fit failed"):
        failed.interval("a")


def test_names_stay_text_in_html():
    result = fit(decay, X, Y, P0)
    result.names = "<script>", "a&b", "base"
    html = result._repr_html_()
    assert "<script>" not in html
    assert html.count("&lt;script&gt;") == str(result).count("<script>")
    assert ">a&amp;b</td>" in html


def test_a_result_is_still_a_dict():
    result = fit_likelihood(log_normal, EVENTS, {"mean": 1, "width": 1})
    assert isinstance(result, optimize.OptimizeResult)
    assert dict(zip(result, result.values(), strict=True))["x"] is result["x"]
    assert type(copy.deepcopy(result.values)) is dict
    assert {"stderr", "interval", "values"} <= set(dir(result))


@pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_a_copy_is_whole(again):
    curve = fit(decay, X, Y, [2, 1, 0.5], SIGMA, fixed=[2], bounds={"k": (0, 1.3)})
    for result in curve, fit_likelihood(log_normal, EVENTS, [1, 1], weights=1 + np.arange(100) % 2):
        twin = again(again(result))
        assert str(twin) == str(result)
        assert_allclose(twin.interval(1), result.interval(1), 1e-5)
        assert_allclose(twin.band([1, 2]), result.band([1, 2]), 1e-5)


def test_a_pickle_opens_without_its_model(monkeypatch):
    result = fit(lambda x, a: a * x, X, Y, [1])
    assert copy.deepcopy(result).interval("a") == result.interval("a")
    opened = pickle.loads(pickle.dumps(result))
    assert str(opened) == str(result)
    with pytest.raises(RuntimeError, match="pickled without"):
        opened.interval("a")
    saved = pickle.dumps(fit(decay, X, Y, P0))
    monkeypatch.delattr("asv_bench.problems.curves.decay")
    opened = pickle.loads(saved)
    assert type(opened) is fastada.FitResult
    with pytest.raises(RuntimeError, match="cannot be imported"):
        opened.band()


def test_later_edits_do_not_reach_a_result(monkeypatch):
    x, y, events = X.copy(), Y.copy(), EVENTS.copy()
    results = fit(decay, x, y, P0), fit_likelihood(log_normal, events, [1, 1])
    before = [(r.interval(0), r.band()[0].tolist()) for r in results]
    monkeypatch.setattr(solution, "MAX_COPIED", 10)
    large = fit(decay, x, y, P0)
    x += 1
    y *= 2
    events -= 1
    assert [(r.interval(0), r.band()[0].tolist()) for r in results] == before
    for ask in large.band, lambda: large.interval(0):
        with pytest.raises(RuntimeError, match="have changed"):
            ask()


def test_a_model_that_has_changed_gives_no_band():
    power = 1
    curve = fit(lambda x, a: a * x**power, X, Y, [1])
    events = fit_likelihood(lambda x, mean: log_normal(x, mean, power), EVENTS, [1])
    before, power = curve.interval("a"), 2
    assert curve.interval("a") == before
    for result in curve, events:
        with pytest.raises(RuntimeError, match="have changed"):
            result.band()
