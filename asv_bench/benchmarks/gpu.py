"""Steps and batches on a GPU, in float32, beside torch, optax and a bare copy."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import fastada

from . import common
from .steppers import RULES

WORKLOADS = {
    "1e4": [10_000],
    "1e5": [100_000],
    "1e6": [1_000_000],
    "200 x 5e4": [50_000] * 200,
    "2.56e8": [256_000_000],
}
# Steps between waits. A training loop does not wait after each.
BURST = 20

PROBLEMS, STEPS = 1_000_000, [1_000, 10_000]

Run = Callable[[], Any]


class GpuStep:
    """The time of a step."""

    params = (list(RULES), list(WORKLOADS), ["fastada", "fastada, graph"])
    param_names = ("rule", "elements", "library")
    timeout = 300

    def setup(self, rule: str, elements: str, library: str) -> None:
        self.burst = STEPPERS[library](rule, WORKLOADS[elements])

    def track_seconds(self, *_: str) -> float:
        return common.seconds_per_call(self.burst) / BURST

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class GpuStepOfPeers(GpuStep):
    """The same, in other libraries."""

    params = (list(RULES), list(WORKLOADS), ["torch foreach", "torch.compile", "optax", "copy"])


class GpuMany:
    """The time of a million Rosenbrock problems, over the same fixed steps of AdaDelta."""

    params = (STEPS, ["fastada", "optax"])
    param_names = ("steps", "library")
    timeout = 600

    def setup(self, steps: int, library: str) -> None:
        self.solve = SOLVERS[library](steps)

    def track_seconds(self, *_: Any) -> float:
        return common.seconds_per_call(self.solve, samples=3)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


def tables() -> Iterator[common.Table]:
    """Yield a table for each workload of the step, then one of batches. With no GPU, dashes."""
    header = ["Rule", *STEPPERS, *(f"{name} / fastada" for name in list(STEPPERS)[2:])]
    for elements, sizes in WORKLOADS.items():
        yield common.Table(f"GPU step, float32, {elements} elements", header, _step_rows(sizes))
    header = ["Steps", *SOLVERS, "optax / fastada"]
    yield common.Table("GPU minimize_many, 1e6 problems, host to host", header, _many_rows())


def _step_rows(sizes: Sequence[int]) -> Iterator[list[str]]:
    for rule in RULES:
        times = [_measure(name, _step_seconds, name, rule, sizes) for name in STEPPERS]
        ratios = [common.format_ratio(t, times[0]) if times[0] else "-" for t in times[2:]]
        yield [rule, *map(common.format_seconds, times), *ratios]


def _many_rows() -> Iterator[list[str]]:
    for steps in STEPS:
        ours, theirs = (_measure(name, _many_seconds, name, steps) for name in SOLVERS)
        ratio = common.format_ratio(theirs, ours) if ours else "-"
        yield [str(steps), *map(common.format_seconds, (ours, theirs)), ratio]


def _measure(library: str, seconds: Callable[..., float], *args: Any) -> float | None:
    if not common.unless_unavailable(_count_gpus):
        return None
    if library == "optax":  # JAX keeps most of the GPU's memory until its process ends.
        return common.unless_unavailable(common.in_new_process, seconds, *args)
    return common.unless_unavailable(seconds, *args)


def _step_seconds(library: str, rule: str, sizes: Sequence[int]) -> float:
    return common.seconds_per_call(STEPPERS[library](rule, sizes)) / BURST


def _many_seconds(library: str, steps: int) -> float:
    return common.seconds_per_call(SOLVERS[library](steps), samples=3)


def _count_gpus() -> int:
    return _torch().cuda.device_count()


def _torch() -> Any:
    torch = common.peer("torch")
    if not torch.cuda.is_available():
        raise common.Unavailable("torch finds no GPU")
    return torch


def _jax() -> Any:
    jax = common.peer("jax")
    if jax.default_backend() != "gpu":
        raise common.Unavailable("JAX finds no GPU")
    return jax


def _tensors(sizes: Sequence[int]) -> list[Any]:
    return [_torch().rand(size, device="cuda") for size in sizes]


def _burst(step: Run) -> Run:
    wait = _torch().cuda.synchronize

    def burst() -> None:
        for _ in range(BURST):
            step()
        wait()

    return burst


def _fastada_step(rule: str, sizes: Sequence[int]) -> Run:
    name, options = RULES[rule]["fastada"]
    optimizer, grads = getattr(fastada, name)(_tensors(sizes), **options), _tensors(sizes)
    return lambda: optimizer.step(grads)


def _fastada_graph(rule: str, sizes: Sequence[int]) -> Run:
    step, graph = _fastada_step(rule, sizes), _torch().cuda.CUDAGraph()
    with _torch().cuda.graph(graph):
        step()
    return _burst(lambda held=step: graph.replay())


def _torch_step(rule: str, sizes: Sequence[int]) -> Run:
    params = [tensor.requires_grad_() for tensor in _tensors(sizes)]
    for tensor, g in zip(params, _tensors(sizes), strict=True):
        tensor.grad = g
    name, options = RULES[rule]["torch"]
    return getattr(_torch().optim, name)(params, foreach=True, **options).step


def _torch_compiled(rule: str, sizes: Sequence[int]) -> Run:
    _torch().compiler.reset()
    step = _torch_step(rule, sizes)
    step()  # Creates the state, which would otherwise cost a second compilation.
    return _burst(_torch().compile(step, dynamic=False))


def _optax(rule: str, sizes: Sequence[int]) -> Run:
    jax = _jax()
    name, options = RULES[rule]["optax"]
    optimizer = getattr(common.peer("optax"), name)(**options)
    x, g = ([jax.random.uniform(jax.random.key(k), (n,), "float32") for n in sizes] for k in (0, 1))
    carry = jax.tree.map(jax.numpy.copy, (x, optimizer.init(x)))
    update = jax.jit(lambda carry, g: _optax_update(optimizer, carry, g), donate_argnums=0)

    def burst() -> None:
        nonlocal carry
        for _ in range(BURST):
            carry = update(carry, g)
        carry[0][-1].block_until_ready()

    return burst


def _optax_update(optimizer: Any, carry: Any, g: Any) -> Any:
    x, state = carry
    updates, state = optimizer.update(g, state, x)
    return common.peer("optax").apply_updates(x, updates), state


def _copy(rule: str, sizes: Sequence[int]) -> Run:
    """One copy that moves a step's bytes: it reads x, g and each state, and writes all but g."""
    states = len(fastada.JitRule(rule).initial_state(np.zeros(1)))
    source, target = _tensors([sum(sizes) * (3 + 2 * states) // 2] * 2)
    return _burst(lambda: target.copy_(source))


STEPPERS: dict[str, Callable[[str, Sequence[int]], Run]] = {
    "fastada": lambda rule, sizes: _burst(_fastada_step(rule, sizes)),
    "fastada, graph": _fastada_graph,
    "torch foreach": lambda rule, sizes: _burst(_torch_step(rule, sizes)),
    "torch.compile": _torch_compiled,
    "optax": _optax,
    "copy": _copy,
}


def _rosenbrock(x: Any) -> Any:
    rise, run = x[1] - x[0] * x[0], 1 - x[0]
    return 100 * rise * rise + run * run, (-400 * x[0] * rise - 2 * run, 200 * rise)


def _starts() -> Any:
    return np.random.default_rng(0).uniform(-2, 2, (PROBLEMS, 2)).astype("float32")


def _fastada_many(steps: int) -> Run:
    _torch()
    x0, options = _starts(), {"control": "fixed", "maxiter": steps, "tol": 0}
    return lambda: fastada.minimize_many(_rosenbrock, x0, jac=True, options=options, device="cuda")


def _optax_many(steps: int) -> Run:
    jax, optimizer, x0 = _jax(), common.peer("optax").adadelta(1.0), _starts()

    def step(carry: Any, _: None) -> Any:
        return _optax_update(optimizer, carry, jax.numpy.stack(_rosenbrock(carry[0])[1])), None

    def solve(x: Any) -> Any:
        return jax.lax.scan(step, (x, optimizer.init(x)), length=steps)[0][0]

    compiled = jax.jit(jax.vmap(solve))
    return lambda: np.asarray(compiled(x0))


SOLVERS = {"fastada": _fastada_many, "optax": _optax_many}
