"""The points that a search looks at: their scales, and whether residuals on them are only noise."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.remote import RemotePoints

Indices = NDArray[np.intp]

MAX_POINTS = 2048
FEWEST_SPARE = 16  # With fewer points to spare, residuals cannot show that a fit is wrong.
_OVERSAMPLING = 4  # Frequencies of a periodogram, for each cycle over the data.
BETWEEN = 0.0, 0.19, 0.47, 0.73, 1.0  # In gaps. Uneven, so that no frequency hides from them too.
_MAX_CYCLES = 2**14
_WINDOW, _SPIKE = 5, 6.0  # Points, and median deviations from their median.
#: Signs of a pattern, in standard deviations. Noise shows them once in 30 and once in 2,000 tests.
LIKELY, CERTAIN = 1.8, 3.3


def spread_indices(count: int, size: int) -> Indices:
    """Choose one of `count` points in each of `size` stretches. Even steps would alias a sine."""
    if count <= size:
        return np.arange(count)
    edges = np.arange(size + 1) * count // size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def sample_of(points: Points | RemotePoints, size: int = MAX_POINTS) -> Points:
    """Return up to `size` of the points that count, as clean arrays."""
    if not isinstance(points, Points):
        points = points.excerpt(16 * MAX_POINTS)
    if points.count <= size:
        return points if points.is_clean else _taken(points, slice(None))
    chosen = spread_indices(points.count, size)
    return _taken(points, chosen if points.keep is None else points.keep.nonzero()[0][chosen])


def _taken(points: Points, index: Indices | slice) -> Points:
    sample = points.take(index)
    sample.is_vector = points.is_vector
    return sample


def without_outliers(residuals: Floats) -> Floats:
    """Clip each row's lone outliers, which would hide any pattern, to the size of a neighbour."""
    sizes = abs(residuals)
    neighbours = np.maximum(np.roll(sizes, 1, axis=-1), np.roll(sizes, -1, axis=-1))
    limits = np.maximum(3 * np.median(sizes, axis=-1, keepdims=True), neighbours)
    return np.clip(residuals, -limits, limits)


def turns_too_often(values: Floats) -> NDArray[np.bool_]:
    """Is a curve an alias: does it turn more than once from each point to the next?

    The first axis is that of the places `BETWEEN`, and the last that of the points.
    """
    steps, reach = np.diff(values, axis=0), np.ptp(np.nan_to_num(values), axis=(0, -1))[..., None]
    signs = np.sign(steps) * (abs(steps) > 1e-4 * reach)
    joints = signs[1:] * signs[:-1]  # Three of them cover 0.77 of a gap.
    return (joints < 0).sum(axis=(0, -1)) > 0.27 * (abs(joints) > 0).sum(axis=(0, -1))


class Abscissae:
    """The rows of x at some points, which are a sample of `count`."""

    def __init__(self, x: Floats, count: int) -> None:
        self.x, self.count, self.size = x, count, x.shape[1]
        self.order = x[0].argsort(kind="stable")

    @cached_property
    def sorted(self) -> Floats:
        return np.sort(self.x, axis=1)

    @cached_property
    def ranks(self) -> Indices:
        return self.x.argsort(axis=1, kind="stable").argsort(axis=1)

    @cached_property
    def spans(self) -> Floats:
        spans = self.sorted[:, -1] - self.sorted[:, 0]
        return np.where(spans > 0, spans, 1.0)

    @cached_property
    def _distinct(self) -> list[tuple[Floats, Floats]]:
        """For each row, its distinct values with their mean ranks, and a far one on either side."""
        knots, far = [], 1000
        for row, span in zip(self.sorted, self.spans, strict=True):
            edges = np.concatenate([[0], (row[1:] > row[:-1]).nonzero()[0] + 1, [self.size]])
            ranks = [-far * self.size], (edges[1:] + edges[:-1] - 1) / 2, [far * self.size]
            values = [row[0] - far * span], row[edges[:-1]], [row[-1] + far * span]
            knots.append((np.concatenate(ranks), np.concatenate(values)))
        return knots

    def at_ranks(self, ranks: Floats) -> Floats:
        """Return x at ranks that need not be whole, nor within the data."""
        return np.array([np.interp(r, *k) for r, k in zip(ranks, self._distinct, strict=True)])

    @cached_property
    def spacing(self) -> float:
        """The usual gap between distinct values of the first row, in all the data."""
        gaps = np.diff(self.sorted[0])
        gaps = np.sort(gaps[gaps > 0])
        if len(gaps) < self.size / 2:  # Values repeat, so a sample has missed none.
            return float(gaps[len(gaps) // 2]) if len(gaps) else 1.0
        return float(gaps[len(gaps) // 2]) * self.size / self.count

    def periodogram(self, signal: Floats) -> Floats:
        """Return the power at multiples of `lowest_frequency`, up to Nyquist's frequency."""
        cycles = math.ceil(min(self.spans[0] / self.spacing / 2, 4 * self.count, _MAX_CYCLES))
        cells = 4 << cycles.bit_length()  # Each point goes to the nearest cell of a fine grid.
        places = (self.x[0] - self.sorted[0, 0]) * (cells / self.spans[0]) + 0.5
        grid = np.bincount(places.astype(np.intp), signal - signal.sum() / self.size)
        spectrum = np.fft.rfft(grid, _OVERSAMPLING * cells)[1 : _OVERSAMPLING * cycles + 1]
        return np.square(abs(spectrum))

    @property
    def lowest_frequency(self) -> float:
        return float(1 / (_OVERSAMPLING * self.spans[0]))

    @cached_property
    def _neighbours(self) -> list[tuple[Indices | slice, Indices | slice]]:
        """Points next to each other as given, since curves may be laid end to end, and in x."""
        as_given = slice(1, None), slice(-1)
        if len(self.x) > 1:
            places = self.ranks.T
            return [as_given, (slice(None), KDTree(places).query(places, [2])[1][:, 0])]
        is_sorted = not np.count_nonzero(self.order[1:] < self.order[:-1])
        return [as_given] if is_sorted else [as_given, (self.order[1:], self.order[:-1])]

    def despiked(self, y: Floats) -> Floats:
        """Pull in values that stand apart from their neighbours, as Hampel's filter does."""
        from scipy.ndimage import median_filter, morphological_gradient  # Slow to import.

        order = self.order if len(self.x) == 1 else np.arange(self.size)
        trend = median_filter(y[order], _WINDOW)
        excess, calm = y[order] - trend, np.empty(self.size)
        reach = morphological_gradient(trend, _WINDOW) + _SPIKE * np.median(abs(excess))
        calm[order] = trend + np.clip(excess, -reach, reach)
        return calm

    def is_white(self, residuals: Floats, limit: float, may_repeat: bool = True) -> bool:
        """Are neighbours uncorrelated, in value and in sign, and is there no period?

        These are the tests of Durbin and Watson, of Wald and Wolfowitz, and of Fisher.
        """
        total, signs, root = residuals @ residuals, np.sign(residuals), math.sqrt(self.size)
        for a, b in self._neighbours:
            correlation = max(residuals[a] @ residuals[b] / total, signs[a] @ signs[b] / self.size)
            if not correlation * root <= limit:
                return False
        if not may_repeat:
            return True
        power = self.periodogram(residuals)
        return bool(power.max() <= total * (math.log(len(power)) + limit * limit))
