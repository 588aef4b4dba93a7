"""What `minimize` finds under constraints, and what it says of it."""

import numpy as np
import pytest
import scipy.optimize
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.optimize import LinearConstraint, NonlinearConstraint, linprog

from asv_bench.problems import constrained
from asv_bench.problems.hock_schittkowski import PROGRAMS
from fastada import minimize
from fastada.solvers.status import FLAT, INFEASIBLE, UNBOUNDED

either_source = pytest.mark.parametrize("jac", [None, "2-point"])


def equal(fun):
    return {"type": "eq", "fun": fun}


def above(fun):
    return {"type": "ineq", "fun": fun}


@pytest.mark.parametrize(("seed", "jac"), [(None, None), (1, None), (2, "2-point")])
def test_hock_and_schittkowskis_problems_are_solved_in_any_units(seed, jac):
    programs = {name: p for name, p in PROGRAMS.items() if not jac or len(p.x0) < 8}
    solved = 0
    for name, program in programs.items():
        arguments, units = program.arguments(seed)
        result = minimize(**arguments, jac=jac)
        assert program.solved(result.x * units) or not result.success, name
        solved += result.success
    assert solved >= len(programs) - 1  # The minimum of hs13 has no multipliers.


@either_source
@pytest.mark.parametrize(
    ("fun", "x0", "constraints", "least"),
    [
        (lambda x: x[1], [0, 1], equal(lambda x: x @ x - 1), -1),
        (lambda x: x[0] * x[1], [0, 0], above(lambda x: 2 - x @ x), -1),
        (lambda x: x @ x, [0, 0], above(lambda x: x[0] ** 2 + 4 * x[1] ** 2 - 1), 0.25),
        (lambda x: -x @ x, [0.5, 0.5], [equal(lambda x: x.sum() - 1), above(lambda x: x)], -1),
        (lambda x: x[1], [0, 0], above(lambda x: [x[1] + x[0] ** 2, 1 - x[0] ** 2]), -1),
    ],
    ids=["maximum", "saddle", "no slopes", "concave", "curved constraint"],
)
def test_a_stationary_start_that_is_no_minimum_is_left(fun, x0, constraints, least, jac):
    result = minimize(fun, x0, constraints=constraints, jac=jac)
    assert result.success and result.fun == pytest.approx(least, abs=1e-9)


@either_source
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("constraints", "bounds"),
    [
        (lambda x: [x[0] + x[1] - 2, 1 - x[0] - x[1]], None),
        (lambda x: [x[0] + x[1] - 1 - 1e-7, 1 - x[0] - x[1]], None),
        (lambda x: [x[0] + x[1] - 3], [(0, 1)] * 2),
        (lambda x: [1 - x @ x, x[0] - 2], None),
        (lambda x: [-1 - x @ x], None),
        (lambda x: [-1.0], None),
    ],
)
@pytest.mark.parametrize("fun", [lambda x: x @ x, lambda x: x[0] - x[1]])
def test_an_infeasible_problem_says_so(fun, constraints, bounds, unit, jac):
    scaled = above(lambda x: unit * np.array(constraints(x)))
    result = minimize(fun, [0.3, 0.6], constraints=scaled, bounds=bounds, jac=jac)
    assert (result.success, result.status) == (False, INFEASIBLE)
    assert "infeasible" in result.message
    assert result.maxcv == pytest.approx(-min(scaled["fun"](result.x)))


@either_source
@pytest.mark.parametrize(
    ("fun", "constraints"),
    [
        (lambda x: -x[0], equal(lambda x: x[0] - 2 * x[1] - 1)),
        (lambda x: -x[0] - x[1], above(lambda x: [x[0] - 5, x[0] - x[1], x[1]])),
        (lambda x: x[0] ** 2 - x[1] ** 2, above(lambda x: x[0] - 1)),
        (lambda x: -x[1], above(lambda x: x[1] - x[0] ** 2)),
        (lambda x: -x[0] * x[1], equal(lambda x: x[0] - x[1] - 1)),
    ],
)
def test_an_unbounded_problem_says_so(fun, constraints, jac):
    assert minimize(fun, [0.3, 0.6], constraints=constraints, jac=jac).status == UNBOUNDED


