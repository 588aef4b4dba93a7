"""One optimizer step in each library, on the same parameters, gradients and options."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

import fastada

from .common import peer

Step = Callable[[], Any]

# For each rule and library, the constructor's name and the options that make them agree.
RULES: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "adadelta": {
        "fastada": ("AdaDelta", {}),
        "torch": ("Adadelta", {}),
        "optax": ("adadelta", {"learning_rate": 1.0}),
    },
    "rmsprop": {
        "fastada": ("RMSProp", {}),
        "torch": ("RMSprop", {}),
        "optax": ("rmsprop", {"learning_rate": 0.01, "decay": 0.99}),
    },
    "centered-rmsprop": {
        "fastada": ("RMSProp", {"centered": True}),
        "torch": ("RMSprop", {"centered": True}),
        "optax": ("rmsprop", {"learning_rate": 0.01, "decay": 0.99, "centered": True}),
    },
    "adagrad": {
        "fastada": ("AdaGrad", {}),
        "torch": ("Adagrad", {}),
        "optax": ("adagrad", {"learning_rate": 0.01, "initial_accumulator_value": 0.0}),
    },
    "adam": {
        "fastada": ("Adam", {}),
        "torch": ("Adam", {}),
        "optax": ("adam", {"learning_rate": 0.001}),
    },
}


def make_step(library: str, rule: str, dtype: str, sizes: Sequence[int]) -> Step:
    """Return a function that takes one step on arrays of these sizes, and waits for it."""
    rng = np.random.default_rng(0)
    params, grads = ([rng.random(size, dtype) for size in sizes] for _ in range(2))
    return LIBRARIES[library](rule, params, grads)


def _fastada(rule: str, params: list[Any], grads: list[Any]) -> Step:
    name, options = RULES[rule]["fastada"]
    x, g = (params, grads) if len(params) > 1 else (params[0], grads[0])
    optimizer = getattr(fastada, name)(x, **options)
    return lambda: optimizer.step(g)


def _torch(rule: str, params: list[Any], grads: list[Any]) -> Step:
    torch = peer("torch")
    tensors = [torch.from_numpy(x).requires_grad_() for x in params]
    for tensor, g in zip(tensors, grads, strict=True):
        tensor.grad = torch.from_numpy(g)
    name, options = RULES[rule]["torch"]
    return getattr(torch.optim, name)(tensors, **options).step


def _torch_compiled(rule: str, params: list[Any], grads: list[Any]) -> Step:
    torch = peer("torch")
    torch.compiler.reset()  # After a few recompilations it would fall back to eager mode.
    step = _torch(rule, params, grads)
    step()  # Creates the state, which would otherwise cost a second compilation.
    return torch.compile(step, dynamic=False)


def _optax(rule: str, params: list[Any], grads: list[Any]) -> Step:
    jax, optax = peer("jax"), peer("optax")
    jax.config.update("jax_enable_x64", True)
    name, options = RULES[rule]["optax"]
    optimizer = getattr(optax, name)(**options)
    x, g = jax.device_put((params, grads), jax.devices("cpu")[0])
    carry = jax.tree.map(jax.numpy.copy, (x, optimizer.init(x)))  # Its own, so it can donate.

    def update(carry: Any, g: Any) -> Any:
        x, state = carry
        updates, state = optimizer.update(g, state, x)
        return optax.apply_updates(x, updates), state

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> None:
        nonlocal carry
        carry = compiled(carry, g)
        carry[0][-1].block_until_ready()

    return step


def _bare_pass(rule: str, params: list[Any], grads: list[Any]) -> Step:
    """The memory traffic of a step with next to no arithmetic: the limit for large arrays."""
    touch = _touch_one_state if rule in ("rmsprop", "adagrad") else _touch_two_states
    count = 1 if touch is _touch_one_state else 2
    arrays = [
        (x, g, *(np.ones_like(x) for _ in range(count))) for x, g in zip(params, grads, strict=True)
    ]
    return lambda: [touch(*group) for group in arrays]


@numba.njit(parallel=True)
def _touch_one_state(x: Any, g: Any, a: Any) -> None:
    for i in numba.prange(len(x)):
        x[i] += g[i]
        a[i] += g[i]


@numba.njit(parallel=True)
def _touch_two_states(x: Any, g: Any, a: Any, b: Any) -> None:
    for i in numba.prange(len(x)):
        x[i] += g[i]
        a[i] += g[i]
        b[i] += g[i]


LIBRARIES = {
    "fastada": _fastada,
    "torch": _torch,
    "torch.compile": _torch_compiled,
    "optax": _optax,
    "bare pass": _bare_pass,
}
