"""Schedules for `lr` and `rho`: functions of the step number t, which counts from 1.

With `InverseSqrt` and `OneMinusInverse`, RMSProp's expected squared gradient norm falls as
O(log t / sqrt t) on smooth non-convex problems (Zou et al., CVPR 2019).
"""

import math
from dataclasses import dataclass

from fastada.rules.options import NON_NEGATIVE, Domain

_ABOVE_ZERO_UP_TO_ONE = Domain("in (0, 1]", math.nextafter(0.0, 1.0), 1.0)
_AT_LEAST_ONE = Domain("at least 1", 1.0, 2.0**63)


@dataclass(frozen=True)
class InverseSqrt:
    """The schedule ``lr / sqrt(t)``.

    Parameters
    ----------
    lr : float
        The value at the first step.

    Examples
    --------
    >>> InverseSqrt(0.1)(4)
    0.05
    """

    lr: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "lr", NON_NEGATIVE.number("lr", self.lr))

    def __call__(self, t: int) -> float:
        return self.lr / math.sqrt(t)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave, from `lr` down to `final` (Loshchilov and Hutter, 2017).

    Step t has ``final + (lr - final) * (1 + cos(pi * (t - 1) / steps)) / 2``, as under torch's
    ``CosineAnnealingLR``. After `steps` steps it stays at `final`, where torch's rises again.

    Parameters
    ----------
    lr : float
        The value at the first step.
    steps : int
        How many steps the fall takes.
    final : float
        The value after them.

    Examples
    --------
    >>> [round(Cosine(0.1, 2)(t), 3) for t in (1, 2, 3, 4)]
    [0.1, 0.05, 0.0, 0.0]
    """

    lr: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        steps = _AT_LEAST_ONE.number("steps", self.steps)
        if not steps.is_integer():
            raise ValueError(f"steps must be a whole number, got {self.steps!r}")
        object.__setattr__(self, "lr", NON_NEGATIVE.number("lr", self.lr))
        object.__setattr__(self, "steps", int(steps))
        object.__setattr__(self, "final", NON_NEGATIVE.number("final", self.final))

    def __call__(self, t: int) -> float:
        share = (1 + math.cos(math.pi * min((t - 1) / self.steps, 1))) / 2
        return self.final + (self.lr - self.final) * share


@dataclass(frozen=True)
class OneMinusInverse:
    """The schedule ``1 - b0 / t``, for `rho`.

    Parameters
    ----------
    b0 : float
        In (0, 1]. At 1, every gradient so far has the same weight.

    Examples
    --------
    >>> OneMinusInverse(1.0)(4)
    0.75
    """

    b0: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "b0", _ABOVE_ZERO_UP_TO_ONE.number("b0", self.b0))

    def __call__(self, t: int) -> float:
        return 1 - self.b0 / t


# The schedules that a checkpoint can rebuild from their fields.
SCHEDULES = {schedule.__name__: schedule for schedule in (Cosine, InverseSqrt, OneMinusInverse)}
