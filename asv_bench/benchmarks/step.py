"""The optimizer objects' `step`, beside torch, optax and a bare pass over the same memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

import fastada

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


def _arrays(shape: Any, dtype: str = "f", count: int = 1, view: Any = np.asarray) -> Any:
    rng = np.random.default_rng(0)
    return lambda: [view(rng.random(shape).astype(dtype)) for _ in range(count)]


# What makes the parameters, what makes the gradients if they differ, and Adam's options.
ODD = 1_000_003
SWEEP: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "33": (_arrays(33), None, {}),
    "70,001 float64": (_arrays(70_001, "d"), None, {}),
    "21,504, the gradient a row of two": (
        _arrays(21_504),
        _arrays((2, 21_504), view=lambda rows: rows[1]),
        {},
    ),
    "21,504": (_arrays(21_504), None, {}),
    "2,000 x 13": (_arrays(13, count=2000), None, {}),
    "300 x 3,001": (_arrays(3001, count=300), None, {}),
    "1e6 complex64": (_arrays(ODD, "F"), None, {}),
    "1e6, AMSGrad and weight decay": (_arrays(ODD), None, {"amsgrad": True, "weight_decay": 0.1}),
    "1e6, bounds": (_arrays(ODD), None, {"bounds": (0.0, 1.0)}),
    "1e6, float64 gradient": (_arrays(ODD), _arrays(ODD, "d"), {}),
    "1e6, strided": (_arrays(2 * ODD, view=lambda x: x[::2]), _arrays(ODD), {}),
    "1024 x 1024, transposed gradient": (
        _arrays((1024, 1024)),
        _arrays((1024, 1024), view=np.transpose),
        {},
    ),
    "1e7": (_arrays(10 * ODD), None, {}),
}
SWEPT = ["fastada", "torch"]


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


class JitSteps:
    """A thousand steps of `JitRule` in a compiled loop."""

    params = ([3, 1001],)
    param_names = ("elements",)

    def setup(self, size: int) -> None:
        rule, x = fastada.JitRule("adadelta"), np.zeros(size)
        step = rule.step

        @numba.njit
        def descend(x: Any, g: Any, state: Any, coefficients: Any) -> None:
            for _ in range(1000):
                step(x, g, state, coefficients)

        self.run = partial(descend, x, np.ones(size), rule.initial_state(x), rule.coefficients(x))
        self.run()

    def time_steps(self, size: int) -> None:
        self.run()

    def peakmem_steps(self, size: int) -> None:
        self.run()


def tables() -> Iterator[common.Table]:
    """Yield a table of times for each dtype and workload, one of memory, and the sweep."""
    header = ["Rule", *LIBRARIES, "Best peer / fastada", "Bare pass / fastada"]
    for dtype in DTYPES:
        for elements, sizes in WORKLOADS.items():
            yield common.Table(f"step, {dtype}, {elements} elements", header, _times(dtype, sizes))
    title = "Peak memory in float32 arrays of 3e7, counting the parameters and gradients"
    yield common.Table(title, ["Rule", *LIBRARIES], _memory())
    yield common.Table("Sweep: a step of Adam", ["Arrays", *SWEPT, "torch / fastada"], _sweep())


def _times(dtype: str, sizes: list[int]) -> Iterator[list[str]]:
    for rule in RULES:
        make = partial(make_step, rule=rule, dtype=dtype, sizes=sizes)
        times = common.seconds_in_turns(common.available(make, LIBRARIES))
        best = min(filter(None, map(times.get, PEERS)), default=None)
        ratios = [common.format_ratio(t, times["fastada"]) for t in (best, times["bare pass"])]
        yield [rule, *(common.format_seconds(times.get(k)) for k in LIBRARIES), *ratios]


def _sweep() -> Iterator[list[str]]:
    for case in SWEEP:
        times = common.seconds_in_turns(common.available(partial(_odd_step, case), SWEPT), turns=5)
        ratio = common.format_ratio(times.get("torch"), times["fastada"])
        yield [case, *(common.format_seconds(times.get(k)) for k in SWEPT), ratio]


def _odd_step(case: str, library: str) -> Callable[[], Any]:
    """Return a step of Adam. torch's is fused where it can be, with the copies that it needs."""
    make_x, make_g, options = SWEEP[case]
    params, grads = make_x(), (make_g or make_x)()
    if library == "fastada":
        return partial(fastada.Adam(params, **options).step, grads)
    torch, options = common.peer("torch"), dict(options)
    tensors, given = (list(map(torch.from_numpy, arrays)) for arrays in (params, grads))
    bounds, first = options.pop("bounds", None), tensors[0]
    fused = first.is_contiguous() and not first.is_complex()
    optimizer = torch.optim.Adam(tensors, fused=fused, **options)

    def step() -> None:
        for p, g in zip(tensors, given, strict=True):
            p.grad = g.to(p.dtype).contiguous()
        optimizer.step()
        for p in tensors if bounds else ():
            p.clamp_(*bounds)

    return step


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
