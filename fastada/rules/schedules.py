"""Schedules for `lr` and `rho`: functions of the step number t, which counts from 1.

With both, RMSProp's expected squared gradient norm falls as O(log t / sqrt t) on smooth
non-convex problems (Zou et al., CVPR 2019).
"""

import math
from dataclasses import dataclass

from fastada.rules.options import NON_NEGATIVE, Domain

_ABOVE_ZERO_UP_TO_ONE = Domain("in (0, 1]", math.nextafter(0.0, 1.0), 1.0)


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
SCHEDULES = {schedule.__name__: schedule for schedule in (InverseSqrt, OneMinusInverse)}
