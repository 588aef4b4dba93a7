"""`hess_inv` against inverse Hessians that are known in closed form."""

import copy
import pickle

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.sparse.linalg import LinearOperator

from fastada import minimize

each_kind = pytest.mark.parametrize("jac", [None, "2-point"])


def assert_same_errors(found, right, tolerance=1e-4):
    units = np.sqrt(abs(np.outer(right.diagonal(), right.diagonal())))
    np.testing.assert_allclose(found / units, right / units, atol=tolerance)


@pytest.mark.parametrize("jac", [None, "2-point", rosen_der])
def test_it_is_the_true_inverse(jac):
    result = minimize(rosen, np.full(5, 0.8), jac=jac)
    assert_same_errors(result.hess_inv, np.linalg.inv(rosen_hess(result.x)))


@each_kind
@pytest.mark.parametrize("seed", range(6))
def test_error_bars_of_a_regression_in_raw_units(jac, seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-5, 6, 4)
    design = np.c_[np.ones(200), rng.normal(10.0 ** (seed % 4), 1, (200, 3))]
    counts = rng.poisson(5, 200)

    def cost(p):
        rate = design @ (p * units)
        return np.sum(np.exp(rate) - counts * rate)

    result = minimize(cost, np.zeros(4), jac=jac)
    root = np.linalg.pinv(design * np.exp(design @ (result.x * units) / 2)[:, None])
    assert_same_errors(result.hess_inv, root @ root.T / np.outer(units, units), 1e-3)


@each_kind
@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (1e6, 1e-2), (0, 1e-9)])
def test_a_normal_sample_at_any_place_and_scale(jac, mean, spread):
    z = np.random.default_rng(0).normal(size=1000)
    sample = mean + spread * (z - z.mean())

    def cost(p):
        return np.sum((sample - p[0]) ** 2 / (2 * p[1] ** 2) + np.log(p[1]))

    result = minimize(cost, [mean + spread, 2 * spread], jac=jac)
    assert_same_errors(result.hess_inv, np.diag([1, 0.5]) * sample.var() / 1000, 1e-3)


@each_kind
def test_variables_that_belong_at_zero(jac):
    result = minimize(lambda x: np.sum(np.cosh(x)), [1, 2, 3], jac=jac)
    assert_same_errors(result.hess_inv, np.eye(3))


@each_kind
def test_bounds_are_kept_and_a_fixed_variable_has_no_error(jac):
    def inside(x):
        assert 0 <= x[0] <= 0.5
        return rosen(x)

    result = minimize(inside, [0, 0, 0.2], jac=jac, bounds=[(0, 0.5), (None, None), (0.2, 0.2)])
    assert_same_errors(result.hess_inv[:2, :2], np.linalg.inv(rosen_hess(result.x)[:2, :2]), 1e-3)
    assert not result.hess_inv[2].any()


@each_kind
def test_a_redundant_pair_has_infinite_errors_and_the_rest_their_own(jac):
    result = minimize(lambda x: (x[0] + x[1] - 1) ** 2 + 2 * x[2] ** 2 + 1, [1, 2, 3], jac=jac)
    np.testing.assert_allclose(np.diag(result.hess_inv), [np.inf, np.inf, 0.25], rtol=1e-5)


@each_kind
@pytest.mark.parametrize("seed", range(10))
def test_collinear_predictors_leave_the_other_errors_alone(jac, seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(50, 4)) * 10.0 ** rng.integers(-2, 3, 4), rng.normal(size=50)
    design[:, 0] = 0.3 * design[:, 1]
    result = minimize(lambda p: np.sum((design @ p - y) ** 2) / 2, rng.normal(size=4), jac=jac)
    others = np.linalg.inv(design[:, 1:].T @ design[:, 1:]).diagonal()[1:]
    np.testing.assert_allclose(np.diag(result.hess_inv), [np.inf, np.inf, *others], rtol=1e-3)


def test_it_is_of_the_function_that_the_result_reports():
    options = {"maximize": True, "weight_decay": 1.0}
    result = minimize(lambda x: -((x[0] - 1) ** 2), [3.0], options=options)
    np.testing.assert_allclose(result.hess_inv, [[-1 / 3]], rtol=1e-6)


def test_the_idioms_of_bfgs_and_of_l_bfgs_b():
    right, v = np.linalg.inv(rosen_hess(np.ones(2))), np.array([1.0, 2.0])
    limited = minimize(rosen, [0, 0], method="L-BFGS-B").hess_inv
    for product in limited(v), limited * v, limited @ v, limited.matvec(v), limited.todense() @ v:
        np.testing.assert_allclose(product, right @ v, rtol=1e-5)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(limited)) * v, right @ v, rtol=1e-5)
    np.testing.assert_allclose(np.diag(limited) * v, right.diagonal() * v, rtol=1e-5)
    np.testing.assert_allclose(minimize(rosen, [0, 0]).hess_inv * v, right * v, rtol=1e-5)


def test_a_large_problem_has_an_operator():
    weights = np.geomspace(1e-3, 1e3, 600)
    result = minimize(lambda x: weights @ np.cosh(x - 1) + np.sum(x - 1) ** 2, np.zeros(600))
    right, v = np.linalg.inv(np.diag(weights) + 2), np.cos(np.arange(600))
    assert isinstance(result.hess_inv, LinearOperator)
    np.testing.assert_allclose(result.hess_inv @ v, right @ v, atol=1e-4 * abs(right @ v).max())
    assert_same_errors(result.hess_inv.todense(), right)


def test_it_costs_nothing_until_it_is_read_and_then_travels():
    calls = []
    result = minimize(lambda x: calls.append(1) or rosen(x), [0, 0], jac="2-point")
    assert "hess_inv" in result
    assert "hess_inv" in repr(copy.copy(result))
    assert len(calls) == result.nfev
    sent = pickle.loads(pickle.dumps(result))
    for matrix in sent.hess_inv, dict(result)["hess_inv"], dict(result.items())["hess_inv"]:
        assert_same_errors(matrix, np.linalg.inv(rosen_hess(np.ones(2))))


def test_it_is_never_that_of_other_data():
    traced, called = [], []
    for weight in 1.0, 2.0:
        for results, jac in (traced, None), (called, "2-point"):
            results.append(minimize(lambda x: weight * np.cosh(x[0]), [1.0], jac=jac))  # noqa: B023
    np.testing.assert_allclose([r.hess_inv[0, 0] for r in traced], [1, 0.5], rtol=1e-6)
    with pytest.warns(RuntimeWarning, match="before changing the data"):
        assert np.isnan(called[0].hess_inv).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_variable_that_curves_down_to_its_bound_is_held(sign):
    def fun(p):
        return sign * ((p[0] - p[1]) ** 2 + np.log(1 + p[1]))

    result = minimize(fun, [1, 1], bounds=[(None, None), (0, 9)], options={"maximize": sign < 0})
    np.testing.assert_allclose(result.hess_inv, [[sign / 2, 0], [0, 0]], atol=1e-6)
