"""The time from starting Python to a first result, with and without compiled code on disk."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from . import common

_DECAY = """
x = np.linspace(0, 4, {})
y = 3 * np.exp(-0.7 * x) + 0.5 + np.random.default_rng(0).normal(0, 0.05, x.size)
lib.curve_fit(lambda x, a, k, c: a * np.exp(-k * x) + c, x, y)
"""
_ROSEN = "from scipy.optimize import rosen; lib.minimize(rosen, [-1.2, 1.0] * {})"
_EVENTS = """
x = np.random.default_rng(0).normal(3, 2, 1000)
normal = lambda x, m, s: -0.5 * ((x - m) / s) ** 2 - np.log(abs(s))
"""
_STACK = """
x = np.linspace(0, 5, 64)
decay = lambda x, a, k: a * np.exp(-k * x)
y = decay(x, 3, 0.7) + np.random.default_rng(0).normal(0, 0.05, ({}, 64))
"""
#: fastada's script, and SciPy's if that differs. `lib` is `fastada` or `scipy.optimize`.
SMALL = {
    "minimize, 2 variables": (_ROSEN.format(1),),
    "minimize, 10 variables": (_ROSEN.format(5),),
    "curve_fit, 50 points": (_DECAY.format(50),),
    "curve_fit, 1e4 points": (_DECAY.format(10_000),),
    "fit_likelihood, 1,000 events": (
        _EVENTS + "lib.fit_likelihood(normal, x, [1, 1])",
        _EVENTS + "lib.minimize(lambda p: -normal(x, *p).sum(), [1, 1])",
    ),
    "curve_fit_many, 64 fits": (
        _STACK.format(64) + "lib.curve_fit_many(decay, x, y)",
        _STACK.format(64) + "[lib.curve_fit(decay, x, row) for row in y]",
    ),
}
_JITTED = "import numba; square = numba.njit(lambda x: (x[0] - 1) ** 2); "
OTHERS = {
    "step, 9 elements": "lib.AdaDelta(np.ones(9)).step(np.ones(9))",
    "step, 1e4 elements": "lib.AdaDelta(np.ones(10**4)).step(np.ones(10**4))",
    "JitRule": "r, x = lib.JitRule('adagrad'), np.ones(9); "
    "r.step(x, x, r.initial_state(x), r.coefficients(x))",
    "torch": "import torch; p = torch.ones(9); p.grad = p + 1; lib.torch.Adadelta([p]).step()",
    "minimize, 1,000 variables": "lib.minimize(lambda x: (x @ x, 2 * x), np.ones(1000), jac=True)",
    "minimize_many, 1,000 problems": _JITTED + "lib.minimize_many(square, np.zeros(1000))",
    "minimize_sum": "lib.minimize_sum(lambda x, y: np.mean((x - y) ** 2), 0, np.arange(9))",
    "curve_fit, 1e5 points": _DECAY.format(100_000),
    "curve_fit_many, 1e4 fits": _STACK.format(10_000) + "lib.curve_fit_many(decay, x, y)",
}
_TURNS = 5


def _seconds(cache: str, *arguments: str, tier: str = "") -> float:
    environment = os.environ | {"FASTADA_CACHE_DIR": cache, "FASTADA_TIER": tier}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


def _run(script: str, cache: str = "", library: str = "fastada", tier: str = "") -> float:
    """Time a whole process. By default its cache is empty."""
    text = f"import numpy as np, {library} as lib\n{script}"
    with tempfile.TemporaryDirectory() as empty:
        return _seconds(cache or empty, "-c", text, tier=tier)


def beside_scipy(call: str, cache: str = "") -> list[float]:
    """Return the median times of SciPy, of fastada's first run ever, and of any with `cache`."""
    ours, theirs = SMALL[call][0], SMALL[call][-1]
    runs = [partial(_run, theirs, library="scipy.optimize"), partial(_run, ours)]
    if cache:
        _run(ours, cache, tier="compiled")
        runs.append(partial(_run, ours, cache))
    turns = [[run() for run in runs] for _ in range(_TURNS)]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def first_and_cached_seconds(call: str) -> list[float]:
    if call == "torch":
        common.peer("torch")
    with tempfile.TemporaryDirectory() as cache:
        first = _run(OTHERS[call], cache)
        _run(OTHERS[call], cache, tier="compiled")
        return [first, _run(OTHERS[call], cache)]


class FirstCall:
    params = (list(SMALL),)
    param_names = ("call",)

    def track_times_scipys_process(self, call: str) -> float:
        theirs, ours = beside_scipy(call)
        return ours / theirs

    track_times_scipys_process.unit = "ratio"  # type: ignore[attr-defined]


class Startup:
    params = (list(OTHERS), ["empty", "filled"])
    param_names = ("call", "cache")
    timeout = 300

    def track_seconds(self, call: str, cache: str) -> float:
        return first_and_cached_seconds(call)[cache == "filled"]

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
    header = ["First call", "SciPy", "First ever", "Over SciPy's", "Once cached"]
    yield common.Table("start-up of small calls, whole process", header, _small_rows())
    header = ["First call", "First ever", "Once cached"]
    yield common.Table("start-up of other calls, whole process", header, _other_rows())


def _small_rows() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as cache:
        for call in SMALL:
            seconds = beside_scipy(call, cache)
            theirs, first, cached = map(common.format_seconds, seconds)
            yield [call, theirs, first, f"{seconds[1] / seconds[0]:.2f}x", cached]


def _other_rows() -> Iterator[list[str]]:
    for call in OTHERS:
        with suppress(common.Unavailable):
            yield [call, *map(common.format_seconds, first_and_cached_seconds(call))]
