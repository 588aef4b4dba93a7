import numpy as np
import pytest

from fastada.numerics.differences import central_response, parabola, step_factor
from fastada.numerics.noise import noise_level


@pytest.mark.parametrize("order", [3, 4])
def test_noise_is_told_from_a_smooth_trend(order):
    rng = np.random.default_rng(0)
    positions = np.arange(400) + rng.uniform(-0.3, 0.3, 400)
    trend = 5 + 0.1 * positions - 1e-3 * positions**2
    assert noise_level(positions, trend, 0, 400, order) < 1e-12
    noisy = trend + rng.normal(0, 1e-6, 400)
    assert noise_level(positions, noisy, 0, 400, order) == pytest.approx(1e-6, rel=0.15)


def test_three_points_give_a_parabola():
    assert parabola(0.5, 3 * 0.5 + 2 * 0.25, -2.0, -3 * 2 + 2 * 4) == pytest.approx((3, 2))


@pytest.mark.parametrize("first", [1e-20, 1e-6, 30.0])
@pytest.mark.parametrize("noise", [1e-15, 1e-8])
def test_a_fitted_step_is_nearly_the_best(first, noise):
    response, step, factor = central_response(noise, 1.0), first, 0.0
    while factor != 1.0:
        factor = step_factor(0.0, 2 * (np.cosh(step) - 1), 0.1 * response, 20 * response)
        step *= factor
    error = noise / step + step**2 / 6
    assert error < 10 * noise ** (2 / 3)
