"""Points that stay in their chunks. Only sums and a bounded sample travel."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.models import Model
from fastada.fitting.objective import Objective, Runs, Summand
from fastada.fitting.observations import NoPointsLeft, require_valid
from fastada.fitting.points import Floats, Points
from fastada.fitting.traced import TracedObjective, sample_sizes
from fastada.interop.dask.chunks import Chunks
from fastada.solvers.levenberg.state import Work
from fastada.tracing import Untraceable
from fastada.tracing.check import require_agreement
from fastada.tracing.model import MAX_CHECKED_POINTS

NOT_POINTWISE = "the model's value at a point depends on more than that point"
_SMALLEST_SAMPLE = 16


class _Census(NamedTuple):
    kept: int
    glimpse: Floats
    sample: Points


class ChunkedPoints:
    """`RemotePoints` in `chunks`, each of which `read` turns into `Points`.

    One pass counts the points that are kept, and draws the samples.
    """

    def __init__(self, chunks: Chunks, read: Callable[..., Points]) -> None:
        self.chunks, self._read, size = chunks, read, sum(chunks.sizes)
        self._sample_sizes = sample_sizes(size)
        shares = MAX_CHECKED_POINTS / size, max(self._sample_sizes, default=0) / size
        results = chunks.map(partial(_census, read, shares))
        found = [census for census in results if census]
        if not found:
            raise NoPointsLeft("no points are left: all are masked or NaN")
        self.counts = [census.kept if census else 0 for census in results]
        self.count, self.is_vector = sum(self.counts), found[0].sample.is_vector
        self._glimpse = np.hstack([census.glimpse for census in found])
        self._sample = _joined([census.sample for census in found])

    def glimpse(self, size: int) -> Floats:
        return self._glimpse[:, :: -(-self._glimpse.shape[1] // size)].copy()

    def objective(self, summand: Summand) -> Objective:
        build = partial(_traced, summand, self._read)
        smaller = [size for size in self._sample_sizes[:-1] if size < self._sample.size]
        samples = [*map(self._sample.sample, smaller), self._sample]
        objectives = [TracedObjective(summand, sample) for sample in samples if sample.size]
        return ChunkedObjective(self, build, objectives)

    def map(self, function: Callable[..., Any]) -> list[Any]:
        """Return ``function(points kept before it, *arrays)`` for each chunk that keeps any."""
        notes = list(zip(self.counts, accumulate(self.counts, initial=0), strict=False))
        results = self.chunks.map(partial(_unless_empty, function), notes)
        return [result for result, count in zip(results, self.counts, strict=True) if count]

    def require_valid(self, **checks: Any) -> None:
        """Name the first point that cannot be fitted. A traced pass only notices that one is."""
        self.chunks.map(partial(_require_valid, self._read, checks))

    def is_pointwise(self, model: Model, parameters: Floats) -> bool:
        """Whether the model gives the same values when the points are dealt into other groups."""
        rows = self.glimpse(MAX_CHECKED_POINTS)
        x, size = rows[0] if self.is_vector else rows, rows.shape[1]
        hands = np.array_split(np.random.default_rng(0).permutation(size), 3)

        def in_groups(p: Floats) -> Floats:
            values = np.empty((1, size))
            for hand in hands:
                try:
                    values[0, hand] = model(x[..., hand], *p)
                except Exception as error:
                    raise Untraceable(NOT_POINTWISE) from error
            return values

        try:
            require_agreement(model, in_groups, x, parameters)
        except Untraceable:
            return False
        return size > 2 * len(hands)


def _census(read: Any, shares: Any, start: int, *arrays: Any) -> _Census | None:
    try:
        points = read(*arrays)
    except NoPointsLeft:
        return None
    glimpsed, sampled = (math.ceil(share * points.size) for share in shares)
    sample = points.sample(sampled) if sampled >= _SMALLEST_SAMPLE else points.take(slice(sampled))
    sample.is_vector = points.is_vector
    return _Census(points.count, points.glimpse(glimpsed), sample)


def _require_valid(read: Any, checks: Any, start: int, *arrays: Any) -> None:
    with suppress(NoPointsLeft):
        require_valid(read(*arrays), first=start, **checks)


def _joined(parts: list[Points]) -> Points:
    columns = [(part.x, part.y, np.resize(part.sigma, part.size)) for part in parts]
    return Points(*map(np.hstack, zip(*columns, strict=True)))


def _unless_empty(function: Callable[..., Any], note: tuple[int, int], *arrays: Any) -> Any:
    count, offset = note
    with np.errstate(all="ignore"):  # The caller's setting does not reach a worker.
        return function(offset, *arrays) if count else None


def _traced(summand: Summand, read: Callable[..., Points], offset: int, *arrays: Any) -> Objective:
    return TracedObjective(summand, read(*arrays))


class ChunkedObjective(Objective):
    """The sum, in the chunks' order, of the objectives ``build(offset, *arrays)``.

    Tasks keep nothing from one pass to the next, so Dask may run them anywhere, and again.
    """

    _tolerance = 0.0

    def __init__(
        self, points: ChunkedPoints, build: Callable[..., Objective], samples: Sequence[Any] = ()
    ) -> None:
        self.count, self._points, self._build = points.count, points, build
        self._samples, self._refinements = list(samples), 0

    def sums(self, runs: Runs, w: Work) -> Floats:
        runs = runs.copy()
        if runs["ceiling"] > -math.inf:  # It limits the total, and a chunk's cost may be negative.
            runs["ceiling"] = math.inf
        task = partial(_sums, self._build, self._refinements, runs, w.copy())
        return np.sum(self._points.map(task), axis=0)

    @property
    def tolerance(self) -> float:
        return max(super().tolerance, self._tolerance)

    def samples(self) -> list[Objective]:
        return self._samples


class CalledInChunks(ChunkedObjective):
    """Chunks whose model is called. They say how accurate their derivatives are."""

    def __init__(self, points: ChunkedPoints, build: Callable[..., Objective]) -> None:
        super().__init__(points, build)
        self._adopt_accuracy(0)

    def refine(self) -> bool:
        return self._adopt_accuracy(self._refinements + 1)

    def _adopt_accuracy(self, refinements: int) -> bool:
        reports = self._points.map(partial(_accuracy, self._build, refinements))
        if None in reports:
            return False
        self._refinements = refinements
        self.precision, self.resolution, self._tolerance = np.max(reports, axis=0).tolist()
        return True


def _refined(objective: Objective, refinements: int) -> bool:
    return all(objective.refine() for _ in range(refinements))


def _sums(build: Any, refinements: int, runs: Runs, w: Work, *chunk: Any) -> Floats:
    _refined(objective := build(*chunk), refinements)
    return objective.sums(runs, w)


def _accuracy(build: Any, refinements: int, *chunk: Any) -> tuple[float, float, float] | None:
    if not _refined(objective := build(*chunk), refinements):
        return None
    return objective.precision, objective.resolution, objective.tolerance
