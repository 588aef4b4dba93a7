"""`minimize_sum` on Dask arrays.

The samples and minibatches are those of the run in memory. A small sample is fetched once and
solved here. A large one, and the whole table, stay where they are, and each chunk sends its mean.
"""

import math
import zlib
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import dask
import numpy as np
from scipy import sparse

from fastada.inputs.arrays import Array, FloatArray
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.interop.dask.chunks import Chunks, as_array
from fastada.optimize.objective import Reader
from fastada.optimize.sums.job import Job, read_data
from fastada.optimize.sums.mean import Mean
from fastada.optimize.sums.sampling import Minibatches, Sample, random_signs
from fastada.optimize.sums.table import Batch, Indices, Table

_MAX_FETCHED_BYTES = 2**25


class ChunkedTable(Table):
    """A table of which any read is a pass over the chunks."""

    def __init__(self, data: object) -> None:
        super().__init__(data)
        self.chunks = Chunks(self._arrays, axis=0)
        width = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in self._arrays)
        #: The most rows to hold here at once.
        self.capacity = _MAX_FETCHED_BYTES // (width + np.dtype(np.intp).itemsize)

    @staticmethod
    def _read_member(name: str, member: object) -> Any:
        array = as_array(member)
        return array if is_lazy(array) and array.ndim else Table._read_member(name, array)

    def read(self, rows: slice | Indices) -> Batch:
        wanted = np.arange(*rows.indices(self.rows)) if isinstance(rows, slice) else rows
        distinct, order = np.unique(wanted, return_inverse=True)
        starts = self.chunks.starts
        shares = np.split(distinct, np.searchsorted(distinct, starts[1:]))
        parts = self.chunks.map(_read, [s - start for s, start in zip(shares, starts, strict=True)])
        return tuple(_stacked(column)[order] for column in zip(*parts, strict=True))

    def glimpse(self, count: int) -> Batch:
        return Table(dask.compute(*(a[:count] for a in self._arrays))).read(slice(count))

    def checksum(self) -> int:
        return zlib.crc32(repr(self.chunks.map(_checksum)).encode())


def _read(rows: Indices, *arrays: Array) -> Batch:
    return Table(arrays).read(rows)


def _checksum(start: int, *arrays: Array) -> int:
    return Table(arrays).checksum()


def _stacked(parts: tuple[Any, ...]) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


class ChunkedJob(Job):
    """A job whose samples and minibatches spare the scheduler a task for each batch."""

    table: ChunkedTable

    def sample(self, size: int) -> Sample:
        return _ChunkedSample(self.table, size, self.seed)

    def minibatches(self) -> Minibatches:
        return _PrefetchedMinibatches(self.table, self.rows_a_step, self.seed)


@LAZY.instead_of(read_data)
def _read_chunked_data(data: object) -> tuple[type[Job], Table]:
    return ChunkedJob, ChunkedTable(data)


class _PrefetchedMinibatches(Minibatches):
    """Reads many steps ahead in one pass, and further each time, up to the table's capacity."""

    _table: ChunkedTable
    _numbers = range(0)

    def __getitem__(self, number: int) -> Batch:
        if number not in self._numbers:
            most = max(self._table.capacity // self._lengths.size, 1)
            self._numbers = range(number, number + min(max(8 * len(self._numbers), 128), most))
            rows = [self._rows_of(step) for step in self._numbers]
            self._bounds = np.cumsum([0, *map(len, rows)])
            self._fetched = Table(self._table.read(np.concatenate(rows)))
        k = self._numbers.index(number)
        return self._fetched.read(slice(self._bounds[k], self._bounds[k + 1]))


class _ChunkedSample(Sample):
    _table: ChunkedTable

    def mean(self, mean: Mean, x: Array, reader: Reader, batch_size: int) -> FloatArray:
        if self._fetched:
            return self._fetched.mean(mean, x, reader, batch_size)
        return self._reduce(mean, x, reader, batch_size, 0)[0]

    def mean_with_contrasts(
        self, mean: Mean, x: Array, reader: Reader, batch_size: int, signs: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        if self._fetched:
            return self._fetched.mean_with_contrasts(mean, x, reader, batch_size, signs)
        return self._reduce(mean, x, reader, batch_size, signs.size)

    @cached_property
    def _fetched(self) -> Sample | None:
        return None if self._whole or self.size > self._table.capacity else self.gathered()

    def _reduce(
        self, mean: Mean, x: Array, reader: Reader, batch_size: int, count: int
    ) -> tuple[FloatArray, FloatArray]:
        layout = None if self._whole else (self._starts, self._run)
        task = _Evaluation(
            mean, x.copy(), _detached(reader), batch_size, count / self.size, self._seed, layout
        )
        reports = [report for report in self._table.chunks.map(task) if report]
        mean.rows_read += sum(report.rows for report in reports)
        reader.runs["precision"] = max(report.precision for report in reports)
        with np.errstate(all="ignore"):
            # Along its last axis NumPy adds in pairs, so the error does not grow with the chunks.
            total = np.stack([report.total for report in reports], axis=1).sum(axis=1)
            contrasts, each = np.zeros((count, len(total))), [r.contrasts for r in reports]
            for k, contrast in enumerate(np.concatenate(each)):
                contrasts[k % count] += contrast
        return total / self.size, contrasts / self.size


def _detached(reader: Reader) -> Reader:
    """Return a reader with a record of its own, and none of a session's vectors."""
    return Reader(reader.runs.copy(), reader.shape, reader.dtype)


class _Report(NamedTuple):
    rows: int
    total: FloatArray
    contrasts: FloatArray
    precision: float


@dataclass(frozen=True)
class _Evaluation:
    """The task that sums over the rows of a sample that are in one chunk."""

    mean: Mean
    x: Array
    reader: Reader
    batch_size: int
    contrasts_a_row: float
    seed: int
    layout: tuple[Indices, int] | None

    def __call__(self, start: int, *arrays: Array) -> _Report | None:
        table = Table(arrays)
        part = _Part(table, start, self.layout, self.seed)
        if not part.size:
            return None
        mean, reader = copy(self.mean), _detached(self.reader)  # Tasks may share a process.
        count = min(math.ceil(self.contrasts_a_row * part.size), part.size // 2)
        if count:
            signs = random_signs(count, self.seed + start)
            result, contrasts = part.mean_with_contrasts(
                mean, self.x, reader, self.batch_size, signs
            )
        else:
            result = part.mean(mean, self.x, reader, self.batch_size)
            contrasts = np.empty((0, len(result)))
        precision = reader.runs["precision"].item()
        return _Report(part.size, result * part.size, contrasts * part.size, precision)


class _Part(Sample):
    """The rows of a sample that fall in a chunk, which begins at the row `start`."""

    def __init__(
        self, table: Table, start: int, layout: tuple[Indices, int] | None, seed: int
    ) -> None:
        super().__init__(table, table.rows, seed)
        self._skipped = 0
        if layout:
            self._whole, self._starts, self._run = False, layout[0] - start, layout[1]
            self._skipped, end = (
                int(np.clip(edge - self._starts, 0, self._run).sum()) for edge in (0, table.rows)
            )
            self.size = end - self._skipped

    def _locate(self, positions: Indices) -> Indices:
        return super()._locate(positions + self._skipped)
