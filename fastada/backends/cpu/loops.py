"""The compiled loops of an optimizer's step."""

import math
from typing import Any

from fastada.backends.cpu.intrinsics import array_at, stack_bytes
from fastada.backends.linking import marked
from fastada.rules.element import VECTOR_SIZE, Coefficients, advance, unpack

# The columns of a table that has a row for each array: four addresses, and sizes in reals.
X, GRADIENT, STATES, BOX, SIZE, STATE_STRIDE = COLUMNS = range(6)

# An array has no bounds, one pair for all its elements, or a pair for each.
UNBOUNDED, UNIFORM, ELEMENTWISE = range(3)

# Bound when compiling: one of those three, and the number of states that the rule keeps.
BOUNDS = UNIFORM
STATE_COUNT = 1

BLOCK = 16384


def sweep_array(
    x: Any, g: Any, states: Any, coefficients: Coefficients, lower: Any, upper: Any
) -> int:
    """Update the 1-D array `x`. Return the index of the first element skipped, or its size."""
    lr, sign, weight_decay, tiny, c = coefficients
    if sign > 0 and not weight_decay:  # The usual case gets a loop with these compiled away.
        usual = lr, x.dtype.type(1), x.dtype.type(0), tiny, c
        return _sweep_blocks(x, g, states, usual, lower, upper)
    return _sweep_blocks(x, g, states, coefficients, lower, upper)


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
    if sweep_array(x, g, states, unpack(vector), (real(lower),), (real(upper),)) < len(x):
        raise FloatingPointError(
            "a gradient is not finite, or its update overflows. "
            "Every such element kept its value and state; the others were updated."
        )


def sweep_table(table: Any, lr_scales: Any, vector: Any, size: int, start: int, stop: int) -> int:
    """Update elements `start` to `stop` of the table's arrays, numbered end to end.

    Return the number of the first element skipped, or else `size`, the count of them all.
    """
    lr, sign, weight_decay, tiny, c = unpack(vector)
    first_skipped = size
    offset = 0
    for j in range(len(table)):
        low, high = max(start - offset, 0), min(stop - offset, table[j, SIZE])
        if low < high:
            coefficients = lr * lr_scales[j], sign, weight_decay, tiny, c
            skipped = low + _sweep_row(table, j, low, high - low, coefficients, vector)
            if skipped < high:
                first_skipped = min(first_skipped, offset + skipped)
        offset += table[j, SIZE]
    return first_skipped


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


def _sweep_row(
    table: Any, j: int, start: int, size: int, coefficients: Coefficients, like: Any
) -> int:
    skip = start * like.itemsize
    x = array_at(table[j, X] + skip, (size,), like)
    g = array_at(table[j, GRADIENT] + skip, (size,), like)
    # Indexing uses only the distance between rows, not their number.
    states = array_at(table[j, STATES] + skip, (1, table[j, STATE_STRIDE]), like)
    box_skip, box_width = (skip, table[j, SIZE]) if BOUNDS == ELEMENTWISE else (0, 1)
    lower = array_at(table[j, BOX] + box_skip, (size,), like)
    upper = array_at(table[j, BOX] + box_skip + box_width * like.itemsize, (size,), like)
    return sweep_array(x, g, states, coefficients, lower, upper)


@marked(inline=True)
def _sweep_blocks(
    x: Any, g: Any, states: Any, coefficients: Coefficients, lower: Any, upper: Any
) -> int:
    # Tracking the skipped index in the inner loop would cost a fifth; noting a byte costs little.
    stepped = stack_bytes(BLOCK)
    first_skipped = len(x)
    for start in range(0, len(x), BLOCK):
        all_stepped = True
        for k in range(min(BLOCK, len(x) - start)):
            i = max(start, 0) + k  # Shows LLVM that the index never counts from the end.
            low, high = _bounds_at(i, lower, upper, x)
            x[i], finite = advance(x[i], g[i], states, i, coefficients, low, high)
            stepped[k] = finite
            all_stepped &= finite
        if not all_stepped:
            first_skipped = min(first_skipped, start + _first_zero(stepped))
    return first_skipped


@marked(inline=True)
def _bounds_at(i: int, lower: Any, upper: Any, like: Any) -> tuple[float, float]:
    if BOUNDS == UNBOUNDED:  # Constants, so that the clipping compiles away.
        return like.dtype.type(-math.inf), like.dtype.type(math.inf)
    at = i if BOUNDS == ELEMENTWISE else 0
    return lower[at], upper[at]


def _first_zero(flags: Any) -> int:
    k = 0
    while flags[k]:
        k += 1
    return k
