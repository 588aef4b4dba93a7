"""The tests that end a run, each alone."""

import numpy as np
import pytest
from scipy.optimize import minimize as scipy_minimize

from fastada.solvers.state import NEWTON, RESIDUAL, TRIAL_G, G, X
from fastada.solvers.termination import bundle, taylor
from fastada.solvers.termination.hull import add_gradient, solve_hull
from fastada.solvers.termination.noise import answers_differently, begin_sampling, continue_sampling
from fastada.solvers.termination.second_order import (
    CONFIRM,
    SCRUTINISE,
    begin_check,
    continue_check,
)
from tests.solvers.bench import Bench, plain, quadratic


def check(bench, purpose=SCRUTINISE):
    run, value = bench.run, 0.0
    begin_check(run, run.check, purpose, 0.0, False)
    while not plain(continue_check)(run, run.check, run.matrix, bench.w, value):
        value = bench.evaluate()
    return run.check.found


@pytest.mark.parametrize("condition", [10.0, 1e7])
@pytest.mark.parametrize(
    ("exact", "purpose"), [(True, CONFIRM), (True, SCRUTINISE), (False, CONFIRM)]
)
def test_the_check_finds_the_newton_step_and_decrement(exact, purpose, condition):
    fun, hessian = quadratic(5, condition)
    error = np.linalg.solve(np.linalg.cholesky(hessian).T, np.full(5, 1e-4))
    bench = Bench(fun, 1 + error, exact)
    found = check(bench, purpose)
    assert (found.complete, found.shape) == (True, taylor.PARABOLA)
    left = 0.1 if exact and purpose == CONFIRM else 1e-3  # Lanczos may stop short of n probes.
    assert found.gain == pytest.approx(2.5e-8, rel=max(left, 0.02))
    assert fun(bench.w[X] + bench.w[NEWTON])[0] - 1 < left * found.gain


def test_lanczos_is_done_in_a_few_probes_where_the_matrix_is_nearly_right():
    bench = Bench(quadratic(25, 1.5)[0], np.ones(25) + 1e-6)
    assert check(bench, CONFIRM).complete
    assert bench.evaluations <= 8


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    ("shape", "fun", "slope"),
    [
        ("PARABOLA", np.square, lambda t: 2 * t),
        ("REDUNDANT", np.zeros_like, np.zeros_like),
        ("BOWL", lambda t: t**4, lambda t: 4 * t**3),
        ("PLATEAU", lambda t: np.minimum(t, 0) ** 2, lambda t: 2 * np.minimum(t, 0)),
        ("KINK", np.abs, np.sign),
        ("JUMP", lambda t: 1.0 * (abs(t) > 1e-3), np.zeros_like),
    ],
)
def test_each_shape_is_named(shape, fun, slope, exact):
    def objective(x):
        return 1 + x[0] ** 2 + fun(x[1] - 1), [2 * x[0], slope(x[1] - 1)]

    found = check(Bench(objective, [0.0, 1.0], exact))
    expected = "KINK" if (shape, exact) == ("JUMP", True) else shape  # Equal jumps on both sides.
    assert found.shape == getattr(taylor, expected)


def test_steps_down_on_both_sides_are_jumps():
    assert check(Bench(lambda x: (2.0 - (abs(x[0] - 1) > 0.1), [0.0]), [1.0])).shape == taylor.JUMP


def test_a_wrong_slope_is_named():
    assert check(Bench(lambda x: (1 + x @ x, 2 * x + 1), [0.0])).shape == taylor.WRONG_SLOPE


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("hessian", [[[1, 0], [0, -1]], [[0, 1], [1, 0]], [[1, 2], [2, 1]]])
def test_a_saddle_gives_a_way_down(hessian, exact):
    bench = Bench(lambda x: (1 + x @ hessian @ x / 2, np.dot(hessian, x)), [0.0, 0.0], exact)
    assert not check(bench).complete
    assert bench.fun(bench.w[NEWTON])[0] < 1


@pytest.mark.parametrize("places", [6, 10])
def test_rounding_is_measured(places):
    bench = Bench(lambda x: (round(np.sum(np.exp(x)), places), np.exp(x)), [0.3, 0.7])
    run, noise = bench.run, -1.0
    begin_sampling(run, run.sampler, bench.w, 1e-9)
    while noise < 0:
        noise = continue_sampling(run, run.sampler, bench.w, bench.evaluate())
    assert 0.2 < noise / (10.0**-places / 12**0.5) < 5


def test_a_reordered_sum_is_no_other_answer():
    bench = Bench(lambda x: (1 + x @ x, 2 * x), [1.0])
    value = bench.evaluate()
    assert not answers_differently(bench.run, bench.w, value * (1 + 1e-13), 0.0)
    assert answers_differently(bench.run, bench.w, value * (1 + 1e-4), 0.0)
    bench.w[TRIAL_G] *= 1.001
    assert answers_differently(bench.run, bench.w, value, 0.0)


@pytest.mark.parametrize("seed", range(10))
def test_the_hull_solves_its_programme(seed):
    rng = np.random.default_rng(seed)
    gradients, errors, t = rng.normal(size=(7, 3)), rng.exponential(0.1, 7) * (seed % 2), 2.0
    bench = Bench(lambda x: (0.0, x), np.zeros(3))
    run, w, hull = bench.run, bench.w, bench.run.bundle.hull
    for k in np.tile(range(7), 8):  # A plane that loses its weight is dropped, so they come again.
        w[G] = gradients[k]
        add_gradient(run, hull, w, G, errors[k])
        error = plain(solve_hull)(run, hull, w, t, 1e-13)
    reference = scipy_minimize(
        lambda p: t * np.sum((p @ gradients) ** 2) / 2 + p @ errors,
        np.full(7, 1 / 7),
        bounds=[(0, 1)] * 7,
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    )
    assert t * w[RESIDUAL] @ w[RESIDUAL] / 2 + error == pytest.approx(reference.fun, abs=1e-9)


def test_the_bundle_goes_from_a_kink_to_the_minimum():
    def fun(x):
        across = np.sign(x[0] - x[1])
        value = 10 * abs(x[0] - x[1]) + abs(x[0] - 2) + 1
        return value, [10 * across + np.sign(x[0] - 2), -10 * across]

    bench = Bench(fun, [0.5, 0.5])
    run, w = bench.run, bench.w
    answer = plain(bundle.begin_bundle)(run, run.bundle, w, 1e-8, 1e-8)
    while answer <= bundle.MOVED:
        answer = plain(bundle.continue_bundle)(run, run.bundle, w, bench.evaluate())
    assert answer == bundle.MINIMUM
    np.testing.assert_allclose(w[X], 2, atol=1e-9)