@either_source
@pytest.mark.parametrize("seed", range(6))
def test_degenerate_linear_programs_end_where_the_simplex_method_does(seed, jac):
    rng = np.random.default_rng(seed)
    rows, costs = rng.integers(0, 3, (8, 12)), rng.integers(0, 4, 12)
    rows = np.r_[rows, 3 * rows[:1], rows[1:2] + rows[2:3]] * 10.0 ** rng.integers(-5, 5, (10, 1))
    needs = rows @ rng.integers(0, 2, 12)
    constraints = above(lambda x: rows @ x - needs)
    result = minimize(
        costs.dot, np.zeros(12), bounds=[(0, 5)] * 12, constraints=constraints, jac=jac
    )
    sizes = abs(rows).sum(1)
    best = linprog(costs, -rows / sizes[:, None], -needs / sizes, bounds=(0, 5))
    assert result.success and result.fun == pytest.approx(best.fun, abs=1e-9)
    assert (rows @ result.x - needs >= -1e-15 * sizes).all()


@either_source
def test_redundant_equalities_do_no_harm(jac):
    """Those of a transport problem, whose row and column sums both give the total."""
    supply, demand = np.array([0.3, 0.5, 0.2]), np.array([0.1, 0.2, 0.3, 0.4])
    result = minimize(
        lambda plan: np.sum(plan * np.log(plan)),
        np.ones((3, 4)),
        bounds=[(1e-9, None)] * 12,
        constraints=[equal(lambda p: p.sum(1) - supply), equal(lambda p: p.sum(0) - demand)],
        jac=jac,
    )
    assert result.success and result.maxcv < 3e-16
    np.testing.assert_allclose(result.x, np.outer(supply, demand), rtol=1e-6)


@either_source
@pytest.mark.parametrize(
    ("fun", "constraints", "least"),
    [
        (lambda x: 0.0, equal(lambda x: [x @ x - 4, x[0] - x[1]]), 0),
        (lambda x: 3.0, above(lambda x: x[0] - 2), 3),
        (lambda x: x[0] + x[1], above(lambda x: [x[0] + x[1] - 1, x[0], x[1]]), 1),
        (lambda x: 1 + x[0] ** 2, above(lambda x: x[1] - 2), 1),
        (lambda x: x @ x, equal(lambda x: x[0] + x[1]), 0),
        (lambda x: x @ x, above(lambda x: x), 0),
        (lambda x: np.sum(x**4), equal(lambda x: x[0] - 2 * x[1]), 0),
        (lambda x: x[0] + x[1], equal(lambda x: [x[0] - 1, x[1] - 2, x[0] * x[1] - 2]), 3),
        (lambda x: np.abs(x - [2, 3]).sum(), above(lambda x: 4 - x[0] - 2 * x[1]), 2),
        (lambda x: np.sum((x - [2, 0.5]) ** 2), above(lambda x: 1 - np.abs(x).sum()), 1.25),
        (lambda x: np.max(x), equal(lambda x: x.sum() - 3), 1.5),
        (lambda x: 1e9 + x @ x, equal(lambda x: x.sum() - 2), 1e9 + 2),
    ],
)
def test_level_degenerate_and_kinked_minima_are_successes(fun, constraints, least, jac):
    result = minimize(fun, [0.3, 0.6], constraints=constraints, jac=jac)
    assert result.success and result.fun == pytest.approx(
        least, rel=1e-7 if jac else 1e-9, abs=1e-14
    )
    assert result.maxcv < 1e-12


