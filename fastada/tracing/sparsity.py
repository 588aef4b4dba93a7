"""Which results of a record can depend on which variables, and a Jacobian from few directions.

The pattern comes from the steps, never from values, so it holds wherever the record does. Variables
that share no result take one colour, and one direction gives all their derivatives (Curtis, Powell
and Reid, 1974).
"""

from itertools import pairwise
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array, csr_array

from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.record import steps as kinds
from fastada.tracing.record.program import DIAGONAL, Call
from fastada.tracing.record.replay import walks_of
from fastada.tracing.record.steps import HEADER, LISTED, OUTPUTS, ROWS, WALK_WORDS, WHOLE, Walk
from fastada.tracing.recording import FIRST, Recording

Indices = NDArray[np.integer]
#: The share of the variables that one result may depend on. With more, colours save little.
_DENSEST = 0.25


class Colouring:
    """Groups for the rows of a pattern, which has a row for each variable."""

    def __init__(self, pattern: csr_array) -> None:
        self.pattern, self.colours = pattern, _colours(pattern)
        #: For each colour, 1 at its variables.
        self.directions = (self.colours == np.arange(self.colours.max() + 1)[:, None]).astype(float)
        firsts = np.repeat(self.colours * pattern.shape[1], np.diff(pattern.indptr))
        self._places = firsts + pattern.indices

    def expanded(self, changes: Floats) -> csr_array:
        """Return a row for each variable, given one for each colour."""
        pattern = self.pattern
        entries = changes.take(self._places), pattern.indices, pattern.indptr
        return csr_array(entries, shape=pattern.shape)


def _colours(pattern: csr_array) -> Indices:
    """Colour a narrow band in turns, which is the best there is, and anything else greedily."""
    conflicts, size = pattern @ pattern.T, pattern.shape[0]
    distances = np.arange(size).repeat(np.diff(conflicts.indptr)) - conflicts.indices
    width = distances.max(initial=0) + 1
    if width <= np.bincount(pattern.indices, minlength=1).max():
        return np.arange(size) % width
    others, colours = conflicts.indices.tolist(), [-1] * size
    for i, (start, stop) in enumerate(pairwise(conflicts.indptr.tolist())):
        taken, colour = {colours[k] for k in others[start:stop]}, 0
        while colour in taken:
            colour += 1
        colours[i] = colour
    return np.array(colours)


def find_pattern(recording: Recording) -> csr_array | None:
    """Return for each variable the results that it can reach, or None if that is not sparse."""
    graph, size, count = _Graph(recording).matrix(), recording.size, recording.count
    order = np.arange(size + 1, dtype=graph.indices.dtype)
    front = csr_array((np.ones(size, bool), FIRST + order[:-1], order), (size, graph.shape[1]))
    pattern = csr_array((size, count), dtype=bool)
    most = _DENSEST * size * count + graph.nnz
    for _ in range(100 + 4 * size):  # A longer chain costs more to follow than it could save.
        if (reached := front[:, recording.output : recording.output + count]).nnz:
            pattern = pattern + reached if pattern.nnz else reached
        work = np.sum(graph.indptr[front.indices + 1] - graph.indptr[front.indices])
        if not work:
            widest = np.bincount(pattern.indices, minlength=1).max()
            return pattern.sorted_indices() if widest <= _DENSEST * size else None
        if work > most:
            break
        front = front @ graph
    return None


