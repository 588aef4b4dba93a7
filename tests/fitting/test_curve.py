"""SciPy's contract, and input as users hold it."""

import inspect

import numba
import numpy as np
import pytest
from scipy import optimize

from asv_bench.problems.curves import CURVES, gaussian
from fastada import curve_fit, curve_fit_many, methods
from tests.fitting.hidden import hidden

X, Y = CURVES["gaussian"].data(60)
P0 = [2.5, 1.0, 1.0, 0.4]
SIGMA = np.linspace(0.05, 0.3, 60)
MATRIX = np.outer(SIGMA, SIGMA) * 0.6 ** abs(np.subtract.outer(range(60), range(60)))
TIGHT = {"method": "trf", "jac": "3-point", "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


opaque = hidden(gaussian)


def gaussian_jac(x, height, centre, width, base):
    z = (x - centre) / width
    e = np.exp(-z * z / 2)
    return np.c_[e, height * e * z / width, height * e * z * z / width, np.ones_like(x)]


PATHS = {"traced": (gaussian, None), "differences": (opaque, None), "jac": (opaque, gaussian_jac)}
each_path = pytest.mark.parametrize(("model", "jac"), PATHS.values(), ids=PATHS)


def assert_same_fit(ours, theirs):
    errors = np.sqrt(np.diag(theirs[1]))
    np.testing.assert_allclose((ours[0] - theirs[0]) / errors, 0, atol=1e-3)
    np.testing.assert_allclose((ours[1] - theirs[1]) / np.outer(errors, errors), 0, atol=2e-3)


def test_the_signature_extends_scipys():
    theirs = list(inspect.signature(optimize.curve_fit).parameters.values())[:-1]
    assert list(inspect.signature(curve_fit).parameters)[: len(theirs)] == [p.name for p in theirs]


@each_path
@pytest.mark.parametrize("sigma", [None, 0.2, SIGMA, MATRIX], ids=["none", "one", "each", "matrix"])
@pytest.mark.parametrize("absolute", [False, True])
def test_matches_scipy(model, jac, sigma, absolute):
    ours = curve_fit(model, X, Y, P0, sigma, absolute, jac=jac, full_output=True)
    theirs = optimize.curve_fit(gaussian, X, Y, P0, sigma, absolute, full_output=True, **TIGHT)
    assert_same_fit(ours, theirs)
    np.testing.assert_allclose(ours[2]["fvec"], theirs[2]["fvec"], atol=1e-3)
    assert PATHS[ours[2]["derivatives"]] == (model, jac)
    assert ours[4] == 1


@pytest.mark.parametrize("name", CURVES)
def test_other_models_match_scipy(name):
    arguments = CURVES[name].model, *CURVES[name].data(300), CURVES[name].start()
    ours = curve_fit(*arguments, full_output=True)
    assert_same_fit(ours, optimize.curve_fit(*arguments, **TIGHT))
    assert ours[2]["derivatives"] == "traced"


@each_path
@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_robust_losses_find_scipys_minimum(model, jac, loss):
    y = Y + 3 * (np.arange(60) % 11 == 0)
    ours = curve_fit(model, X, y, P0, SIGMA, jac=jac, loss=loss, f_scale=1.5)[0]
    theirs = optimize.curve_fit(gaussian, X, y, P0, SIGMA, loss=loss, f_scale=1.5, **TIGHT)[0]
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@each_path
def test_poisson_maximises_the_likelihood(model, jac):
    counts = np.random.default_rng(0).poisson(gaussian(X, 9, 1, 1, 0.6))

    def cost(p):
        return np.sum(gaussian(X, *p) - counts * np.log(gaussian(X, *p)))

    tight = {"xatol": 1e-9, "fatol": 1e-13}
    best = optimize.minimize(cost, [9, 1, 1, 0.6], method="Nelder-Mead", options=tight).x
    popt, pcov = curve_fit(model, X, counts, P0, jac=jac, loss="poisson")
    slopes = gaussian_jac(X, *best)
    assert_same_fit((popt, pcov), (best, np.linalg.inv(slopes.T / gaussian(X, *best) @ slopes)))


@each_path
def test_bounds_are_kept_and_reported(model, jac):
    bounds = [0, -5, 0.9, 0], [2.7, 5, 3, 1]

    def guarded(x, *p):
        if model is opaque and x is X:
            assert np.all(np.clip(p, *bounds) == p)
        return model(x, *p)

    popt, _, info, *_ = curve_fit(guarded, X, Y, P0, bounds=bounds, jac=jac, full_output=True)
    theirs = optimize.curve_fit(gaussian, X, Y, P0, bounds=bounds, **TIGHT)[0]
    np.testing.assert_allclose(popt, theirs, atol=1e-5)
    assert info["at_bound"].tolist() == [True, False, True, False]


@each_path
def test_fixed_parameters(model, jac):
    popt, pcov = curve_fit(model, X, Y, P0, jac=jac, fixed=[1])
    theirs = optimize.curve_fit(lambda x, a, w, b: gaussian(x, a, 1.0, w, b), X, Y, **TIGHT)
    assert_same_fit((popt[[0, 2, 3]], pcov[np.ix_([0, 2, 3], [0, 2, 3])]), theirs)
    assert popt[1] == 1.0
    assert not pcov[1].any()


@pytest.mark.parametrize(
    "how",
    [
        {"fixed": "centre"},
        {"fixed": [False, True, False, False]},
        {"fixed": {-3}},
        {"bounds": optimize.Bounds([-9, 1, -9, -9], [9, 1, 9, 9])},
    ],
)
def test_ways_to_fix(how):
    expected = curve_fit(gaussian, X, Y, P0, fixed=[1])[0]
    np.testing.assert_allclose(curve_fit(gaussian, X, Y, P0, **how)[0], expected, 1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "lm", "maxfev": 10_000, "ftol": 1e-10, "xtol": 1e-10, "factor": 1},
        {"method": "trf", "jac": "3-point", "max_nfev": 1e3, "x_scale": "jac"},
        {"method": "dogbox", "bounds": (0, 10), "diff_step": 1e-6},
        {"jac": lambda x, *p: gaussian_jac(x, *p).T, "col_deriv": True},
        {"method": "RMSProp", "epsfcn": 1e-12},
        {"method": methods.adagrad},
        {"method": "adam"},
    ],
)
def test_options_lead_to_the_same_fit(options):
    assert_same_fit(curve_fit(opaque, X, Y, P0, **options), curve_fit(gaussian, X, Y, P0))