@either_source
@pytest.mark.parametrize("penalty", [1e10, 1e20, np.inf])
def test_an_objective_may_give_a_penalty_beyond_a_constraint(penalty, jac):
    def fun(x):
        return np.sum((x - 2) ** 2) if x.sum() <= 1 else penalty

    result = minimize(fun, [0.1, 0.2], constraints=above(lambda x: 1 - x.sum()), jac=jac)
    assert result.success and result.fun == pytest.approx(4.5, rel=1e-9)


@either_source
@pytest.mark.parametrize(
    "fun",
    [
        lambda x: 1 - np.exp(-x @ x),
        lambda x: x @ x if x[0] < 1 else 1e10,
        lambda x: 1 + np.exp(30 - x[0]),
    ],
)
def test_a_plateau_is_no_success(fun, jac):
    assert minimize(fun, [30, 30], constraints=equal(lambda x: x[0] - x[1]), jac=jac).status == FLAT


@either_source
def test_a_large_offset_in_the_variables_loosens_nothing(jac):
    apart = above(lambda x: x[0] - x[1] - 1)
    result = minimize(
        lambda x: np.sum((x - 1.7e9) ** 2), [1.7e9 + 9, 1.7e9], constraints=apart, jac=jac
    )
    assert result.fun == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize("noisy", ["objective", "constraint", "rounded"])
def test_noise_limits_the_accuracy_and_no_more(noisy):
    rng, target = np.random.default_rng(0), np.array([3.0, 0, 4])

    def fun(x):
        value = np.sum((x - target) ** 2) + 1e-5 * rng.normal() * (noisy == "objective")
        return round(float(value), 5) if noisy == "rounded" else value

    ball = above(lambda x: 1 - x @ x + 1e-6 * rng.normal() * (noisy == "constraint"))
    result = minimize(fun, [0.1, 0.5, 0.2], constraints=ball)
    assert result.success and result.maxcv < 1e-5
    assert np.sum((result.x - target) ** 2) == pytest.approx(16, abs=1e-4)


def test_a_jump_at_the_start_is_not_taken_for_noise():
    def cost(x):
        return np.sum((x - [1, 3]) ** 4) - np.count_nonzero(x)

    result = minimize(cost, [0, 0], constraints=above(lambda x: 3 - x.sum()), jac="2-point")
    assert result.success and result.fun == pytest.approx(-1.875, rel=1e-9)


def test_heavy_noise_is_looked_past():
    rng = np.random.default_rng(0)

    def chance(x):
        return (1 + np.cos(x[0]) * np.cos(x[1])) / 2

    def measured(x):
        return rng.binomial(1000, chance(x)) / 1000

    result = minimize(measured, [1, 0.3], constraints=above(lambda x: [2.5 - x.sum(), x[1]]))
    assert result.success and chance(result.x) == pytest.approx(chance([2.5, 0]), abs=0.01)


@pytest.mark.parametrize(
    ("fun", "least"),
    [
        (lambda x: np.sum(np.round(x - [5, 0.2]) ** 2), 4),
        (lambda x: (int(x[0]) - 7) ** 2 + x[1] ** 2, 25),
    ],
)
def test_callers_of_cobyla_get_past_steps(fun, least):
    disc = above(lambda x: 8.5 - x @ x)
    result = minimize(fun, [0.9, 1.1], method="COBYLA", constraints=disc)
    assert result.success and result.fun == pytest.approx(least, abs=0.01) and result.maxcv < 1e-12


def test_a_limit_on_the_search_for_steps_leaves_a_minimum_a_success():
    line, options = equal(lambda x: x.sum() - 2), {"maxiter": 60}
    result = minimize(
        lambda x: np.sum(abs(x) ** 3), [4, 1], method="COBYLA", constraints=line, options=options
    )
    assert result.success and result.nfev <= 60 and result.jac == pytest.approx([3, 3])


@either_source
def test_an_objective_may_refuse_points_off_a_linear_constraint(jac):
    def fun(weights):
        assert abs(weights.sum() - 1) < 1e-6
        return np.sum((weights - [0.5, 0.2, 0.9]) ** 2)

    result = minimize(fun, np.ones(3) / 3, constraints=equal(lambda w: w.sum() - 1), jac=jac)
    assert result.success and result.fun == pytest.approx(0.12)


