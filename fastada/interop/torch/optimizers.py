"""torch's optimizers, each with its options and states matched to a rule's."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from fastada.interop.torch.fused import Fused, Group


class Adadelta(Fused, torch.optim.Adadelta):
    """``torch.optim.Adadelta``, with the same arguments, stepped by `fastada.AdaDelta`.

    Examples
    --------
    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = Adadelta([x], lr=0.1)
    >>> x.sum().backward()
    >>> optimizer.step()
    >>> x.detach()
    tensor([0.9997, 0.9997])
    """

    _method = "adadelta"
    _state_names = MappingProxyType(
        {"mean_square": "square_avg", "mean_square_update": "acc_delta"}
    )

    def _own_options(self, group: Group) -> dict[str, Any]:
        return {"rho": group["rho"]}


class Adagrad(Fused, torch.optim.Adagrad):
    """``torch.optim.Adagrad``, with the same arguments, stepped by `fastada.AdaGrad`.

    Examples
    --------
    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = Adagrad([x], lr=0.1)
    >>> x.sum().backward()
    >>> optimizer.step()
    >>> x.detach()
    tensor([0.9000, 0.9000])
    """

    _method = "adagrad"
    _state_names = MappingProxyType({"sum_square": "sum"})

    def _own_options(self, group: Group) -> dict[str, Any]:
        # torch reads the initial value from the defaults, never from a group.
        initial = self.defaults["initial_accumulator_value"]
        return {"lr_decay": group["lr_decay"], "initial_accumulator_value": initial}

    def share_memory(self) -> None:
        """Raise: the state cannot be shared between processes."""
        raise NotImplementedError("fastada.torch does not support share_memory")


class Adam(Fused, torch.optim.Adam):
    """``torch.optim.Adam``, with the same arguments, stepped by `fastada.Adam`.

    Examples
    --------
    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = Adam([x], lr=0.1)
    >>> x.sum().backward()
    >>> optimizer.step()
    >>> x.detach()
    tensor([0.9000, 0.9000])
    """

    _method = "adam"
    _state_names = MappingProxyType(
        {"mean": "exp_avg", "mean_square": "exp_avg_sq", "max_mean_square": "max_exp_avg_sq"}
    )

    def _own_options(self, group: Group) -> dict[str, Any]:
        momentum, rho = group["betas"]
        flags = {name: group[name] for name in ("amsgrad", "decoupled_weight_decay")}
        return {"momentum": momentum, "rho": rho, **flags}


class AdamW(Adam, torch.optim.AdamW):
    """``torch.optim.AdamW``, with the same arguments, stepped by `fastada.Adam`.

    Examples
    --------
    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = AdamW([x], lr=0.1)
    >>> x.sum().backward()
    >>> optimizer.step()
    >>> x.detach()
    tensor([0.8990, 0.8990])
    """


class RMSprop(Fused, torch.optim.RMSprop):
    """``torch.optim.RMSprop``, with the same arguments, stepped by `fastada.RMSProp`.

    When centered, `state` holds the gradient's ``"variance"`` in place of ``"square_avg"``,
    from which torch's can round below zero. `state_dict` has both.

    Examples
    --------
    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = RMSprop([x], lr=0.01)
    >>> x.sum().backward()
    >>> optimizer.step()
    >>> x.detach()
    tensor([0.9000, 0.9000])
    """

    _method = "rmsprop"
    _state_names = MappingProxyType(
        {
            "mean_square": "square_avg",
            "variance": "variance",
            "mean": "grad_avg",
            "velocity": "momentum_buffer",
        }
    )

    def _own_options(self, group: Group) -> dict[str, Any]:
        return {"rho": group["alpha"], "centered": group["centered"], "momentum": group["momentum"]}

    def state_dict(self) -> dict[str, Any]:
        """Return the state in a form that ``torch.optim.RMSprop`` loads too."""
        saved = super().state_dict()
        for key, entry in saved["state"].items():
            if "variance" in entry:
                square = _on_reals(_mean_square, entry["variance"], entry["grad_avg"])
                saved["state"][key] = entry | {"square_avg": square}
        return saved

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # `load_state_dict` comes here too.
        centered = [p for group in self.param_groups if group["centered"] for p in group["params"]]
        for entry in (self.state.get(p, {}) for p in centered):
            if "square_avg" in entry:
                square = entry.pop("square_avg")
                saved = entry.get("variance", square)
                entry["variance"] = _on_reals(_variance, square, entry["grad_avg"], saved)


def _mean_square(variance: Tensor, mean: Tensor) -> Tensor:
    return variance + mean * mean


def _variance(mean_square: Tensor, mean: Tensor, saved: Tensor) -> Tensor:
    # Subtracting loses digits, so keep the saved variance, unless torch has stepped since.
    is_current = _mean_square(saved, mean) == mean_square
    return torch.where(is_current.all(), saved, (mean_square - mean * mean).clamp(min=0))


def _on_reals(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    if tensors[0].is_complex():
        return torch.view_as_complex(function(*map(torch.view_as_real, tensors)))
    return function(*tensors)
