"""Objectives with steps and jumps, which a direct search takes over."""

import numpy as np
import pytest
import scipy.optimize

from asv_bench.problems import rough
from fastada import minimize
from fastada.solvers import status

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
any_name = pytest.mark.parametrize("method", [None, "Nelder-Mead"])
BEST = np.array([17.0, 3.0, 41.0])


def staircase(x):
    return 1 + np.sum((np.array([int(v) for v in x]) - BEST) ** 2)


def budget(penalty):
    """Return an objective that is least, at 3, where (1, 1) is on the edge of what is allowed."""
    return lambda x: penalty if x[0] + x[1] > 2 else 1 + np.sum((x - 2) ** 2)


@pytest.mark.parametrize("family", [*rough.STEPS, *rough.KINKS, *rough.JUMPS])
def test_ends_as_low_as_nelder_mead_with_success(family):
    for size in 1, 3:
        ours, theirs = (
            rough.end(solver, "Nelder-Mead", family, size)
            for solver in (minimize, scipy.optimize.minimize)
        )
        assert ours.success
        assert rough.is_as_low(ours.value, theirs.value, family, size)


@pytest.mark.parametrize("method", [None, "Nelder-Mead", "Powell", "COBYLA"])
def test_finds_the_best_integers_from_a_flat_step(method):
    calls = []
    result = minimize(lambda x: calls.append(0) or staircase(x), [10.5] * 3, method=method)
    assert (result.success, result.fun, result.nfev) == (True, 1, len(calls))
    np.testing.assert_array_equal(np.floor(result.x), BEST)


@any_name
def test_continuous_variables_beside_integers_are_precise(method):
    def fun(x):
        return 1 + (round(x[0]) - 6.2) ** 2 + (x[1] - round(x[0]) / 7) ** 2

    result = minimize(fun, [1.0, 0.0], method=method)
    assert result.success
    assert (round(result.x[0]), result.x[1]) == (6, pytest.approx(6 / 7, abs=1e-4))


@pytest.mark.parametrize(
    ("penalty", "default"), [(1e10, status.NOT_SMOOTH), (np.inf, status.NOT_FINITE)]
)
def test_the_edge_of_a_penalty_is_a_success_only_for_who_names_such_a_method(penalty, default):
    for method, expected in (None, default), ("Powell", status.CONVERGED):
        result = minimize(budget(penalty), [-1.0, 0.5], method=method)
        assert (result.status, result.fun) == (expected, pytest.approx(3, rel=1e-6))


def test_the_edge_of_nan_is_no_success():
    assert minimize(budget(np.nan), [-1.0, 0.5], method="Powell").status == status.NOT_FINITE


def test_nan_far_from_the_answer_does_not_matter():
    result = minimize(lambda x: budget(1e10)(x) + 0 * np.log(x[0] - 0.5), [0.6, 0.5], (), "Powell")
    assert (result.success, result.fun) == (True, pytest.approx(3, rel=1e-6))


@any_name
def test_a_start_inside_a_penalty_ends_with_the_solvers_own_accuracy(method):
    result = minimize(
        lambda x: 1e10 if x[0] < 50 else np.cosh(x - 60).sum(), [1.0, 55.0], (), method
    )
    assert result.success
    np.testing.assert_allclose(result.x, 60, atol=1e-6)


@pytest.mark.parametrize("count", [10, 11, 100])
def test_a_median_of_large_numbers_by_differences(count):
    for rng in map(np.random.default_rng, range(5)):
        y = rng.normal(1e8, 1, count)
        result = minimize(lambda x, y: np.abs(y - x[0]).sum(), [0.0], y, jac="2-point")
        assert result.success
        assert result.fun == pytest.approx(np.abs(y - np.median(y)).sum(), rel=1e-6)


@pytest.mark.parametrize(
    ("fun", "expected"),
    [
        (lambda x: 4.0, status.FLAT),
        (lambda x: 1 + np.logaddexp(0, x[0]) + x[1] ** 2, status.FLAT),
        (lambda x: np.logaddexp(0, x[0] + x[1]), status.FLAT),
        (lambda x: np.floor(x).sum(), status.UNBOUNDED),
    ],
    ids=["constant", "asymptote", "asymptote at zero", "endless stairs"],
)
def test_naming_such_a_method_makes_no_minimum_where_there_is_none(fun, expected):
    assert minimize(fun, [1.0, 2.0], method="Nelder-Mead").status == expected


def test_naming_such_a_method_makes_no_minimum_of_a_collapse():
    t = np.linspace(0, 1, 6)
    for centre in 0.31, 2.0, -94.45:

        def fun(p, y):
            return 6 * p[2] + np.sum((p[0] + p[1] * t - y) ** 2) * np.exp(-p[2])

        assert not minimize(fun, np.ones(3), centre - 1.3 * t, "Nelder-Mead").success


