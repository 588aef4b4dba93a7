"""Compile the hot kernels for the processor in NUMBA_CPU_NAME, and print a report as JSON.

Numba chooses its target once, so each needs a process. The arguments are a target triple, and
"run" if this machine can run that code.
"""

import json
import sys

import numba
import numpy as np
from llvmlite import binding

if __name__ == "__main__":
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.get_process_triple = lambda: sys.argv[1]

from fastada.backends.cpu import compiler
from fastada.backends.cpu.elementary import VECTORISED
from fastada.backends.linking import link
from fastada.optimizers.cpu import loops
from fastada.rules import RULES
from fastada.rules.element import unpack

# Between them, they have each rule, number of states, kind of bounds and precision.
STEPS = {
    "adadelta": ({}, loops.UNBOUNDED, np.float32),
    "adagrad": ({"weight_decay": 0.1}, loops.UNIFORM, np.float64),
    "centered-rmsprop": ({"momentum": 0.9}, loops.ELEMENTWISE, np.float32),
    "adam": ({"amsgrad": True}, loops.UNBOUNDED, np.float64),
}
# With the ranges of their arguments. The other functions are built from the parts of these.
FUNCTIONS = {
    "exp": (-700, 700),
    "log": (0, 9),
    "pow": (0, 9),
    "sin": (-1e6, 1e6),
    "asin": (-1, 1),
    "erfc": (-3, 25),
}
unary = binary = None


def step_case(method):
    """Return a rule and the arguments of `update_array`, with bad lanes and a tail."""
    options, bounds, real = STEPS[method]
    rule, rng = RULES[method](**options), np.random.default_rng(0)
    x, g, lower = rng.standard_normal((3, 203)).astype(real)
    g[[21, 22, 100, 202]] = np.nan, np.inf, np.finfo(real).max, -np.inf
    states = rng.random((len(rule.state), x.size)).astype(real)
    states[:, [21, 50]], g[50] = np.finfo(real).smallest_subnormal, 0
    if bounds != loops.ELEMENTWISE:
        lower[:] = -0.5
    margin = real(np.inf if bounds == loops.UNBOUNDED else 0.5)
    return rule, (x, g, states, unpack(rule.coefficients(3, real)), lower - margin, lower + margin)


def function_case(name):
    rng = np.random.default_rng(0)
    return rng.uniform(*FUNCTIONS[name], 1001), rng.uniform(-200, 200, 1001)


def _map_unary(x, out):
    for i in range(len(x)):
        out[i] = unary(x[i])


def _map_binary(x, out):
    for i in range(len(x)):
        out[i] = binary(x[i], out[i])


def report(function, arguments, outputs, bindings):
    # Not `kernel`: code from the disk cache cannot be inspected.
    uncached = numba.njit(error_model="numpy", _nrt=False)
    compiled = link(function, compiler._callee, bindings, entry=uncached)
    signature = tuple(map(numba.typeof, arguments))
    compiled.compile(signature)
    result = compiled(*arguments) if "run" in sys.argv else None
    values = [arguments[k].tolist() for k in outputs]
    return {"code": compiled.inspect_asm(signature), "result": result, "values": values}


def reports():
    for method, (_, bounds, _) in STEPS.items():
        rule, arguments = step_case(method)
        yield method, report(loops.update_array, arguments, (0, 2), loops.bindings(rule, bounds))
    for name in FUNCTIONS:
        loop = _map_binary if name == "pow" else _map_unary
        bindings = dict.fromkeys(["unary", "binary"], VECTORISED[name])
        yield name, report(loop, function_case(name), (1,), bindings)


if __name__ == "__main__":
    print(json.dumps(dict(reports())))
