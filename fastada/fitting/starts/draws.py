"""Random places, lengths and frequencies on the scales of the data, and parameters made of them."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.data.points import Floats
from fastada.fitting.starts.sample import Abscissae, Indices

Flags = NDArray[np.bool_]

_OUTSIDE = 0.15  # The share of places that lie beyond the data,
_NEGATIVE = 0.25  # and of sizes that are given a minus sign.


class Dice:
    """Each method returns `count` draws. They favour the points where `signal` is large."""

    def __init__(
        self, rng: np.random.Generator, count: int, x: Abscissae, signal: Floats, level: float
    ) -> None:
        self.rng, self.count, self.x, self.level = rng, count, x, level
        signal = np.where(np.isfinite(signal), signal, 0.0)
        self._signal = signal / (abs(signal).max() or 1.0)
        squares = self._signal[x.order] ** 2  # The fourth powers bring out a narrow feature.
        shares = (power / (power.mean() or 1.0) for power in (squares, squares * squares))
        self._weights = np.cumsum(2 + sum(shares))

    def chance(self, probability: float) -> Flags:
        return self.rng.random(self.count) < probability

    def between(self, low: float, high: float) -> Floats:
        """Draw log-uniformly."""
        return low * np.exp(math.log(high / low) * self.rng.random(self.count))

    def signs(self, negative: float = _NEGATIVE) -> Floats:
        return np.copysign(1.0, self.rng.random(self.count) - negative)

    def points(self, size: int) -> Indices:
        """Choose up to `size` points, all along x."""
        if self.x.size <= size:
            return self.x.order
        shares = (np.arange(size) + self.rng.random(size)) / size
        return self.x.order[np.unique(self._weights.searchsorted(shares * self._weights[-1]))]

    def places(self) -> Floats:
        """Draw ranks among the data, with a row for each row of x."""
        x, random = self.x, self.rng.random
        chosen = x.order[self._weights.searchsorted(random(self.count) * self._weights[-1])]
        beyond = self.signs(0.7) * (0.5 + self.between(0.01, 5)) * x.size + (x.size - 1) / 2
        ranks = x.ranks[:, chosen] + (random(self.count) - 0.5)
        return np.where(self.chance(_OUTSIDE), beyond, ranks)

    def near(self, places: Floats) -> Floats:
        """Draw ranks from a point to twice all the data away, inwards where there is a choice."""
        size = self.x.size
        steps = self.between(max(size / 2000, 0.7), 2 * size)
        return places + np.where((places + steps > size) & (places > steps), -steps, steps)

    @cached_property
    def _spectrum(self) -> Floats:
        peaks = self.x.periodogram(self._signal) ** 2
        floor = 1 / np.arange(1, len(peaks) + 1)
        return np.cumsum(peaks / (peaks.sum() or 1.0) + floor / (2 * floor.sum()))

    def frequencies(self) -> Floats:
        """Draw cycles for each unit of x. A squared sine has half its data's frequency."""
        random = self.rng.random
        bins = self._spectrum.searchsorted(random(self.count) * self._spectrum[-1])
        halves = np.where(self.chance(0.2), 0.5, 1.0)
        return (bins + 0.5 + random(self.count)) * self.x.lowest_frequency * halves

    def of_any_kind(self, may_repeat: bool) -> Floats:
        """Draw a parameter of which nothing is known."""
        x, places, columns = self.x, self.places(), np.arange(self.count)
        rows = self.rng.integers(len(x.x), size=self.count) if len(x.x) > 1 else 0
        place = x.at_ranks(places)[rows, columns]
        length = abs(x.at_ranks(self.near(places))[rows, columns] - place)
        number, signs = self.between(0.2, 5), self.signs()
        kinds = [
            *[place, length, signs / length, signs * number] * 3,
            signs * number * self.level,
            signs * self.between(1e-4, 1e4),
        ]
        if may_repeat:
            kinds += (frequency := self.frequencies()), math.tau * frequency, 1 / frequency
        return np.array(kinds)[self.rng.integers(len(kinds), size=self.count), columns]

    def blind(self, bounds: Floats) -> Floats:
        """Draw a row for each parameter of a model that has no formula."""
        return np.array([self.within(self.of_any_kind(True), *sides) for sides in bounds.tolist()])

    def within(self, values: Floats, low: float, high: float) -> Floats:
        """Move draws into bounds. Two bounds say where to look, so some go anywhere between."""
        if low == -math.inf and high == math.inf:
            return values
        values = np.where((low <= values) & (values <= high), values, -values)
        is_inside = (low <= values) & (values <= high)
        if math.isinf(high - low):
            inside = low + abs(values) if high == math.inf else high - abs(values)
            return np.where(is_inside, values, inside)
        anywhere = low + (high - low) * self.rng.random(self.count)
        if low > 0:
            anywhere = np.where(self.chance(0.5), self.between(low, high), anywhere)
        return np.where(is_inside & self.chance(0.75), values, anywhere)
