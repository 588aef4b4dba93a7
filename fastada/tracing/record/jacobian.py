"""A record's results and their slopes by some of its variables, in one compiled call.

The whole program is packed into one array of words, which is never written, and one of numbers.
So a kernel can carry it as two arguments, and a thread needs only a copy of the numbers.
"""

import numpy as np
from numpy.typing import NDArray

from fastada.backends.python.intrinsics import array_at, call_at
from fastada.tracing.elementwise.interpreter import Floats, copy
from fastada.tracing.record.loops import Words
from fastada.tracing.record.program import Program
from fastada.tracing.record.pruning import prune
from fastada.tracing.record.steps import PRODUCT, SKIP
from fastada.tracing.record.tangents import pusher

_HEADER = 13
_LINE = 8  # Reals in a line of the cache.


def packed(program: Program, first: int, results: slice, free: NDArray[np.intp]) -> Words:
    """Describe a program that makes no calls. The words are valid for as long as its code lives.

    Its variables are at the address `first`, and `free` picks those to differentiate by.
    """
    steps, details, data, values, _, scratch, *machine = program.frame
    steps, details = steps[steps[:, 0] != SKIP], details.copy()
    if PRODUCT in steps[:, 0].tolist():
        prune(steps, details, len(values), results)
    sizes = len(steps), len(details), len(data), len(free), len(values), len(scratch)
    kernels = program.kernels.forward.address, pusher().address
    words = np.array([*sizes, *machine, *kernels, first, results.start, *free.tolist(), *data.flat])
    return np.concatenate([words.view(np.int32), steps.ravel(), details])


def new_memory(program: Program) -> Floats:
    """Return the values, with the constants in place; their tangents; and scratch space."""
    memory = np.zeros(2 * len(program.values) + len(program.frame[5]) + _LINE)
    memory[: len(program.values)] = program.values
    return memory


def fill_jacobian(halves: Words, memory: Floats, given: Floats, out: Floats) -> bool:
    """Write the results, then a row of slopes for each free variable, if the guards hold.

    `given` holds the variables, followed by any inputs.
    """
    words = halves[: 2 * _HEADER].view(np.int64)
    count, described, arrays, variables, size, room = (
        words[0], words[1], words[2], words[3], words[4], words[5],
    )  # fmt: skip
    forward, push, first, output = words[9], words[10], words[11], words[12]
    at = 2 * (_HEADER + variables + 2 * arrays)
    free = halves[2 * _HEADER : at].view(np.int64)
    data = array_at(free[variables:].ctypes.data, (arrays, 2), words)
    steps = array_at(halves[at:].ctypes.data, (count, 5), halves)
    details = halves[at + 5 * count : at + 5 * count + described]
    values, tangents, rest = memory[:size], memory[size : 2 * size], memory[2 * size :]
    skip = -np.int64(rest.ctypes.data) // 8 % _LINE
    scratch = rest[skip : skip + room]
    frame = steps, details, data, values, tangents, scratch, words[6], words[7], words[8]

    copy(len(given), given, values[first:])
    if call_at(forward, (frame, 0)) < count:
        return False
    points = len(out) // (variables + 1)
    copy(points, values[output:], out)
    for k in range(variables):
        tangents[first + free[k]] = 1.0
        call_at(push, (frame, 0))
        tangents[first + free[k]] = 0.0
        copy(points, tangents[output:], out[(k + 1) * points :])
    return True
