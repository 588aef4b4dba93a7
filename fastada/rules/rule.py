"""The description of a configured rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.rules.element import STATE_ACCESS, VECTOR_SIZE, WEIGHT_DECAY, Floats, rule_moments

Options = Mapping[str, Any]
Update = Callable[[float, float, Floats, Floats], tuple[float, Floats]]


@dataclass(frozen=True, eq=False)
class Rule:
    """An update rule with its options chosen and checked.

    Attributes
    ----------
    name
        The rule's name as a method.
    update
        The plain scalar function ``(x, g, state, c) -> (step, state)``.
    state
        The name and initial value of each entry of `update`'s state, in order.
    options
        Every option, as a number, flag, string or schedule.
    derive
        Maps the options' values at step t, and t, to ``(lr, weight_decay, *c)``.
    uses_t
        Whether `derive` depends on t even when no option is a schedule.
    moments
        Gives the rule's rate to the "secant" control: see `element.rule_moments`.
    """

    name: str
    update: Update
    state: Mapping[str, float]
    options: Options
    derive: Callable[[Options, int], Floats]
    uses_t: bool = False
    moments: Callable[..., tuple[float, float, Floats]] = rule_moments

    def __post_init__(self) -> None:
        for field in ("state", "options"):
            object.__setattr__(self, field, MappingProxyType(dict(getattr(self, field))))

    @property
    def varies(self) -> bool:
        """Whether the coefficients change from step to step."""
        return self.uses_t or any(map(callable, self.options.values()))

    @property
    def penalty(self) -> float:
        """The weight decay that is added to the gradient, and so is part of the objective."""
        return float(self.coefficients(1)[WEIGHT_DECAY])

    @property
    def bindings(self) -> dict[str, Any]:
        """What a back end must bind to compile code that calls `element.advance`."""
        return {
            "rule_update": self.update,
            "rule_moments": self.moments,
            **STATE_ACCESS[len(self.state)],
        }

    def coefficients(self, t: int, dtype: Any = np.float64) -> NDArray[Any]:
        """Return the vector for `element.unpack` at step `t`, which counts from 1."""
        now = {name: value(t) if callable(value) else value for name, value in self.options.items()}
        lr, weight_decay, *own = self.derive(now, t)
        sign = -1.0 if now["maximize"] else 1.0
        values = [lr, sign, weight_decay, np.finfo(dtype).tiny, *own]
        return np.array(values + [0.0] * (VECTOR_SIZE - len(values)), dtype)

    def initial_state(self, size: int, dtype: Any = np.float64) -> NDArray[Any]:
        """Return the state of `size` elements before any step, one row for each name."""
        return np.array(list(self.state.values()), dtype)[:, None].repeat(size, axis=1)
