import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning, rosen, rosen_der

import fastada
from fastada import minimize

START = [-1.2, 1.0]


def through_scipy(fun, x0, **keywords):
    return scipy.optimize.minimize(fun, x0, method=fastada.methods.adadelta, **keywords)


either_interface = pytest.mark.parametrize("solve", [minimize, through_scipy])


class Counted:
    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, x):
        self.points.append(x.copy())
        return self.function(x)


@either_interface
@pytest.mark.parametrize("jac", ["callable", True, None, False, "2-point", "3-point"])
def test_every_form_of_jac_with_exact_counts(solve, jac):
    fun = Counted((lambda x: (rosen(x), rosen_der(x))) if jac is True else rosen)
    jac = Counted(rosen_der) if jac == "callable" else jac
    result = solve(fun, START, jac=jac)
    assert isinstance(result, OptimizeResult)
    assert (result.success, result.status, result.control) == (True, 0, "secant")
    np.testing.assert_allclose(result.x, 1, atol=1e-7)
    assert result.fun == rosen(result.x)
    np.testing.assert_allclose(result.jac, rosen_der(result.x), atol=1e-6)
    assert result.nfev == len(fun.points)
    if callable(jac):
        assert result.njev == len(jac.points)


def test_jac_is_not_called_where_the_value_is_nan():
    jac = Counted(lambda x: 1 - 1 / x)
    result = minimize(lambda x: x[0] - np.log(x[0]) if x[0] > 0 else np.nan, [50.0], jac=jac)
    assert np.min(jac.points) > 0
    assert result.njev == len(jac.points) < result.nfev


@pytest.mark.parametrize("name", dir(fastada.methods))
def test_every_method_by_name_in_any_case_and_for_scipy(name):
    method = getattr(fastada.methods, name)
    theirs = scipy.optimize.minimize(rosen, START, jac=rosen_der, method=method)
    for spelling in (name.replace("_", "-").upper(), method):
        np.testing.assert_array_equal(minimize(rosen, START, (), spelling, rosen_der).x, theirs.x)
    np.testing.assert_allclose(theirs.x, 1, atol=1e-7)


@either_interface
@pytest.mark.parametrize("args", [(3.0,), 3.0])
def test_args(solve, args):
    assert solve(lambda x, a: (x[0] - a) ** 2, [0.0], args=args).x[0] == pytest.approx(3)


@either_interface
def test_both_callback_forms_see_each_iteration(solve):
    points, states = [], []
    result = solve(rosen, START, callback=points.append)
    solve(rosen, START, callback=lambda intermediate_result: states.append(intermediate_result))
    assert len(points) == result.nit
    np.testing.assert_array_equal(points, [state.x for state in states])
    assert [state.fun for state in states] == [rosen(x) for x in points]


@either_interface
def test_stop_iteration_in_a_callback_gives_status_99(solve):
    points = []

    def callback(x):
        points.append(x.copy())
        x[:] = np.nan
        if len(points) == 3:
            raise StopIteration

    result = solve(rosen, START, callback=callback)
    assert (result.status, result.success, result.nit) == (99, False, 3)
    np.testing.assert_array_equal(result.x, points[-1])


@either_interface
@pytest.mark.parametrize("jac", [None, "3-point", rosen_der])
@pytest.mark.parametrize(
    "bounds",
    [
        [(None, 0.5), (-np.inf, None)],
        Bounds([-2, -2], [0.5, 2]),
        Bounds(-2, 0.5),
        np.array([[-1, 0.5], [0.0, 2]]),
        [(0.5, 0.5), (0, 1)],
        [(0.5 - 1e-15, 0.5), (0.25, 0.25 + 1e-9)],
        ((-2, 0.5),),
    ],
)
def test_bounds_are_never_left(solve, jac, bounds):
    fun = Counted(rosen)
    result = solve(fun, [3.0, 1.0], jac=jac, bounds=bounds)
    assert result.success
    np.testing.assert_allclose(result.x, [0.5, 0.25], atol=1e-7)
    assert max(x[0] for x in fun.points) <= 0.5


