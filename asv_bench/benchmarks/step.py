"""The optimizer objects' `step`, beside torch, optax and a bare pass over the same memory."""

from collections.abc import Iterator

import numpy as np

from . import common
from .steppers import LIBRARIES, RULES, make_step

DTYPES = ["float32", "float64"]
PEERS = ["torch", "torch.compile", "optax"]
WORKLOADS = {
    "1e2": [100],
    "1e4": [10_000],
    "1e5": [100_000],
    "1e6": [1_000_000],
    "3e7": [30_000_000],
    "50 x 1e3": [1_000] * 50,
    "50 x 5e4": [50_000] * 50,
}
LARGEST = WORKLOADS["3e7"]


class Step:
    """The time of a step."""

    params = (list(RULES), DTYPES, list(WORKLOADS), list(LIBRARIES))
    param_names = ("rule", "dtype", "elements", "library")
    timeout = 300

    def setup(self, rule: str, dtype: str, elements: str, library: str) -> None:
        self.step = make_step(library, rule, dtype, WORKLOADS[elements])

    # asv's own timer would run `setup` again for every sample.
    def track_seconds(self, *_: str) -> float:
        return common.seconds_per_call(self.step)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class StepMemory:
    """The peak memory of a process that steps the largest workload."""

    params = (list(RULES), DTYPES, list(LIBRARIES))
    param_names = ("rule", "dtype", "library")
    timeout = 300

    def setup(self, rule: str, dtype: str, library: str) -> None:
        self.step = make_step(library, rule, dtype, LARGEST)

    def peakmem_step(self, *_: str) -> None:
        self.step()


def tables() -> Iterator[common.Table]:
    """Yield a table of times for each dtype and workload, then one of memory."""
    header = ["Rule", *LIBRARIES, "Best peer / fastada", "Bare pass / fastada"]
    for dtype in DTYPES:
        for elements, sizes in WORKLOADS.items():
            yield common.Table(f"step, {dtype}, {elements} elements", header, _times(dtype, sizes))
    title = "Peak memory in float32 arrays of 3e7, counting the parameters and gradients"
    yield common.Table(title, ["Rule", *LIBRARIES], _memory())


def _times(dtype: str, sizes: list[int]) -> Iterator[list[str]]:
    for rule in RULES:
        times = {
            library: common.unless_unavailable(_seconds, library, rule, dtype, sizes)
            for library in LIBRARIES
        }
        best = min(filter(None, map(times.get, PEERS)), default=None)
        ratios = [common.format_ratio(t, times["fastada"]) for t in (best, times["bare pass"])]
        yield [rule, *map(common.format_seconds, times.values()), *ratios]


def _seconds(library: str, rule: str, dtype: str, sizes: list[int]) -> float:
    return common.seconds_per_call(make_step(library, rule, dtype, sizes))


def _memory() -> Iterator[list[str]]:
    for rule in RULES:
        peaks = [
            common.unless_unavailable(common.in_new_process, _peak_in_arrays, library, rule)
            for library in LIBRARIES
        ]
        yield [rule, *("-" if peak is None else f"{peak:.2f}" for peak in peaks)]


def _peak_in_arrays(library: str, rule: str) -> float:
    make_step(library, rule, "float32", WORKLOADS["1e5"])()  # Imports and compilers do not count.
    before = common.peak_bytes()
    make_step(library, rule, "float32", LARGEST)()
    return (common.peak_bytes() - before) / (sum(LARGEST) * np.dtype("float32").itemsize)
