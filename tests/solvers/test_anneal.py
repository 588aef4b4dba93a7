import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der
from scipy.special import expit

from fastada import minimize
from fastada.rules import RULES


def noisy_parabola(seed, centre=1.0, width=1.0, height=1.0):
    rng = np.random.default_rng(seed)

    def fun(x):
        z = (x - centre) / width
        return height * np.sum(z**2), height * (2 * z + rng.normal(size=x.shape)) / width

    return fun


@pytest.mark.parametrize("method", RULES)
@pytest.mark.parametrize("seed", range(3))
def test_is_chosen_for_a_noisy_gradient_and_ends_within_003(method, seed):
    result = minimize(noisy_parabola(seed), [5.0 * seed], method=method, jac=True)
    assert result.control == "anneal"
    assert result.success
    assert abs(result.x[0] - 1) < 0.03


@pytest.mark.parametrize("height", [1e-12, 1e12])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_needs_no_rate_at_any_scale(height, start):
    width = np.array([1e-6, 1.0, 1e6])
    result = minimize(noisy_parabola(0, 3 * width, width, height), np.full(3, start), jac=True)
    assert result.success
    np.testing.assert_allclose(result.x / width, 3, atol=0.03)


def test_variational_inference_recovers_a_normal():
    rng = np.random.default_rng(0)

    def negative_elbo(x):
        draw = rng.normal()
        z = x[0] + np.exp(x[1]) * draw
        slope = (z - 40) / 0.25
        return (z - 40) ** 2 / 0.5 - x[1], [slope, slope * np.exp(x[1]) * draw - 1]

    result = minimize(negative_elbo, [0.0, 0.0], jac=True)
    assert result.success
    np.testing.assert_allclose([result.x[0], np.exp(result.x[1])], [40, 0.5], atol=0.02)


def test_skewed_noise_does_not_bias_the_answer():
    rng = np.random.default_rng(0)
    result = minimize(lambda x: (0.0, x - rng.lognormal()), [0.0], jac=True)
    assert result.x[0] == pytest.approx(np.exp(0.5), abs=0.07)


@pytest.mark.parametrize("noise", [1e-3, 0.1])
def test_noisy_values_without_a_gradient(noise):
    rng = np.random.default_rng(0)
    result = minimize(lambda x: np.sum(np.exp(x) - 2 * x) + noise * rng.normal(), [3.0, -1.0])
    assert (result.control, result.success) == ("anneal", True)
    np.testing.assert_allclose(result.x, np.log(2), atol=0.06)


def test_noise_that_a_far_start_hides_is_still_noticed():
    rng = np.random.default_rng(0)
    result = minimize(lambda x: (x[0] - 1) ** 2 + rng.normal(), [1e6])
    assert result.control == "anneal"
    assert abs(result.x[0] - 1) < 0.1


def test_noise_that_dies_away_gives_a_precise_answer():
    rng = np.random.default_rng(0)
    result = minimize(lambda x: (0.0, (x - 1) * (2 + rng.normal())), [5.0], jac=True)
    assert result.success
    assert result.x[0] == pytest.approx(1, abs=1e-6)


def test_noise_in_one_variable_only():
    rng = np.random.default_rng(0)
    hessian = np.array([[2.0, 1.0], [1.0, 2.0]])
    result = minimize(lambda x: (0.0, hessian @ (x - 1) + [rng.normal(), 0]), [5.0, 0.0], jac=True)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=0.03)


def test_a_curved_valley_is_followed():
    rng = np.random.default_rng(0)
    result = minimize(rosen, [-1.2, 1.0], jac=lambda x: rosen_der(x) + 0.1 * rng.normal(size=2))
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=0.01)


def test_many_variables():
    result = minimize(noisy_parabola(0), np.zeros(200), jac=True)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=0.03)


def test_bounds():
    result = minimize(noisy_parabola(0), [5.0, 5.0], jac=True, bounds=[(2, 9), (0, 9)])
    assert result.success
    np.testing.assert_allclose(result.x, [2, 1], atol=0.03)


def test_unbounded_is_no_success():
    rng = np.random.default_rng(0)
    assert not minimize(lambda x: (x[0], 1 + rng.normal(size=1)), [0.0], jac=True).success


@pytest.mark.parametrize("limit", ["maxiter", "maxfun"])
def test_at_a_limit_the_answer_is_the_average_with_its_own_value(limit):
    result = minimize(noisy_parabola(0), [5.0], jac=True, options={limit: 3000})
    assert result.status == 1
    assert result["nit" if limit == "maxiter" else "nfev"] == 3000
    assert abs(result.x[0] - 1) < 0.05
    assert result.fun == (result.x[0] - 1) ** 2


def test_reordered_sums_are_not_noise():
    rng = np.random.default_rng(0)
    data = rng.normal(size=1000)
    result = minimize(lambda x: np.sum((rng.permutation(data) - x) ** 2), [3.0])
    assert (result.control, result.success) == ("secant", True)


