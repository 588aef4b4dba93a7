"""A sum is refused, and no honest mean is."""

import numpy as np
import pytest

import fastada

Y = np.random.default_rng(0).normal(1.0, 1.0, 30_000)


def noise(size=None, rng=np.random.default_rng(1)):  # noqa: B008
    return rng.normal(size=size)


SUMS = {
    "with a penalty": lambda m, y: np.sum((y - m) ** 2) + 1e4 * m @ m,
    "over the whole length": lambda m, y: np.sum((y - m) ** 2) / len(Y),
    "float32": lambda m, y: float(np.sum(np.float32(y - m) ** 2)),
    "noisy": lambda m, y: np.sum((y - m + noise(len(y))) ** 2),
    "zero at the start": lambda m, y: np.sum(m * m - 2 * m * y),
    "a norm": lambda m, y: np.linalg.norm(y - m),
}
MEANS = {
    "with a penalty": lambda m, y: np.mean((y - m) ** 2) + 3 * m @ m + 1e6,
    "float32": lambda m, y: float(np.mean(np.float32(y - m) ** 2)) - 2,
    "noisy rows": lambda m, y: np.mean((y - m + noise(len(y))) ** 2),
    "noisy value": lambda m, y: np.mean((y - m) ** 2) + 1e-3 * noise(),
    "seeded noise": lambda m, y: np.mean((y - m) ** 2) + np.random.default_rng(len(y)).normal(),
    "unbiased": lambda m, y: np.sum((y - m) ** 2) / max(len(y) - 1, 1),
    "guarded": lambda m, y: np.sum((y - m) ** 2) / (len(y) + 1e-3),
}


@pytest.mark.parametrize("fun", SUMS.values(), ids=SUMS)
def test_a_sum_is_refused(fun):
    with pytest.raises(ValueError, match=r"fun grows.*must be a mean"):
        fastada.minimize_sum(fun, [0.0], Y, rng=0)


def test_a_summed_gradient_is_refused():
    with pytest.raises(ValueError, match="the gradient of fun grows"):
        fastada.minimize_sum(MEANS["guarded"], [0.0], Y, jac=lambda m, y: [2 * np.sum(m - y)])


def test_a_penalty_over_the_batchs_length_is_refused():
    with pytest.raises(ValueError, match="penalty in full"):
        fastada.minimize_sum(lambda m, y: (np.sum((y - m) ** 2) + 99 * m @ m) / len(y), [0.0], Y)


@pytest.mark.parametrize("fun", MEANS.values(), ids=MEANS)
def test_a_mean_is_never_refused(fun):
    for seed, batch_size in enumerate([1, 2, 3, 5, 16, 40, 300, None] * 5):
        y = np.random.default_rng(seed).normal(1.0, 1.0, 100 * (batch_size or 30))
        result = fastada.minimize_sum(
            fun, [0.1 * seed], y, batch_size=batch_size, rng=0, options={"maxfun": 2}
        )
        assert np.isfinite(result.fun)
