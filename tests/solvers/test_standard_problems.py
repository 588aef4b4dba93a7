"""The default solver against published minima, beside L-BFGS-B."""

import numpy as np
import pytest
from scipy.optimize import Bounds, rosen

from asv_bench.problems import (
    bounded_problems,
    further_problems,
    mgh_problems,
    nist_problems,
    sparse_problems,
)
from asv_bench.problems.regression import Regression, make_design
from asv_bench.problems.scoring import attempt, geometric_mean_ratio, solve_fastada, solve_lbfgsb
from fastada import minimize


def compare(problems):
    """Check the answers. Return the evaluations over L-BFGS-B's: to reach a minimum, and in all."""
    ours = [attempt(solve_fastada, problem) for problem in problems]
    theirs = [attempt(solve_lbfgsb, problem, ftol=0, gtol=0) for problem in problems]
    assert np.mean([run.solved and run.success for run in ours]) >= 0.97
    assert [run.name for run in ours if run.success and not run.solved] == []
    return [geometric_mean_ratio(ours, theirs, count) for count in ("reached", "evaluations")]


def test_solves_97_percent_of_unbounded_problems_in_fewer_evaluations():
    assert max(compare(mgh_problems() + sparse_problems())) <= 1


def test_solves_further_problems_in_fewer_evaluations():
    assert max(compare(further_problems())) <= 1


def test_solves_97_percent_of_bounded_problems_in_under_twice_the_evaluations():
    assert max(compare(bounded_problems())) <= 2


@pytest.mark.skipif(not nist_problems(), reason="FASTADA_DATA is unset")
def test_solves_97_percent_of_all_102_problems_in_fewer_evaluations():
    problems = mgh_problems() + sparse_problems() + bounded_problems() + nist_problems()
    assert len(problems) == 102 and max(compare(problems)) <= 1


@pytest.mark.parametrize("method", ["rmsprop", "centered-rmsprop", "adagrad", "adam"])
def test_the_other_rules_solve_97_percent(method):
    runs = [attempt(solve_fastada, p, method=method) for p in mgh_problems() + bounded_problems()]
    assert np.mean([run.solved and run.success for run in runs]) >= 0.97
    assert [run.name for run in runs if run.success and not run.solved] == []


def solve_in_units(problem, factor, units, exact):
    def fun(x):
        value, gradient = problem.fun(x / units)
        return (factor * value, factor * gradient / units) if exact else factor * value

    bounds = problem.bounds and Bounds(*(side * units for side in problem.bounds))
    return minimize(fun, problem.x0 * units, jac=exact, bounds=bounds)


@pytest.mark.parametrize("large", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("exact", [True, False], ids=["jac", "differences"])
@pytest.mark.parametrize(("factor", "unit"), [(1e-12, 1), (1e12, 1), (1, 1e6), (1, 1e-6)])
def test_the_answer_does_not_depend_on_units(factor, unit, exact, large):
    missed = []
    for problem in [p for p in mgh_problems() + bounded_problems() if (p.x0.size > 8) == large]:
        units = np.where(np.arange(problem.x0.size) % 2, unit, 1 / unit)
        result = solve_in_units(problem, factor, units, exact)
        if not problem.solved(result.fun / factor):
            missed.append((problem.name, result.status))
    assert missed == []


@pytest.mark.parametrize("size", [2, 10, 300])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_finds_mixed_scales_that_the_start_does_not_reveal(size, start):
    rng = np.random.default_rng(size)
    units = np.where(np.arange(size) % 2, 1e6, 1e-6)
    design = rng.normal(size=(3 * size, size))
    truth = rng.uniform(1, 2, size)

    def fun(x):
        residual = design @ (x / units - truth)
        return residual @ residual + 1, 2 * design.T @ residual / units

    result = minimize(fun, np.full(size, start), jac=True)
    assert result.success
    np.testing.assert_allclose(result.x / units, truth, rtol=1e-5)


@pytest.mark.parametrize("size", [20, 40, 150])
def test_correlated_predictors_in_mixed_units(size):
    problem = Regression("logistic", *make_design("badly scaled", 2000, size))
    data, limit = (problem.a, problem.y), {"maxfun": 1000}
    result = minimize(problem.loss, problem.x0, data, jac=True, options=limit)
    assert result.success
    assert problem.error(result.x) < 0.01


@pytest.mark.parametrize("seed", range(40))
def test_random_bounded_least_squares_match_an_active_set_solver(seed):
    from scipy.optimize import lsq_linear

    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 60))
    design = rng.normal(size=(2 * size + 3, size)) * 10 ** rng.uniform(-2, 2, size)
    y = rng.normal(size=len(design))
    lower, upper = -rng.exponential(0.1, size), rng.exponential(0.1, size)

    def fun(x):
        assert np.all((lower <= x) & (x <= upper))
        residual = design @ x - y
        return residual @ residual / 2, design.T @ residual

    result = minimize(fun, rng.normal(size=size), jac=True, bounds=Bounds(lower, upper))
    assert result.success
    assert result.fun == pytest.approx(lsq_linear(design, y, (lower, upper), "bvls").cost, rel=1e-8)


@pytest.mark.parametrize("size", [3, 12, 30])
def test_differences_confirm_a_plain_bowl_for_the_price_of_one_hessian(size):
    rng = np.random.default_rng(size)
    mixing, centre, counts = np.eye(size) + rng.normal(0, 0.02, (size, size)), np.arange(size), []

    def fun(x):
        counts.append(0)
        return np.sum(np.cosh(mixing @ (x - centre)))

    steps = []
    result = minimize(
        fun, centre + rng.normal(size=size), callback=lambda x: steps.append(len(counts))
    )
    # The check lies between two iterations, or after the last.
    longest = np.diff([*steps, result.nfev]).max()
    assert result.success
    np.testing.assert_allclose(result.x, centre, atol=1e-6)
    assert longest <= size * (size + 5) / 2 + 6 * (size + 1)


def test_a_search_does_not_chase_the_error_in_a_difference():
    result = minimize(rosen, [-1.2, 1.0])
    assert result.fun < 1e-16
    assert result.nfev < 6 * result.nit + 30
