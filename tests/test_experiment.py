"""The script behind docs/experiment.md."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

pytest.importorskip("matplotlib")
pytest.importorskip("sklearn")


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[1] / "docs/examples/experiment.py"))


@pytest.mark.slow
def test_it_draws_every_figure(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["experiment", "--quick", "--output", str(tmp_path)])
    script["main"]()
    drawn = {path.stem for path in tmp_path.glob("*.png")}
    assert drawn == {"surfaces", "digits", "sensitivity", "schedules"}


@pytest.mark.parametrize("name", ["valley", "rosenbrock", "saddle"])
def test_the_surfaces_gradients(script, name):
    surface, point = script[name], [0.3, -0.7]
    assert_allclose(surface(*point)[1], approx_fprime(point, lambda x: surface(*x)[0]), rtol=1e-5)


def test_the_networks_gradient(script):
    rng, rows = np.random.default_rng(0), np.arange(20)
    shapes = (64, 32), (32,), (32, 10), (10,)
    params, direction = ([0.1 * rng.normal(size=shape) for shape in shapes] for _ in range(2))

    def loss(h):
        return script["score"]([p + h * d for p, d in zip(params, direction, strict=True)], rows)[0]

    slope = sum(map(np.vdot, script["gradient"](params, rows), direction))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5)
