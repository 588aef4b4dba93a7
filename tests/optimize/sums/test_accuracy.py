"""`minimize_sum` against Newton's method on all rows, in that fit's standard errors."""

from functools import cache

import numba
import numpy as np
import pytest
import scipy.optimize

import fastada
from asv_bench.problems.regression import DESIGNS, FAMILIES, Regression, make_design, squares
from fastada.solvers.status import LIMIT, STOPPED

ROWS = 100_000


@cache
def regression(family="logistic", design="badly scaled", rows=ROWS, columns=5):
    return Regression(family, *make_design(design, rows, columns))


def solve(problem, fun=None, order=slice(None), **given):
    data = problem.a[order], problem.y[order]
    given = {"jac": True, "rng": 0} | given
    return fastada.minimize_sum(fun or problem.loss, problem.x0, data, **given)


def assert_close(problem, result, tol=0.1):
    assert result.success, result.message
    assert problem.error(result.x) <= tol


def assert_one_point(problem, result):
    value, gradient = problem.loss(result.x, problem.a, problem.y)
    assert result.fun == pytest.approx(value, rel=1e-12)
    assert np.all(np.abs(result.jac - gradient) <= 1e-11 * np.abs(problem.a).mean(axis=0))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("key", ["none", "label", "predictor"])
def test_reaches_the_minimum_in_few_passes_however_sorted(family, design, key):
    problem = regression(family, design)
    keys = {"none": np.arange(ROWS), "label": problem.y, "predictor": problem.a[:, 1]}
    result = solve(problem, order=np.argsort(keys[key]))
    assert_close(problem, result)
    assert_one_point(problem, result)
    assert result.passes < 12


@pytest.mark.parametrize("rows", [30, 3000, 20_000])
def test_small_data(rows):
    problem = regression("poisson", rows=rows, columns=3)
    assert_close(problem, solve(problem))


def test_more_variables_than_pairs():
    problem = regression(rows=40_000, columns=50)
    result = solve(problem, options={"maxfun": 3000})
    assert_close(problem, result)
    assert result.passes < 100


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0.0), (1e9, 0.0), (1.0, 1e4)])
def test_the_objective_may_have_any_units(factor, offset):
    problem = regression("squares")

    def scaled(*arguments):
        value, gradient = problem.loss(*arguments)
        return factor * value + offset, factor * gradient

    assert_close(problem, solve(problem, scaled))


