"""`fastada.torch` beside each of torch's implementations, on the parameters of real models."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from . import common

Shape = tuple[int, ...]

OPTIMIZERS = ["Adadelta", "RMSprop", "Adagrad", "Adam", "AdamW"]
LIBRARIES = {
    "fastada": ("fastada.torch", {}),
    "torch": ("torch.optim", {}),
    "torch foreach": ("torch.optim", {"foreach": True}),
    "torch fused": ("torch.optim", {"fused": True}),
}
NEVER_FUSED = ("Adadelta", "RMSprop")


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


MODELS: dict[str, list[Shape]] = {
    "ResNet-18": resnet18(),
    "a small perceptron": [(128, 64), (128,), (128, 128), (128,), (10, 128), (10,)],
    "one image": [(2048, 2048)],
}


def make_step(optimizer: str, model: str, library: str) -> Callable[[], Any]:
    """Return a function that takes one step on float32 parameters."""
    torch = common.peer("torch")
    module, options = LIBRARIES[library]
    if "fused" in options and optimizer in NEVER_FUSED:
        raise common.Unavailable(f"torch has no fused {optimizer}")
    torch.manual_seed(0)
    params = [torch.randn(shape, requires_grad=True) for shape in MODELS[model]]
    for p in params:
        p.grad = torch.randn(p.shape)
    return getattr(import_module(module), optimizer)(params, **options).step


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
    """Yield a table of times for each model."""
    header = ["Optimizer", *LIBRARIES, "torch / fastada", "torch fused / fastada"]
    for model in MODELS:
        yield common.Table(f"torch step, {model}", header, _times(model))


def _times(model: str) -> Iterator[list[str]]:
    for optimizer in OPTIMIZERS:
        times = {k: common.unless_unavailable(_seconds, optimizer, model, k) for k in LIBRARIES}
        if ours := times["fastada"]:
            ratios = [common.format_ratio(times[k], ours) for k in ("torch", "torch fused")]
            yield [optimizer, *map(common.format_seconds, times.values()), *ratios]


def _seconds(optimizer: str, model: str, library: str) -> float:
    return common.seconds_per_call(make_step(optimizer, model, library))
