"""What the hot kernels' speed rests on, checked in the compiled code instead of by a clock."""

import json
import math
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_allclose, assert_array_equal

from fastada.backends.linking import link
from fastada.optimizers.cpu.parameter import PAGE, Parameter
from fastada.rules import RULES
from fastada.rules.element import advance
from tests.backends.hot_kernels import FUNCTIONS, STEPS, function_case, step_case

HOST = binding.get_process_triple()
pytestmark = pytest.mark.skipif(not HOST.startswith("x86_64"), reason="compiles from x86-64")

V2 = ["cx16", "popcnt", "sahf", "sse4.2"]
V3 = [*V2, "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"]
# Each processor's triple, the features that running its code takes, and a vector operation on it.
TARGETS = {
    "znver3": (HOST, [*V3, "adx", "sse4a", "vaes"], r"v{}p[sd]\s.*ymm"),
    "x86-64-v3": (HOST, V3, r"v{}p[sd]\s.*ymm"),
    "x86-64-v2": (HOST, V2, r"\b{}p[sd]\s"),
    "generic": (HOST, [], r"\b{}p[sd]\s"),
    "neoverse-n1": ("aarch64-unknown-linux-gnu", ["neon"], r"f{}\s+v\d+\.(4s|2d)"),
}
PROCESSORS = [
    pytest.param(name, marks=[pytest.mark.slow] * (name in ("x86-64-v3", "generic")))
    for name in TARGETS
]


def can_run(processor):
    return all(map(binding.get_host_cpu_features().get, TARGETS[processor][1]))


def python_for(processor, *arguments):
    # Without the empty list, Numba would add this machine's features to the processor's.
    environment = os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": ""}
    command, root = [sys.executable, "-m", *arguments], Path(__file__).parents[2]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def reports(processor):
    arguments = [TARGETS[processor][0], *["run"] * can_run(processor)]
    return json.loads(python_for(processor, "tests.backends.hot_kernels", *arguments))


def results(processor, name):
    if not can_run(processor):
        pytest.skip(f"this machine cannot run code for {processor}")
    return reports(processor)[name]["result"], *reports(processor)[name]["values"]


@pytest.mark.parametrize("name", [*STEPS, *FUNCTIONS])
@pytest.mark.parametrize("processor", PROCESSORS)
def test_vectorised_without_masked_stores_or_library_calls(processor, name):
    code, vector = reports(processor)[name]["code"], TARGETS[processor][2]
    for operation in ("mul", "div", "sqrt") if name in STEPS else ("mul",):
        assert re.search(vector.format(operation), code)
    assert not re.search(r"maskmov|gather", code)
    assert not re.search(r"(?<![\w.])_?(fma|rint|sqrt)f?\b", code)


@pytest.mark.parametrize("method", [k for k in STEPS if STEPS[k][2] is np.float32])
@pytest.mark.parametrize("processor", PROCESSORS)
def test_float32_is_never_promoted(processor, method):
    code = reports(processor)[method]["code"]
    assert not re.search(r"(add|mul|div|sqrt)[sp]d\s|f(add|mul|div|sqrt)\s+(d\d|v\d+\.2d)", code)


@pytest.mark.parametrize("method", STEPS)
@pytest.mark.parametrize("processor", PROCESSORS[:-1])
def test_a_step_gives_the_bits_that_python_does(processor, method):
    rule, (x, g, states, coefficients, lower, upper) = step_case(method)
    start, interpreted = (x.copy(), states.copy()), link(advance, lambda f: f, rule.bindings)
    with np.errstate(all="ignore"):
        for i in range(x.size):
            x[i], _ = interpreted(x[i], g[i], states, i, coefficients, lower[i], upper[i])
    first_skipped, *values = results(processor, method)
    assert first_skipped == 21
    for value, expected, old in zip(values, (x, states), start, strict=True):
        assert_array_equal(value, expected)
        assert_array_equal(expected[..., [21, 22, 100, 202]], old[..., [21, 22, 100, 202]])


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("processor", PROCESSORS[:-1])
def test_elementary_functions_match_the_c_library(processor, name):
    operands = function_case(name)[: 1 + (name == "pow")]
    with np.errstate(all="ignore"):
        expected = np.pow(*operands) if name == "pow" else [*map(getattr(math, name), *operands)]
    assert_allclose(results(processor, name)[1], expected, rtol=1e-15, atol=1e-320)


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["generic", "x86-64-v2"])
def test_elementary_functions_keep_their_accuracy_without_fma(processor):
    if not can_run(processor):
        pytest.skip(f"this machine cannot run code for {processor}")
    python_for(processor, "pytest", "-m", "", "tests/backends/cpu/test_elementary.py")


@pytest.mark.parametrize("place", [0, 16, 1000, 2048, 2052, 4080])
@pytest.mark.parametrize("size", [21_504, 21_505, 65_536])
def test_long_states_avoid_4k_aliasing(size, place):
    memory = np.zeros(size + PAGE, np.float32)
    x = memory[(place - memory.ctypes.data) % PAGE // 4 :][:size]
    unbounded = np.array(-np.inf), np.array(np.inf)
    rows = Parameter("x", x, unbounded, RULES["adam"](amsgrad=True)).states
    places = [row.ctypes.data for row in rows]
    for k, ours in enumerate(places):
        assert ours % 64 == 0
        for other in 16, place, *places[:k]:
            assert 384 <= (ours - other) % PAGE <= PAGE - 384