@pytest.mark.parametrize("rng", range(3))
@pytest.mark.parametrize("rare", ["class", "feature"])
def test_what_samples_miss(rare, rng):
    a, truth = make_design("standard", ROWS, 4)
    if rare == "class":
        truth[0] = -8.0
    else:
        a[:, 1] = (np.arange(ROWS) // 20 == 7).astype(float)
    problem = Regression("logistic", a, truth)
    assert_close(problem, solve(problem, rng=rng))


@pytest.mark.parametrize("tol", [1e-3, 0.0])
def test_tol(tol):
    problem = regression("squares", "correlated")
    assert_close(problem, solve(problem, tol=tol), 1e-3)


@pytest.mark.parametrize("method", ["rmsprop", "centered-rmsprop", "adagrad"])
@pytest.mark.slow
def test_other_methods(method):
    assert_close(regression(), solve(regression(), method=method))


def test_differences_and_a_separate_jac_that_meets_no_overwritten_batch():
    problem = regression()

    def value(x, a, y):
        result = problem.loss(x, a, y)[0]
        x[:], a[:], y[:] = 0.0, 0.0, 0.0
        return result

    assert_close(problem, solve(problem, value, jac=None))
    separate = solve(problem, value, jac=lambda *arguments: problem.loss(*arguments)[1])
    np.testing.assert_array_equal(separate.x, solve(problem).x)


def test_njit():
    @numba.njit
    def fun(x, a, y):
        total = 0.0
        for i in range(len(y)):
            total += (x[0] + x[1] * a[i, 1] - y[i]) ** 2
        return total / len(y)

    problem = regression("squares", columns=2)
    assert_close(problem, solve(problem, fun, jac=None))


def test_float32_arithmetic():
    problem = regression("squares", "standard")
    result = solve(problem, lambda *given: squares(*(np.float32(part) for part in given)))
    assert_close(problem, result)


def test_bounds():
    problem = regression("squares", "correlated")

    def fun(x, *batch):
        assert (x >= 0.0).all()
        return squares(x, *batch)

    result = solve(problem, fun, bounds=[(0.0, None)] * 5)
    expected = scipy.optimize.nnls(problem.a, problem.y)[0]
    assert result.success
    assert 0.0 in expected
    assert np.all(np.abs(result.x - expected) <= 0.1 * problem.stderr)


def test_maximize_args_and_weight_decay():
    problem = regression("squares", "standard")
    a, y = problem.a, problem.y
    result = solve(
        problem,
        lambda x, a, y, sign: tuple(sign * part for part in squares(x, a, y)),
        args=(-1.0,),
        options={"maximize": True, "weight_decay": 0.5},
    )
    ridge = np.linalg.solve(a.T @ a / ROWS + 0.5 * np.eye(5), y @ a / ROWS)
    assert result.success
    assert np.all(np.abs(result.x - ridge) <= 0.1 * problem.stderr)


def test_exact_data_and_complex_x():
    t = np.linspace(1.0, 2.0, ROWS)
    result = fastada.minimize_sum(
        lambda x, t, z: np.mean(np.abs(x[0] * t - z) ** 2), [0j], (t, (1 + 2j) * t), rng=0
    )
    assert result.success
    assert result.x[0] == pytest.approx(1 + 2j, abs=1e-7)


def test_a_median_though_each_row_has_a_kink():
    y = np.random.default_rng(0).normal(3.0, 1.0, 4 * ROWS)
    result = fastada.minimize_sum(
        lambda x, y: (np.abs(x - y).mean(), np.sign(x - y).mean()), [0.0], y, jac=True, rng=0
    )
    assert result.success
    assert abs(result.x[0] - np.median(y)) <= 0.1 * np.sqrt(np.pi / 2 / y.size)


def test_a_row_that_rules_out_the_samples_answer():
    y = np.random.default_rng(0).random(ROWS)
    y[12_345] = -5.0

    def fun(x, y):
        return np.mean(x[0] - np.log(x[0] + y)) if x[0] + y.min() > 0.0 else np.inf

    result = fastada.minimize_sum(fun, [9.0], y, rng=0)
    best = scipy.optimize.brentq(lambda x: np.mean(1.0 / (x + y)) - 1.0, 5.0 + 1e-12, 9.0)
    assert result.x[0] == pytest.approx(best, abs=1e-6)


def test_no_success_with_a_wrong_gradient():
    problem = regression("squares", "standard")

    def forgetful(x, *batch):
        value, gradient = squares(x, *batch)
        return value + 0.01 * x @ x, gradient

    assert not solve(problem, forgetful).success


def test_no_success_without_a_minimum():
    y = regression().a[:, 1]
    result = fastada.minimize_sum(lambda x, y: (x[0] * y.mean(), y.mean()), [0.0], y, jac=True)
    assert not result.success


def test_a_saddle_is_left():
    t = np.linspace(1.0, 2.0, ROWS)
    y = 3.0 * t + np.random.default_rng(0).normal(size=ROWS)

    def product(x, t, y):
        residual = x[0] * x[1] * t - y
        return np.mean(residual**2), 2.0 * np.mean(residual * t) * x[::-1]

    result = fastada.minimize_sum(product, [0.0, 0.0], (t, y), jac=True, rng=0)
    assert result.x.prod() == pytest.approx(y @ t / (t @ t), abs=0.1 / np.linalg.norm(t))


def test_an_early_end_still_reports_the_mean_over_all_rows():
    def stop(intermediate_result):
        if intermediate_result.nit == 3:
            raise StopIteration

    problem = regression()
    stopped = solve(problem, callback=stop)
    limited = solve(problem, options={"maxiter": 3, "history": True})
    assert (stopped.status, limited.status) == (STOPPED, LIMIT)
    assert stopped.nit == limited.nit == len(limited.history.fun) == 3
    assert_one_point(problem, stopped)
    assert_one_point(problem, limited)


@pytest.mark.parametrize(
    ("method", "optimizer"), [("adadelta", fastada.AdaDelta), ("adagrad", fastada.AdaGrad)]
)
def test_lr_gives_the_published_steps(method, optimizer):
    problem, batches = regression(design="standard", rows=1000), []

    def fun(x, *batch):
        batches.append(batch)
        return problem.loss(x, *batch)

    result = solve(problem, fun, method=method, batch_size=64, options={"lr": 0.5, "maxiter": 40})
    x = problem.x0.copy()
    stepper = optimizer(x, lr=0.5)
    for batch in batches[:40]:
        stepper.step(problem.loss(x, *batch)[1])
    np.testing.assert_allclose(result.x, x, rtol=1e-12)
    assert (result.control, result.status) == ("fixed", LIMIT)
    assert_one_point(problem, result)


def test_a_steps_differences_share_its_batch():
    problem = regression(design="standard", rows=1000)
    options = {"lr": 0.5, "maxiter": 20}
    differenced = solve(problem, lambda *a: problem.loss(*a)[0], jac=None, options=options)
    np.testing.assert_allclose(differenced.x, solve(problem, options=options).x, atol=1e-6)


def test_annealing_is_finished_on_all_rows():
    problem = regression("squares", "standard", columns=2)
    result = solve(problem, order=np.argsort(problem.y), options={"control": "anneal"})
    assert_close(problem, result)


def test_a_noisy_fun_is_annealed():
    problem, rng = regression("squares", "standard", columns=2), np.random.default_rng(0)
    result = solve(problem, lambda x, a, y: squares(x, a, y + rng.normal(size=len(y))))
    assert result.control == "anneal"
    assert_close(problem, result, 1.0)
