"""Points that stay in their chunks. Only sums and a bounded sample travel."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.data.observations import NoPointsLeft, require_valid
from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats, Points, clean
from fastada.fitting.data.pointwise import OfPoints, is_pointwise, is_same_in_pieces
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.objective import ANY_EDGE, Objective, Runs, Summand
from fastada.fitting.objectives.traced import TracedObjective, sample_sizes
from fastada.fitting.starts.sample import spread_indices
from fastada.inputs.arrays import Array
from fastada.interop.dask.chunks import Chunks, may_gather
from fastada.solvers.levenberg.state import Work
from fastada.tracing.elementwise.model import MAX_CHECKED_POINTS

NOT_POINTWISE = "the model's value at a point depends on more than that point"
_SMALLEST_SAMPLE = 16
_NEARBY = 0.01


#: From a chunk's arrays to the x that a model is given, or None if there is none.
ReadX = Callable[..., Floats | None]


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
        """Include the extremes, so that a model that hides `x.min()` from its trace is seen."""
        outline = _outline(self._glimpse, max(size - 2 * len(self._glimpse) - 2, 0))
        return outline[:, :size].copy()

    def excerpt(self, size: int) -> Points:
        sample = self._sample
        if sample.size < min(size, self.count) / 4:
            share = min(size / self.count, 1.0)
            sample = _joined(self.map(partial(_excerpt, self._read, share)))
        sample.is_vector = self.is_vector
        return sample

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

    def map_points(self, function: Callable[[Points], Floats]) -> list[Floats]:
        return self.map(partial(_of_points, self._read, function))

    def require_valid(self, **checks: Any) -> None:
        """Name the first point that cannot be fitted. A traced pass only notices that one is."""
        self.chunks.map(partial(_require_valid, self._read, checks))

    def is_pointwise(
        self,
        functions: Sequence[Model],
        parameters: Floats,
        grid: ReadX | None = None,
        is_answer: bool = False,
    ) -> bool:
        """Whether, at every point, the functions have the values that the whole data would give.

        `grid` returns the x that they see in a chunk, if that is more than the kept points.
        A model that raises there is called on the kept points alone, and is checked on those.
        """
        # A start at zero or one can hide a whole term.
        nearby = parameters + np.where(parameters, parameters, 1.0) * _NEARBY / np.arange(
            2, len(parameters) + 2
        )
        bound = [partial(_at, function, p) for function in functions for p in (parameters, nearby)]
        for read in filter(None, [grid, partial(_kept_x, self._read)]):
            if (verdict := self._check(bound, read, is_answer)) is not None:
                return verdict
        return False

    def _check(self, functions: Sequence[OfPoints], read: ReadX, is_answer: bool) -> bool | None:
        """Return None if a function raised."""
        width = len(self._glimpse) * self._glimpse.itemsize
        if is_answer and may_gather(width * sum(self.chunks.sizes)):
            pieces = [x for x in self.chunks.map(partial(_piece, read, None)) if x is not None]
            return _all(is_same_in_pieces, functions, pieces)
        share = MAX_CHECKED_POINTS // len(self.chunks.sizes)
        found = [x for x in self.chunks.map(partial(_piece, read, share)) if x is not None]
        company = _outline(np.concatenate(found, axis=-1), MAX_CHECKED_POINTS)
        verdicts = self.chunks.map(partial(_check_chunk, functions, read, company))
        return False if False in verdicts else None if None in verdicts else True


def _of_points(
    read: Callable[..., Points], function: Callable[[Points], Floats], _: int, *arrays: Array
) -> Floats:
    return function(read(*arrays).cleaned())


def _at(function: Model, parameters: Floats, x: Floats) -> Any:
    return function(x, *parameters)


def _kept_x(read: Callable[..., Points], *arrays: Array) -> Floats | None:
    with suppress(NoPointsLeft):
        return read(*arrays).model_x()
    return None


def _piece(read: ReadX, share: int | None, start: int, *arrays: Array) -> Floats | None:
    x = read(*arrays)
    return x if x is None or share is None else _outline(x, share)


def _outline(x: Floats, size: int) -> Floats:
    """Return about `size` points, in order, and the two ends and each variable's extremes."""
    rows, last = np.atleast_2d(x), x.shape[-1] - 1
    spread = np.linspace(0, last, size + 2).astype(np.intp)
    return x[..., np.unique([*spread, *rows.argmin(axis=1), *rows.argmax(axis=1)])]


def _check_chunk(
    functions: Sequence[OfPoints], read: ReadX, company: Floats, _: int, *arrays: Array
) -> bool | None:
    x = read(*arrays)
    return x is None or _all(is_pointwise, functions, x, company)