@pytest.mark.parametrize("size", [5, 12, 30])
def test_packings_with_loose_and_idle_contacts_are_successes(size):
    assert minimize(**constrained.circle_packing(size)).success


def test_a_large_problem_meets_its_first_order_conditions():
    size = 400
    arguments = constrained.greatest_entropy(size)
    result, moments = minimize(**arguments), arguments["constraints"]
    assert result.success and result.maxcv < 1e-15
    np.testing.assert_allclose(result.x, np.exp(result.multipliers @ moments.A - 1), rtol=1e-3)


def test_a_large_sparse_matrix_stays_sparse():
    size = 2000
    y = np.random.default_rng(0).normal(size=size)
    pairs = sparse.kron(sparse.eye(size // 2), [[1, -1]], "csr")
    result = minimize(lambda x: np.sum((x - y) ** 2), y, constraints=LinearConstraint(pairs, ub=0))
    left, right = y.reshape(-1, 2).T
    mean = (left + right) / 2
    assert result.success and result.maxcv < 1e-15
    best = np.c_[np.minimum(left, mean), np.maximum(right, mean)]
    assert result.fun == pytest.approx(np.sum((best.ravel() - y) ** 2), rel=1e-9)


def test_a_large_infeasible_problem_says_so():
    ball = NonlinearConstraint(lambda x: x @ x, 0, 1)
    constraints = [ball, LinearConstraint(np.ones(200), 20, 20)]
    assert minimize(np.sum, np.ones(200), constraints=constraints).status == INFEASIBLE


def test_a_given_gradient_of_single_precision_is_not_called_wrong():
    def fun(x):
        offsets = x.astype("f4") - np.arange(5, dtype="f4")
        return float(np.sum(offsets**4)), 4 * offsets.astype(float) ** 3

    result = minimize(fun, np.zeros(5), jac=True, constraints=LinearConstraint(np.ones(5), 1, 1))
    assert result.success and result.fun == pytest.approx(5 * 1.8**4, rel=1e-6)


@pytest.mark.parametrize("steps", [40, 83])
def test_a_long_trajectory_that_dies_away_is_found_in_few_evaluations(steps):
    """Its later states and rows are all but zero, which says nothing of their units."""
    drift, push = np.array([[1, 0.1], [0, 1]]), np.array([0.005, 0.1])

    def defects(z):
        states = np.vstack([[1, 0], z[: 2 * steps].reshape(-1, 2)])
        return states[1:] - states[:-1] @ drift.T - z[2 * steps :, None] * push

    weights = np.repeat([1, 0.01], [2 * steps, steps])
    result = minimize(lambda z: weights @ z**2, np.zeros(3 * steps), constraints=equal(defects))
    cost = np.zeros((2, 2))
    for _ in range(steps):  # Riccati's recursion.
        cost = cost + np.eye(2)
        cost = (
            drift.T
            @ (cost - np.outer(cost @ push, cost @ push) / (0.01 + push @ cost @ push))
            @ drift
        )
    assert result.success and result.fun == pytest.approx(cost[0, 0], rel=2e-9)
    assert result.nfev < 10_000


def test_the_small_jumps_of_an_adaptive_solver_are_not_chased():
    def miss(pushes):
        def swing(t, y):
            return y[1], np.interp(t, np.linspace(0, 3, 3), pushes) - np.sin(y[0])

        return solve_ivp(swing, (0, 3), [0, 0]).y[:, -1] - [1, 0]

    arguments = {"fun": lambda u: u @ u, "x0": np.zeros(3), "constraints": equal(miss)}
    result = minimize(**arguments, options={"maxfun": 5000})
    assert result.success and result.fun <= scipy.optimize.minimize(**arguments).fun + 1e-5
