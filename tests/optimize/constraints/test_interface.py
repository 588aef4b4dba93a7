"""The forms of constraints, the options that go with them, and the result's entries."""

import math

import numpy as np
import pytest
import scipy.optimize
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint, OptimizeWarning

from asv_bench.problems.hock_schittkowski import PROGRAMS
from fastada import minimize, minimize_many
from fastada.solvers.status import BAD_START, INFEASIBLE, LIMIT, RAISED, STOPPED, WRONG_GRADIENT

# Example 16.4 of Nocedal and Wright.
A, B = np.array([[1.0, -2], [-1, -2], [-1, 2]]), np.array([-2.0, -6, -2])
START, ANSWER, MULTIPLIERS = [2, 0], [1.4, 1.7], [0.8, 0, 0]
ROWS = {"type": "ineq", "fun": lambda x: A @ x - B}


def distance(x):
    return (x[0] - 1) ** 2 + (x[1] - 2.5) ** 2


def slope(x):
    return 2 * (x - [1, 2.5])


def opaque(x):
    return np.frombuffer((A @ x - B).tobytes())


def hs71(**options):
    return minimize(**PROGRAMS["hs71"].arguments()[0], **options)


@pytest.mark.parametrize(
    ("fun", "jac"),
    [(distance, None), (distance, slope), (lambda x: (distance(x), slope(x)), True)],
)
@pytest.mark.parametrize(
    "constraints",
    [
        ROWS,
        ROWS | {"jac": lambda x: A},
        ROWS | {"jac": lambda x: sparse.coo_array(A), "type": "INEQ"},
        {"type": "ineq", "fun": opaque},
        {"type": "ineq", "fun": lambda x: (A @ x - B)[:, None]},
        [
            {"type": "ineq", "fun": lambda x, a, b: a @ x - b, "args": [a, b]}
            for a, b in zip(A, B, strict=True)
        ],
        [
            {"type": "ineq", "fun": lambda x: A[0] @ x + 2, "jac": lambda x: [1, -2]},
            NonlinearConstraint(lambda x: [A[1] @ x], -6, np.inf),
            LinearConstraint([-1, 2], -2),
        ],
        LinearConstraint(A, B),
        LinearConstraint(sparse.csc_matrix(A), B),
        NonlinearConstraint(lambda x: -A @ x, -np.inf, -B),
        NonlinearConstraint(lambda x: np.linalg.solve(np.eye(3), A @ x), B, np.inf),
    ],
)
def test_every_form_gives_the_same_answer(constraints, fun, jac):
    result = minimize(fun, START, jac=jac, constraints=constraints)
    assert result.success and result.maxcv == result.constr_violation < 1e-15
    np.testing.assert_allclose(result.x, ANSWER, atol=1e-7)
    np.testing.assert_allclose(result.multipliers, MULTIPLIERS, atol=1e-6)
    np.testing.assert_allclose(result.jac, slope(result.x), atol=1e-6)


def test_the_result_says_where_derivatives_came_from():
    assert minimize(distance, START, constraints=ROWS).derivatives == "traced"
    assert (
        minimize(distance, START, jac=slope, constraints=LinearConstraint(A, B)).derivatives
        == "jac"
    )
    result = minimize(distance, START, constraints={"type": "ineq", "fun": opaque})
    assert result.derivatives == "differences" and __file__ in result.reason


@pytest.mark.filterwarnings("ignore:Equality and inequality")
def test_multipliers_are_ordered_and_signed_as_scipys():
    constraints = [
        LinearConstraint(np.eye(6)[:3], [1, 2, -5], [4, 2, -3]),
        {"type": "ineq", "fun": lambda x: x[3] - 4},
        {"type": "eq", "fun": lambda x: -5 - x[4]},
        NonlinearConstraint(lambda x: x[5], -9, -6),
    ]
    arguments = {"fun": lambda x: x @ x, "x0": np.ones(6), "constraints": constraints}
    theirs = minimize(**arguments, method="trust-constr")
    np.testing.assert_allclose(theirs.multipliers, [4, 10, 8, 0, 12, 2, 0, 0, 6], atol=1e-7)
    np.testing.assert_allclose(np.concatenate(theirs.v), [-2, -4, 6, -8, -10, 12], atol=1e-7)
    slsqp = scipy.optimize.minimize(**arguments, method="SLSQP")
    np.testing.assert_allclose(
        theirs.multipliers, slsqp.get("multipliers", theirs.multipliers), atol=1e-4
    )


