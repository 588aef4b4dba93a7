"""Carry a direction forward through a record that has just been replayed: J times a vector.

The tangents take the place of the adjoints. Each step overwrites its own, and those of constants
stay zero.
"""

from fastada.backends.entries import Entry, entry
from fastada.backends.tiers import tiered
from fastada.tracing.elementwise.interpreter import Floats, copy
from fastada.tracing.elementwise.scalar import chain
from fastada.tracing.elementwise.source import scalar_source
from fastada.tracing.elementwise.store import load
from fastada.tracing.record.fourier import fourier
from fastada.tracing.record.loops import (
    Strided,
    add_links,
    clear,
    gather,
    has_nonzero,
    total,
    unsigned,
)
from fastada.tracing.record.replay import (
    FRAME,
    Frame,
    move,
    multiply,
    operand,
    place_of,
    plain_forms,
    pull_back,
    read_step,
    walks_of,
    wide,
)
from fastada.tracing.record.steps import (
    CALL,
    FOURIER,
    HEADER,
    LARGEST,
    ONCE,
    OUTPUTS,
    PRODUCT,
    ROWS,
    RUNNING_SUM,
    SCATTER,
    SUMMED,
    TAKE,
    THREADED,
    WALK_WORDS,
    WHOLE,
)


@tiered
def pusher() -> Entry:
    return entry(push, (FRAME, int), pull_back=load(scalar_source()).pull_back, **plain_forms())


def push(frame: Frame, first: int) -> int:
    """Run from step `first`. Stop at the end, or at a call."""
    steps, values, tangents = frame[0], frame[3], frame[4]
    for at in range(first, len(steps)):
        kind, out, a, b, c = read_step(steps, at)
        if kind >= 0:
            i, j, k, tangent = unsigned(a), unsigned(b), unsigned(c), 0.0
            if tangents[i] != 0.0 or tangents[j] != 0.0 or tangents[k] != 0.0:
                slopes = pull_back(
                    kind, 1.0, values[unsigned(out)], values[i], values[j], values[k]
                )
                tangent = chain(slopes[0], tangents[i]) + chain(slopes[1], tangents[j])
                tangent += chain(slopes[2], tangents[k])
            tangents[unsigned(out)] = tangent
        elif kind == CALL:
            return at
        elif kind >= THREADED:
            _push_region(frame, out, a, b, c)
        elif kind > CALL:
            _push_step(frame, kind, out, a, b, c)
    return len(steps)


def _push_region(frame: Frame, out: int, at: int, size: int, slopes: int) -> None:
    details, values, tangents, block = frame[1], frame[3], frame[4], frame[8]
    walks, rows, whole = (
        walks_of(details, at),
        details[at + ROWS],
        details[at + HEADER + 1] == WHOLE,
    )
    given, terms = frame[5], frame[5][block:]
    clear(size if whole else 1, tangents[out:])
    for k in range(1, details[at + OUTPUTS]):
        which, how = details[at + HEADER + 2 * k], details[at + HEADER + 2 * k + 1]
        varies = which < rows
        given[0] = 1.0 if varies else tangents[details[walks + WALK_WORDS * rows + which - rows]]
        length = 0 if given[0] == 0.0 else 1 if how == SUMMED else size
        for begin in range(0, length, block):
            count, slope = min(block, length - begin), values[slopes + (how != ONCE) * begin :]
            if varies:
                gather(tangents, details, walks + WALK_WORDS * which, begin, count, given)
            clear(0 if whole else count, terms)
            add_links(
                slope,
                how != ONCE,
                given,
                varies,
                count,
                tangents[out + begin :] if whole else terms,
            )
            if not whole:
                tangents[out] += total(terms, count)
        slopes += size if how == WHOLE else 1


def _push_step(frame: Frame, kind: int, out: int, a: int, b: int, c: int) -> None:
    details, values, tangents = frame[1], frame[3], frame[4]
    if kind == SCATTER:
        clear(c, tangents[out:])
        move(frame, tangents, a, tangents, a + WALK_WORDS, b)
    elif kind == PRODUCT:
        m, k, n = wide(details[a]), wide(details[a + 1]), wide(details[a + 2])
        left, right, result = operand(frame, a + 3), operand(frame, a + 8), (tangents, out, n, 1)
        clear(m * n, tangents[out:])
        if details[a + 7] and _moves(tangents, left, m, k):
            multiply(m, k, n, (tangents, left[1], left[2], left[3]), right, result)
        if details[a + 12] and _moves(tangents, right, k, n):
            multiply(m, k, n, left, (tangents, right[1], right[2], right[3]), result)
    elif kind == TAKE:
        for i in range(b if details[a + 2] else 0):
            tangents[out + i] = tangents[place_of(details, a, values[c + i])]
    elif kind == FOURIER:
        copy(2 * b, tangents[a:], tangents[out:])
        if has_nonzero(tangents[a:], 2 * b):
            fourier(tangents[out:], b, values[c:], 1.0, frame[5])
    elif kind == RUNNING_SUM:
        copy(b * c, tangents[a:], tangents[out:])
        for start in range(out, out + b * c, c):
            for i in range(start + 1, start + c):
                tangents[unsigned(i)] += tangents[unsigned(i - 1)]
    elif kind == LARGEST:
        for i in range(b):
            tangents[out + i] = tangents[a + i * c + wide(values[out + b + i])]


def _moves(tangents: Floats, matrix: Strided, rows: int, columns: int) -> bool:
    """Whether any tangent in the span of a matrix is nonzero. Most directions miss most steps."""
    _, start, down, across = matrix
    low = start + min(down * (rows - 1), 0) + min(across * (columns - 1), 0)
    return has_nonzero(tangents[low:], abs(down) * (rows - 1) + abs(across) * (columns - 1) + 1)
