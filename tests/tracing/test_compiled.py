import importlib
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from fastada.backends.linking import link
from fastada.tracing import Untraceable
from fastada.tracing.elementwise.interpreter import assemble, interpreter
from fastada.tracing.elementwise.operations import FROM_SCIPY, OPERATIONS
from fastada.tracing.elementwise.source import model_source
from tests.tracing.checked import trace

X, P = np.linspace(0.1, 0.9, 37)[None], np.array([0.8, 0.31, 0.6])
prologue = point = None


def fill(parameters, constants, x, out):
    shared = prologue(parameters, constants)
    for i in range(x.shape[1]):
        outputs = point(shared, x, i)
        for row in range(len(outputs)):
            out[row, i] = outputs[row]


fill.__module__ = "fastada.tests"  # The linker follows only its own package.


def peak(x, height, centre, width):
    return height * np.exp(-0.5 * ((x[0] - centre) / width) ** 2)


def elementary(x, a, b, c):
    return np.where(x[0] > b, a * x[0] ** c, np.sin(a * x[0]) * np.cos(b)) + peak(x, a, b, c)


def everything(x, a, b, c):
    t = a * x[0]
    functions = [np.tan, np.expm1, np.log1p, np.asin, np.acos, np.atan, np.sinh, np.tanh]
    functions += [np.asinh, np.atanh, np.floor, np.sqrt, special.erf, special.erfc]
    functions += [special.gamma, special.gammaln, special.j1, special.dawsn, special.erfcx]
    rest = (
        np.acosh(1 + t**1.3) + np.atan2(t, 2) + np.maximum(t, 0.5) + special.voigt_profile(t, 1, 2)
    )
    rest += (t <= 0.3) + special.lambertw(t).real
    return sum(function(t) for function in functions) + abs(rest) + elementary(x, a, b, c)


def run(traced, dtype, x=X, parameters=P):
    out = np.empty((len(traced.expression.outputs), x.shape[1]), dtype)
    kernel = traced.code(dtype).cpu_kernel(fill)
    kernel(parameters.astype(dtype), traced.constants, x.astype(dtype), out)
    return out, kernel


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 2e-5)])
def test_compiled_code_agrees_with_the_interpreter(dtype, tolerance):
    traced = trace(everything, X, P).differentiated()
    assert {
        node[0] for node in traced.expression.nodes
    } >= OPERATIONS.keys() - FROM_SCIPY.keys() - {"faddeeva_bend"}
    expected = traced.evaluator(X)(P)
    np.testing.assert_allclose(run(traced, dtype)[0], expected, tolerance, tolerance)


def test_compiled_code_calls_scipy_and_a_gpu_cannot():
    traced = trace(
        lambda x, a, b, c: special.jv(b, a * x[0]) * special.i0(c), X, P
    ).differentiated()
    np.testing.assert_allclose(run(traced, np.float64)[0], traced.evaluator(X)(P), 1e-13)
    with pytest.raises(Untraceable, match="jv, which runs only on the CPU"):
        traced.device_code()


@pytest.mark.parametrize("model", [lambda x, a, b, c: x[0], lambda x, a, b, c: a * b])
def test_either_part_may_be_empty(model):
    traced = trace(model, X, P).differentiated()
    np.testing.assert_array_equal(run(traced, np.float64)[0], traced.evaluator(X)(P))


@pytest.mark.parametrize("model", [everything, lambda x, a, b, c: (a + b) * x[0] + x[0] * c + 1])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_tape_survives_changes_to_its_outputs(model, order):
    traced = trace(model, X, P).differentiated(order=order)
    tape, expected = assemble(traced.expression), traced.evaluator(X)(P)
    registers = np.empty((tape.registers, 8))
    out = registers[: tape.outputs]
    program = tape.program(traced.constants, registers)
    for start in 0, 8:
        interpreter().call(program, P, X, start, start + 8, start == 0, X[0])
        np.testing.assert_array_equal(out, expected[:, start : start + 8])
        out.fill(np.nan)


@pytest.fixture
def uncached(monkeypatch, tmp_path):
    """Code that is loaded from the cache cannot be inspected."""
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(tmp_path))


def test_float32_is_not_promoted(uncached):
    code = run(trace(peak, X, P).differentiated(), np.float32)[1]
    arithmetic = re.findall(r"= f(?:add|mul|div|sub) .*", code.inspect_llvm(code.signatures[0]))
    assert arithmetic
    assert not [line for line in arithmetic if "double" in line]