@pytest.mark.parametrize("jac", [None, "2-point"])
def test_no_function_is_called_outside_the_bounds_and_the_calls_are_counted(jac):
    seen, others = [], []

    def fun(x):
        seen.append(x.copy())
        return np.sum((x - [2, -1, 0]) ** 2)

    def constraint(x):
        others.append(x.copy())
        x[0] -= 1  # Its own copy.
        return x[0] + x[1] + x[2]

    bounds = [(0, 1), (0, 1), (0.5, 0.5)]
    result = minimize(
        fun, [5, 5, 5], bounds=bounds, constraints={"type": "eq", "fun": constraint}, jac=jac
    )
    assert result.success and result.x.tolist() == pytest.approx([0.5, 0, 0.5])
    assert result.nfev == len(seen)
    assert (np.array(seen + others) >= [0, 0, 0.5]).all()
    assert (np.array(seen + others) <= [1, 1, 0.5]).all()


@pytest.mark.parametrize("jac", [None, "2-point"])
def test_a_trial_where_a_constraint_is_undefined_is_shortened(jac):
    constraint = {"type": "ineq", "fun": lambda x: math.log(x[0]) + math.log(x[1]) + 8}
    result = minimize(lambda x: x[0] + x[1], [3, 1], constraints=constraint, jac=jac)
    assert result.success and result.x == pytest.approx([math.exp(-4)] * 2)


def test_branches_are_followed():
    constraint = {
        "type": "ineq",
        "fun": lambda x: 1 - x @ x if x[0] < 1 else 2 - 2 * x[0] - x[1] ** 2,
    }
    result = minimize(lambda x: x[0] + x[1], [3, 1], constraints=constraint)
    assert result.success and result.x == pytest.approx([-(0.5**0.5)] * 2)


def test_a_wrong_jacobian_is_no_success():
    circle = {"type": "eq", "fun": lambda x: x @ x - 1, "jac": lambda x: x * [2, 5]}
    assert minimize(distance, START, jac=slope, constraints=circle).status == WRONG_GRADIENT


def test_maximize():
    result = minimize(
        lambda x: 7 - distance(x), START, constraints=ROWS, options={"maximize": True}
    )
    assert result.success and result.fun == pytest.approx(6.2)
    np.testing.assert_allclose(result.jac, -slope(result.x))


@pytest.mark.parametrize("jac", [None, "2-point"])
def test_limits_hold(jac):
    whole = hs71(jac=jac)
    for maxiter in 0, 1, 3:
        result = hs71(jac=jac, options={"maxiter": maxiter})
        assert (result.status, result.nit) == (LIMIT, maxiter) and "resume" not in result.message
    for maxfun in range(1, whole.nfev, 3):
        result = hs71(jac=jac, options={"maxfun": maxfun})
        assert result.status == LIMIT and result.nfev <= maxfun
        assert result.fun == pytest.approx(PROGRAMS["hs71"].formulas(*result.x)[0])
    assert hs71(jac=jac, tol=1e-3).nit < whole.nit


def test_the_callback_and_the_history_see_each_iteration():
    seen = []
    result = hs71(callback=seen.append, options={"history": True})
    assert result.success and len(seen) == result.nit
    np.testing.assert_array_equal(result.history.x, seen)
    np.testing.assert_allclose(seen[-1], result.x)

    def stop(intermediate_result):
        if intermediate_result.nit == 2:
            raise StopIteration

    stopped = hs71(callback=stop)
    assert stopped.status == STOPPED and (stopped.x == seen[1]).all()


