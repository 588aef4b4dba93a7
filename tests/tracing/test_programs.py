"""Random array programs with views, assignment and branches, against NumPy and complex steps."""

import numpy as np
import pytest

from fastada.tracing.function import TracedFunction
from fastada.tracing.record import record
from fastada.tracing.recording import Signature
from fastada.tracing.vector import TracedVector

# Each is analytic, so that a complex step gives its derivative to rounding.
UNARY = [
    lambda a: np.sin(a),
    lambda a: np.exp(-a * a),
    lambda a: np.sqrt(1 + a**2),
    lambda a: a / (2 + np.cos(a)),
    lambda a: np.where(a.real > 0.3, a, 0.1 * a * a),
    lambda a: a - a.mean(0),
    lambda a: a * a.sum(-1, keepdims=True) / 4,
    lambda a: np.cumsum(a, axis=-1) / 3,
    lambda a: np.concatenate([a, a[:1]]),
    lambda a: a.copy(),
    lambda a: a[np.arange(len(a)) // 2],
    lambda a: np.tanh(a @ a.T * np.ones((1, 1)) / a.size),
]
VIEWS = [
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a[..., : (a.shape[-1] + 1) // 2],
    lambda a: a[::2],
    lambda a: a[-1] if a.ndim > 1 else a[None],
    lambda a: a,
]


def like(b, a):
    """Return something that broadcasts to `a`: a view of `b` if there is one."""
    if b.ndim <= a.ndim and all(m >= n for m, n in zip(b.shape[::-1], a.shape[::-1], strict=False)):
        return b[tuple(slice(n) for n in a.shape[a.ndim - b.ndim :])]
    return b.ravel()[b.size // 2]


def run(x, steps):
    arrays = [x, x.reshape(4, -1), np.zeros((3, 4), x.dtype)]
    for kind, i, j, k in steps:
        a, b = arrays[i % len(arrays)], arrays[j % len(arrays)]
        if kind < 3:
            arrays.append(UNARY[k % len(UNARY)](a))
        elif kind < 5:
            arrays.append(VIEWS[k % len(VIEWS)](a))
        elif kind == 5:
            arrays.append(a * like(b, a) / 2 if k % 2 else like(b, a) - a)
        elif kind == 6:
            a += like(b, a)
        elif kind == 7:
            a[k % len(a)] = like(b, a[0]) if a.ndim > 1 else b.ravel()[0]
        elif kind == 8:
            a[...] = np.sin(like(b, a))
        elif kind == 9:
            a[a.real < 0.2] *= b.ravel()[-1] if k % 2 else 0.5
        elif kind == 10:
            a[a.real > 0.9] = np.cos(b.ravel()[0])
        elif a.ravel()[0].real > 0.7 * b.ravel()[-1].real + 0.01:
            a *= 0.5
    return sum(np.sum(np.sin(a + n)) for n, a in enumerate(arrays))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed, fused, monkeypatch):
    if fused:
        monkeypatch.setattr(record, "LARGE", 2)
        monkeypatch.setattr(record, "_WORTH_THREADS", 4000)
    rng = np.random.default_rng(seed)
    for _ in range(25):
        steps = np.c_[rng.integers(0, 12, 14), rng.integers(0, 120, (14, 3))].tolist()
        traced = TracedFunction(Signature(run, after=(steps,)))
        forward = TracedVector(traced.signature)
        centre = rng.normal(size=12)
        for x in centre, centre + rng.normal(0, 0.01, 12), rng.normal(size=12), centre:
            value, gradient = traced.evaluate(x)
            expected = [run(x + h, steps).imag * 1e30 for h in 1e-30j * np.eye(12)]
            assert value == pytest.approx(run(x.copy(), steps), rel=1e-10, abs=1e-10), steps
            np.testing.assert_allclose(gradient, expected, 1e-8, 1e-9, err_msg=str(steps))
            forward.evaluate(x)
            np.testing.assert_allclose(forward.push()[:, 0], expected, 1e-8, 1e-9)
