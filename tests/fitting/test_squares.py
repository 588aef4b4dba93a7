"""`least_squares`, against SciPy's and against known answers."""

import math
import warnings

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from asv_bench.benchmarks.squares import diffusion_tensor, lifetimes, shared_rate, tridiagonal
from asv_bench.problems.mgh import mgh_problems
from fastada import least_squares

T = np.linspace(0, 4, 40)
Y = 3 * np.exp(-0.7 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.02, 40)
START = [1.0, 1.0, 0.0]
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def decay(p, t=T, y=Y):
    return p[0] * np.exp(-p[1] * t) + p[2] - y


def decay_jacobian(p, t=T, y=Y):
    return np.c_[np.exp(-p[1] * t), -p[0] * t * np.exp(-p[1] * t), np.ones(len(t))]


def opaque(fun):
    """Return the same function, in a form that cannot be traced."""
    return lambda x: fun(np.frombuffer(bytes(memoryview(x))))


def cubic(z):
    return np.array(
        [3 * ((1 + z) ** (1 / 3) - 1), (1 + z) ** (-2 / 3), -2 / 3 * (1 + z) ** (-5 / 3)]
    )


FORMS = {
    "traced": (decay, "2-point"),
    "differences": (opaque(decay), "2-point"),
    "jac": (decay, decay_jacobian),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan", cubic])
@pytest.mark.parametrize("upper", [np.inf, [9, 0.6, 9]])
def test_the_result_is_scipys(form, loss, upper):
    fun, jac = FORMS[form]
    options = {"bounds": (-1, upper), "loss": loss, "f_scale": 0.05}
    ours = least_squares(fun, [2.5, 0.5, 0.4], jac, **options)
    theirs = scipy.optimize.least_squares(
        decay, [2.5, 0.5, 0.4], decay_jacobian, **options, **TIGHT
    )
    assert ours.success and ours.status > 0 and ours.derivatives == form
    assert (ours.reason is None) == (form == "traced")
    assert ours.keys() >= theirs.keys()
    for name in "x", "cost", "fun", "jac", "grad", "optimality", "active_mask":
        assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("wrap", [lambda f: f, opaque], ids=["traced", "differences"])
def test_standard_problems_are_solved_and_their_answers_accepted(wrap):
    for problem in mgh_problems():
        result = least_squares(wrap(problem.residuals), problem.x0)
        assert result.success and problem.solved(2 * result.cost), problem.name
        assert least_squares(wrap(problem.residuals), result.x).success, problem.name


def test_args_and_kwargs_reach_fun_and_jac():
    for jac in "cs", decay_jacobian:
        result = least_squares(decay, START, jac, args=[2 * T], kwargs={"y": 2 * Y}, method="lm")
        assert_allclose(result.x, least_squares(decay, START).x * [2, 0.5, 2])
        assert result.derivatives != "differences"


def test_jac_follows_fun_at_the_same_point():
    points = []

    def jac(p):
        assert np.array_equal(p, points[-1])
        return decay_jacobian(p)

    result = least_squares(lambda p: points.append(p) or decay(p), [1, 1e3, 0], jac)
    assert_allclose(result.x, least_squares(decay, START).x)


def test_a_diffusion_tensor_is_traced():
    fun, x0, _ = diffusion_tensor()
    result = least_squares(fun, x0)
    assert result.derivatives == "traced"
    assert_allclose(result.x, scipy.optimize.leastsq(fun, x0)[0], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("wrap", [lambda f: f, opaque], ids=["traced", "differences"])
@pytest.mark.parametrize(
    ("fun", "x0", "answer"),
    [
        (lambda p: decay(p, y=3 * np.exp(-0.7 * T)), START, [3, 0.7, 0]),
        (lambda p: decay(p, y=3 * np.exp(-0.7 * T)), [3, 0.7, 0], [3, 0.7, 0]),
        (lambda p: 1e-12 * decay(p, y=3 * np.exp(-0.7 * T)), START, [3, 0.7, 0]),
        (lambda x: x**2, 1, 0),
        (lambda x: (x - 3) ** 2 + 5, 2, 3),
        (lambda x: x**2 + 5, 0, 0),
        (lambda x: np.tanh(T - (x - 1.7e9)) - np.tanh(T - 2), 1.7e9 + 1.5, 1.7e9 + 2),
        (lambda x: np.sqrt(x) - 2, 0, 4),
    ],
)
def test_exact_and_singular_minima(fun, x0, answer, wrap):
    result = least_squares(wrap(fun), x0)
    assert result.success
    assert_allclose(result.x, answer, rtol=0, atol=1e-6)


def test_fewer_residuals_than_variables():
    result = least_squares(lambda x: x @ x - 1, [1, 2, 3])
    assert result.success and result.cost < 1e-28 and result.jac.shape == (1, 3)


def test_no_success_without_a_minimum():
    assert not least_squares(decay, START, lambda p: -decay_jacobian(p)).success
    flat = least_squares(lambda x: 0 * x + 1, [1.0])
    assert (flat.success, flat.status) == (False, -3)
    assert least_squares(lambda x: 1 - x**2, [0.0]).cost < 1e-20  # The start is a maximum.


@pytest.mark.parametrize("limit", [1, 3])
def test_max_nfev_counts_calls(limit):
    points = []
    result = least_squares(
        lambda p: points.append(p) or decay(p), START, decay_jacobian, max_nfev=limit
    )
    assert (result.status, result.success, result.nfev, len(points)) == (0, False, limit, limit)
    assert result.cost == min(0.5 * decay(p) @ decay(p) for p in points)
    assert_allclose(result.jac, decay_jacobian(result.x))


@pytest.mark.parametrize("case", [shared_rate(1), shared_rate(20)], ids=["dense", "sparse"])
def test_callback(case, capsys):
    seen = []

    def stop(intermediate_result):
        seen.append(intermediate_result)
        if intermediate_result.nit == 2:
            raise StopIteration

    result = least_squares(case.fun, case.x0, callback=stop, verbose=2)
    assert (result.status, result.success, len(seen)) == (-2, False, 2)
    assert result.cost == seen[1].cost < seen[0].cost
    assert "Iteration 2" in capsys.readouterr().out
    assert_allclose(least_squares(case.fun, case.x0, callback=seen.append).x, seen[-1], rtol=0)


def test_branches_are_traced_again_and_bounds_are_kept():
    def fun(p):
        assert 0 <= p[1] <= 2
        return decay(p) if p[0] > 2 else decay(p) * (3 - p[0])

    result = least_squares(fun, [1, 2, 0], bounds=scipy.optimize.Bounds([0, 0, -1], [9, 2, 1]))
    assert result.derivatives == "traced"
    assert_allclose(result.x, least_squares(decay, START).x)


def test_a_first_call_in_plain_python(plain_tier):
    assert_allclose(least_squares(decay, START).x, scipy.optimize.leastsq(decay, START)[0], 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": [[1.0]]}, "x0"),
        ({"x0": [1j]}, "x0 must be real"),
        ({"x0": [math.nan]}, "x0 must be finite"),
        ({"bounds": (2, 3)}, r"x0\[0\]"),
        ({"bounds": (1, 1)}, "lower bound"),
        ({"jac": "exact"}, "jac"),
        ({"jac": lambda p: decay_jacobian(p).T}, r"shape \(40, 3\)"),
        ({"jac_sparsity": np.ones((3, 40))}, r"shape \(40, 3\)"),
        ({"loss": "poisson"}, "loss"),
        ({"loss": np.sqrt}, r"shape \(3, 40\)"),
        ({"x_scale": -1}, "x_scale"),
        ({"max_nfev": 0}, "max_nfev"),
        ({"ftol": None, "xtol": None, "gtol": 0}, "tolerances"),
        ({"fun": lambda p: np.outer(p, p)}, "1-d"),
        ({"fun": np.log}, "number 2 is -inf"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        least_squares(**{"fun": decay, "x0": START} | options)


@pytest.mark.parametrize("case", [shared_rate(80, 12), shared_rate(20, 12, True), lifetimes(20)])
@pytest.mark.parametrize("options", [{}, {"loss": "soft_l1", "f_scale": 0.1}, {"bounds": ...}])
def test_sparse_problems(case, options, monkeypatch):
    fun, x0, pattern = case
    if "bounds" in options:
        options = {"bounds": (np.minimum(x0, 0.4) / 2, 1.5 * x0)}
    with monkeypatch.context() as patch:
        patch.setattr("fastada.fitting.squares.dense.search", None)
        traced = least_squares(fun, x0, **options)
        grouped = least_squares(opaque(fun), x0, jac_sparsity=pattern, **options)
    assert isinstance(traced.jac, np.ndarray) and sparse.issparse(grouped.jac)
    assert (traced.derivatives, grouped.derivatives) == ("traced", "differences")
    assert traced.success and grouped.success
    assert_allclose(grouped.x, traced.x, rtol=1e-4)
    with warnings.catch_warnings(action="ignore"):
        polished = scipy.optimize.least_squares(fun, traced.x, max_nfev=5, **options, **TIGHT)
    assert polished.cost == pytest.approx(traced.cost, rel=1e-7)
    assert traced.active_mask.any() == ("bounds" in options)


@pytest.mark.parametrize("size", [2, 200])
@pytest.mark.parametrize("guard", ["nan_to_num", "where", "if"])
def test_a_special_case_at_the_start_hides_no_slope(size, guard):
    """As in Rodrigues' formula. The prior makes zero look like a clear minimum."""

    def sine(x):
        if guard == "if":
            return 0 * x if not x.any() else np.sin(x)
        if guard == "where":
            return np.where(abs(x) < 1e-12, 0, np.sin(x))
        return np.sin(abs(x)) * np.nan_to_num(x / abs(x))

    angles = np.linspace(-0.5, 0.4, size)
    result = least_squares(lambda x: np.r_[sine(x) - np.sin(angles), 1e-4 * x], np.zeros(size))
    assert result.success and result.derivatives == "traced"
    np.testing.assert_allclose(result.x, angles, atol=1e-7)


def test_a_start_at_the_tip_of_a_cone_is_left():
    result = least_squares(lambda x: [np.hypot(*x) - 2, *(1e-4 * x)], [0, 0])
    assert np.hypot(*result.x) == pytest.approx(2)


def test_a_slope_that_is_zero_at_the_start_is_kept():
    fun, x0, _ = shared_rate(100, 12)
    zeros = np.r_[1.0, np.zeros(200)]  # With no heights, the rate has no effect.
    assert_allclose(least_squares(fun, zeros).x, least_squares(fun, x0).x, rtol=1e-5)


@pytest.mark.parametrize("form", [sparse.csc_array, aslinearoperator, lambda a: a.toarray()])
def test_a_large_jac_in_any_form(form):
    fun, x0, _ = tridiagonal(200)

    def jac(x):
        return form(sparse.diags([-np.ones(199), 3 - 2 * x, np.full(199, -2.0)], [-1, 0, 1]))

    result = least_squares(fun, x0, jac)
    assert result.success and result.cost < 1e-25


def test_large_problems_with_no_minimum_fail():
    t = np.linspace(0, 1, 8)
    lines = 1 + np.linspace(1, 2, 60)[:, None] * t

    def curves(p):  # They only tend to lines.
        a, k, c = p.reshape(3, -1, 1)
        return (a * np.exp(-k * t) + c - lines).ravel()

    result = least_squares(curves, np.repeat([-1.0, 1, 2], 60), max_nfev=200)
    assert not result.success
    assert not least_squares(lambda x: 0 * x + 1, np.ones(200)).success


def test_a_shared_rate_leaves_its_plateau():
    fun, x0, _ = shared_rate(100, 12)
    far = least_squares(fun, np.r_[1e4, x0[1:]])
    assert far.success and far.cost == pytest.approx(least_squares(fun, x0).cost)


def test_masked_data_are_left_out():
    result = least_squares(decay, START, args=(T, np.ma.masked_greater(Y, 3)))
    assert_allclose(result.x, least_squares(decay, START, args=(T[Y <= 3], Y[Y <= 3])).x, 1e-6)
