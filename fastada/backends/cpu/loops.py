"""The compiled loops of an optimizer's step."""

import math
from typing import Any

from numpy import int32

from fastada.backends.cpu.pointers import array_at
from fastada.rules.element import VECTOR_SIZE, Coefficients, advance, unpack

# The columns of a table that has a row for each array: four addresses, and sizes in reals.
X, GRADIENT, STATES, BOX, SIZE, STATE_STRIDE = COLUMNS = range(6)

# Indices within a block fit in 32 bits. With 64, a vector would hold half as many float32s.
BLOCK = 2**30

# Bound when compiling: 1 if each element has its own bounds, 0 if an array's share one pair.
BOUNDS_STRIDE = 0
# Bound when compiling: the number of states that the rule keeps.
STATE_COUNT = 1


def sweep_array(
    x: Any, g: Any, states: Any, coefficients: Coefficients, lower: Any, upper: Any
) -> int:
    """Update the 1-D array `x`. Return the lowest skipped index modulo BLOCK, or else BLOCK."""
    first_skipped = int32(BLOCK)
    for i in range(len(x)):
        at = i * BOUNDS_STRIDE
        x[i], finite = advance(x[i], g[i], states, i, coefficients, lower[at], upper[at])
        first_skipped = min(first_skipped, int32(BLOCK) if finite else int32(i & (BLOCK - 1)))
    return int(first_skipped)


def step_array(
    x: Any, g: Any, states: Any, vector: Any, lower: float = -math.inf, upper: float = math.inf
) -> None:
    """Check the arguments and update the 1-D array `x`, for a user's compiled code to call."""
    if len(g) != len(x):
        raise ValueError("the gradient must have the length of x")
    if states.shape != (STATE_COUNT, len(x)):
        raise ValueError("the state must come from this rule's initial_state(x)")
    if len(vector) != VECTOR_SIZE:
        raise ValueError("the coefficients must come from this rule's coefficients(x)")
    if not lower <= upper:
        raise ValueError("the bounds must have lower <= upper, and no NaN")
    real = x.dtype.type
    if sweep_array(x, g, states, unpack(vector), (real(lower),), (real(upper),)) < BLOCK:
        raise FloatingPointError(
            "a gradient is not finite, or its update overflows. "
            "Every such element kept its value and state; the others were updated."
        )


def sweep_table(table: Any, lr_scales: Any, vector: Any, start: int, stop: int) -> int:
    """Update elements `start` to `stop` of the table's arrays, numbered end to end.

    Return the number of the first element skipped, or -1.
    """
    lr, sign, weight_decay, tiny, c = unpack(vector)
    first_skipped = -1
    offset = 0
    for j in range(len(table)):
        coefficients = lr * lr_scales[j], sign, weight_decay, tiny, c
        end = min(stop - offset, table[j, SIZE])
        for at in range(max(start - offset, 0), end, BLOCK):
            skipped = _sweep_row(table, j, at, min(end - at, BLOCK), coefficients, vector)
            if skipped < BLOCK and first_skipped < 0:
                first_skipped = offset + at + skipped
        offset += table[j, SIZE]
    return first_skipped


def _sweep_row(
    table: Any, j: int, start: int, size: int, coefficients: Coefficients, like: Any
) -> int:
    skip = start * like.itemsize
    x = array_at(table[j, X] + skip, (size,), like)
    g = array_at(table[j, GRADIENT] + skip, (size,), like)
    # Only the distance between rows is used in indexing, not their number.
    states = array_at(table[j, STATES] + skip, (1, table[j, STATE_STRIDE]), like)
    lower_at = table[j, BOX] + skip * BOUNDS_STRIDE
    upper_at = lower_at + (table[j, SIZE] if BOUNDS_STRIDE else 1) * like.itemsize
    lower, upper = array_at(lower_at, (size,), like), array_at(upper_at, (size,), like)
    return sweep_array(x, g, states, coefficients, lower, upper)


def enter_gradient(row: Any, g: Any, edges: Any) -> bool:
    """Write the address of `g` in a table's row. Return whether `g` overlaps a parameter.

    `edges` holds the first and the past-the-end address of each parameter, ascending.
    """
    row[GRADIENT] = g.ctypes.data
    start = row[GRADIENT]
    low, high = 0, len(edges)
    while low < high:  # Bisection: np.searchsorted takes far longer to compile.
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= start else (low, middle)
    return low % 2 == 1 or (low < len(edges) and edges[low] < start + g.size * g.itemsize)
