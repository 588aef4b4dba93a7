"""DataArrays are aligned by name, and the results keep their labels."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastada

xr = pytest.importorskip("xarray")

T, START = np.linspace(0, 4, 6), [2.0, 1.0]


def decay(t, a, k):
    return a * np.exp(-k * t)


def images():
    """All three sizes are equal, so that only names can tell the axes apart."""
    rng = np.random.default_rng(0)
    values = decay(T[:, None, None], 2, rng.uniform(0.5, 1, (6, 6))) + rng.normal(0, 0.01, (6,) * 3)
    coords = {"time": T, "row": list("abcdef"), "column": np.arange(6) * 10, "run": 7}
    y = xr.DataArray(values, coords, ("time", "row", "column"))
    return y.assign_coords(height=y.isel(time=0, drop=True), frame=("time", range(6)))


@pytest.fixture(params=["memory", "dask"])
def fit(request):
    def in_chunks(f, x, y, *args, **options):
        pytest.importorskip("dask.array")
        lazy = fastada.curve_fit_many(f, x, y.chunk(4), *args, **options)
        assert lazy.x.chunks is not None
        return lazy.compute()

    return in_chunks if request.param == "dask" else fastada.curve_fit_many


@pytest.mark.parametrize(("x", "dim"), [("time", None), (images().time, None), (T, "time")])
def test_results_match_xarrays_own(fit, x, dim):
    y = images()
    result = fit(decay, x, y, START, dim=dim, covariance=True)
    expected = y.curvefit("time", decay, p0={"a": 2, "k": 1})
    xr.testing.assert_allclose(result.x, expected.curvefit_coefficients, rtol=1e-4)
    xr.testing.assert_allclose(result.cov, expected.curvefit_covariance, rtol=1e-3)
    assert result.success.dims == ("row", "column")
    assert set(result.status.coords) == {"row", "column", "run", "height"}


def test_arguments_are_aligned_by_name_and_label(fit):
    y, rng = images(), np.random.default_rng(1)
    sigma = y.copy(data=rng.uniform(1, 2, y.shape))
    x = y.time * (1 + y.column / 100)
    mask, a = y.height > 2, y.height.isel(column=0, drop=True)
    upper = xr.DataArray([0.8, 9], {"param": ["k", "a"]})
    backwards = {"row": slice(None, None, -1)}
    result = fit(
        decay,
        x,
        y,
        {"k": 0.6, "a": a.isel(backwards)},
        sigma.T.isel(backwards),
        mask=mask.T,
        bounds=({"k": 0.55}, upper),
        fixed="a",
        dim="time",
    )
    expected = fastada.curve_fit_many(
        decay,
        x.values.T[None],
        np.moveaxis(y.values, 0, -1),
        np.stack([a.values, np.full(6, 0.6)], -1)[:, None],
        np.moveaxis(sigma.values, 0, -1),
        mask=mask.values,
        bounds=([-np.inf, 0.55], [9, 0.8]),
        fixed="a",
    )
    assert_array_equal(result.x, expected.x)
    assert_array_equal(result.stderr, expected.stderr)


def test_a_plain_array_shaped_like_ydata_is_laid_out_like_it(fit):
    y = images()
    sigma = abs(y) + 0.1
    assert_array_equal(*(fit(decay, "time", y, START, s).x for s in (sigma, sigma.values)))


def test_a_result_starts_another_fit():
    pytest.importorskip("dask.array")
    y = images().chunk(row=2)
    first = fastada.curve_fit_many(decay, "time", y, START)
    again = fastada.curve_fit_many(decay, "time", y, first.x.T).compute()
    assert_allclose(again.x, first.x, rtol=1e-4)
    assert again.nfev.mean() < first.nfev.mean()


def test_several_dimensions_and_unnamed_parameters(fit):
    def plane(rc, *p):
        return p[0] * rc[0] + p[1] * rc[1]

    y = images().assign_coords(row=np.arange(6.0)).transpose("column", "time", "row")
    result = fit(plane, ("row", "column"), y, [1, 1])
    design = np.stack([grid.values.ravel() for grid in xr.broadcast(y.row, y.column)], axis=1)
    values = y.transpose("row", "column", "time").values.reshape(36, 6)
    assert list(result.x.param) == ["p0", "p1"]
    assert_allclose(result.x, np.linalg.lstsq(design, values)[0].T, rtol=1e-4)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"xdata": "hour"}, "coordinates are"),
        ({"dim": "hour"}, "cannot fit along"),
        ({"xdata": images()}, "say which"),
        ({"mask": images() > 0}, "must not have the dimensions"),
        ({"sigma": images()[1:]}, "lacks some of the coordinates"),
        ({"sigma": xr.DataArray([1.0], dims="row")}, "has sizes"),
        ({"p0": {"b": 1}}, "parameters are"),
        ({"p0": images().height}, "needs a dimension"),
        ({"ydata": images().rename(row="param")}, "rename"),
    ],
)
def test_bad_labels(fault, message):
    with pytest.raises(ValueError, match=message):
        fastada.curve_fit_many(**{"f": decay, "xdata": "time", "ydata": images()} | fault)


def test_importing_fastada_imports_neither_package():
    code = "import sys, fastada; sys.exit(bool({'dask', 'xarray'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
