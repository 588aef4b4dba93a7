"""The compiled loops of an optimizer's step."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.linking import marked
from fastada.backends.python.intrinsics import (
    any_nan,
    array_at,
    blend,
    in_lanes,
    lane_count,
    stack_bytes,
    viewed_like,
)
from fastada.inputs.arrays import Array
from fastada.rules import Rule
from fastada.rules.element import (
    VECTOR_SIZE,
    Coefficients,
    advance,
    clip,
    propose,
    read_state,
    unpack,
    write_state,
)

# The columns of a table that has a row for each array: four addresses, two sizes in reals, and
# one in bytes, which tells the gradient's precision.
X, GRADIENT, STATES, BOX, SIZE, STATE_STRIDE, GRADIENT_BYTES = COLUMNS = range(7)

Table = NDArray[np.int64]
#: A bound for each element, or one for all.
Side = Array | tuple[float]

# An array has no bounds, one pair for all its elements, or a pair for each.
UNBOUNDED, UNIFORM, ELEMENTWISE = range(3)

# Bound when compiling: one of those three, the number of states that the rule keeps, and the
# precision that the parameters do not have.
BOUNDS = UNIFORM
STATE_COUNT = 1
OTHER_REAL = np.float64

CONVERTED_BYTES = 4096


def bindings(rule: Rule, bounds: int) -> dict[str, Any]:
    """Return what `kernel` must bind to compile these loops for a rule and a kind of bounds."""
    own = {"BOUNDS": bounds, "bounds_at": _BOUND_READERS[bounds], "select": blend}
    return own | rule.bindings


def update_array(
    x: Array, g: Array, states: Array, coefficients: Coefficients, lower: Side, upper: Side
) -> int:
    """Update the 1-D array `x`. Return the index of the first element skipped, or its size."""
    lr, sign, weight_decay, _, c = coefficients
    tiny = np.finfo(x.dtype).tiny  # As a constant, it turns blends into cheaper masks.
    if sign > 0 and not weight_decay:  # The usual case gets a loop with these compiled away.
        usual = lr, x.dtype.type(1), x.dtype.type(0), tiny, c
        return _update(x, g, states, usual, lower, upper)
    return _update(x, g, states, (lr, sign, weight_decay, tiny, c), lower, upper)


def step_array(
    x: Array,
    g: Array,
    states: Array,
    vector: Array,
    lower: float = -math.inf,
    upper: float = math.inf,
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
    if update_array(x, g, states, unpack(vector), (real(lower),), (real(upper),)) < len(x):
        raise FloatingPointError(
            "a gradient is not finite, or its update overflows. "
            "Every such element kept its value and state; the others were updated."
        )


def update_table(
    table: Table, lr_scales: Array, vector: Array, size: int, start: int, stop: int
) -> int:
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
            skipped = _update_row(table, j, low, high, coefficients, vector)
            if skipped < high:
                first_skipped = min(first_skipped, offset + skipped)
        offset += table[j, SIZE]
    return first_skipped


def enter_gradient(row: Table, g: Array, edges: Table) -> bool:
    """Write where `g` lies in a table's row. Return whether the pass can read it there."""
    row[GRADIENT], row[GRADIENT_BYTES] = g.ctypes.data, g.size * g.itemsize
    return _can_read(row[GRADIENT], row[GRADIENT_BYTES], row[SIZE], edges)


def can_read_all(table: Table, edges: Table) -> bool:
    """Whether the pass can read every gradient where the table says that it lies."""
    readable = True
    for j in range(len(table)):
        readable &= _can_read(table[j, GRADIENT], table[j, GRADIENT_BYTES], table[j, SIZE], edges)
    return readable