def test_correlated_noise_does_not_hide_a_slope_along_a_valley():
    rng = np.random.default_rng(0)
    design = np.c_[np.ones(100), np.linspace(2000, 2020, 100)]
    y = 0.5 * (design[:, 1] - 2010) + rng.normal(size=100)

    def batch(x):
        rows = rng.integers(100, size=10)
        residual = design[rows] @ x - y[rows]
        return residual @ residual / 10, residual @ design[rows] / 5

    result = minimize(batch, [0.0, 0.0], jac=True, options={"maxiter": 80_000})
    assert result.success
    assert result.x[1] == pytest.approx(np.linalg.lstsq(design, y)[0][1], abs=0.002)


@pytest.mark.parametrize("private", [0.0, 1e-3])
def test_noise_that_all_variables_share(private):
    rng = np.random.default_rng(0)

    def fun(x):
        return 0.0, [2, 3, 4] * (x - 1) + rng.normal() + private * rng.normal(size=3)

    result = minimize(fun, np.zeros(3), jac=True)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=0.03)


def test_a_noisy_gradient_that_is_wrong_is_reported():
    rng = np.random.default_rng(0)

    def fun(x):
        return (x[0] - 1) ** 2 + 0.01 * rng.normal(), 2 * (x + 1) + rng.normal()

    assert "gradient does not match" in minimize(fun, [0.0], jac=True).message


@pytest.mark.parametrize(
    ("share", "seed"),
    [(0.1, seed) for seed in (0, 1, 2, 3, 4, 10)] + [(0.02, seed) for seed in (3, 4, 8, 11)],
)
def test_noise_with_few_outcomes_is_noticed(share, seed):
    rng = np.random.default_rng(seed)

    def fun(x):
        y = rng.random() < share
        return np.logaddexp(0, x[0]) - y * x[0], expit(x) - y

    result = minimize(fun, [0.0], jac=True)
    assert result.success
    assert expit(result.x[0]) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("fun", "noise", "answer"),
    [(lambda x: (x * x - 1) ** 2, 0.5, 1), (lambda x: np.exp(x) - x, 0.3, 0)],
    ids=["double well", "skewed"],
)
def test_the_bias_of_differences_dies_away(fun, noise, answer, seed):
    rng = np.random.default_rng(seed)
    result = minimize(lambda x: fun(x[0]) + noise * rng.normal(), [1.0])
    assert result.success
    assert abs(result.x[0]) == pytest.approx(answer, abs=0.06)


@pytest.mark.parametrize("limit", ["maxiter", "maxfun"])
def test_at_a_limit_the_value_and_gradient_are_means(limit):
    rng = np.random.default_rng(0)

    def fun(x):
        return x @ x + rng.normal(), 2 * x + rng.normal(size=2)

    result = minimize(fun, [1.0, 1.0], jac=True, options={limit: 10_000})
    assert result.status == 1
    assert result.fun == pytest.approx(result.x @ result.x, abs=0.15)
    np.testing.assert_allclose(result.jac, 2 * result.x, atol=0.15)


def test_a_start_at_the_minimum_does_not_blame_the_gradient():
    assert minimize(noisy_parabola(0), [1.0], jac=True, options={"control": "anneal"}).success


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_variational_inference_in_raw_units_does_not_diverge(seed):
    rng = np.random.default_rng(seed)
    units = np.geomspace(1e-2, 1e3, 8)
    predictors = rng.normal(1, 0.3, (200, 8))
    signs = np.where(rng.random(200) < expit(3 * (predictors[:, 0] - predictors[:, 5])), 1, -1)

    def solve(design):
        def fun(p):
            spread = rng.standard_normal(8) * np.exp(p[8:])
            b = p[:8] + spread
            prior = b * np.abs(design).mean(axis=0) / 10
            slope = prior * np.abs(design).mean(axis=0) / 10 - expit(-design @ b) @ design
            value = np.logaddexp(0, -design @ b).sum() + prior @ prior / 2 - p[8:].sum()
            return value, np.r_[slope, slope * spread - 1]

        return minimize(fun, np.zeros(16), jac=True).fun

    design = predictors * signs[:, None]
    assert solve(design * units) - np.log(units).sum() == pytest.approx(solve(design), abs=1.5)


