"""The noise in a function's values, from their differences along a line.

The differences of a smooth function vanish as their order grows, and those of noise do not
(Moré and Wild, "Estimating computational noise", 2011). These are divided differences, so
that the points need not be evenly spaced: rounded values at even intervals can lie exactly on
a polynomial.
"""

import math

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float64]


def noise_level(positions: Samples, values: Samples, start: int, stop: int, order: int) -> float:
    """Estimate the standard deviation of the noise in ``values[start:stop]``.

    A polynomial of degree under `order` contributes nothing.
    """
    total = 0.0
    for first in range(start, stop - order):
        total += scaled_difference(positions, values, first, first + order + 1) ** 2
    return math.sqrt(total / (stop - order - start))


def scaled_difference(positions: Samples, values: Samples, start: int, stop: int) -> float:
    """Return a divided difference, scaled to have the variance of one value's noise."""
    total = squares = 0.0
    for i in range(start, stop):
        weight = 1.0
        for j in range(start, stop):
            weight /= 1.0 if j == i else positions[i] - positions[j]
        total += weight * (values[i] - values[start])
        squares += weight * weight
    return total / math.sqrt(squares)