class _Graph:
    """An edge from each number to those made from it. It follows `tangents.push`, step by step."""

    def __init__(self, recording: Recording) -> None:
        record, steps = recording.record, recording.program.steps
        self._details, self._nodes = record.details, record.size
        scalar = steps[steps[:, 0] >= 0]
        self._sources, self._targets = [scalar[:, 2:].ravel()], [scalar[:, 1].repeat(3)]
        self._walks: list[tuple[int, ...]] = []  # A size, and the walks of sources and targets.
        for kind, out, a, b, c in steps[(steps[:, 0] >= kinds.CALL) & (steps[:, 0] < 0)].tolist():
            if kind >= kinds.THREADED:
                self._add_region(out, a, b)
            elif kind == kinds.CALL:
                self._add_call(record.calls[a])
            else:
                self._add_step(kind, out, a, b, c)

    def matrix(self) -> csr_array:
        table = np.array(self._walks, np.int32).reshape(-1, 1 + 2 * WALK_WORDS)
        sizes = table[:, 0]
        places = (np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)).astype("i")
        sources, targets = (
            np.concatenate([*listed, self._addresses(walks, sizes, places)], dtype=np.int32)
            for listed, walks in zip(
                (self._sources, self._targets), np.hsplit(table[:, 1:], 2), strict=True
            )
        )
        edges = np.ones(len(sources), bool), (sources, targets)
        return coo_array(edges, shape=(self._nodes,) * 2).tocsr()

    def _addresses(self, walks: Indices, sizes: Indices, places: Indices) -> Indices:
        is_listed = walks[:, 0] == LISTED
        walks = walks.copy()
        walks[is_listed, 2:] = 1, 1, 0
        offset, columns, down, across = (column.repeat(sizes) for column in walks.T[1:])
        row, column = np.divmod(places, columns)
        addresses = offset + down * row + across * column
        if is_listed.any():
            listed = is_listed.repeat(sizes)
            addresses[listed] = np.array(self._details)[addresses[listed]]
        return addresses

    def _walk(self, at: int) -> Walk:
        return tuple(self._details[at : at + WALK_WORDS])  # type: ignore[return-value]

    def _link(self, size: int, source: Walk, target: Walk) -> None:
        if source[0] < 0:  # The user's arrays are constant.
            self._walks.append((size, *source, *target))

    def _join(self, sources: ArrayLike, targets: ArrayLike) -> None:
        """Let all of each row of targets depend on all of that row of sources, through one node."""
        sources, targets = np.atleast_2d(sources, targets)
        hubs = self._nodes + np.arange(len(sources))
        self._nodes += len(hubs)
        self._sources += sources.ravel(), hubs.repeat(targets.shape[1])
        self._targets += hubs.repeat(sources.shape[1]), targets.ravel()

    def _add_region(self, out: int, at: int, size: int) -> None:
        details = self._details
        walks, rows = int(walks_of(details, at)), details[at + ROWS]  # type: ignore[arg-type]
        target = _line(out, details[at + HEADER + 1] == WHOLE)
        for k in range(1, details[at + OUTPUTS]):
            if (which := details[at + HEADER + 2 * k]) < rows:
                self._link(size, self._walk(walks + WALK_WORDS * which), target)
            else:
                self._link(
                    size, _line(details[walks + WALK_WORDS * rows + which - rows], 0), target
                )

    def _add_step(self, kind: int, out: int, a: int, b: int, c: int) -> None:
        details = self._details
        if kind == kinds.SCATTER:
            self._link(b, self._walk(a), self._walk(a + WALK_WORDS))
        elif kind == kinds.PRODUCT:
            m, k, n = details[a : a + 3]
            result = _grid(out, m, n, n, 1)
            if details[a + 7]:
                self._join(_grid(details[a + 4], m, k, *details[a + 5 : a + 7]), result)
            if details[a + 12]:
                self._join(_grid(details[a + 9], k, n, *details[a + 10 : a + 12]).T, result.T)
        elif kind == kinds.TAKE:  # The indices may change.
            if details[a + 2]:
                self._join(details[a] + np.arange(details[a + 1]), out + np.arange(b))
        elif kind == kinds.FOURIER:
            self._join(a + np.arange(2 * b), out + np.arange(2 * b))
        elif kind == kinds.RUNNING_SUM:
            self._join(_grid(a, b, c, c, 1), _grid(out, b, c, c, 1))
        elif kind == kinds.LARGEST:
            self._join(_grid(a, b, c, c, 1), _grid(out, b, 1, 1, 0))
        else:
            assert kind == kinds.SEARCH, "every step that has a slope needs its edges"

    def _add_call(self, call: Call) -> None:
        if call.structure == DIAGONAL:
            (out, shape), last = call.results[0], call.operands[-1]
            if isinstance(last, tuple):
                self._link(prod(shape), _line(last[0], 1), _line(out, 1))
            return
        sources, targets = (
            [place[0] + np.arange(prod(place[1])) for place in places if isinstance(place, tuple)]
            for places in (call.operands, call.results)
        )
        if sources:
            self._join(np.concatenate(sources), np.concatenate(targets))


def _line(address: int, stride: int) -> Walk:
    return kinds.VALUES, address, 1, int(stride), 0


def _grid(offset: int, rows: int, columns: int, down: int, across: int) -> Indices:
    return offset + down * np.arange(rows)[:, None] + across * np.arange(columns)
