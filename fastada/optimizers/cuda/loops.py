"""The kernels of an optimizer's step."""

import numpy as np

from fastada.backends.cuda.kernels import THREADS
from fastada.backends.cuda.package import cuda
from fastada.inputs.arrays import Array
from fastada.rules.element import Coefficients, advance, unpack

# The columns of a table that has a row for each array. X is an address; the rest count reals.
X, SIZE, STATES, BOX, BOX_STEP, FIRST_TILE, NUMBER = COLUMNS = range(7)

# A block updates one tile of one array. Each thread has this many loads under way at once.
DEPTH = 4
TILE = DEPTH * THREADS

# A skipped element is reported as one word: its array's number, then its position, plus one.
POSITION_BITS = 40

# Bound when compiling.
REAL, LOG_ITEMSIZE, STATE_COUNT, STATE_SHAPE, ELEMENTWISE = np.float32, 2, 1, (1, DEPTH), False


def update_tiles(
    memory: Array,
    origin: int,
    table: Array,
    owners: Array,
    states: Array,
    boxes: Array,
    enabled: Array,
    gradients: Array,
    vector: Array,
    rates: Array,
    report: Array,
) -> None:
    """Update this block's tile. `memory` points to the address `origin`, and reaches all others.

    `vector` holds the rule's coefficients at a learning rate of 1, and `rates` each array's own.
    """
    if not enabled[0]:
        return
    j = owners[cuda.blockIdx.x]
    number, size, state_at, box_at = (
        table[j, NUMBER],
        table[j, SIZE],
        table[j, STATES],
        table[j, BOX],
    )
    x_at, g_at = (
        (table[j, X] - origin) >> LOG_ITEMSIZE,
        (gradients[number] - origin) >> LOG_ITEMSIZE,
    )
    first = (cuda.blockIdx.x - table[j, FIRST_TILE]) * TILE + cuda.threadIdx.x
    lr, sign, weight_decay, tiny, c = unpack(vector)
    coefficients = lr * rates[j], sign, weight_decay, tiny, c
    lower, upper = boxes[0, box_at], boxes[1, box_at]

    # All loads come first: the compiler cannot move one above a store that might overlap it.
    x, g = cuda.local.array(DEPTH, REAL), cuda.local.array(DEPTH, REAL)
    state = cuda.local.array(STATE_SHAPE, REAL)
    for k in range(DEPTH):
        i = min(first + k * THREADS, size - 1)
        x[k], g[k] = memory[x_at + i], memory[g_at + i]
        for row in range(STATE_COUNT):
            state[row, k] = states[row, state_at + i]

    # Written out, as a loop this long is not unrolled, which would keep its arrays in memory.
    loaded, places = (x, g, state), (first, size, x_at, state_at, box_at, table[j, BOX_STEP])
    skipped = _update(0, loaded, places, memory, states, boxes, coefficients, lower, upper, -1)
    skipped = _update(1, loaded, places, memory, states, boxes, coefficients, lower, upper, skipped)
    skipped = _update(2, loaded, places, memory, states, boxes, coefficients, lower, upper, skipped)
    skipped = _update(3, loaded, places, memory, states, boxes, coefficients, lower, upper, skipped)
    if skipped >= 0:
        report[0] = (number << POSITION_BITS) + skipped + 1


def _update(
    k: int,
    loaded: tuple[Array, Array, Array],
    places: tuple[int, ...],
    memory: Array,
    states: Array,
    boxes: Array,
    coefficients: Coefficients,
    lower: float,
    upper: float,
    skipped: int,
) -> int:
    """Step and store the thread's element `k`. Return its position if skipped, else `skipped`."""
    (x, g, state), (first, size, x_at, state_at, box_at, box_step) = loaded, places
    i = first + k * THREADS
    if i >= size:
        return skipped
    if ELEMENTWISE:
        lower, upper = boxes[0, box_at + box_step * i], boxes[1, box_at + box_step * i]
    memory[x_at + i], finite = advance(x[k], g[k], state, k, coefficients, lower, upper)
    for row in range(STATE_COUNT):
        states[row, state_at + i] = state[row, k]
    return skipped if finite else i


def write_words(target: Array, start: int, count: int, words: tuple[int, ...]) -> None:
    """Store the first `count` of a tuple. As arguments, they need no copy from the host."""
    for k in range(cuda.threadIdx.x, count, cuda.blockDim.x):
        target[start + k] = words[k]
