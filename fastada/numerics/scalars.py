"""Scalar helpers that keep their arguments' precision."""

import sys
from collections.abc import Callable

import numpy as np

from fastada.backends.linking import marked

EPS = sys.float_info.epsilon
#: Linking binds this to the working precision. A bare literal would widen float32.
real: Callable[[float], float] = np.float64


@marked(inline=True)
def clip(value: float, lower: float, upper: float) -> float:
    return lower if value < lower else upper if value > upper else value