def test_all_variables_fixed():
    result = minimize(rosen, START, jac="2-point", bounds=[(2, 2), (3, 3)])
    assert result.success
    assert (list(result.x), result.fun) == ([2, 3], rosen([2, 3]))
    assert np.isnan(result.jac).all()


@either_interface
@pytest.mark.parametrize("jac", [None, rosen_der])
@pytest.mark.parametrize("limit", [1, 2, 7, 20])
def test_limits_are_exact_and_leave_a_consistent_result(solve, jac, limit):
    for option, count, value in ("maxfun", "nfev", limit), ("maxiter", "nit", limit - 1):
        result = solve(rosen, START, jac=jac, options={option: value})
        assert (result.status, result.success, result[count]) == (1, False, value)
        assert result.fun == rosen(result.x)
        if jac or option == "maxiter":
            np.testing.assert_allclose(result.jac, rosen_der(result.x), rtol=1e-3, atol=1e-3)


@either_interface
def test_tol_trades_digits_for_evaluations(solve):
    def fun(x):
        return 1 + np.sum(np.arange(1, 301) * (x - x[::-1] / 2 - 1) ** 2)

    loose, default, exact = (solve(fun, np.zeros(300), tol=tol) for tol in (1e-3, None, 0))
    assert loose.success
    assert exact.success
    assert loose.nfev < default.nfev <= exact.nfev
    assert loose.fun - 1 < 1e-2
    assert default.fun - 1 < 1e-9


@either_interface
def test_unknown_options_and_hessians_warn(solve):
    with pytest.warns(OptimizeWarning, match="Unknown solver options: maxitr"):
        assert solve(rosen, START, options={"maxitr": 1}).success
    with pytest.warns(RuntimeWarning, match="hess"):
        solve(rosen, START, hess=scipy.optimize.rosen_hess)


@either_interface
@pytest.mark.parametrize(
    "constraints",
    [
        {"type": "eq", "fun": sum},
        [{"type": "eq", "fun": sum}],
        scipy.optimize.LinearConstraint([1, 1], 0, 1),
    ],
)
def test_constraints_are_met(solve, constraints):
    result = solve(lambda x: np.sum((x + np.array([1, 3])) ** 2), START, constraints=constraints)
    assert result.success and result.x == pytest.approx([1, -1])


def rastrigin(x):
    return np.sum(x**2 + 10 * (1 - np.cos(2 * np.pi * x)))


def test_under_basinhopping():
    local = {"method": fastada.methods.adadelta}
    result = scipy.optimize.basinhopping(
        rastrigin, [3, -2], stepsize=1, minimizer_kwargs=local, rng=0
    )
    assert result.minimization_failures == 0
    np.testing.assert_allclose(result.x, 0, atol=1e-7)


def test_under_dual_annealing():
    bounds = [(-5, 6)] * 2
    local = {"method": fastada.methods.adadelta, "bounds": bounds}
    result = scipy.optimize.dual_annealing(
        rastrigin, bounds, maxiter=100, minimizer_kwargs=local, rng=0
    )
    np.testing.assert_allclose(result.x, 0, atol=1e-7)


def test_under_lmfit():
    lmfit = pytest.importorskip("lmfit")
    t = np.linspace(0, 4, 50)
    y = 3 * np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 0.02, t.size)
    start = lmfit.create_params(a=1, k={"value": 2, "min": 0})
    fitter = lmfit.Minimizer(lambda p: p["a"] * np.exp(-p["k"] * t) - y, start)
    result = fitter.scalar_minimize(method=fastada.methods.adadelta)
    assert result.success
    assert result.chisqr == pytest.approx(fitter.leastsq().chisqr, rel=1e-8)
