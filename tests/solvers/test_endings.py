"""Minima that are hard to recognise: kinks, redundant parameters and cancelling variables."""

import numpy as np
import pytest
import scipy.optimize
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp

from asv_bench.problems.applied import crystal
from fastada import methods, minimize

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
either_gradient = pytest.mark.parametrize("exact", [True, False], ids=["jac", "differences"])

pytestmark = pytest.mark.parametrize("gradients", ["differences", "traced"], indirect=True)


def solve(fun, x0, exact, **keywords):
    return minimize(fun if exact else lambda x: fun(x)[0], x0, jac=exact or "2-point", **keywords)


def assert_reaches(result, least):
    assert result.success, result.message
    assert result.fun == pytest.approx(least, rel=1e-7)


def absolute_errors(design, y):
    return lambda x: (np.abs(design @ x - y).sum(), np.sign(design @ x - y) @ design)


@either_gradient
@pytest.mark.parametrize("count", range(5, 15))
def test_a_median(count, exact):
    y = np.random.default_rng(count).normal(3, 2, count)
    result = solve(absolute_errors(np.ones((count, 1)), y), [0.3], exact)
    assert_reaches(result, np.abs(y - np.median(y)).sum())


@either_gradient
@pytest.mark.parametrize("bounds", [(None, None), (0, 1)])
@pytest.mark.parametrize("seed", range(6))
def test_least_absolute_deviations_match_linear_programming(seed, bounds, exact):
    rng, size = np.random.default_rng(seed), 2 + seed
    design = rng.normal(size=(40, size)) * 10 ** rng.uniform(-1, 1, size)
    y = design @ rng.normal(size=size) + rng.standard_t(2, 40)
    programme = scipy.optimize.linprog(
        np.r_[np.zeros(size), np.ones(80)],
        A_eq=np.c_[design, np.eye(40), -np.eye(40)],
        b_eq=y,
        bounds=[bounds] * size + [(0, None)] * 80,
    )
    result = solve(absolute_errors(design, y), np.zeros(size), exact, bounds=[bounds] * size)
    assert_reaches(result, programme.fun)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_an_interpolated_grid(size):
    axes = [np.linspace(-3, 3, 13)] * size
    values = 1 + np.sum((np.stack(np.meshgrid(*axes, indexing="ij"), -1) - 0.6) ** 2, axis=-1)
    table = RegularGridInterpolator(axes, values)
    result = minimize(lambda x: table(x).item(), np.linspace(-2, 1.7, size), bounds=[(-3, 3)])
    assert_reaches(result, values.min())


@pytest.mark.parametrize("seed", range(8))
def test_a_right_gradient_is_not_blamed_at_curved_kinks(seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(6, 2)), rng.normal(size=6)

    def fun(x):
        error = np.sin(design @ x) - y
        return np.abs(error).sum(), np.sign(error) * np.cos(design @ x) @ design

    result = minimize(fun, np.zeros(2), jac=True)
    assert result.success
    assert min(fun(result.x + step)[0] for step in rng.normal(0, 1e-4, (200, 2))) > result.fun


def test_basinhopping_keeps_minima_at_kinks():
    def fun(x):
        return np.abs(np.sin(3 * x)).sum() + 0.1 * np.abs(x).sum() + 1

    local = {"method": methods.adadelta}
    result = scipy.optimize.basinhopping(fun, [3.3], 30, stepsize=1, minimizer_kwargs=local, rng=0)
    assert result.minimization_failures == 0
    assert result.fun == pytest.approx(1)


@either_gradient
@pytest.mark.parametrize("size", [3, 25, 60])
def test_a_softmax_costs_little_more_than_without_its_redundant_parameter(size, exact):
    counts = np.arange(1.0, size + 1)

    def fun(x):
        return counts @ (logsumexp(x) - x), counts.sum() * np.exp(x - logsumexp(x)) - counts

    result = solve(fun, np.zeros(size), exact)
    pinned = solve(fun, np.zeros(size), exact, bounds=[(0, 0)] + [(None, None)] * (size - 1))
    assert_reaches(result, -counts @ np.log(counts / counts.sum()))
    assert result.nfev < 2 * pinned.nfev


