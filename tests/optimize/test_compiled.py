import signal
import subprocess
import sys
import textwrap
import time

import numba
import numpy as np
import pytest

import fastada
from fastada import minimize, minimize_many
from fastada.solvers import status


@numba.njit
def valley(x, a):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (a - x[0]) ** 2


@numba.njit
def valley_gradient(x, a):
    return np.array([-400 * x[0] * (x[1] - x[0] ** 2) - 2 * (a - x[0]), 200 * (x[1] - x[0] ** 2)])


@numba.njit
def valley_with_gradient(x, a):
    value, gradient = valley(x, a), valley_gradient(x, a)
    x[:] = np.nan
    return value, gradient


@numba.njit
def noisy(x, centre):
    return 0.0, 2 * (x - centre) + np.random.normal()  # noqa: NPY002


@numba.njit
def touchy(x, a):
    if a == 13:
        raise KeyError("unlucky")
    return (x[0] - a) ** 2 if a < 100 else -x[0]


FORMS = [(valley, "2-point"), (valley, valley_gradient), (valley_with_gradient, True)]


@pytest.mark.parametrize(("fun", "jac"), FORMS)
def test_equals_the_same_objective_called_from_python(fun, jac):
    points = []
    ours = minimize(fun, [-1.2, 1], (2.0,), jac=jac, callback=points.append)
    python = minimize(
        lambda x: fun(x, 2.0), [-1.2, 1], jac=(lambda x: jac(x, 2.0)) if callable(jac) else jac
    )
    np.testing.assert_array_equal(ours.x, python.x)
    assert (ours.nfev, ours.njev, len(points)) == (python.nfev, python.njev, python.nit)
    np.testing.assert_allclose(ours.x, [2, 4], atol=1e-6)


def test_shaped_complex_x_and_an_array_value():
    fun = numba.njit(lambda z: np.array([abs(z[0, 0] - 1j) ** 2 + abs(z[0, 1] - 2) ** 2]))
    np.testing.assert_allclose(minimize(fun, np.zeros((1, 2), complex)).x, [[1j, 2]], atol=1e-7)


def test_float32_value():
    fun = numba.njit(lambda x: np.float32((x[0] - 3) ** 2 + (x[1] + x[0]) ** 2 + 10))
    result = minimize_many(fun, np.random.default_rng(0).normal(size=(200, 2)))
    assert result.success.all()
    np.testing.assert_allclose(np.abs(result.x), 3, atol=1e-2)


def test_an_exception_propagates():
    with pytest.raises(KeyError, match="unlucky"):
        minimize(touchy, [0.0], (13.0,))


def test_a_gradient_of_the_wrong_size_raises():
    with pytest.raises(ValueError, match="as many elements"):
        minimize(valley, [0.0, 0.0, 0.0], (1.0,), jac=valley_gradient)


def test_from_inside_njit():
    @numba.njit
    def profile(a):
        free = fastada.minimize(valley, np.zeros(2), (a,))
        box = ((0.0, 1.0), (0.0, 9.0))
        held = fastada.minimize(valley, free.x, args=(a,), jac=valley_gradient, bounds=box)
        cut = fastada.minimize(valley, np.zeros(2), (a,), options={"maxiter": 2})
        return free, held, cut

    free, held, cut = profile(2.0)
    np.testing.assert_array_equal(free.x, minimize(valley, np.zeros(2), (2.0,)).x)
    np.testing.assert_allclose(held.x, [1, 1], atol=1e-8)
    assert (free.success, held.success, cut.success, cut.nit) == (True, True, False, 2)


@pytest.mark.parametrize(("fun", "jac"), [*FORMS, (valley.py_func, None)])
@pytest.mark.parametrize("options", [None, {"lr": lambda t: 1 / t, "maxiter": 20}])
def test_each_row_equals_its_own_solve(fun, jac, options):
    rng = np.random.default_rng(0)
    starts, targets, tops = rng.normal(size=(40, 2)), rng.uniform(0, 2, 40), rng.uniform(1, 2, 40)
    bounds = np.array([[(-3, top), (-np.inf, np.inf)] for top in tops])
    many = minimize_many(fun, starts, (), (targets,), jac=jac, bounds=bounds, options=options)
    for row, start in enumerate(starts):
        one = minimize(fun, start, (targets[row],), jac=jac, bounds=bounds[row], options=options)
        for field in ("x", "fun", "jac", "success", "status", "nit", "nfev", "njev", "control"):
            np.testing.assert_array_equal(many[field][row], one[field])


