"""SciPy's method names and their options."""

import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import rosen, rosen_der, rosen_hess

from fastada import minimize
from fastada.optimize.conventions import METHODS

START = [-1.2, 1.0]
NEEDS_HESSIAN = "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"


def derivatives(name):
    return {"jac": rosen_der, "hess": rosen_hess} if name in NEEDS_HESSIAN else {}


@pytest.mark.parametrize("name", METHODS)
def test_a_name_selects_the_default_and_scipys_own_count_is_enough(name):
    theirs = scipy.optimize.minimize(rosen, [0.5, 0.0], method=name, **derivatives(name))
    count = theirs.nfev if name == "cobyla" else theirs.nit
    options = {"maxiter": count}
    result = minimize(rosen, [0.5, 0.0], method=name.upper(), options=options, **derivatives(name))
    assert (result.success, result.method, result.control) == (True, "adadelta", "secant")
    np.testing.assert_allclose(result.x, 1, atol=1e-6)


def test_a_small_limit_and_a_limit_on_evaluations_are_kept():
    few = minimize(rosen, START, method="BFGS", options={"maxiter": 4})
    assert (few.success, few.status, few.nit) == (False, 1, 4)
    assert minimize(rosen, START, method="Nelder-Mead", options={"maxfev": 20}).nfev == 20
    assert minimize(rosen, START, method="COBYLA", options={"maxiter": 20}).nfev == 20
    assert minimize(rosen, np.zeros(300), method="L-BFGS-B", options={"maxiter": 30}).nit == 30


def valley(x):
    return 3 + np.sum(np.arange(1, 41) ** 2 * np.cosh(x - 1))


@pytest.mark.parametrize(
    ("name", "option"),
    [("L-BFGS-B", "ftol"), ("BFGS", "gtol"), ("Nelder-Mead", "xatol"), ("Nelder-Mead", "fatol")],
)
def test_a_loose_tolerance_stops_sooner(name, option):
    loose = minimize(valley, np.zeros(40), method=name, options={option: 0.05})
    assert loose.success
    assert loose.nfev < minimize(valley, np.zeros(40), method=name).nfev


@pytest.mark.parametrize("jac", [None, "2-point"])
def test_absolute_tolerances_hold_in_large_units(jac):
    def large(x):
        return 1e3 * valley(x / 100)

    def solve(name, **options):
        result = minimize(large, np.zeros(40), method=name, jac=jac, options=options)
        assert result.success
        return result

    assert solve("SLSQP", ftol=1e-2).fun - large(np.full(40, 100)) < 1e-2
    assert abs(solve("BFGS", gtol=1e-1).jac).max() < 1e-1
    assert abs(solve("Nelder-Mead", xatol=1e-1).x - 100).max() < 1e-1


@pytest.mark.parametrize("jac", [None, "2-point"])
@pytest.mark.parametrize("name", ["L-BFGS-B", "BFGS", "Nelder-Mead", "SLSQP"])
@pytest.mark.parametrize("tol", [1e-5, 1e-12, 1e-30, 0])
def test_a_tolerance_out_of_reach_still_ends_in_success(name, tol, jac):
    result = minimize(lambda x: 1e9 * (1 + rosen(x)), START, method=name, tol=tol, jac=jac)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


def test_eps_is_the_difference_step_unless_a_rule_is_meant():
    points = []

    def noted(x):
        points.append(x)
        return rosen(x)

    result = minimize(noted, START, jac="2-point", options={"eps": 0.01})
    assert (result.success, result.control) == (True, "secant")
    assert next(x[0] for x in points if x[0] != START[0]) == pytest.approx(START[0] + 0.01)
    for method, more in ("rmsprop", {}), (None, {"lr": 0.1}):
        options = {"eps": 1e-6, "maxiter": 2, **more}
        assert minimize(rosen, START, method=method, options=options).control == "fixed"


def test_options_without_effect_are_quiet_but_a_misspelt_one_is_not():
    options = {"maxls": 50, "iprint": -1, "maxcor": 50, "finite_diff_rel_step": None}
    assert minimize(rosen, START, method="L-BFGS-B", options=options).success
    with pytest.warns(scipy.optimize.OptimizeWarning, match="maxitr"):
        minimize(rosen, START, method="BFGS", options={"maxitr": 1})
    with pytest.raises(ValueError, match="initial_simplex"):
        minimize(rosen, START, method="Nelder-Mead", options={"initial_simplex": np.eye(2)})


