"""The parts of a quasi-Newton step, each alone."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from fastada.solvers.differences import guess_differences, take_difference
from fastada.solvers.lbfgs import line_search
from fastada.solvers.lbfgs.active_set import drop_outward, update_active_set
from fastada.solvers.lbfgs.equilibration import begin_equilibration, continue_equilibration
from fastada.solvers.lbfgs.matrix import find_direction, store_pair
from fastada.solvers.points import REACH, want_gradient
from fastada.solvers.state import DIRECTION, EPS, FREE, RATE, SIZE, TRIAL, TRIAL_G, G, X
from tests.solvers.bench import Bench, plain, quadratic


@pytest.mark.parametrize("count", [0, 1, 4, 25])
def test_the_two_loops_equal_the_dense_update_over_the_newest_pairs(count):
    fun, hessian = quadratic(6, 50.0)
    bench, rng = Bench(fun, np.zeros(6)), np.random.default_rng(0)
    run, w, steps = bench.run, bench.w, rng.normal(size=(count, 6))
    w[RATE], run.matrix.gamma = rng.uniform(1, 2, 6), 0.3
    for w[TRIAL] in steps:
        bench.evaluate()
        store_pair(run, run.matrix, w, False, 1.0)
    inverse = np.diag(0.3 * w[RATE])
    for s in steps[-run.memory :]:
        left = np.eye(6) - np.outer(s, hessian @ s) / (s @ hessian @ s)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ hessian @ s)
    slope = find_direction(run, run.matrix, w, G)
    np.testing.assert_allclose(w[DIRECTION], -inverse @ w[G], rtol=1e-9)
    assert slope == pytest.approx(w[DIRECTION] @ w[G])


def test_a_variable_is_held_only_while_its_gradient_presses_on_its_bound():
    slopes = np.array([1.0, -1.0, 1.0, -1.0, 1.0])
    bench = Bench(lambda x: (x @ slopes, slopes), [0, 0, 1, 1, 0.5], bounds=(0, 1))
    assert update_active_set(bench.run, bench.run.matrix, bench.w, X) == 3
    assert bench.w[FREE].tolist() == [0, 1, 1, 0, 1]
    bench.w[DIRECTION] = -1.0
    assert drop_outward(bench.w) == -1.0
    assert bench.w[DIRECTION].tolist() == [0, 0, -1, -1, -1]


def search(bench, direction):
    run, w, trials = bench.run, bench.w, []
    w[DIRECTION] = direction
    outcome = plain(line_search.begin_search)(
        run, run.search, w, w[G] @ direction, line_search.FULL
    )
    while outcome == line_search.SEARCHING:
        trials.append(w[TRIAL].copy())
        outcome = plain(line_search.continue_search)(run, run.search, w, bench.evaluate())
    return outcome, np.array(trials)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("length", [1e-9, 1e-3, 1e6])
def test_a_search_ends_at_a_wolfe_point_by_bounded_steps(length, exact):
    x = np.array([-1.2, 1.0])
    bench, direction = Bench(lambda x: (rosen(x), rosen_der(x)), x, exact), -length * rosen_der(x)
    outcome, trials = search(bench, direction)
    assert outcome == line_search.ACCEPTED and len(trials) < 12
    assert rosen(trials[-1]) < rosen(x)
    assert rosen_der(trials[-1]) @ direction >= 0.9 * rosen_der(x) @ direction
    assert np.abs(trials - x).max() <= REACH * 1.2


def test_a_search_uphill_fails():
    bench = Bench(lambda x: (x @ x, -2 * x), [1.0])
    assert search(bench, np.ones(1))[0] == line_search.FAILED


def test_equilibration_finds_the_units_of_variables():
    units = np.where(np.arange(60) % 2, 1e4, 1e-4)
    fun, _ = quadratic(60, 3.0)
    bench = Bench(lambda x: (fun(x / units)[0], fun(x / units)[1] / units), np.zeros(60))
    run, w = bench.run, bench.w
    own, done = run.check.equilibration, False
    plain(begin_equilibration)(run, own, run.matrix, w, 1e-8)
    while not done:
        bench.evaluate()
        run.nfev += 1
        done = plain(continue_equilibration)(run, own, run.matrix, w)
    assert np.ptp(np.log10(w[SIZE] / units)) < 1.5


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e7])
@pytest.mark.parametrize("bounds", [None, (0.0, np.inf)])
def test_differences_fit_their_step_to_any_units(unit, bounds):
    def fun(x):
        return np.sum(np.exp(x / unit)), np.exp(x / unit) / unit

    bench = Bench(fun, [0.0, unit], exact=False, bounds=bounds)
    run, w = bench.run, bench.w
    guess_differences(w, EPS ** (1 / 3))
    want_gradient(run, True)
    while not plain(take_difference)(run, run.differences, w, fun(w[TRIAL])[0]):
        assert bounds is None or w[TRIAL].min() >= 0
    np.testing.assert_allclose(w[TRIAL_G], w[G], rtol=1e-4)
    np.testing.assert_array_equal(w[TRIAL], w[X])
