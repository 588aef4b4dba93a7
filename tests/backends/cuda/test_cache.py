"""Compiled kernels on disk."""

import math
import os
import subprocess
import sys
from types import ModuleType

import numba
import numpy as np
import pytest

from fastada.backends.cuda.cache import cached

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(tmp_path))
    return tmp_path


def kernel(source="value * math.exp(x)", **scope):
    """Return a kernel that reaches `scope` through a callee."""
    callee = numba.njit(eval(f"lambda x: {source}", {"math": math} | scope))
    return lambda x: callee(x)


def is_built(entry, target="sm_90"):
    built = []
    assert cached(entry, target, lambda: built.append(1) or ("ptx", b"code")) == ("ptx", b"code")
    return bool(built)


def test_only_a_kernel_that_is_the_same_throughout_is_reused():
    table = np.zeros(2000)
    changed = np.where(np.arange(2000) == 1000, 1.0, 0.0)
    values = [1, 1.0, True, 0.0, -0.0, np.float32(1), (1,), table, changed, table.astype("i8")]
    values += [np.float32, np.float64, math.sin, math.cos, np.dtype("f4,f8"), np.dtype("f8,f4")]
    assert all(is_built(kernel(value=value)) for value in values)
    assert not any(is_built(kernel(value=value)) for value in values)
    assert is_built(kernel(value=1), "sm_80")
    assert is_built(kernel("value * math.log(x)", value=1))
    assert is_built(kernel("(lambda: value)()", value=1))
    assert is_built(kernel("(lambda: value)()", value=2))


@pytest.mark.parametrize("value", [ModuleType("settings"), object(), lambda: 1])
def test_a_kernel_that_may_have_changed_unseen_is_not_kept(value):
    assert is_built(kernel(value=value)) and is_built(kernel(value=value))


def test_a_damaged_file_costs_only_time(folder):
    entry = kernel(value=1)
    is_built(entry)
    (path,) = folder.rglob("*.bin")
    whole = path.read_bytes()
    for k in range(0, len(whole), 3):
        path.write_bytes(whole[:k] + bytes([whole[k] ^ 0x55]) + whole[k + 1 :])
        is_built(entry)  # It checks what it is given.
        path.write_bytes(whole[:k])
        assert is_built(entry)


def test_an_unwritable_cache_costs_only_time(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(folder / "file" / "cache"))
    assert is_built(kernel(value=1)) and is_built(kernel(value=1))


SCRIPT = """
import sys
from tests import emulation

emulation.install()
import fastada
from fastada.backends.cuda import package

if sys.argv[1] == "again":
    package._with_mlir = package._with_numba_cuda = lambda *arguments: sys.exit("compiled")
steps = {"control": "fixed", "maxiter": 3, "tol": 0}
how = {"jac": True, "options": steps, "device": "cuda"}
for slope in (1.0, -1.0):
    print(fastada.minimize_many(lambda x: (slope * x[0], (slope,)), [0.0], **how).x)
"""


def test_a_second_process_compiles_nothing(ptx):
    def run(when):
        root = {"PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT, when], env=os.environ | root)

    assert run("first") == run("again")
