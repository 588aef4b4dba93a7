"""The test problems are right: exact gradients, and minima that other solvers confirm."""

import warnings

import numpy as np
import pytest
from scipy import optimize

from asv_bench import problems
from asv_bench.problems.bounded import blurred_spikes
from asv_bench.problems.problem import complex_step, make_problem

PROBLEMS = {problem.name: problem for problem in problems.standard_problems()}
DATASETS = {data.name: data for data in problems.nist_datasets()}

# Starts that lead to the minimum which the reference solver misses from the usual one.
OTHER_STARTS = {
    "broyden_tridiagonal": [-0.7] * 1000,
    "freudenstein_roth": [6, 3],
    "hs2": [2, 2],
    "trigonometric": [0.01] * 10,
}


def each(cases):
    return pytest.mark.parametrize("problem", cases, ids=lambda problem: problem.name)


def reference_minimum(problem, x0):
    bounds = optimize.Bounds(*(problem.bounds or (np.full(len(x0), -np.inf), np.inf)))
    if problem.residuals is None:
        options = {"ftol": 0, "gtol": 1e-14, "maxfun": 1500}
        return optimize.minimize(
            problem.fun, x0, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).fun

    def jacobian(x):
        return complex_step(problem.residuals, x).T

    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
    return 2 * optimize.least_squares(problem.residuals, x0, jacobian, bounds, **tight).cost


@each(PROBLEMS.values())
def test_gradient_matches_differences(problem):
    rng = np.random.default_rng(0)
    scale = np.where(problem.x0 == 0, 1, abs(problem.x0))
    x = problem.x0 + 0.01 * scale * rng.standard_normal(scale.size)
    f, g = problem.fun(x)
    directions = np.eye(x.size) if x.size < 50 else rng.standard_normal((5, x.size))
    for step in 1e-6 * scale * directions:
        change = (problem.fun(x + step)[0] - problem.fun(x - step)[0]) / 2
        assert g @ step == pytest.approx(change, rel=1e-6, abs=1e-14 * abs(f))


@each(problems.mgh_problems() + problems.sparse_problems() + problems.bounded_problems())
def test_reference_solver_finds_every_minimum(problem):
    starts = [problem.x0, *([OTHER_STARTS[problem.name]] if problem.name in OTHER_STARTS else [])]
    found = sorted(reference_minimum(problem, x0) for x0 in starts)
    for f, fmin in zip(found, problem.minima, strict=True):
        assert f == pytest.approx(fmin, rel=1e-10, abs=0 if fmin else 1e-10)
        assert problem.solved(f)


def test_nnls_minimum_matches_the_active_set_method():
    _, norm = optimize.nnls(*blurred_spikes())
    assert PROBLEMS["nnls"].minima == pytest.approx((norm**2,), rel=1e-10)


@pytest.mark.skipif(not DATASETS, reason="FASTADA_DATA is not set")
@pytest.mark.parametrize("name", problems.NIST_NAMES)
def test_nist_fit_reproduces_the_certified_answer(name):
    data, problem = DATASETS[name], PROBLEMS[f"{name}_2"]
    assert problem.solved(reference_minimum(problem, data.certified_values))
    f = problem.fun(data.certified_values)[0]
    assert f == pytest.approx(data.certified_sum_of_squares, rel=1e-9, abs=1e-20)
    inverse = np.linalg.pinv(complex_step(data.residuals, data.certified_values).T)
    variance = data.certified_sum_of_squares / (data.y.size - data.certified_values.size)
    errors = variance**0.5 * np.linalg.norm(inverse, axis=1)
    np.testing.assert_allclose(errors, data.certified_errors, rtol=1e-6)


@each(PROBLEMS.values())
def test_start_is_unsolved_and_overflow_is_silent(problem):
    assert not problem.solved(problem.fun(problem.x0)[0])
    with warnings.catch_warnings(action="error"):
        problem.fun(np.full(problem.x0.size, -1e200))


@pytest.mark.parametrize(
    ("f0", "fmin", "allowed"), [(50, 0, 1e-6), (1e-3, 0, 1e-9), (0, -1e3, 1e-3)]
)
def test_solved_threshold(f0, fmin, allowed):
    problem = make_problem("constant", lambda x: (f0, 0 * x), [0], fmin)
    assert problem.solved(fmin + 0.9 * allowed)
    assert not problem.solved(fmin + 1.1 * allowed)
    assert not problem.solved(np.nan)


def test_nist_is_left_out_without_data(monkeypatch):
    monkeypatch.delenv("FASTADA_DATA", raising=False)
    assert problems.nist_problems() == []
    names = [problem.name for problem in problems.standard_problems()]
    assert len(set(names)) == len(names) >= 30
