"""The description of a configured rule."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.rules.element import STATE_ACCESS, VECTOR_SIZE, WEIGHT_DECAY, Floats, rule_moments

Options = Mapping[str, Any]
Update = Callable[[float, float, Floats, Floats], tuple[float, Floats]]

_PADDING = (0.0,) * VECTOR_SIZE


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
    varies
        Whether the coefficients change from step to step: an option is a schedule, or
        `uses_t` says that `derive` depends on t.
    moments
        Gives the rule's rate to the "secant" control: see `element.rule_moments`.
    """

    def __init__(
        self,
        name: str,
        update: Update,
        state: dict[str, float],
        options: dict[str, Any],
        derive: Callable[[Options, int], Floats],
        uses_t: bool = False,
        moments: Callable[..., tuple[float, float, Floats]] = rule_moments,
    ) -> None:
        self.name, self.update, self.derive, self.moments = name, update, derive, moments
        self.state, self.options = MappingProxyType(state), MappingProxyType(options)
        self._options, self._sign = options, -1.0 if options["maximize"] else 1.0
        self._schedules = [item for item in options.items() if callable(item[1])]
        self.varies = uses_t or bool(self._schedules)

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
        return np.array(self.numbers(t, np.finfo(dtype).tiny), dtype)

    def numbers(self, t: int, tiny: float) -> Floats:
        """Return `coefficients` as a tuple. A small step may spend half of its time here."""
        now = self._options
        if self._schedules:
            now = now.copy()
            for name, schedule in self._schedules:
                now[name] = schedule(t)
        derived = self.derive(now, t)
        shared = derived[0], self._sign, derived[1], tiny
        return (shared + derived[2:] + _PADDING)[:VECTOR_SIZE]

    def initial_state(self, size: int, dtype: Any = np.float64) -> NDArray[Any]:
        """Return the state of `size` elements before any step, one row for each name."""
        return np.array(list(self.state.values()), dtype)[:, None].repeat(size, axis=1)
