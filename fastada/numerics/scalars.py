"""Scalar helpers that keep their arguments' precision."""

import sys

from fastada.backends.linking import marked

EPS = sys.float_info.epsilon


@marked(inline=True)
def clip(value: float, lower: float, upper: float) -> float:
    return lower if value < lower else upper if value > upper else value
