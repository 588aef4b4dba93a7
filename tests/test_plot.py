"""What the plots draw."""

import doctest

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen

import fastada

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def line(x, a, b):
    return a * x + b


def test_runs_share_a_plot_of_their_histories():
    result = fastada.minimize(rosen, [-1.2, 1], options={"history": True})
    ax = fastada.plot.history(result)
    assert fastada.plot.history(result, minimum=-1, ax=ax, label="run") is ax
    assert_array_equal(ax.lines[0].get_data(), [result.history.nfev, result.history.fun])
    assert_array_equal(ax.lines[1].get_ydata(), result.history.fun + 1)
    with pytest.raises(ValueError, match="no history"):
        fastada.plot.history(fastada.minimize(rosen, [-1.2, 1]))


@pytest.mark.parametrize("sigma", [2, [2, 2, 2, 2], 4 * np.eye(4) + np.eye(4)[::-1]])
def test_residuals_are_in_sigmas_without_missing_points(sigma):
    y = np.ma.array([9, 0, np.nan, 2], mask=[0, 1, 0, 0])
    top, below = fastada.plot.fit(line, [3, 0, 2, 1], y, [2, 1], sigma)
    assert_array_equal(below.lines[0].get_data(), [[3, 1], [1, -0.5]])
    x, curve = top.lines[-1].get_data()
    assert len(x) > 100
    assert_allclose(curve, 2 * x + 1)


@pytest.mark.parametrize("model", [lambda x, a: a * x.cumsum(), lambda x, a: a * x * [1, 1.5, 2]])
def test_a_model_tied_to_its_grid_is_drawn_on_it(model):
    top, _ = fastada.plot.fit(model, [1, 2, 3], [1, 3, 6], [1.0])
    assert_array_equal(top.lines[-1].get_data(), [[1, 2, 3], [1, 3, 6]])


@pytest.mark.parametrize(
    ("y", "sigma", "message"),
    [
        ([1], None, "one length"),
        ([1, 2], [1, 1, 1], "sigma has shape"),
        ([1, 2], 0, "positive"),
        ([np.nan, np.inf], None, "no point"),
    ],
)
def test_bad_data_are_refused(y, sigma, message):
    with pytest.raises(ValueError, match=message):
        fastada.plot.fit(line, [1, 2], y, [1, 0], sigma)


def test_docstrings():
    results = doctest.testmod(fastada.plot)
    assert results.attempted
    assert not results.failed


def test_an_empty_bin_is_drawn_without_a_residual():
    counts = np.array([0.0, 4.0, 1.0])
    top, below = fastada.plot.fit(line, [1, 2, 3], counts, [1, 0], np.sqrt(counts))
    np.testing.assert_array_equal(top.lines[0].get_ydata(), counts)
    np.testing.assert_array_equal(np.isnan(below.lines[0].get_ydata()), [True, False, False])


def band_of(ax):
    """Return the lowest and the highest of the band's outline at its first x."""
    outline = ax.collections[-1].get_paths()[0].vertices
    return np.unique(outline[outline[:, 0] == outline[:, 0].min(), 1])


def test_a_result_is_drawn_with_its_band():
    result = fastada.fit(line, [3, 0, 2, 1, 4], [7, 1, 4, np.nan, 9], [1, 1], 2, nan_policy="omit")
    top, below = fastada.plot.fit(result, level=0.9)
    assert_allclose(below.lines[0].get_ydata(), result.residuals[[0, 1, 2, 4]])
    assert_allclose(band_of(top), result.band(0, 0.9))
    with pytest.raises(TypeError, match="its own data"):
        fastada.plot.fit(result, [1, 2])


def test_a_convolution_keeps_the_grid_of_its_fit():
    y = np.ma.array([1, 0, 6, 10.5], mask=[0, 1, 0, 0])
    result = fastada.fit(lambda x, a: a * x.cumsum(), [1, 2, 3, 4], y, [1])
    top, below = fastada.plot.fit(result)
    assert_allclose(top.lines[-1].get_ydata(), result.predict())
    assert_allclose(below.lines[0].get_ydata(), result.residuals[[0, 2, 3]])


def test_events_are_drawn_in_bins():
    events, edges = np.random.default_rng(0).exponential(1, 500), np.array([0, 0.5, 1, 3])
    result = fastada.fit_likelihood(lambda x, k: -k * x, events, [2], support=(0, None))
    top, below = fastada.plot.fit(result, bins=edges)
    counts, expected = np.histogram(events, edges)[0], -500 * np.diff(np.exp(-result.x[0] * edges))
    assert_allclose(top.lines[0].get_ydata(), counts / np.diff(edges))
    assert_allclose(below.lines[0].get_ydata(), (counts - expected) / expected**0.5, atol=0.01)
    assert_allclose(band_of(top), 500 * np.array(result.band(0.5 / 64, 0.95)))
