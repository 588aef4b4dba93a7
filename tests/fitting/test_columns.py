"""Only the columns that a density reads decide its fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastada import fit_likelihood

pd = pytest.importorskip("pandas")
RNG = np.random.default_rng(0)
X, SHIFT = RNG.normal(5, 2, 400), RNG.normal(size=400)
FRAME = pd.DataFrame(
    {
        "name": "a",
        "x": X + SHIFT,
        "gaps": np.where(X > 5, np.nan, 1),
        "when": pd.date_range("2020", periods=400),
        "shift": SHIFT,
        7: np.inf,
    }
)


def normal(x, mean, width):
    return -0.5 * ((x - mean) / width) ** 2 - np.log(width)


def traced(d, mean, width):
    return normal(d["x"] - d.shift, mean, width)


def called(d, mean, width):
    return normal(np.frombuffer(np.asarray_chkfinite(d["x"]).tobytes()) - d.shift, mean, width)


@pytest.mark.parametrize("logpdf", [traced, called])
@pytest.mark.parametrize("rows", [400, 5])
def test_unused_columns_have_no_effect(logpdf, rows):
    result = fit_likelihood(logpdf, FRAME[:rows], [4, 1])
    assert_allclose(result.x, [X[:rows].mean(), X[:rows].std()], rtol=1e-4)
    assert (result.derivatives == "traced") == (logpdf is traced)


@pytest.mark.parametrize("logpdf", [traced, called])
def test_gaps_in_used_columns_count(logpdf):
    frame = FRAME.astype({"shift": "Float64"})
    frame.loc[0, "x"], frame.loc[1, "shift"] = np.nan, pd.NA
    result = fit_likelihood(logpdf, frame, [4, 1], nan_policy="omit")
    assert_allclose(result.x, [X[2:].mean(), X[2:].std()], rtol=1e-4)
    with pytest.raises(ValueError, match="NaN"):
        fit_likelihood(logpdf, frame, [4, 1])


def test_a_column_that_is_first_read_during_the_fit():
    def reading(name):
        return lambda d, mean, width: normal(d.x - (d[name] if int(mean) >= 3 else 0), mean, width)

    assert_allclose(fit_likelihood(reading("shift"), FRAME, [2, 1]).x[0], X.mean(), rtol=1e-4)
    with pytest.raises(ValueError, match="'gaps' at p0"):
        fit_likelihood(reading("gaps"), FRAME, [2, 1])


def test_a_column_that_cannot_be_used_is_named():
    with pytest.raises(ValueError, match=r"data\['name'\] must hold numbers"):
        fit_likelihood(lambda d, mean, width: normal(d.name, mean, width), FRAME)
    with pytest.raises(KeyError, match="only the columns"):
        fit_likelihood(lambda d, mean, width: normal(d["y"], mean, width), FRAME)
