"""`minimize_many` on a GPU, against known minima and the optimizer objects."""

import math
import re

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastada import AdaDelta, minimize_many, schedules
from fastada.solvers.status import BAD_START
from tests.emulation import PACKAGE
from tests.optimizers.cases import draw, reals, reference

STEPS = {"control": "fixed", "maxiter": 10, "tol": 0}


@numba.njit
def square(value):
    return value * value


def valley(x, steepness, target):
    return square(target[0] - x[0]) + steepness * square(x[1] - square(x[0]))


def test_secant_solves_each_row_within_its_own_bounds(gpu):
    targets = np.array([[0.5], [1.5], [1.5], [-1.0], [math.nan]], "f4")
    bounds = np.full((5, 2, 2), [-9.0, 9.0])
    bounds[2, 0, 1] = 1.0
    x0 = gpu.array(np.zeros((5, 2)))
    result = minimize_many(valley, x0, (10,), (gpu.array(targets),), bounds=bounds)
    assert_array_equal(result.status, [0, 0, 0, 0, BAD_START])
    expected = np.array([0.5, 1.5, 1.0, -1.0, math.nan])
    assert_allclose(result.x, np.c_[expected, expected**2], atol=1e-4)


@pytest.mark.slow_to_compile
def test_a_noisy_row_is_annealed(gpu):
    def jittery(x, noise, seed):
        seed[0] = (1103515245 * seed[0] + 12345) % 2**31
        error = x[0] - 1 - noise * (seed[0] / 2**30 - 1)
        return error * error, (2 * error,)

    batched = [0.0, 0.01], np.zeros((2, 1), np.int64)
    options = {"maxiter": 400}
    result = minimize_many(jittery, [0, 0], (), batched, jac=True, options=options, device="cuda")
    assert_array_equal(result.control, ["secant", "anneal"])
    assert_allclose(result.x, 1, atol=0.01)


@pytest.mark.slow_to_compile
def test_fixed_is_surveyed_before_it_succeeds(gpu):
    def bowl(x, centre):
        return (x[0] - centre) ** 2, (2 * (x[0] - centre),)

    how = {"method": "adagrad", "jac": True, "options": {"lr": 1.0}, "device": "cuda"}
    result = minimize_many(bowl, [0, 0], (), ([1.0, -2.0],), **how)
    assert result.success.all()
    assert_allclose(result.x.ravel(), [1, -2], atol=1e-4)


def test_fixed_steps_follow_the_reference(gpu, monkeypatch):
    from fastada.optimize.many import cuda as batch

    monkeypatch.setattr(batch, "ROWS_PER_LAUNCH", 4)
    x0, slopes = draw((7, 2, 1), "c16"), draw((7, 2), "c16", seed=1)
    options = {"lr": schedules.InverseSqrt(2.0)}
    result = minimize_many(
        lambda x, g: (g[0].conjugate() * x[0, 0] + g[1].conjugate() * x[1, 0]).real,
        x0,
        batched_args=(slopes,),
        jac=lambda x, g: (g[0], g[1]),
        options=STEPS | options,
        device="cuda",
    )
    expected = reference(AdaDelta, options, x0[..., 0], [slopes] * 10)
    assert_allclose(reals(result.x[..., 0]), expected, rtol=1e-12)


def test_a_change_in_a_captured_value_is_seen(gpu):
    def fun(x):
        return slope * x[0], (slope,)

    for slope in (1.0, -1.0):
        result = minimize_many(fun, [0.0], jac=True, options=STEPS, device="cuda")
        assert np.sign(result.x) == -slope


def test_plain_steps_stay_in_registers_and_square_by_multiplying(ptx):
    def fun(x):
        return x[0] ** 2 * x[1], (2 * x[0] * x[1], x[0] ** 2)

    minimize_many(fun, [[1.0, 2.0]], jac=True, options=STEPS, device="cuda")
    kernel = ptx[-1].partition(".entry")[2].partition("\n}")[0]
    assert "sqrt.rn.f64" in kernel and not re.search(r"\.local|\bcall\b", kernel)


def test_an_objective_that_makes_arrays_is_refused(ptx):
    if PACKAGE != "numba_cuda_mlir":
        pytest.skip("numba-cuda refuses to compile it")

    def fun(x, target):
        d = x - target
        return d[0] * d[0] + d[1] * d[1], (2 * d[0], 2 * d[1])

    with pytest.raises(TypeError, match="cannot make arrays"):
        minimize_many(fun, [[0, 0]], (np.ones(2),), jac=True, options=STEPS, device="cuda")


def test_a_slope_keeps_its_sign_whatever_its_type(gpu):
    slopes = np.array([[200]], "u1")
    how = {"jac": True, "options": STEPS, "device": "cuda"}
    result = minimize_many(lambda x, g: (g[0] * x[0], (g[0],)), [0.0], (), (slopes,), **how)
    assert result.jac == 200 and result.x < 0


def stated_limit(options):
    with pytest.raises(ValueError, match=r"limited to \d+ variables, got 500") as error:
        minimize_many(valley, np.zeros((1, 500)), options=options, device="cuda")
    return int(re.search(r"\d+", str(error.value))[0])


def test_the_limit_on_variables_follows_the_size_of_the_state(gpu):
    assert 12 <= stated_limit(None) < stated_limit({"memory": 3})
    assert stated_limit(None) < 32 <= stated_limit(STEPS)


@pytest.mark.slow_to_compile
def test_the_largest_problem_stays_near_the_limit_on_local_memory(ptx):
    from fastada.backends.cuda.kernels import MAX_LOCAL_BYTES

    def fun(x):
        total = 0.0
        for i in range(len(x)):
            total += (x[i] - i) * (x[i] - i)
        return total

    size = stated_limit(None)
    result = minimize_many(fun, np.zeros((1, size)), device="cuda")
    assert_allclose(result.x[0], range(size), atol=1e-5)
    frames = re.findall(r"__local_depot\d+\[(\d+)\]", ptx[-1])
    assert 0.8 < max(map(int, frames)) / MAX_LOCAL_BYTES < 1.1


def test_bad_input_is_named(gpu):
    with pytest.raises(ValueError, match="as many elements as x0"):
        minimize_many(lambda x: (x[0], (1.0,)), [[0, 0]], jac=True, options=STEPS, device="cuda")
    with pytest.raises(ValueError, match="x0 is on a GPU, but device is 'cpu'"):
        minimize_many(valley, gpu.array([0.0]), device="cpu")
    with pytest.raises(ValueError, match="device must be"):
        minimize_many(valley, [0.0], device="gpu")
    with pytest.raises(TypeError, match="got str"):
        minimize_many(valley, [0.0], args=("text",), device="cuda")
