"""Machine code on disk: when it is used, when it is not, and what may happen to the folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numba
import pytest

import fastada
from fastada.backends import disk
from fastada.backends.cpu.compiler import kernel

SOURCE = '''
"""A module."""
from typing import NamedTuple
import numpy as np
from numba.extending import intrinsic

SCALE, TABLE, UNUSED = 2.0, np.array([10.0, 20.0]), 1

class Pair(NamedTuple):
    first: float
    second: float

def combine(builder, a):
    return builder.fadd(a, a)

@intrinsic
def twice(typing, x):
    return x(x), lambda context, builder, signature, args: combine(builder, args[0])

def callee(x):
    return SCALE * x + 1.5

def unused():
    return UNUSED

def main(x, pair):
    """The kernel."""
    return twice(callee(x)) + TABLE[0] + pair.first
'''


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Imports a text afresh, and returns its kernel's result and whether that came from disk."""
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(tmp_path))

    def run(source=SOURCE):
        module = ModuleType("fastada.example")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(source, vars(module))
        compiled = kernel(module.main)
        return compiled(3.0, module.Pair(100.0, 200.0)), bool(compiled.stats.cache_hits)

    return run


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("The kernel.", "Other\n    words."),
        ('    """The kernel."""\n', ""),
        ("def callee(x):", '# A comment.\n\ndef callee(x):\n    """New."""'),
        ("def twice(typing, x):", 'def twice(typing, x):\n    """New."""'),
        ("class Pair(NamedTuple):", 'class Pair(NamedTuple):\n    """New."""'),
        ("return UNUSED", "return -UNUSED"),
        ("20.0]), 1", "20.0]), 2"),
    ],
)
def test_an_edit_that_cannot_matter_compiles_nothing(run, old, new):
    assert old in SOURCE
    assert run() == (125, False)
    assert run(SOURCE.replace(old, new)) == (125, True)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x + 1.5", "x - 1.5", 119),
        ("1.5", "2.5", 127),
        ("= 2.0", "= 3.0", 131),
        ("[10.0", "[11.0", 126),
        ("fadd", "fmul", 166.25),
        ("first: float\n    second: float", "second: float\n    first: float", 225),
    ],
    ids=["callee", "literal", "constant", "array", "intrinsic", "fields"],
)
def test_an_edit_that_matters_is_compiled(run, old, new, expected):
    assert run() == (125, False)
    assert run(SOURCE.replace(old, new)) == (expected, False)
    assert run() == (125, True)


def test_a_kernel_that_reads_something_opaque_is_not_kept(run, tmp_path):
    source = SOURCE.replace("builder.fadd(a, a)", "OPAQUE and builder.fadd(a, a)")
    assert run(source + "OPAQUE = object()") == (125, False)
    assert not list(tmp_path.iterdir())


def test_checking_bounds_does_not_reuse_unchecked_code(run, monkeypatch):
    run()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    assert run() == (125, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:2000] + bytes([data[2000] ^ 1]) + data[2001:],
    ],
    ids=["emptied", "truncated", "zeroed", "one bit"],
)
def test_a_damaged_file_is_rebuilt(run, tmp_path, damage):
    run()
    [path] = tmp_path.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(125, False), (125, True)]


def test_a_full_disk_costs_only_time_and_keeps_no_scraps(run, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (125, False)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_folder_that_cannot_be_made_costs_only_time(run, tmp_path):
    (tmp_path / "cpu").touch()  # This stops even root.
    assert [run(), run()] == [(125, False)] * 2


def test_a_read_only_cache_is_read(run, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    run()
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(os, "mkdir", refuse)
    assert run() == (125, True)
    assert run(SOURCE.replace("1.5", "2.5")) == (127, False)


def test_numbas_variable_moves_the_cache_too(run, tmp_path, monkeypatch):
    monkeypatch.delenv("FASTADA_CACHE_DIR")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    run()
    assert list((tmp_path / "numba").rglob("*.nbc"))


def test_the_least_recently_used_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk, "MAX_BYTES", 3 * disk._LEAST_BYTES)
    (tmp_path / "cpu" / "not-ours").mkdir(parents=True)
    paths = [disk.entry("cpu", f"{number:032x}") / "file" for number in range(4)]
    for age, number in enumerate([0, 1, 2, 0, 3]):
        if not disk.read_checked(paths[number]):
            disk.write_checked(paths[number], b"code")
        for folder in tmp_path.glob("cpu/*"):
            if folder.stat().st_mtime > 10:
                os.utime(folder, (age, age))
    assert [path.exists() for path in paths] == [True, False, True, True]
    assert (tmp_path / "cpu" / "not-ours").exists()


STEP = """
import fastada, numpy as np
x, rule = np.zeros(16), fastada.JitRule("adagrad", lr=1.0)
rule.step(x, x + 2, rule.initial_state(x), rule.coefficients(x))
print(round(x[0], 3), len(rule.step.stats.cache_hits))
"""


@pytest.mark.slow
def test_a_step_follows_edits_to_its_lowering_and_no_others(tmp_path):
    package = shutil.copytree(Path(fastada.__file__).parent, tmp_path / "fastada")

    def after_editing(name, old, new, seed):
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new))
        changes = {"FASTADA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", STEP]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | changes).split()

    assert after_editing("plot.py", "import", "import", "1") == [b"-1.0", b"0"]
    assert after_editing("backends/cpu/lanes.py", '"""The', '"""This\n', "2") == [b"-1.0", b"1"]
    assert after_editing("backends/cpu/lanes.py", '"sqrt"', '"fabs"', "3") == [b"-0.5", b"0"]
