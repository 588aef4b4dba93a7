"""Step off ties, where kinks that cancel would each take a side of their own.

``maximum(0, z) + log1p(exp(-abs(z)))`` is smooth, but at zero its two kinks must be taken on the
same side. Ties come from special values: round numbers, repeats and bounds. So at such a point the
gradient is taken a few roundings away, where the choice is made for them.
"""

import numpy as np

from fastada.tracing.elementwise.interpreter import Floats

_RELATIVE, _FROM_ZERO = 1e-13, 1e-30
GOLDEN = (5**0.5 - 1) / 2


def nudge(x: Floats, lower: Floats, upper: Floats, out: Floats) -> int:
    """Copy `x` with its special values moved, inside the bounds. Return how many were."""
    count = 0
    for i in range(len(x)):
        value = out[i] = x[i]
        is_special = np.float32(value) == value or (i > 0 and value == x[i - 1])
        if (is_special or value == lower[i] or value == upper[i]) and lower[i] < upper[i]:
            step = (0.5 + (i + 1) * GOLDEN % 1) * (_RELATIVE * abs(value) if value else _FROM_ZERO)
            out[i] = value + step if value + step <= upper[i] else value - step
            count += 1
    return count
