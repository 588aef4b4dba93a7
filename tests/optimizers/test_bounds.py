"""Bounds are applied in the same pass, to every step."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import Bounds

from fastada import RMSProp
from tests.optimizers.cases import assert_tracks, draw, reference, run

OPTIONS = {"lr": 0.1, "momentum": 0.9}
SHAPE = (6, 11)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "bounds",
    [
        (-0.5, 0.25),
        (0, None),
        (None, 0.1),
        (1, 1),
        (-abs(draw(SHAPE)), abs(draw(SHAPE, seed=3))),
        (np.linspace(-1, 0, SHAPE[1]), np.inf),
    ],
)
def test_every_step_is_clipped(bounds, order, dtype):
    x, grads = draw(SHAPE, dtype).copy(order), draw((30, *SHAPE), dtype, seed=1)
    lower = -np.inf if bounds[0] is None else bounds[0]
    upper = np.inf if bounds[1] is None else bounds[1]
    expected = reference(RMSProp, OPTIONS, x, grads, lower, upper)
    optimizer = RMSProp(x, **OPTIONS, bounds=bounds)
    for g in grads:
        optimizer.step(g)
    assert_tracks(x, expected)


def test_each_array_may_have_its_own():
    params = {name: np.zeros(2) for name in "abcd"}
    bounds = {"a": (-1, 1), "b": None, "c": ([-2, -3], 0), "d": (-4, None)}
    RMSProp(params, lr=1, rho=0.99, bounds=bounds).step(dict.fromkeys(params, np.ones(2)))
    np.testing.assert_allclose([*params.values()], [[-1, -1], [-10, -10], [-2, -3], [-4, -4]], 1e-6)


@pytest.mark.parametrize("sides", [(0, 0.5), ([0, -1], [1, 0])])
def test_scipy_bounds(sides):
    x, grads = draw(2), draw((3, 2), seed=1)
    expected = run(RMSProp, OPTIONS, x, grads, bounds=sides)
    assert_array_equal(run(RMSProp, OPTIONS, x, grads, bounds=Bounds(*sides)), expected)


@pytest.mark.parametrize(
    ("bounds", "error", "message"),
    [
        ((1, 0), ValueError, "lower <= upper"),
        ((np.nan, 0), ValueError, "NaN"),
        ((np.inf, None), ValueError, "no finite"),
        ((np.zeros(3), None), ValueError, r"broadcast to \(2,\)"),
        (("0", 1), TypeError, "real numbers"),
        ([(0, 1), (2, 3)], TypeError, "pair for each element"),
        (((0, 1), (2, 3)), TypeError, "pair for each element"),
        (0.0, TypeError, "tuple"),
    ],
)
def test_bad_bounds_are_refused(bounds, error, message):
    with pytest.raises(error, match=message):
        RMSProp(np.zeros(2), bounds=bounds)


def test_complex_parameters_take_no_bounds():
    with pytest.raises(ValueError, match="complex"):
        RMSProp(np.zeros(2, complex), bounds=(0, 1))
