"""Checks on the options that configure a rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Schedule = Callable[[int], float]


class AnySign(float):
    """A number that an option takes even if it is negative."""


@dataclass(frozen=True)
class Domain:
    """The numbers that an option may take."""

    wording: str
    low: float
    high: float

    def number(self, name: str, value: Any) -> float:
        """Return `value` as a float, or raise an error that names the option."""
        low = -_LARGEST if type(value) is AnySign else self.low
        value = float(value) if isinstance(value, float) else _as_float(name, value)
        if not low <= value <= self.high:
            raise ValueError(f"{name} must be {self.wording}, got {value!r}")
        return value

    def number_or_schedule(self, name: str, value: Any) -> float | Schedule:
        """Like `number`, but also accept a schedule, whose every value is then checked."""
        if not callable(value):
            return self.number(name, value)
        return CheckedSchedule(name, self, value)


@dataclass(frozen=True)
class CheckedSchedule:
    """A schedule that raises when it leaves its option's domain."""

    name: str
    domain: Domain
    schedule: Schedule

    def __call__(self, t: int) -> float:
        value, domain = self.schedule(t), self.domain
        if isinstance(value, float) and domain.low <= value <= domain.high:
            return float(value)
        return domain.number(f"{self.name} at step {t}", value)


_LARGEST = math.nextafter(math.inf, 0.0)
POSITIVE = Domain("positive and finite", math.nextafter(0.0, 1.0), _LARGEST)
NON_NEGATIVE = Domain("non-negative and finite", 0.0, _LARGEST)
UP_TO_ONE = Domain("in [0, 1]", 0.0, 1.0)
BELOW_ONE = Domain("in [0, 1)", 0.0, math.nextafter(1.0, 0.0))


def as_given(option: Any) -> Any:
    """Return an option without the check that wraps a schedule."""
    return option.schedule if isinstance(option, CheckedSchedule) else option


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool, refusing what is merely truthy, such as "False"."""
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, allowed: tuple[str, ...]) -> str:
    """Return `value` if it is one of `allowed`."""
    if value not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, got {value!r}")
    return str(value)


def shared_options(lr: Any, weight_decay: Any, maximize: Any) -> dict[str, Any]:
    """Check the options that every rule takes."""
    return {
        "lr": NON_NEGATIVE.number_or_schedule("lr", lr),
        "weight_decay": NON_NEGATIVE.number("weight_decay", weight_decay),
        "maximize": flag("maximize", maximize),
    }


def split_eps(eps: float, eps_in_sqrt: bool) -> tuple[float, float]:
    """Return the parts of `eps` that go inside and outside the square root."""
    return (eps, 0.0) if eps_in_sqrt else (0.0, eps)


def _as_float(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a real number, got {value!r}")
    return float(array)
