"""Ctrl-C while Numba compiles."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba
import pytest

from fastada.backends.cpu.compiler import kernel


@contextmanager
def ctrl_c_on_entering(name):
    def hook(frame, event, arg):
        if event == "call" and frame.f_code.co_name == name:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.fixture
def function(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(tmp_path))
    scope = {"__name__": "fastada.backends"}
    exec("def inner(x): return 2 * x\ndef outer(x): return inner(x) + 1", scope)
    return scope["outer"]


@pytest.mark.parametrize("place", ["refresh", "propagate", "_raw_object_cache_notify", "save"])
def test_it_is_raised_and_the_kernel_still_works(function, place):
    compiled = kernel(function)
    with pytest.raises(KeyboardInterrupt), ctrl_c_on_entering(place):
        compiled(1.0)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert compiled(1.0) == 3


def test_it_does_not_wait_for_the_whole_kernel(function):
    compiled = kernel(function)
    with pytest.raises(KeyboardInterrupt), ctrl_c_on_entering("refresh"):
        compiled(1.0)
    assert not compiled.signatures


def test_it_is_not_lost_in_a_loop_around_an_objective(function):
    compiled = numba.njit(function.__globals__["inner"])
    with pytest.raises(KeyboardInterrupt), ctrl_c_on_entering("_raw_object_cache_notify"):
        compiled(1.0)
    assert compiled(1.0) == 2


def test_a_programs_own_handler_is_called_once_and_kept(function):
    calls = []
    previous = signal.signal(signal.SIGINT, handler := lambda number, frame: calls.append(number))
    try:
        with ctrl_c_on_entering("propagate"):
            assert kernel(function)(1.0) == 3
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert calls == [signal.SIGINT]


def test_other_threads_compile_too(function):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: kernel(function)(1.0)).result() == 3


@pytest.mark.slow
def test_it_leaves_numbas_first_start_whole(tmp_path):
    script = """
import fastada, numpy as np, pytest
from tests.backends.cpu.test_interrupts import ctrl_c_on_entering
x = np.zeros(2)
with pytest.raises(KeyboardInterrupt), ctrl_c_on_entering("insert_attributes"):
    fastada.AdaGrad(x)
fastada.AdaGrad(x).step([1, -1])
assert x[0] < 0 < x[1]
"""
    environment = os.environ | {"FASTADA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=300)