@pytest.mark.parametrize("fun", [touchy, touchy.py_func])
def test_a_failed_row_harms_no_other(fun):
    starts = np.array([0, 0, np.nan, 0, 0, 0])
    result = minimize_many(fun, starts, batched_args=([1, 13, 2, np.nan, 500, 3.0],))
    assert list(result.status[[0, 1, 2, 4, 5]]) == [
        0,
        status.RAISED,
        status.BAD_START,
        status.UNBOUNDED,
        0,
    ]
    np.testing.assert_allclose(result.x[[0, 1, 2, 5], 0], [1, np.nan, np.nan, 3])
    assert "unlucky" in result.message


def test_an_objective_that_always_raises_does_so():
    with pytest.raises(KeyError, match="unlucky"):
        minimize_many(touchy, np.zeros((3, 1)), (13.0,))


def test_noisy_rows_are_annealed():
    result = minimize_many(noisy, np.zeros((4, 1)), batched_args=(np.arange(4.0),), jac=True)
    assert list(result.control) == ["anneal"] * 4
    np.testing.assert_allclose(result.x[:, 0], np.arange(4), atol=0.04)


def test_batched_args_as_users_hold_them():
    targets = np.array([1.0, 2.0])
    for given in (targets.astype(">f8"), [1.0, 2.0], np.array([1.0, 0, 2.0])[::2]):
        result = minimize_many(valley, np.zeros((2, 2), int), batched_args=(given,))
        np.testing.assert_allclose(result.x[:, 0], targets, atol=1e-7)
    with pytest.raises(ValueError, match="needs 3 rows"):
        minimize_many(valley, np.zeros((3, 2)), batched_args=(targets,))


def test_no_problems():
    assert minimize_many(valley, np.zeros((0, 2)), (1.0,)).x.shape == (0, 2)


@pytest.mark.parametrize("call", ["minimize(slow, [1.0]", "minimize_many(slow, np.ones((8, 1))"])
@pytest.mark.slow
def test_ctrl_c_stops_a_run_that_would_take_hours(call):
    script = f"""
        import numba, numpy as np
        from fastada import minimize, minimize_many
        slow = numba.njit(lambda x: np.sin(np.arange(1e5) * x[0]).sum())
        {call}, options=dict(lr=1e-9, maxiter=1))
        print(flush=True)
        {call}, options=dict(lr=1e-9, maxiter=1e9))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()


@numba.njit
def seed_numba(seed):
    np.random.seed(seed)  # noqa: NPY002


@numba.njit
def solve_noisy_within(maxfun):
    result = minimize(noisy, np.zeros(1), (3.0,), jac=True, options={"maxfun": maxfun})
    return result.status, result.nfev, result.nit


@pytest.mark.parametrize("maxfun", [2, 3, 50])
def test_every_driver_counts_alike_when_it_meets_noise(maxfun):
    call = {"args": (3.0,), "jac": True, "options": {"maxfun": maxfun}}
    seed_numba(0)
    one = minimize(noisy, [0.0], **call)
    seed_numba(0)
    many = minimize_many(noisy, [[0.0]], **call)
    seed_numba(0)
    assert (one.status, one.nfev) == (1, maxfun)
    assert (many.status[0], many.nfev[0], many.nit[0]) == (1, maxfun, one.nit)
    np.testing.assert_array_equal(many.x[0], one.x)
    assert solve_noisy_within(maxfun) == (1, maxfun, one.nit)


@pytest.mark.parametrize(("fun", "jac"), FORMS)
@pytest.mark.parametrize("maxiter", [0, 1, 3000])
def test_a_compiled_run_follows_a_schedule_to_its_last_step(fun, jac, maxiter):
    rates = np.geomspace(1e-3, 1e-5, maxiter + 1)
    call = {"method": "adam", "jac": jac}
    call["options"] = {"lr": lambda t: rates[t - 1], "maxiter": maxiter}
    ours = minimize(fun, [-1.2, 1], (2.0,), **call)
    python = minimize(lambda x, a: fun(x, a), [-1.2, 1], (2.0,), **call)
    many = minimize_many(fun, [[-1.2, 1]], (2.0,), **call)
    assert ours.x.tolist() == python.x.tolist() == many.x[0].tolist()
    assert ours.nit == maxiter


def test_a_schedule_may_fail_at_steps_that_are_never_taken():
    rates = [1e-3] * 30
    call = {"args": (2.0,), "method": "rmsprop", "jac": True}
    options = {"lr": lambda t: rates[t - 1]}
    assert (
        minimize(valley_with_gradient, [0, 0], **call, options=options | {"maxfun": 29}).nit == 28
    )
    with pytest.raises(IndexError):
        minimize(valley_with_gradient, [0, 0], **call, options=options)