def _all(
    test: Callable[..., bool], functions: Sequence[OfPoints], *arguments: object
) -> bool | None:
    with suppress(Exception):
        return all(test(function, *arguments) for function in functions)
    return None


def _census(
    read: Callable[..., Points], shares: tuple[float, float], start: int, *arrays: Array
) -> _Census | None:
    try:
        points = read(*arrays)
    except NoPointsLeft:
        return None
    glimpsed, sampled = (math.ceil(share * points.size) for share in shares)
    sample = points.sample(sampled) if sampled >= _SMALLEST_SAMPLE else points.take(slice(sampled))
    sample.is_vector = points.is_vector
    return _Census(points.count, _glimpse(points, glimpsed), sample)


def _excerpt(read: Callable[..., Points], share: float, offset: int, *arrays: Array) -> Points:
    points = read(*arrays).cleaned()
    return points.take(spread_indices(points.size, math.ceil(share * points.size)))


def _glimpse(points: Points, size: int) -> Floats:
    return clean(_outline(points.x if points.keep is None else points.cleaned().x, size))


def _require_valid(
    read: Callable[..., Points], checks: Mapping[str, Any], start: int, *arrays: Array
) -> None:
    with suppress(NoPointsLeft):
        require_valid(read(*arrays), first=start, **checks)


def _joined(parts: list[Points]) -> Points:
    columns = [(part.x, part.y, np.resize(part.sigma, part.size)) for part in parts]
    return Points(*map(np.hstack, zip(*columns, strict=True)))


def _unless_empty(function: Callable[..., Any], note: tuple[int, int], *arrays: Array) -> Any:
    count, offset = note
    with np.errstate(all="ignore"):  # The caller's setting does not reach a worker.
        return function(offset, *arrays) if count else None


def _traced(
    summand: Summand, read: Callable[..., Points], offset: int, *arrays: Array
) -> Objective:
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
        task = partial(_sums, self._build, self._refinements, _for_a_chunk(runs), w.copy())
        return np.sum(self._points.map(task), axis=0)

    @property
    def tolerance(self) -> float:
        return max(super().tolerance, self._tolerance)

    def samples(self) -> list[Objective]:
        return self._samples


class CalledInChunks(ChunkedObjective):
    """Chunks whose model is called. They say how accurate their derivatives are."""

    edges = ANY_EDGE
    is_rough = True  # Tasks keep no record of it, and to look for noise is only one pass.

    def __init__(self, points: ChunkedPoints, build: Callable[..., Objective]) -> None:
        super().__init__(points, build)
        self._adopt_accuracy(0)

    def refine(self) -> bool:
        return self._adopt_accuracy(self._refinements + 1)

    def over_points(self, function: Callable[[CalledModel], Floats]) -> Floats:
        return np.sum(self._points.map(partial(_over_points, self._build, function)), axis=0)

    def wide_sums(self, runs: Runs, w: Work, steps: Floats) -> Floats:
        task = partial(_wide_sums, self._build, _for_a_chunk(runs), w.copy(), steps.copy())
        return np.sum(self._points.map(task), axis=0)

    def _adopt_accuracy(self, refinements: int) -> bool:
        reports = self._points.map(partial(_accuracy, self._build, refinements))
        if None in reports:
            return False
        self._refinements = refinements
        self.precision, self.resolution, self._tolerance, flag = np.max(reports, axis=0).tolist()
        self.may_be_noisy = bool(flag)
        return True


def _for_a_chunk(runs: Runs) -> Runs:
    runs = runs.copy()
    if runs["ceiling"] > -math.inf:  # It limits the total, and a chunk's cost may be negative.
        runs["ceiling"] = math.inf
    return runs


def _over_points(
    build: Callable[..., Objective], function: Callable[[CalledModel], Floats], *chunk: object
) -> Floats:
    return build(*chunk).over_points(function)


def _wide_sums(
    build: Callable[..., Objective], runs: Runs, w: Work, steps: Floats, *chunk: object
) -> Floats:
    return build(*chunk).wide_sums(runs, w, steps)


def _refined(objective: Objective, refinements: int) -> bool:
    return all(objective.refine() for _ in range(refinements))


def _sums(
    build: Callable[..., Objective], refinements: int, runs: Runs, w: Work, *chunk: object
) -> Floats:
    _refined(objective := build(*chunk), refinements)
    return objective.sums(runs, w)


def _accuracy(
    build: Callable[..., Objective], refinements: int, *chunk: object
) -> tuple[float, ...] | None:
    if not _refined(objective := build(*chunk), refinements):
        return None
    return objective.precision, objective.resolution, objective.tolerance, objective.may_be_noisy
