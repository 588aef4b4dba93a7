"""Changing the learning rate, and giving one to each array."""

import numpy as np
import pytest
from numba.core.event import install_recorder
from numpy.testing import assert_array_equal, assert_equal

from fastada import AdaDelta, RMSProp, schedules
from tests.optimizers.cases import draw, run, snapshot


def test_assigning_lr_equals_a_schedule_and_compiles_nothing():
    x, grads = draw(5), draw((4, 5), seed=1)
    expected = run(RMSProp, {"lr": lambda t: 0.1 / t}, x, grads)
    optimizer = RMSProp(x)
    with install_recorder("numba:compile") as compilations:
        for t, g in enumerate(grads, 1):
            optimizer.lr = 0.1 / t
            optimizer.step(g)
    assert_array_equal(x, expected)
    assert optimizer.lr == 0.025
    assert not compilations.buffer


def test_rates_for_each_array_can_be_schedules_and_can_be_dropped():
    start, g = draw((2, 5))
    a, b = start.copy(), start.copy()
    falling = schedules.InverseSqrt(0.5)
    optimizer = RMSProp([a, b], lr=[falling, 0.0])
    optimizer.step([g, g])
    optimizer.step([g, g])
    assert optimizer.lr == (falling, 0.0)
    optimizer.lr = 0.2
    optimizer.step([g, g])
    assert_array_equal(
        a, run(RMSProp, {"lr": lambda t: falling(t) if t < 3 else 0.2}, start, [g] * 3)
    )
    assert_array_equal(b, run(RMSProp, {"lr": lambda t: 0 if t < 3 else 0.2}, start, [g] * 3))


def test_a_schedule_that_goes_out_of_range_changes_nothing():
    optimizer = RMSProp(draw(2), rho=lambda t: 0.6 * t)
    optimizer.step([1, 1])
    before = snapshot(optimizer)
    with pytest.raises(ValueError, match=r"rho at step 2 must be in \[0, 1\)"):
        optimizer.step([1, 1])
    assert_equal(snapshot(optimizer), before)


@pytest.mark.parametrize("lr", [-1, np.nan, [0.1], [0.1, -1], "0.1", 1e39])
def test_a_bad_rate_is_refused(lr):
    optimizer = AdaDelta([np.zeros(2, "float32"), np.zeros(2)])
    with pytest.raises((TypeError, ValueError), match="lr"):
        optimizer.lr = lr
    assert optimizer.lr == 1.0


def test_one_array_takes_one_rate():
    with pytest.raises(TypeError, match="lr of params must be a real number"):
        AdaDelta(np.zeros(2), lr=[0.1, 0.2])


def test_eps_must_survive_the_parameters_precision():
    with pytest.raises(ValueError, match="eps=1e-50 is outside the range of float32"):
        RMSProp(np.zeros(2, "float32"), eps=1e-50)


def test_other_options_cannot_be_assigned():
    with pytest.raises(AttributeError):
        AdaDelta(np.zeros(2)).rho = 0.5


def test_an_entry_of_lr_cannot_be_changed_in_vain():
    with pytest.raises(TypeError):
        AdaDelta({"a": np.ones(2)}, lr={"a": 0.1}).lr["a"] = 0.0
