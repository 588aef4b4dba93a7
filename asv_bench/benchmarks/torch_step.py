"""`fastada.torch` beside each of torch's implementations, on the parameters of real models."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import islice
from typing import Any

from . import common, steppers

Shape = tuple[int, ...]

OPTIMIZERS = ["Adadelta", "RMSprop", "Adagrad", "Adam", "AdamW"]
LIBRARIES = {
    "fastada": ("fastada.torch", {}),
    "torch": ("torch.optim", {}),
    "torch foreach": ("torch.optim", {"foreach": True}),
    "torch fused": ("torch.optim", {"fused": True}),
}
NEVER_FUSED = ("Adadelta", "RMSprop")
TIMED = [*LIBRARIES, "bare pass"]
RATIOS = ["torch", "torch fused", "bare pass"]


def resnet18() -> list[Shape]:
    """Return the shapes of ResNet-18's 62 parameters, which have 11,689,512 elements."""

    def layer(inputs: int, outputs: int, side: int) -> list[Shape]:
        return [(outputs, inputs, side, side), (outputs,), (outputs,)]  # With its batch norm.

    shapes = layer(3, 64, 7)
    for inputs, width in (64, 64), (64, 128), (128, 256), (256, 512):
        shapes += layer(inputs, width, 3) + layer(width, width, 3)
        shapes += layer(inputs, width, 1) if inputs != width else []
        shapes += 2 * layer(width, width, 3)
    return [*shapes, (1000, 512), (1000,)]


def resnet18_logits(params: list[Any], x: Any) -> Any:
    """Run ResNet-18 on a batch of images."""
    functional, remaining = common.peer("torch").nn.functional, iter(params)

    def layer(x: Any, stride: int = 1) -> Any:
        weight, *affine = islice(remaining, 3)
        x = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return functional.batch_norm(x, None, None, *affine, training=True)

    x = functional.max_pool2d(layer(x, 2).relu(), 3, 2, 1)
    for stride in 1, 1, 2, 1, 2, 1, 2, 1:
        x = (layer(layer(x, stride).relu()) + (x if stride == 1 else layer(x, 2))).relu()
    return functional.linear(x.mean((2, 3)), *remaining)


MODELS: dict[str, list[Shape]] = {
    "ResNet-18": resnet18(),
    "a small perceptron": [(128, 64), (128,), (128, 128), (128,), (10, 128), (10,)],
    "one image": [(2048, 2048)],
}


CONVOLUTIONS: list[Shape] = [(96, 96, 3, 3), (96,), (96,)] * 12
# Shapes, and the options of `_odd_step`.
SWEEP: dict[str, tuple[list[Shape], dict[str, Any]]] = {
    "7 elements": ([(7,)], {}),
    "300,001 elements": ([(300_001,)], {}),
    "1,000 tensors of 37": ([(37,)] * 1000, {}),
    "a small perceptron, scheduled": (MODELS["a small perceptron"], {"scheduled": True}),
    "12 layers, channels last": (CONVOLUTIONS, {"channels_last": True}),
    "12 layers, float64": (CONVOLUTIONS, {"dtype": "float64"}),
    "12 layers, complex64": (CONVOLUTIONS, {"dtype": "complex64"}),
    "12 layers, 2 groups, scheduled": (CONVOLUTIONS, {"groups": 2, "scheduled": True}),
    "12 layers, 70% with gradients": (CONVOLUTIONS, {"present": 0.7}),
    "12 layers, 36 groups": (CONVOLUTIONS, {"groups": 36}),
    "12 layers, 36 groups, scheduled": (CONVOLUTIONS, {"groups": 36, "scheduled": True}),
}


def make_step(optimizer: str, model: str, library: str) -> Callable[[], Any]:
    """Return a function that takes one step on float32 parameters."""
    return _step_of(optimizer, _parameters(MODELS[model]), library)


def _parameters(shapes: list[Shape], dtype: str = "float32", channels_last: bool = False) -> Any:
    torch = common.peer("torch")
    torch.manual_seed(0)
    params = [torch.randn(shape, dtype=getattr(torch, dtype)) for shape in shapes]
    if channels_last:
        params = [p.to(memory_format=torch.channels_last) if p.ndim == 4 else p for p in params]
    for p in params:
        p.requires_grad_().grad = torch.randn_like(p)
    return params