@pytest.mark.parametrize("jac", [None, "2-point"])
def test_a_smooth_objective_costs_no_more_under_such_a_name(jac):
    counts = [minimize(scipy.optimize.rosen, [-1.2, 1], (), m, jac).nfev for m in (None, "Powell")]
    assert counts[0] == counts[1]


def test_keeps_bounds_and_fixed_variables():
    def fun(x):
        assert 0 <= x[0] <= 12.5 and x[1] == 7 and x[2] >= 20
        return staircase(x)

    result = minimize(fun, [5.0, 7.0, 25.0], bounds=[(0, 12.5), (7, 7), (20, None)])
    assert result.success
    np.testing.assert_array_equal(np.floor(result.x), [12, 7, 41])


def test_maximize_weight_decay_and_any_shape_of_complex_x():
    def fun(z):
        return -staircase([z[0, 0].real, z[0, 0].imag, 41])

    options = {"maximize": True, "weight_decay": 1e-3}
    result = minimize(fun, np.array([[9.5 + 9.5j]]), options=options)
    assert result.x == pytest.approx(np.array([[17 + 3j]]), abs=1e-3)
    assert result.fun == pytest.approx(fun(result.x) - 5e-4 * abs(result.x[0, 0]) ** 2, rel=1e-12)


def test_first_steps_reach_a_well_that_x0_gives_no_hint_of():
    def fun(x):
        return float(int(abs(x[0] - 9e5) / 1e4)) + 1 if abs(x[0] - 9e5) < 5e4 else 9.0

    result = minimize(fun, [0.0], method="COBYLA", options={"rhobeg": 1e6})
    assert (result.success, result.fun) == (True, 1)


@pytest.mark.parametrize("limit", [{"maxfun": 330}, {"maxiter": 6}])
def test_stops_at_a_limit_with_its_best_point_and_resumes(limit):
    fun, x0, _, _ = rough.histogram_match(3, np.random.default_rng(0))
    paused = minimize(fun, x0, options=limit)
    assert (paused.status, paused.fun) == (status.LIMIT, fun(paused.x))
    assert paused.fun < 0.5 * fun(x0)
    assert paused.nfev == limit.get("maxfun") or paused.nit == limit.get("maxiter")
    result = minimize(fun, x0, options={"resume": paused})
    assert result.success and result.fun < paused.fun and result.nfev > paused.nfev


def test_the_callback_sees_each_iteration_and_may_stop():
    seen = []

    def callback(intermediate_result):
        seen.append(intermediate_result.fun)
        assert staircase(intermediate_result.x) == seen[-1]
        if seen[-1] < 20:
            raise StopIteration

    result = minimize(staircase, [10.5] * 3, callback=callback)
    assert (result.status, result.nit, result.fun) == (status.STOPPED, len(seen), seen[-1])


def test_a_table_that_ends_is_not_an_error_far_from_the_answer():
    table = dict(enumerate(1 + (np.arange(20) - 13.0) ** 2))
    result = minimize(lambda x: table[int(x[0])], [8.0], method="Nelder-Mead")
    assert (result.success, result.fun) == (True, 1)


def test_an_objective_that_starts_to_raise_everywhere_is_heard():
    calls, total = [], minimize(staircase, [10.5] * 3, method="Powell").nfev

    def fun(x):
        calls.append(0)
        if len(calls) > last:
            raise ValueError("out of licences")
        return staircase(x)

    for last in 20, total - 20:  # noqa: B007
        calls.clear()
        with pytest.raises(ValueError, match="licences"):
            minimize(fun, [10.5] * 3, method="Powell")


@pytest.mark.parametrize("penalty", [1e10, 1e100])
def test_does_not_creep_along_the_edge_of_a_likelihoods_support(penalty):
    y = np.random.default_rng(7).gamma(3, 200, 300)

    def fun(p):
        if p[0] > y.min() or p[1] <= 0:
            return penalty
        return y.size * np.log(p[1]) + np.sum(y - p[0]) / p[1]

    result = minimize(fun, [0.0, 100.0], method="Nelder-Mead", options={"maxfev": 5000})
    assert result.success
    np.testing.assert_allclose(result.x, [y.min(), y.mean() - y.min()], rtol=1e-3)


def test_a_step_that_is_a_bound_alone_is_a_success():
    result = minimize(
        lambda x: 50 / int(x[0]) + (x[1] - 0.7) ** 2,
        [5, 0.2],
        method="Nelder-Mead",
        bounds=[(1, 50), (0, 2)],
    )
    assert result.success and result.x == pytest.approx([50, 0.7], abs=1e-3)