@either_gradient
@pytest.mark.parametrize("seed", range(4))
def test_a_free_scale(seed, exact):
    rng = np.random.default_rng(seed)
    matrix = np.cov(rng.normal(size=(5, 12)))

    def quotient(x):
        value = x @ matrix @ x / (x @ x)
        return value, 2 * (matrix @ x - value * x) / (x @ x)

    assert_reaches(solve(quotient, rng.normal(size=5), exact), np.linalg.eigvalsh(matrix)[0])


@either_gradient
@pytest.mark.parametrize(("atoms", "energy"), [(3, -3), (4, -6)])
def test_atoms_that_are_free_to_move_and_turn_together(atoms, energy, exact):
    task = crystal(3 * atoms, np.random.default_rng(atoms))
    assert_reaches(solve(task.fun, task.x0, exact), energy)


@either_gradient
@pytest.mark.parametrize("span", [60, 3600, 86400])
@pytest.mark.parametrize("seed", range(6))
def test_a_line_through_timestamps(seed, span, exact):
    t = np.linspace(0, span, 60)
    y = 20 + 5 * t / span + np.random.default_rng(seed).normal(0, 0.3, 60)

    def fun(p):
        error = p[0] * (1.7e9 + t) + p[1] - y
        return error @ error, [2 * error @ (1.7e9 + t), 2 * error.sum()]

    result = solve(fun, np.full(2, seed % 2), exact)
    assert result.success
    assert result.fun == pytest.approx(np.polyfit(t, y, 1, full=True)[1][0], rel=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_a_log_variance_that_tends_to_minus_infinity_is_tried_nearby(seed):
    y, tried = np.random.default_rng(seed).normal(0, 0.7, 30), []

    def fun(p):
        tried.append(p[1])
        variance = 1 + np.exp(p[1])
        return np.sum((y - p[0]) ** 2) / variance + y.size * np.log(variance)

    assert minimize(fun, [0.0, 0.0]).fun == pytest.approx(y.size * y.var(), rel=1e-8)
    assert np.abs(tried).max() < 700


def test_fixed_steps_that_reach_a_minimum_of_zero_succeed():
    result = minimize(lambda x: 10 * x[0] ** 2, [3.0], options={"lr": 0.5})
    assert (result.success, result.control) == (True, "fixed")
    assert abs(result.x[0]) < 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_a_kink_with_a_redundant_parameter_and_no_gradient(seed):
    design = np.c_[np.ones(15), np.repeat(np.eye(3), 5, axis=0)]
    y = np.random.default_rng(seed).normal(5, 2, (3, 5))
    result = solve(absolute_errors(design, y.ravel()), np.zeros(4), False)
    assert_reaches(result, np.abs(y - np.median(y, axis=1, keepdims=True)).sum())


def test_a_gap_between_close_kinks_is_no_bowl():
    rng = np.random.default_rng(921)
    design = rng.normal(size=(40, 3))
    design *= np.sign(design @ [1, 1, 0] + rng.normal(size=40))[:, None]

    def fun(x):
        short = np.maximum(0, 1 - design @ x)
        return 0.5 * x @ x + short.sum(), x - (short > 0) @ design

    assert_reaches(solve(fun, np.zeros(3), False), solve(fun, np.zeros(3), True).fun)


def test_absolute_errors_on_timestamps_are_solved_or_reported():
    solved = 0
    for rng in map(np.random.default_rng, range(12)):
        days = rng.uniform(0, 35, 31)
        y = 5 + days / 10 + rng.normal(size=31)
        dual = scipy.optimize.linprog(-y, A_eq=[np.ones(31), days], b_eq=[0, 0], bounds=(-1, 1))
        result = solve(absolute_errors(np.c_[np.ones(31), 1.7e9 + 86400 * days], y), [0, 0], False)
        assert not result.success or result.fun == pytest.approx(-dual.fun, rel=1e-6)
        solved += result.success
    assert solved >= 9


def test_a_straight_slope_between_near_bounds_is_no_minimum():
    knots = np.linspace(-3, 3, 9)
    for rng in map(np.random.default_rng, range(200)):
        values, unit = np.cosh(knots - rng.uniform(-1, 1)), 10 ** rng.uniform(-3, 3)

        def fun(x, values=values, unit=unit):
            return np.interp(x[0] / unit, knots, values), None

        x0, bounds = [rng.uniform(-2.5, 2.5) * unit], [(-3 * unit, 3 * unit)]
        assert_reaches(solve(fun, x0, False, bounds=bounds), values.min())


@pytest.mark.parametrize("seed", range(6))
def test_ratings_do_not_drift_along_their_common_offset(seed):
    players = np.eye(8)[np.random.default_rng(seed).integers(8, size=(2, 240))]
    games = players[0] - players[1]
    result = solve(lambda x: (np.logaddexp(0, -games @ x).sum(), None), np.full(8, 1500.0), False)
    assert result.success
    assert np.abs(result.x).max() < 1e4


@either_gradient
@pytest.mark.parametrize("unit", [1e3, 1e9])
@pytest.mark.parametrize("height", [1e-3, 1, 1e2])
def test_a_line_through_fine_timestamps_from_ones(height, unit, exact):
    share = np.linspace(0, 1, 50)
    t, y = (1.6e9 + 30 * share) * unit, height * (3 + share + 0.2 * np.cos(99 * share))

    def fun(p):
        error = p[0] + p[1] * t - y
        return error @ error, [2 * error.sum(), 2 * error @ t]

    result = solve(fun, [1.0, 1.0], exact)
    assert result.success
    assert result.fun == pytest.approx(np.polyfit(share, y, 1, full=True)[1][0], rel=1e-5)


@either_gradient
def test_the_first_trial_from_one_is_not_zero(exact):
    def fun(x):
        width = float(x[0])
        return width**2 + 0.09 / width**2, [2 * width - 0.18 / width**3]

    assert_reaches(solve(fun, [1.0], exact), 0.6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("power", "offset"), [(1, 0), (2, 0), (2, 1e5)])
@pytest.mark.parametrize("centre", [0.31, 2.0, -94.45])
def test_a_variance_that_collapses_onto_its_data_is_no_minimum(centre, offset, power):
    def fun(p):
        return offset + 6 * p[1] + 6 * np.abs(p[0] - centre) ** power * np.exp(-p[1])

    for start in 0.0, 1.0, centre:
        assert not minimize(fun, [start, 0.0]).success


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("centre", [0.31, -94.45])
def test_an_offset_does_not_hide_a_collapse_at_a_kink(centre):
    def fun(p):
        error, weight = p[0] - centre, np.exp(-p[1])
        gradient = [6 * np.sign(error) * weight, 6 - 6 * abs(error) * weight]
        return 1e5 + 6 * p[1] + 6 * abs(error) * weight, gradient

    assert not minimize(fun, [1.0, 0.0], jac=True).success


@either_gradient
@pytest.mark.parametrize("unit", [1e9, 1e11, 1e12])
def test_one_column_in_vast_units_among_many(unit, exact):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(200, 40))
    y = design @ rng.normal(size=40) + rng.normal(0, 0.2, 200)
    least = np.linalg.lstsq(design, y, rcond=None)[1][0]
    design[:, 1] *= unit

    def fun(p):
        return np.sum((design @ p - y) ** 2), 2 * (design @ p - y) @ design

    assert_reaches(solve(fun, np.zeros(40), exact), least)