def test_none_is_no_bound():
    expected = curve_fit(gaussian, X, Y, P0, bounds=([-np.inf, 0, 1, -np.inf], np.inf))[0]
    bounds = [None, 0, 1, None], None
    np.testing.assert_array_equal(curve_fit(gaussian, X, Y, P0, bounds=bounds)[0], expected)
    many = curve_fit_many(gaussian, X, [Y], P0, bounds=bounds)
    np.testing.assert_allclose(many.x[0], expected, 1e-4)
    with pytest.raises(ValueError, match="could be either"):
        curve_fit(lambda x, a, b: a * x + b, X, Y, [0, 1], bounds=[(None, None), (0, None)])


@pytest.mark.parametrize("holder", ["numpy.asarray", "pandas.DataFrame", "dask.array.from_array"])
def test_many_series_in_columns_are_refused(holder):
    module, name = holder.rsplit(".", 1)
    with pytest.raises(ValueError, match="last axis"):
        curve_fit_many(gaussian, X, getattr(pytest.importorskip(module), name)(np.c_[Y, Y, Y]), P0)


def test_the_start_comes_from_the_signature_and_bounds():
    assert_same_fit(curve_fit(gaussian, X, Y), curve_fit(gaussian, X, Y, P0))
    assert_same_fit(curve_fit(numba.njit(gaussian), X, Y), curve_fit(gaussian, X, Y, P0))
    assert curve_fit(lambda x, a: a * a * x, X, 9 * X, bounds=(-8, 0))[0] == pytest.approx(-3)


def unaligned(a):
    return np.frombuffer(b"." + a.tobytes(), float, offset=1)


@pytest.mark.parametrize("size", [60, 50_000])
@pytest.mark.parametrize("model", [gaussian, opaque])
@pytest.mark.parametrize(
    "form",
    [
        list,
        unaligned,
        np.ma.array,
        lambda a: a.astype(">f8"),
        lambda a: a.astype("f4"),
        lambda a: a.astype("i2"),
        lambda a: a.astype(object),
        lambda a: np.repeat(a, 2)[::2],
        lambda a: pytest.importorskip("pandas").Series(a, index=np.arange(len(a))[::-1]),
    ],
)
def test_forms_of_data_give_the_same_fit(form, model, size):
    x, y = np.round(np.multiply(CURVES["gaussian"].data(size), 100))
    sigma, p0 = 1.0 + np.arange(size) % 3, np.multiply(P0, 100)
    ours = curve_fit(model, form(x), form(y), p0, form(sigma))
    assert_same_fit(ours, curve_fit(gaussian, x, y, p0, sigma))


@each_path
@pytest.mark.parametrize("sigma", [SIGMA, MATRIX], ids=["vector", "matrix"])
def test_masked_and_omitted_points_are_left_out(model, jac, sigma):
    x, y, keep = X.copy(), Y.copy(), np.ones(60, bool)
    x[5] = y[31] = np.nan
    keep[[5, 31]] = False
    expected = curve_fit(gaussian, X[keep], Y[keep], P0, sigma[np.ix_(*[keep] * sigma.ndim)])
    assert_same_fit(curve_fit(model, x, y, P0, sigma, jac=jac, nan_policy="omit"), expected)
    masked = np.ma.masked_invalid(x), np.ma.masked_invalid(y)
    assert_same_fit(curve_fit(model, *masked, P0, sigma, jac=jac), expected)


