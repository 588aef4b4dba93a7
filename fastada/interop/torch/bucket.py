"""Tensors that step together, in one pass of an optimizer object."""

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastada.interop.torch.memory import as_numpy, require_memory
from fastada.interop.torch.stepper import TensorStepper
from fastada.optimizers import Optimizer
from fastada.optimizers.hyperparameters import Hyperparameters
from fastada.rules.options import AnySign

# A torch optimizer's `state`: from a parameter, and then torch's name for a state, to that state.
State = dict[Tensor, dict[str, Any]]

_REALS = (float, int, np.floating)
_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


class Bucket(Optimizer):
    """An optimizer object on the memory of some tensors, of one device, dtype and step count.

    It takes over their entries in `state`, and leaves views of its own state in their place.
    `names` gives torch's name for each state that the rule may keep. `turns` says when in its
    group's step it runs: see `memory.take_turns`.
    """

    _host_stepper = TensorStepper

    def __init__(
        self,
        method: str,
        options: dict[str, Any],
        members: Mapping[int | str, Tensor],
        state: State,
        names: Mapping[str, str],
        turns: tuple[int, ...],
    ) -> None:
        self.turns = turns
        arrays = {key: _as_array(_checked(key, p)) for key, p in members.items()}
        super().__init__(method, arrays, None, **_any_sign(options))
        self.tensors, self._keys, self._given = list(members.values()), list(members), options
        self.ids = dict.fromkeys(map(id, self.tensors))
        self._names = [names[name] for name in self._hyperparameters.rule.state]
        self._adopt(self._hyperparameters, steps_taken(state, self.tensors[0]))
        self._counts = np.empty(len(members), np.float32)
        self._publish_count()
        self._take_over(state)
        self._places = self._locate(state)

    def is_intact(self, state: State) -> bool:
        """Whether the tensors and `state` still lie in the memory that this object updates."""
        try:
            unmoved = self._locate(state) == self._places
        except (KeyError, TypeError):  # An entry was removed, or is no longer a tensor.
            return False
        return unmoved and self._counts.tobytes() == self._published

    def retune(self, options: dict[str, Any]) -> bool:
        """Take the group's options of the moment. Return False if they need other states."""
        if options != self._given:
            rule = self._hyperparameters.rule
            hyperparameters = Hyperparameters.configure(
                rule.name, self._structure, _any_sign(options)
            )
            if hyperparameters.rule.update is not rule.update:
                return False
            self._adopt(hyperparameters, self.t)
            self._given = options
        return True

    def gradients(self, grads: Sequence[Tensor]) -> dict[int | str, Any]:
        """Return the tensors' gradients as `step` takes them."""
        for key, g in zip(self._keys, grads, strict=True):
            if g.layout is not torch.strided:
                raise NotImplementedError(
                    f"the gradient of params[{key!r}] is sparse, which is not supported"
                )
        return dict(
            zip(self._keys, map(Tensor.detach, grads) if self._on_gpu else grads, strict=True)
        )

    def step(self, grads: object) -> None:
        """Step, and tell torch what has changed."""
        try:
            super().step(grads)
        finally:
            self._publish_count()
            torch.autograd.graph.increment_version(self.tensors)

    def _publish_count(self) -> None:
        self._counts.fill(self.t)
        self._published = self._counts.tobytes()

    def _take_over(self, state: State) -> None:
        for k, (label, views) in enumerate(self._state_views().items()):
            p = self.tensors[k]
            shared = (torch.as_tensor(view, device=p.device) for view in views.values())
            ours = dict(zip(self._names, shared, strict=True))
            for name, tensor in ours.items():
                if self.t or name in state[p]:
                    tensor.copy_(_saved(label, name, state[p], p))
            state[p].update(ours, step=torch.from_numpy(self._counts[k, ...]))

    def _locate(self, state: Any) -> list[Any]:
        # Built-in loops, as this runs at every step with the caches just flushed by the last.
        entries = map(itemgetter("step", *self._names), map(state.get, self.tensors))
        everything = chain(self.tensors, *entries)
        return [*map(Tensor.data_ptr, everything), *map(Tensor.stride, self.tensors)]


def steps_taken(state: State, p: Tensor) -> int:
    """Return the number of steps in which `p` has had a gradient."""
    return int(state[p].get("step", 0))


def _any_sign(options: dict[str, Any]) -> dict[str, Any]:
    """torch checks options only in its constructors, and a schedule may round to below zero."""
    below = {k: AnySign(v) for k, v in options.items() if isinstance(v, _REALS) and v < 0}
    below.pop("eps", None)  # It alone keeps a divisor from zero.
    return options | below


def _as_array(tensor: Tensor) -> Any:
    """Return a tensor's memory as the optimizer objects take it, and keep that memory alive."""
    require_memory(tensor)
    return tensor.detach() if tensor.is_cuda else as_numpy(tensor)


def _checked(key: int | str, p: Tensor) -> Tensor:
    requirements = {
        f"has dtype {p.dtype}": p.dtype in _DTYPES,
        f"is on {p.device}": p.is_cpu or p.is_cuda,
        "is sparse": p.layout is torch.strided,
        "is a lazy conjugate or negation": not (p.is_conj() or p.is_neg()),
        f"is a {type(p).__name__}": type(p).__torch_dispatch__ is Tensor.__torch_dispatch__,
    }
    for fault, is_met in requirements.items():
        if not is_met:
            raise NotImplementedError(
                f"params[{key!r}] {fault}: fastada.torch supports only plain, dense float32, "
                "float64, complex64 and complex128 tensors, on the CPU or a CUDA device"
            )
    return p


def _saved(label: str, name: str, entry: Mapping[str, Any], p: Tensor) -> Tensor:
    if name not in entry:
        raise ValueError(f"{label} has taken steps, but its state has no {name!r}")
    if entry[name].shape != p.shape:
        shapes = f"shape {tuple(entry[name].shape)}, not {tuple(p.shape)}"
        raise ValueError(f"the {name!r} of {label} has {shapes}")
    return entry[name].detach()
