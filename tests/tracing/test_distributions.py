"""Distributions of `scipy.stats`, traced, against SciPy's own values and fits."""

import numpy as np
import pytest
import scipy
from scipy import stats
from scipy.stats import norm

import fastada
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.model import record

X = np.array([-3.0, 0.29, 0.4, 1.1, 1.9, 2.7, 9.0])


@pytest.mark.parametrize(
    ("family", "shapes", "methods"),
    [
        (stats.norm, (), "pdf logpdf cdf logcdf sf logsf"),
        (stats.expon, (), "pdf logpdf cdf sf logsf"),
        (stats.uniform, (), "pdf logpdf cdf sf"),
        (stats.lognorm, (0.7,), "pdf logpdf cdf sf"),
        (stats.gamma, (2.5,), "pdf logpdf"),
        (stats.weibull_min, (1.7,), "pdf logpdf cdf sf"),
        (stats.beta, (2.3, 1.6), "logpdf"),
        (stats.exponnorm, (1.5,), "pdf logpdf cdf"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_values_and_derivatives_inside_and_outside_the_support(family, shapes, methods):
    p = np.array([*shapes, 0.3, 1.7])
    for method in (getattr(family, name) for name in methods.split()):
        outputs = record(method, (), len(p)).differentiated().evaluator(X)
        np.testing.assert_allclose(outputs(p)[0], method(X, *p), rtol=1e-12)
        finite = np.isfinite(method(X, *p))
        steps = 1e-6 * np.eye(len(p))
        slopes = [(method(X[finite], *p + h) - method(X[finite], *p - h)) / 2e-6 for h in steps]
        np.testing.assert_allclose(outputs(p)[1:, finite], slopes, rtol=1e-6, atol=1e-8)
        assert np.isnan(outputs(-p)[0]).all()


@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, m, s: a * stats.norm.pdf(x, m, s),
        lambda x, a, m, s: a * scipy.stats.norm.pdf(x, scale=s, loc=m),
        lambda x, a, m, s: a * norm(m, scale=s).pdf(x),
        lambda x, a, m, s: a * norm.pdf(x, m, s) * norm.ppf(norm.cdf(1.0)),
    ],
)
def test_every_spelling_is_traced(model):
    popt, _, info, *_ = fastada.curve_fit(model, X, 3 * norm.pdf(X, 1, 2), full_output=True)
    assert info["derivatives"] == "traced"
    np.testing.assert_allclose(popt, [3, 1, 2], rtol=1e-7)


def test_a_likelihood_matches_scipys_fit():
    events = np.random.default_rng(0).gamma(3.0, 2.0, 2000)
    result = fastada.fit_likelihood(stats.gamma.logpdf, events, [2, 0, 1], fixed=[1])
    assert result.derivatives == "traced"
    np.testing.assert_allclose(result.x, stats.gamma.fit(events, floc=0), rtol=1e-6)


def test_what_is_not_traced_is_named():
    with pytest.raises(Untraceable, match=r"scipy\.stats\.norm\.isf"):
        record(lambda x, m: norm.isf(x, m), (), 1)