@pytest.mark.parametrize("noise", [1e-3, 0.05])
def test_a_well_far_narrower_than_x_is_not_left_for_the_plateau(noise):
    rng = np.random.default_rng(0)

    def fun(x):
        depth = np.exp(-((x[0] - 5000) ** 2))
        return noise * rng.normal() - depth, 2 * (x - 5000) * depth + noise * rng.normal()

    result = minimize(fun, [5000.6], jac=True, tol=0.05)
    assert result.success
    assert result.x[0] == pytest.approx(5000, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_is_no_success(seed):
    rng, limit = np.random.default_rng(seed), {"maxiter": 70_000}
    result = minimize(lambda x: tuple(rng.normal(size=2)), [1.0], jac=True, options=limit)
    assert result.status in (1, 6)


@pytest.mark.parametrize("gradients", ["traced"], indirect=True)
@pytest.mark.parametrize(
    ("fun", "x0", "bounds"),
    [
        (lambda x: (x[0] - 2) ** 2 + (x[1] ** 2 - 1) ** 2, [1, 0], None),
        (lambda x: (x[0] - 2) ** 2 + (x[1] ** 2 - 1) ** 2, [1, 0], [(0, 3), (0, 3)]),
        (lambda x: (x[0] + x[1] - 4) ** 2 + ((x[0] - x[1]) ** 2 - 1) ** 2, [1, 1], None),
        (lambda x: (x[0] ** 2 - 4) ** 2, [0], None),
        (lambda x: (x[0] ** 2 - 1) ** 2, [1], None),
        (lambda x: (x[0] - 2) ** 2 + x[1] ** 2, [1, 0], None),
    ],
    ids=["saddle", "on a bound", "twins", "maximum", "minimum", "zero"],
)
def test_a_symmetric_start_with_noise_in_the_values_alone(fun, x0, bounds):
    rng = np.random.default_rng(0)
    result = minimize(lambda x: fun(x) + 0.3 * rng.normal(), x0, bounds=bounds, tol=0.05)
    assert result.success
    assert result.derivatives == "traced"
    assert fun(result.x) < 1e-8


@pytest.mark.parametrize("seed", range(3))
def test_a_budget_is_enough_for_correlated_variables_in_mixed_units(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(3, 1, (200, 5)) * np.geomspace(0.01, 100, 5)
    y = design @ np.geomspace(100, 0.01, 5) + rng.normal(size=200)

    def batch(x):
        rows = rng.integers(200, size=10)
        residual = design[rows] @ x - y[rows]
        return residual @ residual / 10, residual @ design[rows] / 5

    result = minimize(batch, np.zeros(5), jac=True, options={"maxfun": 2000})
    assert np.mean((design @ (result.x - np.linalg.lstsq(design, y)[0])) ** 2) < 0.005


@pytest.mark.parametrize("gradient", [True, False])
def test_a_valley_that_ends_on_a_bound(gradient):
    rng, hessian = np.random.default_rng(0), 0.95 + 0.05 * np.eye(4)

    def fun(x):
        assert x[0] >= 1 and x[3] == 0.5
        value = 50 * x @ hessian @ x + 0.01 * rng.normal()
        return (value, hessian @ (100 * x + rng.normal(size=4))) if gradient else value

    bounds = [(1, None), (None, None), (-9, 9), (0.5, 0.5)]
    result = minimize(fun, [8, -5, 2, 0.5], jac=gradient, bounds=bounds, tol=0.03)
    assert result.success
    np.testing.assert_allclose(result.x, [1, -1.425 / 1.95, -1.425 / 1.95, 0.5], atol=0.01)
    assert result.jac[0] == pytest.approx(100 * hessian[0] @ result.x, rel=0.1)


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (rosen, [-1.2, 1, 0]),
        (lambda x: (x[0] * x[1] - 1) ** 2 + (x[0] - x[1]) ** 2, [0, 0]),
        (lambda x: (x[0] - 1) ** 2 + (x[1] / 1e5 - 3) ** 2, [0, 0]),
        (lambda x: (x[0] * 1e6 - 1) ** 2 + (x[1] - x[0] * 1e6) ** 2, [0, 0]),
        (lambda x: (x[0] + x[1] - 3) ** 2, [0, 0, 0]),
        (lambda x: x[0] - np.log(x[0]) - 1 + x[1] ** 2 if x[0] > 0 else np.nan, [30, 1]),
    ],
    ids=["valley", "saddle", "large units", "small units", "redundant", "undefined"],
)
def test_values_alone_go_far_below_their_noise(fun, x0):
    rng = np.random.default_rng(0)
    result = minimize(lambda x: fun(x) + 0.01 * rng.normal(), x0, tol=0.03)
    assert result.success
    assert fun(result.x) < 1e-3


def test_noisy_values_alone_are_no_success():
    rng = np.random.default_rng(0)
    assert minimize(lambda x: rng.normal(), [1.0, 2.0], tol=0.05).status == 6


@pytest.mark.parametrize("options", [{}, {"maxfev": 300}])
def test_those_who_name_nelder_mead_do_not_wait(options):
    rng = np.random.default_rng(0)
    noisy = lambda x: rosen(x) + 0.01 * rng.normal()  # noqa: E731
    result = minimize(noisy, [-1.2, 1], method="Nelder-Mead", options=options)
    assert result.success or options
    assert rosen(result.x) < 0.01 and result.nfev < 3000
