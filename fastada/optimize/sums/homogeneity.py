"""Tell a mean from a sum: a mean, with any penalty, is the same on k copies of a batch."""

import numpy as np
from numpy.linalg import norm

from fastada.inputs.arrays import FloatArray
from fastada.optimize.objective import Reader
from fastada.optimize.sums.job import Job
from fastada.optimize.sums.table import pick

_ROWS, _COPIES, _REPEATS = 128, 16, 8
# Relative changes: one that float32 rounding could make, and a miss that still fits a law.
_ROUNDING, _MISFIT = 1e-6, 1e-4
_STANDARD_ERRORS = 8.0


class Copies:
    """A few rows, repeated to three lengths. None is longer than a batch may be."""

    def __init__(self, job: Job) -> None:
        longest = min(job.rows_a_call, job.table.rows)
        most = min(longest, _COPIES)
        self._mean, self._counts = job.mean, np.array([1, round(most**0.5), most])
        self._batch = job.table.glimpse(min(longest // most, _ROWS))

    @np.errstate(all="ignore")
    def require_mean(self, x: FloatArray, reader: Reader) -> None:
        """Raise if the value or the gradient at `x` follows a power of the number of rows."""
        if len(set(self._counts)) < 3:
            return
        once, more = (self._evaluate(count, x, reader) for count in self._counts[:2])
        parts = {"fun": slice(1), "the gradient of fun": slice(1, None)}
        for name, part in parts.items():
            if not norm((more - once)[part]) > _ROUNDING * norm(once[part]):
                continue
            # The lengths take turns, so that a drift counts as noise.
            rounds = [
                [self._evaluate(count, x, reader)[part] for count in self._counts]
                for _ in range(_REPEATS)
            ]
            if fault := _fault(np.array(rounds), self._counts):
                raise ValueError(f"{name} {fault}")

    def _evaluate(self, count: int, x: FloatArray, reader: Reader) -> FloatArray:
        rows = np.tile(np.arange(self._batch[0].shape[0]), count)
        value, gradient = self._mean.of_batch(pick(self._batch, rows), x, reader)
        if not np.isfinite(value) or (gradient is not None and not np.isfinite(gradient).all()):
            return np.full(self._mean.length(x), np.nan)
        return np.append(value, () if gradient is None else gradient)


def _fault(rounds: FloatArray, counts: FloatArray) -> str | None:
    """Name the law that results, indexed by round, length and element, follow in `counts`."""
    means = rounds.mean(axis=0)
    first, second = np.diff(means, axis=0)
    noise = norm(rounds.std(axis=0, ddof=1), axis=1) / np.sqrt(len(rounds))

    def follows(power: float, noise: FloatArray) -> bool:
        ratio = np.divide(*np.diff(counts**power)[::-1])
        slack = 0.5 * _STANDARD_ERRORS * norm(noise * [ratio, 1.0 + ratio, 1.0])
        return bool(norm(second - ratio * first) <= _MISFIT * norm(second) + slack)

    for change, error in (first, noise[:2]), (second, noise[1:]):
        if not norm(change) > _STANDARD_ERRORS * norm(error) + _ROUNDING * norm(means[0]):
            return None
    if follows(1.0, noise) or follows(0.5, 0.0 * noise):
        return (
            "grows with the number of rows, as a sum does. It must be a mean, since batches "
            "differ in size: divide the sum by the length of the batch, and any penalty by that "
            "of the data"
        )
    # A mean over n + 1 or n - 1 rows misses this law by about as much as it changes.
    if follows(-1.0, 0.0 * noise) and norm(first) > 10 * _MISFIT * norm(means[0]):
        return (
            "has a term that is divided by the number of rows in the batch, and batches differ "
            "in size: add a penalty in full, or divide it by the length of the whole data"
        )
    return None
