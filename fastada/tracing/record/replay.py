"""Replay a record, forward for its values and in reverse for its gradient.

These kernels are the same for every record, so a new objective waits for no compiler. The reverse
pass clears each adjoint that it uses, which leaves the array ready for the next.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.backends.entries import VECTOR, Array, Entry, entry
from fastada.backends.linking import marked
from fastada.backends.python.intrinsics import array_at, call_at
from fastada.backends.tiers import is_plain, tiered
from fastada.tracing.elementwise.interpreter import Floats, copy, interpreter
from fastada.tracing.elementwise.source import scalar_source
from fastada.tracing.elementwise.store import load
from fastada.tracing.record.fourier import by_numpy, fourier
from fastada.tracing.record.loops import (
    NUMPY_FORMS,
    Strided,
    Words,
    add_product,
    clear,
    gather,
    links,
    scatter,
    total,
    unsigned,
)
from fastada.tracing.record.steps import (
    BRANCH,
    CALL,
    FINITE,
    FOURIER,
    HEADER,
    LARGEST,
    LITERALS,
    ONCE,
    OUTPUTS,
    PRODUCT,
    REGION,
    REGISTERS,
    ROWS,
    RUNNING_SUM,
    SAME,
    SCATTER,
    SEARCH,
    SKIP,
    SUMMED,
    TAKE,
    THREADED,
    UNIFORMS,
    VARYING_WORDS,
    WALK_WORDS,
    WHOLE,
    WORDS,
)
from fastada.tracing.record.ties import nudge

#: The steps; the details; the address and length of each of the user's arrays; the values; their
#: adjoints; scratch space; the interpreter, its rare operations, and the length of a block.
Frame = tuple[Words, Words, NDArray[np.int64], Floats, Floats, Floats, int, int, int]
FRAME = Array(np.int32, 2), Array(np.int32, 1), Array(np.int64, 2), *[VECTOR] * 3, int, int, int
# A word as a full integer. With one type for all, each function is compiled once.
wide: Callable[[Any], int] = np.intp  # type: ignore[assignment]


class Kernels(NamedTuple):
    forward: Entry
    reverse: Entry
    part: Entry
    nudge: Entry
    #: The address of the elementwise interpreter.
    interpreter: int


@tiered
def replayer() -> Kernels:
    scalar = load(scalar_source())
    bindings = {"compute": scalar.compute, "pull_back": scalar.pull_back}
    bindings |= plain_forms()
    return Kernels(
        entry(forward, (FRAME, int), **bindings),
        entry(reverse, (FRAME, int), **bindings),
        entry(run_region, (FRAME, int, int, int), **bindings),
        entry(nudge, (VECTOR,) * 4),
        interpreter().address,
    )


def plain_forms() -> dict[str, Any]:
    return NUMPY_FORMS | {"fourier": by_numpy} if is_plain() else {}


def compute(code: int, a: float, b: float, c: float) -> float:
    """Stand in for code that is generated from the table of operations."""
    raise NotImplementedError("compile with a binding")


def pull_back(code: int, g: float, v: float, a: float, b: float, c: float) -> tuple[float, ...]:
    """Stand in for the same table's rules: each operand's share of the adjoint `g`."""
    raise NotImplementedError("compile with a binding")


def forward(frame: Frame, first: int) -> int:
    """Run from step `first`. Stop at the end, at a guard that fails, or at work for the caller."""
    steps, values = frame[0], frame[3]
    for at in range(first, len(steps)):
        kind, out, a, b, c = read_step(steps, at)
        if kind >= 0:
            operands = values[unsigned(a)], values[unsigned(b)], values[unsigned(c)]
            values[unsigned(out)] = compute(kind, operands[0], operands[1], operands[2])
        elif kind == BRANCH:
            if (values[out] != 0.0) != (a != 0):
                return at
        elif kind == FINITE:
            if not math.isfinite(values[out]):
                return at
        elif kind == REGION:
            run_region(frame, at, wide(0), b)
        elif kind != SKIP and not _forward_step(frame, kind, out, a, b, c):
            return at
    return len(steps)


def reverse(frame: Frame, last: int) -> int:
    """Run back from step `last`. Stop at a call, or before the start."""
    steps, values, adjoints = frame[0], frame[3], frame[4]
    for at in range(last, -1, -1):
        kind, out, a, b, c = read_step(steps, at)
        if kind >= 0:
            g = adjoints[unsigned(out)]
            if g != 0.0:
                adjoints[unsigned(out)] = 0.0
                i, j, k = unsigned(a), unsigned(b), unsigned(c)
                shares = pull_back(kind, g, values[unsigned(out)], values[i], values[j], values[k])
                adjoints[i] += shares[0]
                adjoints[j] += shares[1]
                adjoints[k] += shares[2]
        elif kind == CALL:
            return at
        elif kind >= THREADED:
            _reverse_region(frame, out, a, b, c)
        elif kind > CALL:
            _reverse_step(frame, kind, out, a, b, c)
    return -1


@marked(inline=True)
def read_step(steps: Words, at: int) -> tuple[int, int, int, int, int]:
    row = steps[at]
    return wide(row[0]), wide(row[1]), wide(row[2]), wide(row[3]), wide(row[4])


@marked(inline=True)
def walks_of(details: Words, at: int) -> int:
    lengths = 2 * details[at + OUTPUTS] + 2 * details[at + LITERALS] + details[at + WORDS]
    return at + HEADER + wide(lengths)


def run_region(frame: Frame, step: int, first: int, last: int) -> int:
    """Compute the elements from `first` to `last`, with their slopes.

    Sums build up at the start of the scratch space. An empty range stores those that are there.
    """
    details, values, scratch = frame[1], frame[3], frame[5]
    _, out, at, size, slopes = read_step(frame[0], step)
    outputs, rows, uniforms = (
        wide(details[at]),
        wide(details[at + ROWS]),
        wide(details[at + UNIFORMS]),
    )
    walks, width = walks_of(details, at), min(frame[8], (size + 7) // 8 * 8)
    words, kept = walks - details[at + WORDS], at + HEADER + 1
    parameters, start = scratch[outputs:], (outputs + uniforms + 7) // 8 * 8
    x = array_at(scratch[start:].ctypes.data, (rows, width), scratch)
    shape = wide(details[at + REGISTERS]), width
    registers = array_at(scratch[start + rows * width :].ctypes.data, shape, scratch)
    literals = details[words - 2 * details[at + LITERALS] : words].view(np.float64)
    varying = wide(details[at + VARYING_WORDS])
    program = details[words:walks], varying, literals, frame[7], literals, registers
    for k in range(uniforms):
        parameters[k] = values[details[walks + WALK_WORDS * rows + k]]
    clear(outputs if first < last else 0, scratch)

    for begin in range(first, last, width):
        count = min(width, last - begin)
        for k in range(rows):
            walk = walks + WALK_WORDS * k
            gather(operand(frame, walk)[0], details, walk, begin, count, x[k])
        call_at(frame[6], (program, parameters, x, wide(0), count, begin == first, parameters))
        target = out
        for k in range(outputs):
            how = details[kept + 2 * k]
            if how == WHOLE:
                copy(count, registers[k], values[target + begin :])
            elif how == SUMMED:
                scratch[k] += total(registers[k], count)
            else:
                values[target] = registers[k, 0]
            target = slopes if k == 0 else target + (size if how == WHOLE else 1)

    target = out
    for k in range(outputs):
        how = details[kept + 2 * k]
        if how == SUMMED:
            values[target] = scratch[k]
        target = slopes if k == 0 else target + (size if how == WHOLE else 1)
    return 0


def _reverse_region(frame: Frame, out: int, at: int, size: int, slopes: int) -> None:
    details, values, adjoints, terms = frame[1], frame[3], frame[4], frame[5]
    walks, rows, whole = (
        walks_of(details, at),
        details[at + ROWS],
        details[at + HEADER + 1] == WHOLE,
    )
    for k in range(1, details[at + OUTPUTS]):
        which, how = details[at + HEADER + 2 * k], details[at + HEADER + 2 * k + 1]
        length, share = 1 if how == SUMMED else size, 0.0
        for begin in range(0, length, frame[8]):
            count = min(frame[8], length - begin)
            slope = values[slopes + (0 if how == ONCE else begin) :]
            links(
                slope, how != ONCE, adjoints[out + (begin if whole else 0) :], whole, count, terms
            )
            if which < rows:
                scatter(adjoints, details, walks + WALK_WORDS * which, begin, count, terms)
            else:
                share += total(terms, count)
        if which >= rows:
            adjoints[details[walks + WALK_WORDS * rows + which - rows]] += share
        slopes += size if how == WHOLE else 1
    clear(size if whole else 1, adjoints[out:])


def _forward_step(frame: Frame, kind: int, out: int, a: int, b: int, c: int) -> bool:
    """Return whether the replay can go on."""
    details, values = frame[1], frame[3]
    if kind == SCATTER:
        clear(c, values[out:])
        move(frame, operand(frame, a)[0], a, values, a + WALK_WORDS, b)
    elif kind == PRODUCT:
        m, k, n = wide(details[a]), wide(details[a + 1]), wide(details[a + 2])
        clear(m * n, values[out:])
        multiply(m, k, n, operand(frame, a + 3), operand(frame, a + 8), (values, out, n, 1))
    elif kind == TAKE:
        return _take(values[details[a] : details[a] + details[a + 1]], values[c:], b, values[out:])
    elif kind == SEARCH:
        table = values[details[a] : details[a] + details[a + 1]]
        _search(table, values[c:], b, details[a + 2] != 0, values[out:])
    elif kind == FOURIER:
        copy(2 * b, values[a:], values[out:])
        fourier(values[out:], b, values[c:], 1.0, frame[5])
    elif kind == RUNNING_SUM:
        for start in range(0, b * c, c):
            running = 0.0
            for i in range(start, start + c):
                running += values[unsigned(a + i)]
                values[unsigned(out + i)] = running
    elif kind == LARGEST:
        for i in range(b):
            place = _largest(values[a + i * c : a + i * c + c])
            values[out + i], values[out + b + i] = values[a + i * c + place], place
    elif kind == SAME:
        for i in range(b):
            found, expected = values[out + i], values[a + i]
            if found != expected and not (math.isnan(found) and math.isnan(expected)):
                return False
    return kind != CALL and kind != THREADED


def _reverse_step(frame: Frame, kind: int, out: int, a: int, b: int, c: int) -> None:
    details, values, adjoints, size = frame[1], frame[3], frame[4], b
    if kind == SCATTER:
        if details[a] < 0:
            move(frame, adjoints, a + WALK_WORDS, adjoints, a, b)
        size = c
    elif kind == PRODUCT:
        m, k, n = wide(details[a]), wide(details[a + 1]), wide(details[a + 2])
        left, right, g = operand(frame, a + 3), operand(frame, a + 8), (adjoints, out, n, 1)
        if details[a + 7]:
            multiply(m, n, k, g, _transposed(right), (adjoints, left[1], left[2], left[3]))
        if details[a + 12]:
            multiply(k, m, n, _transposed(left), g, (adjoints, right[1], right[2], right[3]))
        size = m * n
    elif kind == TAKE:
        for i in range(b if details[a + 2] else 0):
            adjoints[place_of(details, a, values[c + i])] += adjoints[out + i]
    elif kind == FOURIER:
        size = 2 * b
        fourier(adjoints[out:], b, values[c:], -1.0, frame[5])
        for i in range(size):
            adjoints[unsigned(a + i)] += adjoints[unsigned(out + i)]
    elif kind == RUNNING_SUM:
        size = b * c
        for start in range(0, size, c):
            running = 0.0
            for i in range(start + c - 1, start - 1, -1):
                running += adjoints[unsigned(out + i)]
                adjoints[unsigned(a + i)] += running
    elif kind == LARGEST:
        for i in range(b):
            adjoints[a + i * c + wide(values[out + b + i])] += adjoints[out + i]
    clear(size, adjoints[out:])


def move(frame: Frame, source: Floats, read: int, sums: Floats, write: int, size: int) -> None:
    for begin in range(0, size, frame[8]):
        count = min(frame[8], size - begin)
        gather(source, frame[1], read, begin, count, frame[5])
        scatter(sums, frame[1], write, begin, count, frame[5])


@marked(inline=True)
def operand(frame: Frame, at: int) -> Strided:
    """Return the array that a `Walk` or a `Matrix` is in, and its next three words."""
    words, data, array = frame[1][at:], frame[2], frame[3]
    if words[0] >= 0:
        array = array_at(data[words[0], 0], (data[words[0], 1],), array)
    return array, wide(words[1]), wide(words[2]), wide(words[3])


@marked(inline=True)
def _transposed(matrix: Strided) -> Strided:
    return matrix[0], matrix[1], matrix[3], matrix[2]


def multiply(m: int, k: int, n: int, left: Strided, right: Strided, result: Strided) -> None:
    # The transposed product is the same sum, and may be the one whose rows are contiguous.
    if m > n and left[2] == 1 and result[2] == 1:
        add_product(n, k, m, _transposed(right), _transposed(left), _transposed(result))
    else:
        add_product(m, k, n, left, right, result)


@marked(inline=True)
def place_of(details: Words, table: int, index: float) -> int:
    return wide(details[table]) + wide(index) + (wide(details[table + 1]) if index < 0 else 0)


def _take(table: Floats, indices: Floats, count: int, out: Floats) -> bool:
    """Return whether all the indices are in range. Apart, both loops vectorise."""
    length, are_valid = len(table), True
    for i in range(count):
        are_valid &= (indices[i] >= -length) & (indices[i] < length)
    for i in range(count if are_valid else 0):
        index = wide(indices[i])
        out[i] = table[unsigned(index + length if index < 0 else index)]
    return are_valid


def _search(table: Floats, wanted: Floats, count: int, right: bool, out: Floats) -> None:
    """Bisect. On a grid the answer is at or just after the last, so look there first."""
    low = 0
    for i in range(count):
        value, is_inside = wanted[i], 0 < low < len(table) - 1
        if is_inside and table[unsigned(low)] < value < table[unsigned(low + 1)]:
            low += 1
        elif not (is_inside and table[unsigned(low - 1)] < value < table[unsigned(low)]):
            low, high = 0, len(table)
            while low < high:
                middle = (low + high) >> 1
                entry = table[unsigned(middle)]
                if value < entry or (value == entry and not right):
                    high = middle
                else:
                    low = middle + 1
        out[i] = low


def _largest(row: Floats) -> int:
    place, best = 0, row[0]
    for i in range(len(row)):
        if math.isnan(row[i]):
            return i
        if row[i] > best:
            place, best = i, row[i]
    return place
