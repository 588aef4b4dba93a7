"""Drop the ends of products that nothing reads, as in ``np.convolve(a, b)[:n]``."""

import numpy as np

from fastada.tracing.record.loops import Words, addresses_of
from fastada.tracing.record.replay import walks_of
from fastada.tracing.record.steps import (
    BRANCH,
    FINITE,
    PRODUCT,
    REGION,
    ROWS,
    UNIFORMS,
    VALUES,
    WALK_WORDS,
)


def prune(steps: Words, details: Words, size: int, results: slice) -> None:
    """Work back from the results, in place, as far as a step whose reads are not followed here."""
    is_read = np.zeros(size, bool)
    is_read[results] = True
    for step in steps[::-1]:
        kind, out, a, b, c = step.tolist()
        if kind >= 0:
            is_read[a] = is_read[b] = is_read[c] = True
        elif kind in (BRANCH, FINITE):
            is_read[out] = True
        elif kind == REGION:
            first = walks_of(details, a)
            last = first + WALK_WORDS * details[a + ROWS]
            for walk in range(first, last, WALK_WORDS):
                if details[walk] < 0:
                    is_read[addresses_of(details, walk, 0, b)] = True
            is_read[details[last : last + details[a + UNIFORMS]]] = True
        elif kind == PRODUCT:
            m, k, n = details[a : a + 3].tolist()
            for at, rows, columns in (a + 3, m, k), (a + 8, k, n):
                source, offset, down, across = details[at : at + 4].tolist()
                corners = offset + np.add.outer([0, down * (rows - 1)], [0, across * (columns - 1)])
                is_read[corners.min() : corners.max() + 1] |= source == VALUES
            if (needed := is_read[out : out + m * n].nonzero()[0] // n).size:
                step[1], details[a] = out + needed[0] * n, needed[-1] + 1 - needed[0]
                details[a + 4] += needed[0] * details[a + 5]
        else:
            return
