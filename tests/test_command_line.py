"""``python -m fastada``."""

import subprocess
import sys

import pytest

from fastada.__main__ import main

# Other problems than those which the command solves.
FIRST_CALLS = """
import fastada, numpy as np
from fastada.backends import child
from numba.core import event
from scipy.optimize import rosen
x = np.linspace(1, 2, 25)
y = np.sin(x) + np.random.default_rng(0).normal(0, 0.01, 25)
with event.install_recorder("numba:compile") as compiled:
    fastada.Adam({"a": x.copy(), "b": np.ones((2, 2))}).step({"a": y, "b": np.ones((2, 2))})
    fastada.minimize(rosen, [0, 0, 0], bounds=[(-2, 2)] * 3)
    fastada.minimize_sum(lambda w, x, y: np.mean((w[0] * x - y) ** 2), [0.0], (x, y))
    fastada.curve_fit(lambda x, a, w: a * np.sin(w * x), x, y, sigma=x)
    fastada.curve_fit_many(lambda x, a, b, c: a + b * x + c * x**2, x, [y, -y], [0, 0, 0])
    fastada.fit_likelihood(lambda x, m, s: -0.5 * ((x - m) / s) ** 2 - np.log(s), y, [1, 1])
print([each.data["dispatcher"] for _, each in compiled.buffer] + list(child._supervisor.asked))
"""


@pytest.mark.slow
def test_after_compile_a_new_process_neither_compiles_nor_runs_plain(pytestconfig, monkeypatch):
    monkeypatch.delenv("FASTADA_TIER")

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=pytestconfig.rootpath)

    python("-m", "fastada", "compile")
    assert python("-c", FIRST_CALLS).strip() == b"[]"


def test_one_part_can_be_compiled_alone(capsys):
    main(["compile", "minimize_sum"])
    _, part = capsys.readouterr().out.splitlines()
    assert part.startswith("minimize_sum")


def test_an_unknown_part_is_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compile", "curvefit"])
    assert "cannot compile curvefit" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTADA_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(SystemExit, match="2"):
        main(["compile"])
    assert "cannot be written" in capsys.readouterr().err