def test_the_plain_tier_gives_the_same_answer(plain_tier):
    result = hs71()
    assert result.success and result.fun == pytest.approx(17.0140173)


@pytest.mark.parametrize(
    ("constraints", "error", "message"),
    [
        ({"fun": sum}, KeyError, "no 'type'"),
        ({"type": "less", "fun": sum}, ValueError, "'eq' or 'ineq'"),
        ([ROWS, {"type": "eq"}], ValueError, "constraint 1 has no 'fun'"),
        ({"type": "eq", "fun": 3}, TypeError, "callable"),
        (sum, TypeError, "must be a dict"),
        (ROWS | {"jac": lambda x: A.T}, ValueError, r"shape \(2, 3\)"),
        (ROWS | {"batched_args": ([1],)}, ValueError, "minimize_many"),
        ({"type": "eq", "fun": lambda x: None}, TypeError, "got None"),
        ({"type": "ineq", "fun": lambda x: x[0] > 1}, TypeError, "as a - b"),
        ({"type": "eq", "fun": lambda x: np.log(x[1])}, ValueError, "constraint 0 is NaN"),
        (LinearConstraint([1, 1, 1], 0, 1), ValueError, "3 columns"),
        (NonlinearConstraint(sum, 2, 1), ValueError, "no room for row 0"),
        (NonlinearConstraint(sum, [0, 0], 1), ValueError, "limits of constraint 0"),
    ],
)
def test_a_bad_constraint_is_named(constraints, error, message):
    with pytest.raises(error, match=message):
        minimize(distance, START, constraints=constraints)


@pytest.mark.parametrize(
    ("x0", "options", "message"),
    [
        ([1j, 0], {}, "complex"),
        (START, {"lr": 0.1}, "'fixed' control"),
        (START, {"control": "anneal"}, "'anneal' control"),
        (START, {"weight_decay": 0.1}, "weight_decay"),
        (START, {"resume": scipy.optimize.OptimizeResult(x=np.ones(2))}, "resume"),
    ],
)
def test_what_cannot_be_combined_is_named(x0, options, message):
    with pytest.raises(ValueError, match=f"cannot be combined with.*{message}"):
        minimize(distance, x0, constraints=ROWS, options=options)


def test_keep_feasible_warns():
    with pytest.warns(OptimizeWarning, match="keep_feasible"):
        minimize(distance, START, constraints=LinearConstraint(A, B, keep_feasible=True))


def test_each_problem_of_a_batch_has_its_own_constraints_and_ending():
    def total(x, power, target):
        if target == 7:
            raise RuntimeError("seven")
        return np.sum(x**power) - target

    constraint = {"type": "eq", "fun": total, "args": (1,), "batched_args": ([1, 2, 9, np.nan, 7],)}
    result = minimize_many(
        lambda x, weight: weight * x @ x,
        np.ones((5, 2)),
        batched_args=([1, 3, 1, 1, 1],),
        bounds=[(0, 2)] * 2,
        constraints=constraint,
    )
    assert result.status.tolist() == [0, 0, INFEASIBLE, BAD_START, RAISED]
    np.testing.assert_allclose(result.x[:3], [[0.5, 0.5], [1, 1], [2, 2]])
    np.testing.assert_allclose(result.multipliers[:2], [[1], [6]])
    np.testing.assert_allclose(result.maxcv, [0, 0, 5, np.nan, np.nan], atol=1e-15)
    assert "1 of 5: The constraints appear to be infeasible" in result.message


def test_with_no_method_maxiter_counts_slsqps_iterations():
    arguments = PROGRAMS["hs100"].arguments()[0]
    count = scipy.optimize.minimize(**arguments).nit
    result = minimize(**arguments, options={"maxiter": count})
    assert result.success and result.nit > count


def test_a_long_eps_looks_past_steps():
    result = minimize(
        lambda x: (int(x[0]) - 30) ** 2 + (int(x[1]) - 10) ** 2,
        [5, 5],
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda x: 30 - x.sum()},
        options={"eps": 1},
    )
    assert result.success and result.fun <= 61