def _can_read(start: int, length: int, reals: int, edges: Table) -> bool:
    """Whether these bytes are aligned, and clear of the parameters, which the pass changes.

    `edges` holds the first and the past-the-end address of each parameter, ascending.
    """
    low, high = 0, len(edges)
    while low < high:  # Bisection: np.searchsorted takes far longer to compile.
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= start else (low, middle)
    clear = low % 2 == 0 and (low == len(edges) or start + length <= edges[low])
    return reals == 0 or (clear and start != 0 and start % (length // reals) == 0)


def _update_row(
    table: Table, j: int, start: int, stop: int, coefficients: Coefficients, like: Array
) -> int:
    """Update a range of one array. Return the first index skipped, or else `stop`."""
    if table[j, GRADIENT_BYTES] == table[j, SIZE] * like.itemsize:
        g = array_at(table[j, GRADIENT] + start * like.itemsize, (stop - start,), like)
        return start + _update_run(table, j, start, g, coefficients)
    given = array_at(table[j, GRADIENT], (stop,), OTHER_REAL)
    converted, width = stack_bytes(CONVERTED_BYTES), CONVERTED_BYTES // like.itemsize
    first_skipped = stop
    for at in range(start, stop, width):
        g = array_at(converted, (min(width, stop - at),), like)
        for k in range(len(g)):
            g[k] = given[max(at, 0) + k]
        skipped = _update_run(table, j, at, g, coefficients)
        if skipped < len(g):
            first_skipped = min(first_skipped, at + skipped)
    return first_skipped


def _update_run(table: Table, j: int, start: int, g: Array, coefficients: Coefficients) -> int:
    size, skip = len(g), start * g.itemsize
    x = array_at(table[j, X] + skip, (size,), g)
    # No rule has more rows, and each touches only its own.
    states = array_at(table[j, STATES] + skip, (3, table[j, STATE_STRIDE]), g)
    box_skip, box_width = (skip, table[j, SIZE]) if BOUNDS == ELEMENTWISE else (0, 1)
    lower = array_at(table[j, BOX] + box_skip, (size,), g)
    upper = array_at(table[j, BOX] + box_skip + box_width * g.itemsize, (size,), g)
    return update_array(x, g, states, coefficients, lower, upper)


@marked(inline=True)
def _update(
    x: Array, g: Array, states: Array, coefficients: Coefficients, lower: Side, upper: Side
) -> int:
    """Take a vector of elements at a time, until the end or a lane that is not finite."""
    xs = in_lanes(x, (g, states))
    gs, rows, width = viewed_like(g, xs), viewed_like(states, xs), lane_count(xs)
    tiny, first_skipped, start = coefficients[3], len(x), 0
    while start < len(x):
        while start + width <= len(x):
            old = xs[start]
            step, new, check = propose(old, gs[start], read_state(rows, start), coefficients)
            # A branch is predicted. With a blend, every store would wait for the root.
            if any_nan(check):
                break
            low, high = bounds_at(start, lower, upper, xs, tiny)
            write_state(rows, start, new, True, tiny)
            xs[start] = clip(old - step, low, high)
            start += width
        for i in range(start, min(start + width, len(x))):
            least, most = bounds_at(i, lower, upper, x, tiny)
            x[i], finite = advance(x[i], g[i], states, i, coefficients, least, most)
            if not finite:
                first_skipped = min(first_skipped, i)
        start += width
    return first_skipped


def bounds_at(i: int, lower: Side, upper: Side, x: Array, real: float) -> tuple[float, float]:
    """Stand in for the reader in `_BOUND_READERS` that fits the array."""
    raise NotImplementedError("compile with loops.bindings")


@marked(inline=True)
def _no_bounds(i: int, lower: Side, upper: Side, x: Array, real: float) -> tuple[float, float]:
    return type(real)(-math.inf), type(real)(math.inf)  # Constants: the clipping compiles away.


@marked(inline=True)
def _shared_bounds(i: int, lower: Side, upper: Side, x: Array, real: float) -> tuple[float, float]:
    return lower[0], upper[0]


@marked(inline=True)
def _own_bounds(i: int, lower: Array, upper: Array, x: Array, real: float) -> tuple[float, float]:
    return viewed_like(lower, x)[i], viewed_like(upper, x)[i]


_BOUND_READERS = {UNBOUNDED: _no_bounds, UNIFORM: _shared_bounds, ELEMENTWISE: _own_bounds}
