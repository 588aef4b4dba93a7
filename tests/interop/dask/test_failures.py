"""A worker that dies midway, and takes its chunks with it, changes no result."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastada

da = pytest.importorskip("dask.array")


def fatal(array, folder, survived):
    """Return `array`, but the process that reads a chunk after `survived` others dies."""

    def read(block):
        for number in range(survived + 1):
            try:
                (folder / str(number)).touch(exist_ok=False)
            except FileExistsError:
                continue
            if number == survived:
                os._exit(1)
            break
        return block

    return array.map_blocks(read, meta=np.empty((0,) * array.ndim))


def one_fit(t, y):
    return fastada.curve_fit(lambda t, a, k: a * np.exp(-k * t), np.tile(t, 400), y.ravel())[0]


def many_fits(t, y):
    return fastada.curve_fit_many(lambda t, a, k: a * np.exp(-k * t), t, y).compute().x


def a_sum(t, y):
    def squares(x, rows):
        return np.mean((rows[:, :2] - x) ** 2), (x - rows[:, :2]).mean(axis=0)

    return fastada.minimize_sum(squares, [0.0, 0.0], y, jac=True, rng=0).x


@pytest.mark.parametrize(("solve", "survived"), [(one_fit, 13), (many_fits, 2), (a_sum, 9)])
@pytest.mark.slow
def test_a_worker_is_killed(client, tmp_path, solve, survived):
    t = np.linspace(0, 4, 20)
    noise = da.random.default_rng(0).normal(0, 0.05, (400, 20), chunks=(100, -1))
    y = (2 * np.exp(-t) + noise).persist()
    expected, processes = solve(t, y), set(client.run(os.getpid).values())
    assert_array_equal(solve(t, fatal(y, tmp_path, survived)), expected)
    client.wait_for_workers(2, timeout=60)
    assert len(processes - set(client.run(os.getpid).values())) == 1
