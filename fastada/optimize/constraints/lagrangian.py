"""The augmented Lagrangian (Nocedal and Wright, 17.64).

    f - sum(multipliers * r) + sum(penalties * r**2) / 2

r is a row's distance from the point within its limits that makes this least. At a feasible x the
whole is at most f. So its value at a local minimum is a lower bound on f at all feasible points
near by, whatever the multipliers and the penalties.
"""

import numpy as np

from fastada.backends.linking import marked
from fastada.inputs.arrays import FloatArray

#: The rows of its table, which has a column for each function. `augment` fills the last two. The
#: objective has no limits, so its r is zero, and it alone has a share.
LOWER, UPPER, SHARES, MULTIPLIERS, PENALTIES, WEIGHTS, RESIDUALS = ROWS = range(7)


def new_table(
    lower: FloatArray,
    upper: FloatArray,
    multipliers: FloatArray,
    penalties: FloatArray,
    share: float = 1.0,
) -> FloatArray:
    """`share` multiplies the objective."""
    table = np.zeros((len(ROWS), len(lower)))
    table[LOWER], table[UPPER], table[SHARES, 0] = lower, upper, share
    table[MULTIPLIERS], table[PENALTIES] = multipliers, penalties
    return table


@marked(elementwise=True)
def augment(table: FloatArray, values: FloatArray) -> float:
    """Return the value. Note r, and the slope by each row, which is minus its new multiplier."""
    total = 0.0
    for k in range(table.shape[1]):
        share, multiplier, penalty = table[SHARES, k], table[MULTIPLIERS, k], table[PENALTIES, k]
        shifted = values[k] - multiplier / penalty
        nearest = np.minimum(np.maximum(shifted, table[LOWER, k]), table[UPPER, k])
        r = table[RESIDUALS, k] = values[k] - nearest
        table[WEIGHTS, k] = share + penalty * (shifted - nearest)
        total += share * values[k] + r * (0.5 * penalty * r - multiplier)
    return total
