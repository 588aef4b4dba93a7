"""`minimize` from a device start, against known minima and the CPU."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

from fastada import minimize, schedules

CENTRE, WEIGHTS = np.linspace(-1, 2, 6), np.logspace(0, 1, 6)


def bowl(x):
    return np.sum(WEIGHTS * (x.ravel() - CENTRE) ** 2), 2 * WEIGHTS * (x.ravel() - CENTRE)


def on(gpu, function):
    """Return `function`, taking and giving device arrays."""

    def wrapped(x):
        assert hasattr(x, "__cuda_array_interface__")
        result = function(gpu.host(x))
        return tuple(map(gpu.array, result)) if isinstance(result, tuple) else gpu.array(result)

    return wrapped


def test_secant_finds_a_minimum_and_leaves_it_on_the_device(gpu):
    x0 = gpu.array(np.array([-1.2, 1.0], "f4"))
    result = minimize(on(gpu, rosen), x0, jac=on(gpu, rosen_der))
    assert result.success and result.control == "secant"
    assert_allclose(gpu.host(result.x), 1, atol=1e-4)
    assert_array_equal(gpu.host(result.jac), rosen_der(gpu.host(result.x)))
    assert_array_equal(gpu.host(x0), np.array([-1.2, 1.0], "f4"))


def test_differences_bounds_and_maximize_on_a_side_stream(gpu):
    bounds = [(0, 3), (0.5, 0.5), (None, None), (None, 0), (None, None), (None, None)]
    with gpu.stream():
        x0 = gpu.array(np.zeros((3, 2))).T
        hill = on(gpu, lambda x: -bowl(x)[0])
        result = minimize(hill, x0, bounds=bounds, options={"maximize": True})
        x, jac = gpu.host(result.x), gpu.host(result.jac)
    assert result.success and x.shape == (2, 3)
    assert_allclose(x.ravel(), [0, 0.5, CENTRE[2], 0, *CENTRE[4:]], atol=1e-4)
    assert np.isnan(jac[0, 1]) and jac[0, 0] == pytest.approx(-2, rel=1e-4)


def test_fixed_steps_are_those_of_the_cpu_even_when_resumed(gpu):
    rng = np.random.default_rng(0)
    start = rng.normal(size=900) + 1j * rng.normal(size=900)  # More than a grid's threads.

    def quartic(z):
        return np.sum(abs(z) ** 4), 4 * abs(z) ** 2 * z

    options, seen = {"lr": schedules.InverseSqrt(1.0), "maxiter": 4, "history": True}, []
    expected = minimize(quartic, start, jac=True, options=options | {"maxiter": 8})
    fun, x0 = on(gpu, quartic), gpu.array(start)
    first = minimize(fun, x0, jac=True, options=options, callback=seen.append)
    second = minimize(fun, x0, jac=True, options=options | {"resume": first})
    assert_allclose(gpu.host(second.x), expected.x, rtol=1e-12)
    assert_allclose([*first.history.fun, *second.history.fun], expected.history.fun, rtol=1e-12)
    assert_allclose(gpu.host(seen[0]), expected.history.x[0], rtol=1e-12)
    assert_allclose(first.history.x, expected.history.x[:4], rtol=1e-12)
    with pytest.raises(ValueError, match="on a GPU but x0 is not"):
        minimize(quartic, start, jac=True, options={"resume": first})
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(first.state["vectors"].array.device)


def test_a_run_resumes_after_its_stream_is_gone(gpu):
    options = {"lr": 1.0, "maxiter": 2}
    with gpu.stream():
        first = minimize(on(gpu, bowl), gpu.array(np.zeros(6)), jac=True, options=options)
    x0 = gpu.array(np.zeros(6))
    second = minimize(on(gpu, bowl), x0, jac=True, options=options | {"resume": first})
    expected = minimize(bowl, np.zeros(6), jac=True, options=options | {"maxiter": 4})
    assert_allclose(gpu.host(second.x), expected.x, rtol=1e-12)


def test_an_unsigned_start_keeps_its_value(gpu):
    start, seen = np.array([200, 255, 0, 1, 127, 128], "u1"), []
    fun = on(gpu, lambda x: seen.append(x) or bowl(x))
    minimize(fun, gpu.array(start), jac=True, options={"lr": 1.0, "maxiter": 1})
    assert_array_equal(seen[0], start)


@pytest.mark.slow
def test_noise_is_noticed_and_annealed_as_on_the_cpu(gpu):
    def noisy():
        rng = np.random.default_rng(0)
        return lambda x: bowl(x + 0.01 * rng.normal(size=6))

    options = {"maxiter": 120}
    expected = minimize(noisy(), np.zeros(6), jac=True, options=options)
    result = minimize(on(gpu, noisy()), gpu.array(np.zeros(6)), jac=True, options=options)
    assert result.control == "anneal" and result.nfev == expected.nfev
    assert_allclose(gpu.host(result.x), expected.x, rtol=1e-8)


@pytest.mark.parametrize(
    ("start", "fun", "message"),
    [
        ([0.0, np.nan], bowl, "finite and not empty"),
        ([], bowl, "finite and not empty"),
        ([0.0], lambda x: (np.inf, x), "NaN or infinite at x0"),
        ([0.0], lambda x: (1.0, np.ones(2)), "gradient has shape"),
        ([0.0], lambda x: (1.0, 1j * x), "gradient is complex"),
    ],
)
def test_bad_input_is_named(gpu, start, fun, message):
    with pytest.raises(ValueError, match=message):
        minimize(on(gpu, fun), gpu.array(start), jac=True)
