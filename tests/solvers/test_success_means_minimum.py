"""Objectives on which optimizers claim a minimum that they have not found."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog, rosen, rosen_der
from scipy.special import expit

from asv_bench.problems import nist_problems
from fastada import minimize
from fastada.solvers import status

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
either_gradient = pytest.mark.parametrize("exact", [True, False], ids=["jac", "differences"])


def solve(fun, jac, x0, exact, **keywords):
    return minimize(fun, x0, jac=jac if exact else None, **keywords)


# name: objective, gradient, start, the minimum's x, and the error allowed in it
SMOOTH = {
    "domain edge": (lambda x: x - np.log(x), lambda x: 1 - 1 / x, 5.0, 1, 1e-7),
    "starts by the edge": (lambda x: x - np.log(x), lambda x: 1 - 1 / x, 1e-12, 1, 1e-7),
    "infinite wall": (
        lambda x: (x[0] - 1) ** 2 if x[0] > 0.9 else np.inf,
        lambda x: 2 * (x - 1),
        30.0,
        1,
        1e-7,
    ),
    "starts at the minimum": (rosen, rosen_der, [1.0, 1.0], 1, 1e-9),
    "starts at a minimum at zero": (lambda x: x @ x, lambda x: 2 * x, [0.0, 0.0], 0, 1e-12),
    "starts at a maximum": (
        lambda x: (x[0] ** 2 - 1) ** 2,
        lambda x: 4 * x * (x**2 - 1),
        0.0,
        1,
        1e-7,
    ),
    "runs into a saddle": (
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        lambda x: [2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)],
        [3.0, 0.0],
        [0, 1],
        1e-7,
    ),
    "starts at an inflection": (
        lambda x: x**3 + 0.75 * x**4,
        lambda x: 3 * x**2 + 3 * x**3,
        0.0,
        1,
        1e-6,
    ),
    "large offset": (lambda x: 1e9 + (x - 1) ** 2, lambda x: 2 * (x - 1), 5.0, 1, 1e-3),
    "huge start": (lambda x: np.exp(x) - x, lambda x: np.exp(x) - 1, 200.0, 0, 1e-6),
    "far start": (rosen, rosen_der, [-1e3, 1e5], 1, 1e-6),
    "timestamp": (
        lambda x: np.cosh(x - 1.7e9),
        lambda x: np.sinh(x - 1.7e9),
        1.7e9 + 3,
        1.7e9,
        1e-4,
    ),
    "tiny minimum": (
        lambda x: np.cosh(x * 1e9 - 2),
        lambda x: 1e9 * np.sinh(x * 1e9 - 2),
        0.0,
        2e-9,
        1e-15,
    ),
    "huge minimum": (
        lambda x: np.cosh(x / 1e9 - 2),
        lambda x: np.sinh(x / 1e9 - 2) / 1e9,
        0.0,
        2e9,
        1e3,
    ),
    "quartic": (lambda x: np.sum((x - 1) ** 4), lambda x: 4 * (x - 1) ** 3, [3.0, -2.0], 1, 1e-4),
    "cancelling": (lambda x: x * x - 2 * x + 1, lambda x: 2 * x - 2, 7.3, 1, 1e-7),
    "cancelling at zero": (lambda x: 1 - np.cos(x), np.sin, 1.0, 0, 1e-7),
    "far tail of a well": (
        lambda x: -np.exp(-((x - 1) ** 2)),
        lambda x: 2 * (x - 1) * np.exp(-((x - 1) ** 2)),
        7.0,
        1,
        1e-6,
    ),
    "idle variable": (
        lambda x: (x[0] - 2) ** 2 + 1,
        lambda x: [2 * x[0] - 4, 0],
        [0.0, 2.0],
        2,
        1e-7,
    ),
    "float32": (lambda x: np.float32((x[0] - 3) ** 2), lambda x: 2 * (x - 3), 1.0, 3, 1e-6),
    "float32 in disguise": (
        lambda x: 3 * float(np.float32(1 + (x[0] - 3) ** 2)),
        lambda x: 6 * (x - 3),
        1.0,
        3,
        1e-3,
    ),
    "x rounded to float32": (
        lambda x: rosen(x.astype(np.float32)),
        lambda x: rosen_der(x.astype(np.float32)),
        [-1.2, 1.0],
        1,
        1e-3,
    ),
    "rounded to 8 places": (lambda x: round(1 + rosen(x), 8), rosen_der, [-1.2, 1.0], 1, 2e-3),
}


@either_gradient
@pytest.mark.parametrize("name", SMOOTH)
def test_finds_the_minimum(name, exact):
    fun, jac, x0, answer, error = SMOOTH[name]
    result = solve(fun, jac, x0, exact)
    np.testing.assert_allclose(np.abs(result.x), answer, rtol=0, atol=error)
    assert result.success, result.message


@either_gradient
@pytest.mark.parametrize("rows", [2, 30])
def test_leaves_the_saddle_of_a_factorisation_started_at_zero(rows, exact):
    target = np.outer(np.linspace(1, 2, rows), np.linspace(-1, 2, rows))

    def jac(x):
        error = np.outer(*x) - target
        return 2 * np.array([error @ x[1], error.T @ x[0]])

    result = solve(lambda x: np.sum((np.outer(*x) - target) ** 2), jac, np.zeros((2, rows)), exact)
    assert result.success
    np.testing.assert_allclose(np.outer(*result.x), target, atol=1e-6)


@either_gradient
@pytest.mark.parametrize(
    ("fun", "jac"),
    [
        (np.sum, np.ones_like),
        (lambda x: -x @ x, lambda x: -2 * x),
        (lambda x: np.sum(x**3), lambda x: 3 * x**2),
        (lambda x: -np.exp(x).sum(), lambda x: -np.exp(x)),
        (lambda x: -np.log(x).sum(), lambda x: -1 / x),
        (lambda x: x[0] ** 2 - x[1], lambda x: [2 * x[0], -1]),
    ],
)
def test_reports_an_objective_that_is_unbounded_below(fun, jac, exact):
    result = solve(fun, jac, [1.0, 2.0], exact)
    assert not result.success
    assert "unbounded" in result.message


@pytest.mark.parametrize("size", [2, 5, 100])
@pytest.mark.parametrize(
    "jac",
    [
        lambda x: -2 * (x - 1),
        lambda x: 2 * (x - 1.5),
        lambda x: np.r_[0, 2 * (x[1:] - 1)],
        np.zeros_like,
        np.ones_like,
    ],
    ids=["sign", "shifted", "one missing", "zero", "constant"],
)
def test_reports_a_wrong_gradient(jac, size):
    result = minimize(lambda x: np.sum((x - 1) ** 2), np.linspace(2, 4, size), jac=jac)
    assert result.status == status.WRONG_GRADIENT
    assert "gradient" in result.message


@either_gradient
@pytest.mark.parametrize(
    ("fun", "jac", "x0"),
    [
        (lambda x: 4.0, np.zeros_like, 1.0),
        (lambda x: 1 + np.exp(-x), lambda x: -np.exp(-x), 1.0),
        (lambda x: 1 + 1 / x**2, lambda x: -2 / x**3, 1.0),
        (np.floor, np.zeros_like, 3.5),
    ],
    ids=["constant", "asymptote", "slow asymptote", "staircase"],
)
def test_a_plateau_is_no_success(fun, jac, x0, exact):
    assert not solve(fun, jac, x0, exact).success


@either_gradient
@pytest.mark.parametrize("seed", range(30))
def test_at_a_kink_reaches_the_minimum(seed, exact):
    rng = np.random.default_rng(seed)
    size = [1, 2, 3, 6, 40][seed % 5]
    design, y = rng.normal(size=(3 * size, size)), rng.normal(size=3 * size)
    if seed % 2:
        design, y = np.eye(size), np.ones(size)
    dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(size), bounds=(-1, 1))

    def jac(x):
        return design.T @ np.sign(design @ x - y)

    x0, limit = rng.normal(size=size), {"maxfun": 20_000}
    result = solve(lambda x: np.abs(design @ x - y).sum(), jac, x0, exact, options=limit)
    assert result.success or size > 32
    assert not result.success or result.fun == pytest.approx(-dual.fun, rel=1e-6, abs=1e-6)


@either_gradient
@pytest.mark.parametrize("seed", range(12))
def test_with_an_l1_penalty_reaches_the_minimum(seed, exact):
    rng = np.random.default_rng(seed)
    centre = rng.normal(size=[2, 8, 50][seed % 3])
    answer = np.sign(centre) * np.maximum(np.abs(centre) - 0.5, 0)

    def fun(x):
        return np.sum((x - centre) ** 2 + np.abs(x))

    x0, limit = rng.normal(size=centre.size) * (seed % 2), {"maxfun": 20_000}
    result = solve(fun, lambda x: 2 * (x - centre) + np.sign(x), x0, exact, options=limit)
    assert result.success or centre.size > 32
    assert not result.success or result.fun == pytest.approx(fun(answer), rel=1e-6)


@either_gradient
@pytest.mark.parametrize("rate", [0.3, 0.5, 1.0])
def test_an_amplitude_that_collapses_is_no_minimum(rate, exact):
    t = np.linspace(0, 100, 30)
    y = 2 * np.exp(0.03 * t)

    def jac(x):
        growth = np.exp(x[1] * t)
        return 2 * (x[0] * growth - y) @ np.c_[growth, x[0] * t * growth]

    result = solve(lambda x: np.sum((x[0] * np.exp(x[1] * t) - y) ** 2), jac, [1.0, rate], exact)
    assert result.success or rate > 0.5
    assert not result.success or np.allclose(result.x, [2, 0.03])


@pytest.mark.parametrize("seed", range(10))
def test_finds_shallow_directions_hidden_among_many_steep_ones(seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(400, 80)), rng.normal(size=400)
    design[:, :2] = design[:, 2:4] + 1e-5 * design[:, :2]

    def fun(x):
        residual = design @ x - y
        return residual @ residual, 2 * residual @ design

    result = minimize(fun, np.zeros(80), jac=True)
    assert result.fun == pytest.approx(np.linalg.lstsq(design, y)[1][0], rel=1e-6)


def test_a_kink_between_the_axes_is_followed_to_the_minimum():
    result = minimize(lambda x: 10 * abs(x[0] - x[1]) + (x[0] + x[1] - 2) ** 2 + 1, [3.0, -0.3])
    assert result.success
    assert result.fun == pytest.approx(1, rel=1e-8)


def test_names_a_jump():
    assert minimize(lambda x: x[0] if x[0] > 1 else 1e10, [3.0]).status == status.NOT_SMOOTH


@either_gradient
def test_a_slope_into_nan_is_no_success(exact):
    result = solve(lambda x: x[0] if x[0] > 1 else np.nan, np.ones_like, 3.0, exact)
    assert result.status == status.NOT_FINITE


@either_gradient
@pytest.mark.parametrize("degree", [4, 7, 10])
def test_ill_conditioned_fits_are_solved_or_reported(degree, exact):
    t = np.linspace(1, 3, 60)
    design, y = np.vander(t, degree), np.sin(3 * t) + 0.01 * np.cos(50 * t)
    least = np.sum((design @ np.linalg.lstsq(design, y, rcond=1e-18)[0] - y) ** 2)

    def jac(x):
        return 2 * design.T @ (design @ x - y)

    result = solve(lambda x: np.sum((design @ x - y) ** 2), jac, np.zeros(degree), exact)
    assert result.success or degree > 7
    assert not result.success or result.fun == pytest.approx(least, rel=1e-6)


def test_a_forgotten_component_is_reported_soon():
    result = minimize(rosen, [0.0, 0.0], jac=lambda x: rosen_der(x) * [1, 0])
    assert result.status == status.WRONG_GRADIENT
    assert result.nfev < 3000


@pytest.mark.parametrize("signs", [[1, -1], [-1, -1], [-1] + [1] * 49])
@pytest.mark.parametrize("start", [0.0, 0.1])
def test_a_wrong_sign_cannot_hide_at_a_bound(signs, start):
    centre = np.where(np.arange(len(signs)) < 2, 0.5, -1)
    result = minimize(
        lambda x: np.sum((x - centre) ** 2),
        np.full(len(signs), start),
        jac=lambda x: 2 * (x - centre) * signs,
        bounds=[(0, 1)],
    )
    assert result.status == status.WRONG_GRADIENT


def test_a_maximum_on_a_bound_is_left():
    assert minimize(np.cos, 0.0, bounds=[(0, 5)]).x[0] == pytest.approx(np.pi)


@pytest.mark.parametrize("size", [10, 100, 400])
@pytest.mark.parametrize("depth", [0.3, 0.03])
def test_leaves_a_saddle_that_falls_in_one_direction(size, depth):
    basis = np.linalg.qr(np.random.default_rng(size).normal(size=(size, size)))[0]
    matrix = basis * np.r_[-depth, np.linspace(depth, 4, size - 1)] @ basis.T

    def fun(x):
        return x @ matrix @ x + (x @ x) ** 2, 2 * matrix @ x + 4 * (x @ x) * x

    assert minimize(fun, np.zeros(size), jac=True).fun == pytest.approx(-(depth**2) / 4)


@pytest.mark.parametrize("steepness", [1e2, 1e8])
def test_a_variable_with_no_effect_stays_where_it_is(steepness):
    def fun(x):
        valley = steepness * (x[1] - x[0] ** 2)
        slopes = [-4 * x[0] * valley - 2 * (1 - x[0]), 2 * valley, 0]
        return valley**2 / steepness + (1 - x[0]) ** 2, slopes

    result = minimize(fun, [-1.2, 1, 1], jac=True)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-6)


@pytest.mark.parametrize("x0", [[0, 0], [0, 1], [0, 0.3]])
def test_differences_stay_near_a_variable_that_has_no_effect_yet(x0):
    def fun(x):
        return sum((x[0] * math.exp(-x[1] * t) - 2 * math.exp(-0.7 * t)) ** 2 for t in range(6))

    np.testing.assert_allclose(minimize(fun, x0).x, [2, 0.7], rtol=1e-6)


@pytest.mark.parametrize(
    ("fun", "x0", "least"),
    [
        (lambda x: np.sum((x - 1) ** 4), [1.0, 1.0], 0),
        (lambda x: np.sum(np.maximum(1 - x, 0) ** 2), [0.0, -3.0], 0),
        (lambda x: np.sum(np.maximum(1 - x, 0) ** 2), [1.5, 2.0], 0),
        (lambda x: (x[0] + x[1] - 1) ** 2 + 1, [1e-6, 1e-6], 1),
        (lambda x: (x[0] * x[1] - 3) ** 2 + 1, [1.0, 2.0], 1),
    ],
)
def test_a_minimum_that_is_not_strict_is_a_success(fun, x0, least):
    result = minimize(fun, x0)
    assert result.success
    assert result.fun == pytest.approx(least, abs=1e-12)


@pytest.mark.parametrize("size", [3, 10])
def test_a_value_that_rounds_to_zero_does_not_blame_the_gradient(size):
    weights = np.arange(1, size + 1)

    def fun(x):
        residual = size - np.cos(x).sum() + weights * (1 + np.sin(x) - np.cos(x)) + 1 - 1
        slopes = residual.sum() * np.sin(x) + residual * weights * (np.cos(x) + np.sin(x))
        return residual @ residual, 2 * slopes

    result = minimize(fun, np.full(size, 0.1), jac=True, bounds=[(0, np.pi)])
    assert result.success
    assert result.fun < 1e-20


@pytest.mark.parametrize("places", [8, 11])
def test_rounding_is_not_mistaken_for_a_kink(places):
    for start in np.random.default_rng(0).uniform(-1.2, 1.5, (40, 2)):
        result = minimize(lambda x: round(rosen(x), places), start)
        assert result.success
        np.testing.assert_allclose(result.x, 1, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "x0"), [("Rat42_2", [24, 7, 0.04]), ("MGH10_1", [7.1, 5.8e5, 7400])]
)
def test_a_model_that_saturates_or_collapses_is_at_no_minimum(name, x0):
    problem = {problem.name: problem for problem in nist_problems()}.get(name)
    if problem is None:
        pytest.skip("needs FASTADA_DATA")
    result = minimize(problem.fun, x0, jac=True)
    assert problem.solved(result.fun) or not result.success


@pytest.mark.parametrize("mixing", [0.3, 1, 2, 3])
@pytest.mark.parametrize("stiffness", [1, 10, 100, 1000])
@pytest.mark.parametrize("offset", [1, 100, 1e4])
def test_an_inflection_between_the_axes_is_left(mixing, stiffness, offset):
    def fun(x):
        along = x[0] + mixing * x[1]
        return offset + stiffness * (x[0] - x[1]) ** 2 + along**3 + along**4

    assert minimize(fun, [0.0, 0.0]).fun - offset == pytest.approx(-27 / 256, rel=1e-3)


@pytest.mark.parametrize("jac", [None, "2-point"])
@pytest.mark.parametrize("centre", [1e2, 1e4])
@pytest.mark.parametrize("count", [2, 10, 100])
def test_the_floor_between_the_middle_values_is_a_minimum(jac, centre, count):
    y = np.sort(np.random.default_rng(count).normal(centre, 1, count))
    result = minimize(lambda x: np.abs(y - x[0]).sum(), [0.0], jac=jac)
    assert result.success
    assert y[count // 2 - 1] - 1e-4 <= result.x[0] <= y[count // 2] + 1e-4


def separated(kind, size, seed, ridge=0.0):
    """Return a regression in which one group has no events, and so no finite coefficient."""
    rng = np.random.default_rng(seed)
    rows = 25 * size + 200
    predictors, group = rng.normal(size=(rows, size - 2)), rng.random(rows) < 0.05
    # If that group is the reference, the intercept and its dummy run off together.
    design = np.c_[np.ones(rows), predictors, group if seed % 2 else ~group]
    odds = np.exp(predictors @ rng.normal(0, size**-0.5, size - 2))
    y = rng.poisson(odds) if kind == "poisson" else rng.random(rows) < odds / (1 + odds)
    y = np.where(group, 0.0, y)

    def fun(x):
        z = design @ x
        return np.sum((np.exp(z) if kind == "poisson" else np.logaddexp(0, z)) - y * z)

    def jac(x):
        return ((np.exp if kind == "poisson" else expit)(design @ x) - y) @ design

    return lambda x: fun(x) + ridge * x @ x, lambda x: jac(x) + 2 * ridge * x


@either_gradient
@pytest.mark.parametrize("size", [5, 40])
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_separated_data_are_a_plateau_unless_a_penalty_holds_them(kind, size, exact):
    for seed in range(4):
        assert solve(*separated(kind, size, seed), np.zeros(size), exact).status == status.FLAT
    assert solve(*separated(kind, size, 0, 1e-6), np.zeros(size), exact).success


@either_gradient
@pytest.mark.parametrize("tol", [None, 0.04])
def test_an_asymptote_at_zero_is_no_minimum(tol, exact):
    design = np.random.default_rng(0).normal(size=(50, 3))
    design *= np.sign(design @ [1, 1, 0])[:, None]

    def fun(x):
        return np.logaddexp(0, -design @ x).sum()

    result = solve(fun, lambda x: -expit(-design @ x) @ design, np.zeros(3), exact, tol=tol)
    assert result.status == status.FLAT


@pytest.mark.parametrize("seed", [9, 10, 14, 20, 26])
def test_differences_see_the_valley_of_timestamps_among_many_variables(seed):
    rng = np.random.default_rng(900 + seed)
    share, others = np.linspace(0, 1, 200), rng.normal(size=(200, 38))
    y = 3 * share + others @ rng.normal(size=38) + rng.normal(0, 0.2, 200)
    design = np.c_[np.ones(200), 1.79e9 + 1800 * share, others]
    least = np.linalg.lstsq(np.c_[np.ones(200), share, others], y)[1][0]
    result = minimize(lambda x: np.sum((design @ x - y) ** 2), np.zeros(40))
    assert result.fun == pytest.approx(least, rel=1e-6 if result.success else 1e-2)


@pytest.mark.parametrize("span", [60, 3600])
def test_absolute_errors_on_close_timestamps_do_not_stop_at_a_level_line(span):
    share = np.linspace(0, 1, 41)
    for seed in 7, 10, 27, 55, 57, 80:
        y = 7 + 3 * share + np.random.default_rng(900 + seed).laplace(0, 0.3, 41)
        least = -linprog(-y, A_eq=[np.ones(41), share], b_eq=[0, 0], bounds=(-1, 1)).fun
        t = 1.79e9 + span * share
        result = minimize(lambda p, t, y: np.abs(p[0] + p[1] * t - y).sum(), [0, 0], (t, y))
        assert result.success <= (result.fun == pytest.approx(least, rel=1e-6))


@pytest.mark.parametrize("gradients", ["differences", "traced"], indirect=True)
@pytest.mark.parametrize("offset", [0, 1e5])
def test_a_scale_that_collapses_on_any_data_is_no_minimum(offset):
    t = np.linspace(0, 1, 7)
    for centre in np.random.default_rng(0).normal(size=5) * np.geomspace(0.1, 1e3, 5):

        def laplace(p, centre):
            return offset + 7 * p[1] + 7 * abs(p[0] - centre) * np.exp(-p[1])

        def line(p, y):
            return offset + 7 * p[2] + np.sum((p[0] + p[1] * t - y) ** 2) * np.exp(-p[2])

        assert not minimize(laplace, [0.0, 0.0], centre).success
        assert not minimize(line, [1.0, 1.0, 1.0], centre - 0.9 * t).success