def test_xdata_may_be_a_grid_or_any_object():
    spot = CURVES["2-D spot"]
    grid = np.meshgrid(np.linspace(-4, 4, 20), np.linspace(-4, 4, 15))
    y = spot.model(grid, *spot.truth).ravel() + np.random.default_rng(0).normal(0, 0.1, 300)
    arguments = lambda xy, *p: spot.model(xy, *p).ravel(), tuple(grid), y, spot.start()
    ours = curve_fit(*arguments, full_output=True)
    assert_same_fit(ours, optimize.curve_fit(*arguments))
    assert ours[2]["derivatives"] == "traced"
    expected = curve_fit(gaussian, X, Y, P0)
    assert_same_fit(curve_fit(lambda d, *p: gaussian(d["x"], *p), {"x": X}, Y, P0), expected)
    assert_same_fit(curve_fit(lambda x, *p: gaussian(x[:, 1], *p), np.c_[Y, X], Y, P0), expected)


def test_points_are_omitted_along_the_last_of_many_axes():
    x = np.tile(np.r_[np.nan, X[1:]], (2, 3, 1))
    ours = curve_fit(lambda x, *p: gaussian(x[1, 2], *p), x, Y, P0, nan_policy="omit")
    assert_same_fit(ours, curve_fit(gaussian, X[1:], Y[1:], P0))


def test_a_model_may_return_its_own_residuals():
    ours = curve_fit(lambda x, *p: gaussian(x, *p) - Y, X, 0, P0)
    assert_same_fit(ours, curve_fit(gaussian, X, Y, P0))


def test_the_full_output_holds_the_jacobians_factors():
    popt, _, info, *_ = curve_fit(gaussian, X, Y, P0, full_output=True)
    r, jacobian = info["fjac"].T, gaussian_jac(X, *popt)[:, info["ipvt"]]
    np.testing.assert_allclose(r.T @ r, jacobian.T @ jacobian, atol=1e-5)
    np.testing.assert_allclose(info["qtf"], 0, atol=1e-6)


def spoilt(array, value):
    return np.where(np.arange(len(array)) == 7, value, array)


@pytest.mark.parametrize("model", [gaussian, opaque])
@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"xdata": spoilt(X, np.inf)}, ValueError, "xdata must not contain.*point 7"),
        ({"ydata": spoilt(Y, np.nan)}, ValueError, "ydata must not contain.*point 7"),
        ({"ydata": spoilt(Y, np.inf), "nan_policy": "omit"}, ValueError, "ydata must not"),
        ({"ydata": Y * np.nan, "nan_policy": "omit"}, ValueError, "no points"),
        ({"ydata": Y[:-1]}, ValueError, "matching lengths"),
        ({"ydata": []}, ValueError, "empty"),
        ({"ydata": Y + 1j}, TypeError, "real"),
        ({"ydata": Y[:, None]}, ValueError, "one-dimensional"),
        ({"xdata": X[:3], "ydata": Y[:3]}, TypeError, "must not exceed"),
        ({"sigma": spoilt(SIGMA, 0)}, ValueError, "sigma must be positive.*point 7"),
        ({"sigma": -1}, ValueError, "sigma must be positive"),
        ({"sigma": SIGMA[1:]}, ValueError, "incorrect shape"),
        ({"sigma": -MATRIX}, ValueError, "positive definite"),
        ({"p0": [1, X[0], 0, 1]}, ValueError, "model is not finite at p0"),
        ({"p0": [1, 1, np.nan, 1]}, ValueError, "p0 must be finite"),
        ({"bounds": (0, 1)}, ValueError, r"outside.*p0\[0\] = 2.5.*0.0, 1.0.*lower, upper"),
        ({"bounds": (1, 0)}, ValueError, "no room"),
        ({"bounds": [(0, 9)] * 4}, ValueError, "lower, upper"),
        ({"fixed": range(4)}, ValueError, "nothing to fit"),
        ({"fixed": ["x"]}, ValueError, "fixed names.*indices"),
        ({"fixed": [0, 0, 1, 0]}, ValueError, "repeats an index.*True and False"),
        ({"fixed": [True, 2]}, ValueError, "True and False"),
        ({"loss": "poisson", "ydata": -Y}, ValueError, "ydata >= 0"),
        ({"loss": "poisson", "p0": [1, 1, 1, -1]}, ValueError, "positive at p0"),
        ({"loss": "poisson", "sigma": 1}, ValueError, "leave sigma out"),
        ({"loss": "l1"}, ValueError, "loss"),
        ({"method": "newton"}, ValueError, "method"),
        ({"nan_policy": "propagate"}, ValueError, "nan_policy"),
        ({"jac": lambda x, *p: x}, ValueError, "jac must return"),
        ({"args": ()}, ValueError, "args"),
        ({"maxfew": 5}, TypeError, "maxfew"),
        ({"maxfev": 2}, RuntimeError, "Optimal parameters not found.*maxfev"),
    ],
)
def test_errors_name_the_cause(model, change, error, cause):
    with pytest.raises(error, match=cause):
        curve_fit(model, **{"xdata": X, "ydata": Y, "p0": P0} | change)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
@pytest.mark.parametrize("model", [lambda x, a: a * x, lambda x, a: a * x.T])
def test_no_loss_hides_an_infinity(loss, model):
    with pytest.raises(ValueError, match="point 2 is inf"):
        curve_fit(model, np.arange(5.0), [0, 1, np.inf, 3, 4], loss=loss)
