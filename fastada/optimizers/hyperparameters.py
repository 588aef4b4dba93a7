"""An optimizer's options: a rule, and perhaps a learning rate for each array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastada.optimizers import checkpoint
from fastada.optimizers.structure import Structure
from fastada.rules import RULES, Rule
from fastada.rules.options import NON_NEGATIVE, Schedule, as_given

Rate = float | Schedule
#: One learning rate, or one for each array.
Rates = Rate | Sequence[Rate] | Mapping[Any, Rate]


class Hyperparameters:
    """A rule. If there are `rates`, one for each array, the rule's own `lr` is 1."""

    def __init__(self, rule: Rule, structure: Structure, rates: list[Rate] | None = None) -> None:
        self.rule, self.structure, self.rates = rule, structure, rates
        #: Whether any coefficient or rate changes from step to step.
        self.varies = rule.varies or (rates is not None and any(map(callable, rates)))

    @classmethod
    def configure(
        cls, method: str, structure: Structure, options: Mapping[str, Any]
    ) -> "Hyperparameters":
        """Check `options` for the rule that `method` names."""
        lr = options["lr"]
        if not isinstance(lr, (list, tuple, Mapping)):
            return cls(RULES[method](**options), structure)
        entries = zip(structure.labels, structure.flatten(lr, "lr"), strict=True)
        rates = [NON_NEGATIVE.number_or_schedule(f"lr of {k}", rate) for k, rate in entries]
        return cls(RULES[method](**{**options, "lr": 1.0}), structure, rates)

    def with_lr(self, lr: Rates) -> "Hyperparameters":
        """Return these hyperparameters with another learning rate, or one for each array."""
        return self.configure(self.rule.name, self.structure, self.options | {"lr": lr})

    @property
    def options(self) -> dict[str, Any]:
        """The options as the constructor takes them."""
        options = {name: as_given(value) for name, value in self.rule.options.items()}
        if self.rates:
            options["lr"] = self.structure.unflatten([as_given(rate) for rate in self.rates])
        return options

    def lr_scales(self, t: int) -> list[float] | None:
        """Return each array's factor on the rule's learning rate at step `t`, if any."""
        if self.rates is None:
            return None
        return [rate(t) if callable(rate) else rate for rate in self.rates]

    def check_precision(self, dtype: np.dtype[Any]) -> None:
        """Raise if `dtype` would round eps to nothing, or an option to infinity."""
        limits = np.finfo(dtype)
        tiny, largest = float(limits.tiny), float(limits.max)
        for name, value in self.rule.options.items():
            if isinstance(value, float) and (value > largest or (name == "eps" and value < tiny)):
                raise ValueError(f"{name}={value!r} is outside the range of {limits.dtype}")

    def encode(self) -> dict[str, Any]:
        """Return the options as plain data, with a rate for each label if they differ."""
        options = {name: checkpoint.encode(value) for name, value in self.options.items()}
        if self.rates:
            rates = (checkpoint.encode(as_given(rate)) for rate in self.rates)
            options["lr"] = {"by_array": dict(zip(self.structure.labels, rates, strict=True))}
        return options

    def decode(self, saved: Mapping[str, object]) -> "Hyperparameters":
        """Return those that `encode` saved, with custom schedules taken from these."""
        current = self.options
        checkpoint.check_names("options", saved, current)
        options = {k: checkpoint.decode(k, saved[k], current[k]) for k in current if k != "lr"}
        options["lr"] = self._decode_lr(saved["lr"])
        decoded = self.configure(self.rule.name, self.structure, options)
        if list(decoded.rule.state) != list(self.rule.state):
            raise ValueError("the checkpoint's options do not match its states")
        return decoded

    def _decode_lr(self, saved: object) -> Any:
        if not (isinstance(saved, Mapping) and "by_array" in saved):
            return checkpoint.decode("lr", saved, as_given(self.rule.options["lr"]))
        labels = self.structure.labels
        checkpoint.check_names("learning rates", saved["by_array"], labels)
        current: list[Any] = self.rates or [None] * len(labels)
        rates = [
            checkpoint.decode(f"lr of {label}", saved["by_array"][label], as_given(rate))
            for label, rate in zip(labels, current, strict=True)
        ]
        return self.structure.unflatten(rates)
