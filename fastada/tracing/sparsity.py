"""Which results of a record can depend on which variables, and a Jacobian from few directions.

The pattern comes from the steps, never from values, so it holds wherever the record does. Variables
that share no result take one colour, and one direction gives all their derivatives (Curtis, Powell
and Reid, 1974).
"""

from itertools import pairwise
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from fastada.backends.entries import Array, entry
from fastada.backends.linking import Function
from fastada.backends.tiers import tiered
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.record import steps as kinds
from fastada.tracing.record.program import DIAGONAL, Call
from fastada.tracing.record.replay import walks_of
from fastada.tracing.record.steps import HEADER, LISTED, OUTPUTS, ROWS, WALK_WORDS, WHOLE, Walk
from fastada.tracing.recording import FIRST, Recording

Indices = NDArray[np.integer]
#: The share of the variables that one result may depend on. With more, colours save little.
_DENSEST = 0.25
_MOST_ENTRIES = 2**31 - 1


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
    (latest, earlier, targets), size, count = (
        _Graph(recording).lists(),
        recording.size,
        recording.count,
    )
    starts, room = np.zeros(size + 1, np.int32), 2 * len(targets)
    for _ in range(2):  # The first pass may only find how much room is needed.
        results, marks = np.empty(room, np.int32), np.zeros((3, len(latest)), np.int32)
        room = _walkers()[1](
            latest, earlier, targets, marks, recording.output, count, starts, results
        )
        if room < 0:
            return None
        if room <= len(results):
            break
    pattern = csr_array((np.ones(room, bool), results[:room], starts), (size, count))
    pattern.sort_indices()
    return pattern


@tiered
def _walkers() -> tuple[Function, Function]:
    line, table = Array(np.int32, 1), Array(np.int32, 2)
    return (
        entry(_list_edges, (table, line, line, line, line, line)).call,
        entry(_reach, (line, line, line, table, int, int, line, line)).call,
    )


def _list_edges(
    walks: Indices,
    details: Indices,
    sources: Indices,
    targets: Indices,
    latest: Indices,
    earlier: Indices,
) -> None:
    """Write out the edges of the walks, from the front. Then chain each node's edges together."""
    edge = 0
    for k in range(len(walks)):
        _write_addresses(walks[k, 1:], walks[k, 0], details, sources[edge:])
        _write_addresses(walks[k, 1 + WALK_WORDS :], walks[k, 0], details, targets[edge:])
        edge += walks[k, 0]
    for edge in range(len(sources)):
        earlier[edge], latest[sources[edge]] = latest[sources[edge]], edge


def _write_addresses(walk: Indices, size: int, details: Indices, out: Indices) -> None:
    row = column = 0
    for i in range(size):
        if walk[0] == LISTED:
            out[i] = details[walk[1] + i]
        else:
            out[i] = walk[1] + walk[3] * row + walk[4] * column
            row, column = (row + 1, 0) if column + 1 == walk[2] else (row, column + 1)


def _reach(
    latest: Indices,
    earlier: Indices,
    targets: Indices,
    marks: Indices,
    output: int,
    count: int,
    starts: Indices,
    results: Indices,
) -> int:
    """Search from each variable, depth first. Return the count of results, or -1 if dense."""
    visitor, stack, reached_by = marks[0], marks[1], marks[2]
    size, found = len(starts) - 1, 0
    for variable in range(1, size + 1):
        stack[0], depth = FIRST + variable - 1, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if output <= node < output + count:
                reached_by[node] += 1
                if reached_by[node] > _DENSEST * size or found == _MOST_ENTRIES:
                    return -1
                if found < len(results):
                    results[found] = node - output
                found += 1
            edge = latest[node]
            while edge >= 0:
                if visitor[targets[edge]] != variable:
                    visitor[targets[edge]], stack[depth] = variable, targets[edge]
                    depth += 1
                edge = earlier[edge]
        starts[variable] = found
    return found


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

    def lists(self) -> tuple[Indices, Indices, Indices]:
        """Return each node's last edge, and for each edge the one before it and its target."""
        walks = np.array(self._walks, np.int32).reshape(-1, 1 + 2 * WALK_WORDS)
        room = np.empty(walks[:, 0].sum(), np.int32)
        sources, targets = (
            np.concatenate([room, *listed], dtype=np.int32)
            for listed in (self._sources, self._targets)
        )
        latest, earlier = np.full(self._nodes, -1, np.int32), np.empty_like(sources)
        _walkers()[0](walks, np.asarray(self._details, np.int32), sources, targets, latest, earlier)
        return latest, earlier, targets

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
