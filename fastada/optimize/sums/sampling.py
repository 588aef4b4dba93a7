"""Which rows each evaluation sees.

Every selection is stratified: the table is cut into equal stretches and each gives the same
share. Sorted data is then sampled better than shuffled data, reads run forward through a
file, and no permutation of the rows is held. A selection depends on the seed and its own
number alone, so a resumed run needs no generator's state.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from fastada.inputs.arrays import Array, FloatArray
from fastada.optimize.objective import Reader
from fastada.optimize.sums.mean import Mean
from fastada.optimize.sums.table import Batch, Indices, Table, pick

_STRATA = 4096  # Of a sample. It costs a disk this many seeks, whatever its size.
_SAMPLE, _EPOCH, _HALVES, _SIGNS = range(4)  # Independent streams of random numbers.


class Sample:
    """About `size` rows, as a run of neighbours from each stratum; or the whole table."""

    def __init__(self, table: Table, size: int, seed: int) -> None:
        self._table, self._seed, self.size = table, seed, size
        self._whole = size == table.rows
        if not self._whole:
            self._run = -(-size // _STRATA)
            edges = _edges(table.rows, size // self._run)
            rng = np.random.default_rng([seed, _SAMPLE, size])
            self._starts = rng.integers(edges[:-1], edges[1:] - self._run, endpoint=True)
            self.size = self._run * self._starts.size

    def gathered(self) -> "Sample":
        """Return the same rows, read once and held together."""
        table = Table(self._table.read(self._locate(np.arange(self.size))))
        return Sample(table, self.size, self._seed)

    def mean(self, mean: Mean, x: Array, reader: Reader, batch_size: int) -> FloatArray:
        """Return the mean over the sample."""
        return mean.over(self.batches(batch_size), x, reader)

    def mean_with_contrasts(
        self, mean: Mean, x: Array, reader: Reader, batch_size: int, signs: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean over the sample, and a contrast for each of `signs`."""
        return mean.with_contrasts(self.halves(batch_size, signs.size), x, reader, signs)

    def batches(self, batch_size: int) -> Iterator[Batch]:
        """Yield the sample in order, in nearly equal batches."""
        return self._blocks(-(-self.size // batch_size))

    def halves(self, batch_size: int, least: int) -> Iterator[tuple[Batch, ...]]:
        """Yield the sample as at least `least` blocks, each dealt at random into two batches."""
        # Rows are picked faster from a block in the cache than from the table.
        for block in self._blocks(max(-(-self.size // (2 * batch_size)), least)):
            yield tuple(pick(block, hand) for hand in _deal(block[0].shape[0], self._seed))

    def _blocks(self, count: int) -> Iterator[Batch]:
        for k in range(count):
            start, stop = k * self.size // count, (k + 1) * self.size // count
            rows = slice(start, stop) if self._whole else self._locate(np.arange(start, stop))
            yield self._table.read(rows)

    def _locate(self, positions: Indices) -> Indices:
        if self._whole:
            return positions
        stratum = positions // self._run
        return self._starts[stratum] + (positions - stratum * self._run)


class Minibatches:
    """An endless series of batches that takes every row once an epoch.

    A batch has one row of each stratum. The next has the rows after those.
    """

    def __init__(self, table: Table, batch_size: int, seed: int) -> None:
        self._table, self._seed = table, seed
        self._edges = _edges(table.rows, min(batch_size, table.rows))
        self._lengths = np.diff(self._edges)
        self._per_epoch, self._epoch = int(self._lengths.max()), -1

    def __getitem__(self, number: int) -> Batch:
        return self._table.read(self._rows_of(number))

    def _rows_of(self, number: int) -> Indices:
        epoch, step = divmod(number, self._per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self._seed, _EPOCH, epoch])
            self._epoch, self._shifts = epoch, rng.integers(self._lengths)
            # The strata move, or the same ones would fill each epoch's short last batch.
            self._starts = self._edges[:-1] + rng.integers(self._table.rows)
        rows = self._starts + (self._shifts + step) % self._lengths
        return rows[step < self._lengths] % self._table.rows


def random_signs(count: int, seed: int) -> FloatArray:
    if not count:  # A generator takes as long to make as a small sample does to evaluate.
        return np.empty(0)
    return np.random.default_rng([seed, _SIGNS]).choice([-1.0, 1.0], count)


def spread_rows(rows: int, count: int) -> Indices:
    """Return up to `count` evenly spaced rows."""
    return _edges(rows, min(count, rows))[:-1]


def _edges(rows: int, strata: int) -> Indices:
    return np.arange(strata + 1) * rows // strata


@lru_cache(maxsize=2)  # A sample's blocks have two lengths.
def _deal(rows: int, seed: int) -> tuple[Indices, Indices]:
    order = np.random.default_rng([seed, _HALVES]).permutation(rows)
    return np.sort(order[: rows // 2]), np.sort(order[rows // 2 :])