def _optimizer(name: str, params: list[Any], library: str, groups: int = 1) -> Any:
    module, options = LIBRARIES[library]
    if "fused" in options and (name in NEVER_FUSED or params[0].is_complex()):
        raise common.Unavailable(f"torch has no such fused {name}")
    grouped = [{"params": params[k::groups]} for k in range(groups)]
    return getattr(import_module(module), name)(grouped, **options)


def _step_of(optimizer: str, params: list[Any], library: str) -> Callable[[], Any]:
    if library == "bare pass":
        size = sum(p.numel() for p in params)
        return steppers.make_step(library, optimizer.lower(), "float32", [size])
    return _optimizer(optimizer, params, library).step


def _odd_step(
    library: str,
    shapes: list[Shape],
    groups: int = 1,
    scheduled: bool = False,
    present: float = 1.0,
    **kind: Any,
) -> Callable[[], Any]:
    params, rng = _parameters(shapes, **kind), random.Random(0)
    optimizer, grads = _optimizer("AdamW", params, library, groups), [p.grad for p in params]

    def step_some() -> None:
        for p, g in zip(params, grads, strict=True):
            p.grad = g if rng.random() < present else None
        optimizer.step()

    if scheduled:  # This one sets the momentum too.
        scheduler = common.peer("torch").optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 10**7)
        return lambda: (optimizer.step(), scheduler.step())
    return step_some if present < 1 else optimizer.step


class TorchStep:
    """The time of a step."""

    params = (OPTIMIZERS, list(MODELS), list(LIBRARIES))
    param_names = ("optimizer", "model", "library")

    def setup(self, optimizer: str, model: str, library: str) -> None:
        self.step = make_step(optimizer, model, library)

    def track_seconds(self, *_: str) -> float:
        return common.seconds_per_call(self.step)

    track_seconds.unit = "seconds"  # type: ignore[attr-defined]


class TorchStepMemory:
    """The peak memory of a process that steps ResNet-18."""

    params = (OPTIMIZERS, list(LIBRARIES))
    param_names = ("optimizer", "library")

    def setup(self, optimizer: str, library: str) -> None:
        self.step = make_step(optimizer, "ResNet-18", library)

    def peakmem_step(self, *_: str) -> None:
        self.step()


def tables() -> Iterator[common.Table]:
    """Yield a table of times for each model, one for a training loop, and the sweep."""
    header = [*TIMED, *(f"{library} / fastada" for library in RATIOS)]
    for model in MODELS:
        rows = _rows(OPTIMIZERS, partial(_back_to_back, model))
        yield common.Table(f"torch step, {model}", ["Optimizer", *header], rows)
    rows = _rows(OPTIMIZERS, _while_training)
    yield common.Table("torch step after a backward pass", ["Optimizer", *header], rows)
    yield common.Table("Sweep: a step of AdamW", ["Parameters", *header], _rows(SWEEP, _swept))


def _rows(cases: Any, measure: Callable[[str], dict[str, float]]) -> Iterator[list[str]]:
    for case, times in common.available(measure, cases).items():
        if ours := times.get("fastada"):
            ratios = [common.format_ratio(times.get(k), ours) for k in RATIOS]
            yield [case, *(common.format_seconds(times.get(k)) for k in TIMED), *ratios]


def _back_to_back(model: str, optimizer: str) -> dict[str, float]:
    return common.seconds_in_turns(common.available(partial(make_step, optimizer, model), TIMED))


def _swept(case: str) -> dict[str, float]:
    shapes, options = SWEEP[case]
    steps = common.available(partial(_odd_step, shapes=shapes, **options), LIBRARIES)
    return common.seconds_in_turns(steps, turns=5)


def _while_training(optimizer: str, turns: int = 16) -> dict[str, float]:
    """Time only the steps of a loop that trains ResNet-18, with the libraries taking turns."""
    torch, params = common.peer("torch"), _parameters(resnet18())
    images, labels = torch.randn(8, 3, 32, 32), torch.arange(8)
    steps = common.available(partial(_step_of, optimizer, params), TIMED)
    samples: dict[str, list[float]] = {library: [] for library in steps}
    for library in [*steps] * turns:
        for p in params:
            p.grad = None
        torch.nn.functional.cross_entropy(resnet18_logits(params, images), labels).backward()
        start = time.perf_counter()
        steps[library]()
        samples[library].append(time.perf_counter() - start)
    return {library: statistics.median(seconds) for library, seconds in samples.items()}
