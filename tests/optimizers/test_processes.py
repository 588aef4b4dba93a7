"""Threads, forks and installs that cannot be written."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastada
from fastada import AdaDelta
from fastada.optimizers.cpu import stepper
from tests.optimizers.cases import draw, run

LARGE = 200_003
PACKAGE = Path(fastada.__file__).parent


def run_python(script, cwd=PACKAGE.parent, **environment):
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=cwd, env=os.environ | environment, check=True, timeout=300)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_any_number_of_threads_gives_the_same_bits(threads, monkeypatch):
    sizes = [LARGE, 1, 0, 1000, LARGE // 2]
    start = [draw(size) for size in sizes]
    grads = [draw(size, seed=1) for size in sizes]
    bounds = [(-abs(g), 1) for g in grads]

    def descend(count):
        monkeypatch.setattr(stepper, "thread_count", lambda: count)
        optimizer = AdaDelta([x.copy() for x in start], lr=lambda t: 1 / t, bounds=bounds)
        for _ in range(20):
            optimizer.step(grads)
        return np.concatenate(optimizer.params)

    assert_array_equal(descend(threads), descend(1))


def test_optimizers_in_several_threads():
    x, grads = draw(LARGE), [draw(LARGE, seed=1)] * 50
    expected = run(AdaDelta, {}, x, grads)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: run(AdaDelta, {}, x, grads), range(8)):
            assert_array_equal(result, expected)


@pytest.mark.parametrize("size", [100, LARGE])
def test_one_optimizer_in_several_threads_loses_no_step(size):
    x, g = draw((2, size))
    expected = run(AdaDelta, {}, x, [g] * 200)
    optimizer = AdaDelta(x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: optimizer.step(g.copy()), range(200)))
    assert_array_equal(x, expected)


FORK = """
import multiprocessing, threading, numpy as np, fastada
x, g = np.zeros(200_000), np.ones(200_000)
optimizer = fastada.AdaDelta(x)
optimizer.step(g)

def step(_):
    optimizer.step(g)
    return x, threading.active_count()

with multiprocessing.get_context("fork").Pool(1) as pool:
    [(in_child, child_threads)] = pool.map(step, [0])
assert (in_child == step(0)[0]).all()
assert child_threads == 3, child_threads
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_its_own_threads():
    run_python(FORK, NUMBA_NUM_THREADS="3")


def test_one_thread_means_one():
    script = """
import threading, numpy as np, fastada
fastada.AdaDelta(np.zeros(10**6)).step(np.ones(10**6))
assert threading.active_count() == 1
"""
    run_python(script, NUMBA_NUM_THREADS="1")