def test_float32_tails_are_finite():
    def step(x, a, b, c):
        return a / (1 + np.exp(-(x[0] - b) / c)) + peak(x, a, b, c) + c * abs(x[0]) ** b

    x = np.r_[0, np.linspace(-100, 100, 2001), -1e15, 1e15][None]
    traced = trace(step, x, P).differentiated()
    np.testing.assert_allclose(run(traced, np.float32, x)[0], traced.evaluator(x)(P), 1e-4, 1e-5)


def test_elementary_functions_vectorise(uncached):
    code = run(trace(elementary, X, P).differentiated(), np.float64)[1]
    assert re.search(r"fmul <(vscale x )?\d+ x double>", code.inspect_llvm(code.signatures[0]))


def test_work_on_parameters_alone_is_in_the_prologue():
    source = model_source(trace(lambda x, a, b, c: np.log(a) * x[0], X, P).expression)
    assert source.index("= log(") < source.index("def point")


def test_source_holds_nothing_of_the_users():
    def private(x, secret, b, c):
        return secret * x[0] + 1234.5

    source = model_source(trace(private, X, P).differentiated().expression)
    assert not re.search("private|secret|1234", source)


def test_a_new_constant_reuses_the_code():
    first, second = (trace(lambda x, a, s=s: s * x, X[0], [1]) for s in (2.5, 3.5))
    assert first.code() is second.code()
    with pytest.raises(ValueError, match="float32 or float64"):
        first.code(np.float16)


def polynomial(x, *coefficients):
    return np.polyval(coefficients, x[0])


def test_many_parameters():
    parameters = np.linspace(1, 2, 35)
    traced = trace(polynomial, X, parameters).differentiated()
    result = run(traced, np.float64, parameters=parameters)[0]
    np.testing.assert_array_equal(result, traced.evaluator(X)(parameters))


def test_a_large_graph_is_interpreted_but_not_compiled():
    traced = trace(polynomial, X, np.ones(400)).differentiated()
    assert traced.evaluator(X)(np.ones(400)).shape == (401, X.size)
    with pytest.raises(Untraceable, match="too large to compile"):
        traced.code()


def cuda_package():
    for name in ("numba_cuda_mlir", "numba_cuda"):
        if importlib.util.find_spec(name):
            return name
    pytest.skip("needs numba-cuda or numba-cuda-mlir")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("model", "count"), [(elementary, 3), (everything, 3), (polynomial, 35)])
@pytest.mark.cuda
def test_cuda_compiles_it(model, count, dtype, monkeypatch):
    if cuda_package() == "numba_cuda_mlir":
        from numba_cuda_mlir import cuda, tools, types

        def capability(as_type=str):
            return (9, 0) if as_type is tuple else "sm_90"

        monkeypatch.setattr(tools, "get_gpu_compute_capability", capability)
    else:
        from numba import cuda, types

        device = type("Device", (), {"compute_capability": (9, 0)})
        monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: device)
    bindings = trace(model, X, np.resize(P, count)).differentiated().code(dtype).bindings
    linked = link(fill, cuda.jit(device=True), bindings, entry=lambda function: function)
    real = getattr(types, dtype.__name__)
    signature = (real[::1], real[::1], real[:, ::1], real[:, ::1])
    assert ".entry" in cuda.compile_ptx(linked, signature, cc=(9, 0))[0]


SCRIPT = """
import numpy as np
from fastada.tracing.elementwise.model import record
prologue = point = None

def first(parameters, constants, x):
    return point(prologue(parameters, constants), x, 0)[1]

first.__module__ = "fastada.tests"
traced = record(lambda x, a: 1.5 * a * x, (), 1).differentiated()
kernel = traced.code().cpu_kernel(first)
print(kernel(np.ones(1), traced.constants, np.full((1, 1), 2.0)), len(kernel.stats.cache_hits))
"""


def in_new_processes(count, folder):
    command, environment = [sys.executable, "-c", SCRIPT], os.environ.copy()
    environment["FASTADA_CACHE_DIR"] = str(folder)
    environment.pop("NUMBA_CACHE_DIR", None)
    started = [subprocess.Popen(command, env=environment, stdout=-1) for _ in range(count)]
    return [process.communicate(timeout=300)[0].split() for process in started]


@pytest.mark.slow
def test_concurrent_writers_leave_a_cache_that_hits(tmp_path):
    assert [value for value, _ in in_new_processes(3, tmp_path)] == [b"3.0"] * 3
    assert in_new_processes(1, tmp_path) == [[b"3.0", b"1"]]
    assert list(tmp_path.rglob("*.nbc"))


def test_an_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(tmp_path / "file" / "cache"))
    traced = trace(lambda x, a, b, c: a - b - c - x[0], X, P)
    np.testing.assert_array_equal(run(traced, np.float64)[0], traced.evaluator(X)(P))
