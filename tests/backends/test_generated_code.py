"""What the step's speed rests on, checked in the compiled code instead of by a clock."""

import re

import numba
import numpy as np
import pytest

from fastada.backends.cpu import compiler, loops
from fastada.backends.linking import link
from fastada.rules import RULES


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("adadelta", {}),
        ("adagrad", {}),
        ("centered-rmsprop", {"momentum": 0.9}),
        ("adam", {"amsgrad": True}),
    ],
)
def test_float32_is_vectorised_and_never_promoted(method, options):
    rule = RULES[method](**options)
    # Not `kernel`: code from the disk cache cannot be inspected.
    uncached = numba.njit(error_model="numpy", _nrt=False)
    sweep = link(loops.sweep_table, compiler._callee, rule.bindings, entry=uncached)
    table, vector = np.zeros((0, 0), np.int64), np.zeros(0, np.float32)
    sweep.compile(tuple(map(sweep.typeof_pyval, (table, vector, vector, 0, 0, 0))))
    code = sweep.inspect_llvm(sweep.signatures[0])
    assert re.search(r"@llvm\.sqrt\.(nx)?v\d+f32", code)
    assert "fpext" not in code
