"""The time from starting Python to a first result, with and without compiled code on disk."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from . import common

SCRIPTS = {
    "import": "",
    "step": "fastada.AdaDelta(np.ones(9)).step(np.ones(9))",
    "minimize": "fastada.minimize(lambda x: (x[0] - 1) ** 2, [0.0])",
    "minimize, @njit": "fastada.minimize(numba.njit(lambda x: (x[0] - 1) ** 2), [0.0])",
    "minimize_many": "fastada.minimize_many(numba.njit(lambda x: (x[0] - 1) ** 2), np.zeros(9))",
}


def first_and_second_seconds(call: str) -> list[float]:
    """Run a script twice, from an empty cache."""
    command = [sys.executable, "-c", f"import fastada, numba, numpy as np; {SCRIPTS[call]}"]
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "FASTADA_CACHE_DIR": cache}
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run(command, env=environment, check=True)
            seconds.append(time.perf_counter() - start)
    return seconds


class Startup:
    params = (list(SCRIPTS), ["empty", "filled"])
    param_names = ("call", "cache")
    timeout = 300

    def track_seconds(self, call: str, cache: str) -> float:
        return first_and_second_seconds(call)[cache == "filled"]

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


def tables() -> Iterator[common.Table]:
    rows = ([call, *map(common.format_seconds, first_and_second_seconds(call))] for call in SCRIPTS)
    yield common.Table("start-up, whole process", ["First call", "First ever", "Once cached"], rows)
