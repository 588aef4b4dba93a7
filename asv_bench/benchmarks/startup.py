"""The time from starting Python to a first result, with and without compiled code on disk."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

from . import common

IMPORTS = "import fastada, numba, numpy as np; "
SCRIPTS = {
    "import": "",
    "step": "fastada.AdaDelta(np.ones(9)).step(np.ones(9))",
    "JitRule": "r, x = fastada.JitRule('adagrad'), np.ones(9); "
    "r.step(x, x, r.initial_state(x), r.coefficients(x))",
    "minimize": "fastada.minimize(lambda x: (x[0] - 1) ** 2, [0.0])",
    "minimize, @njit": "fastada.minimize(numba.njit(lambda x: (x[0] - 1) ** 2), [0.0])",
    "minimize_many": "fastada.minimize_many(numba.njit(lambda x: (x[0] - 1) ** 2), np.zeros(9))",
    "minimize_sum": "fastada.minimize_sum(lambda x, y: np.mean((x - y) ** 2), 0, np.arange(9))",
    "curve_fit": "fastada.curve_fit(lambda x, k: np.exp(k * x), [0, 1, 2], [1, 2, 3])",
    "curve_fit_many": "fastada.curve_fit_many(lambda x, k: k * x, [0, 1, 2], [[1, 2, 3]], [1])",
    "fit_likelihood": "fastada.fit_likelihood(lambda x, m: -((x - m) ** 2), [1, 2, 3], [0])",
    "torch": "import fastada.torch, torch; p = torch.ones(9); p.grad = p + 1; "
    "fastada.torch.Adadelta([p]).step()",
}


def first_and_second_seconds(call: str) -> list[float]:
    """Run a script twice, from an empty cache."""
    if call == "torch":
        common.peer("torch")
    with tempfile.TemporaryDirectory() as cache:
        return [_seconds(cache, "-c", IMPORTS + SCRIPTS[call]) for _ in range(2)]


def _seconds(cache: str, *arguments: str) -> float:
    start, environment = time.perf_counter(), os.environ | {"FASTADA_CACHE_DIR": cache}
    subprocess.run(
        [sys.executable, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


class Startup:
    params = (list(SCRIPTS), ["empty", "filled"])
    param_names = ("call", "cache")
    timeout = 300

    def track_seconds(self, call: str, cache: str) -> float:
        return first_and_second_seconds(call)[cache == "filled"]

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class Compile:
    params = (["JitRule", "optimizers", "minimize", "curve_fit"],)
    param_names = ("part",)
    timeout = 300

    def track_seconds(self, part: str) -> float:
        with tempfile.TemporaryDirectory() as cache:
            return _seconds(cache, "-m", "fastada", "compile", part)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


def tables() -> Iterator[common.Table]:
    yield common.Table(
        "start-up, whole process", ["First call", "First ever", "Once cached"], _rows()
    )


def _rows() -> Iterator[list[str]]:
    for call in SCRIPTS:
        with suppress(common.Unavailable):
            yield [call, *map(common.format_seconds, first_and_second_seconds(call))]