def test_what_a_method_prints_and_returns(capsys):
    result = minimize(rosen, START, method="BFGS", options={"disp": True, "return_all": True})
    assert result.message in capsys.readouterr().out
    assert len(result.allvecs) == result.nit + 1
    np.testing.assert_array_equal([result.allvecs[0], result.allvecs[-1]], [START, result.x])


def test_trust_constr_passes_the_state_and_stops_on_true():
    result = minimize(rosen, START, method="trust-constr", callback=lambda x, state: state.nit == 3)
    assert (result.success, result.niter) == (False, 3)


def spread(p):
    return np.inf if p[1] <= 0 else (4 + (p[0] - 3) ** 2) / (2 * p[1] ** 2) + np.log(p[1])


@pytest.mark.parametrize("name", ["Nelder-Mead", "BFGS"])
@pytest.mark.parametrize("x0", [[0, 0], [1, -2]])
def test_a_named_method_steps_away_from_a_start_that_is_not_finite(name, x0):
    seen = []
    result = minimize(lambda p: seen.append(p) or spread(p), x0, method=name, jac="2-point")
    assert result.success and result.x == pytest.approx([3, 2], rel=1e-4)
    assert result.nfev == len(seen)
    assert minimize(spread, x0, method=name, options={"maxfev": 9}).nfev <= 9


def test_it_steps_away_from_a_constraint_or_a_gradient_that_is_not_finite():
    product = {"type": "ineq", "fun": lambda x: np.log(x).sum()}
    result = minimize(lambda x: x @ x, [0, 0], method="COBYLA", constraints=product)
    assert result.success and result.x == pytest.approx([1, 1])

    def roots(x):
        with np.errstate(divide="ignore"):
            return -np.sqrt(x).sum(), -0.5 / np.sqrt(x)

    result = minimize(roots, [0, 0], jac=True, method="L-BFGS-B", bounds=[(0, 1)] * 2)
    assert result.success and result.fun == -2


def test_a_start_with_nothing_finite_near_it_fails_as_in_scipy():
    result = minimize(lambda x: np.inf, [1, 2], method="trust-constr", bounds=[(0, 1)] * 2)
    assert (result.success, result.status, result.fun) == (False, 8, np.inf)
    assert result.x.tolist() == [1, 1] and np.isnan(result.hess_inv.todense()).all()


def test_a_simplex_overrides_a_start_outside_it():
    options = {"initial_simplex": [[6], [7]]}
    result = minimize(lambda x: -np.cos(x[0]), [0], method="Nelder-Mead", options=options)
    assert result.x == pytest.approx([2 * np.pi])


@pytest.mark.parametrize("constraints", [(), {"type": "ineq", "fun": lambda x: 9 - x @ x}])
def test_f_target_ends_a_run_with_success(constraints):
    options = {"f_target": 1.0}
    result = minimize(rosen, START, method="COBYLA", constraints=constraints, options=options)
    assert (result.success, result.message, result.maxcv) == (True, "Reached f_target.", 0)
    assert 0.1 < result.fun <= 1


def test_the_entries_of_each_method_are_there():
    for name, key in ("Nelder-Mead", "initial_simplex"), ("Powell", "direc"):
        result = minimize(rosen, START, method=name, options={"maxfev": 9})
        again = result.direc if key == "direc" else result.final_simplex[0]
        assert minimize(rosen, result.x, method=name, options={key: again}).success
    result = minimize(rosen, START, method="trust-exact", **derivatives("trust-exact"))
    np.testing.assert_allclose(result.hess, rosen_hess([1.0, 1.0]))
    states = []
    result = minimize(
        rosen,
        START,
        method="trust-constr",
        bounds=[(None, np.array([0.5])), (np.array([0]), 2)],
        callback=lambda x, state: states.append((state.niter, state.constr_violation)),
    )
    assert result.constr_violation == 0 and result.optimality < 1e-5
    np.testing.assert_allclose(result.v, [[1, 0]], atol=1e-5)
    assert states[-1] == (result.nit, 0)
