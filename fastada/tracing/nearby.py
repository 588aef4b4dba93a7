"""Points beside a given one, in a fixed direction that favours no variable."""

from functools import lru_cache

import numpy as np

from fastada.inputs.bounds import Box
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.record.ties import GOLDEN

#: The relative step off a special case: as far as a difference would look.
BESIDE = 1.5e-8


def step_from(x: Floats, length: float) -> Floats:
    """Return a step whose elements are about `length` times those of `x`, or of 1 for zeros."""
    return _direction(x.size, length) * (x if np.count_nonzero(x) == x.size else x + (x == 0))


def point_beside(x: Floats, length: float, bounds: Box | None) -> Floats:
    step = step_from(x, length)
    return inside(x, step, bounds) if bounds else x + step


def inside(x: Floats, step: Floats, bounds: Box) -> Floats:
    """Take the step, but the other way for each variable that it would take past a bound."""
    point = x + step
    back = np.maximum(np.minimum(x - step, bounds[1]), bounds[0])
    return np.where((point >= bounds[0]) & (point <= bounds[1]), point, back)


@lru_cache(maxsize=16)
def _direction(size: int, length: float) -> Floats:
    """Return elements from 0.5 to 1.5 times `length` in size, no two alike, of mixed signs."""
    shares = np.arange(1, size + 1) * GOLDEN % 1
    return (0.5 + shares) * np.where(shares * 7 % 1 < 0.5, length, -length)
