"""The mean of `fun` over rows. This is the only place that calls it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastada.inputs.arrays import Array, FloatArray
from fastada.optimize.objective import Objective, Reader
from fastada.optimize.sums.table import Batch


class Mean:
    """Evaluates ``fun(x, *batch, *args)``, giving a vector: the value, then any gradient."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.has_gradient = objective, objective.has_gradient
        self.rows_read = 0

    def over(self, batches: Iterable[Batch], x: Array, reader: Reader) -> FloatArray:
        """Return the mean over all the rows of `batches`."""
        total = _Total(self.length(x))
        for batch in batches:
            if not total.add(*self.of_batch(batch, x, reader), batch):
                break
        self.rows_read += total.rows
        return total.mean()

    def with_contrasts(
        self, halves: Iterable[tuple[Batch, ...]], x: Array, reader: Reader, signs: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean, and contrasts whose outer products sum to its covariance.

        A block's random halves differ by sampling error alone, however the rows are sorted.
        There is one contrast for each of `signs`; further blocks are added onto these.
        """
        total, count = _Total(self.length(x)), len(signs)
        contrasts = np.zeros((count, self.length(x)))
        for k, (left, right) in enumerate(halves):
            first, second = self.of_batch(left, x, reader), self.of_batch(right, x, reader)
            if not (total.add(*first, left) and total.add(*second, right)):
                break
            # Every block is dealt alike, so without the signs periodic data would add up.
            weight = signs[(k + k // count * (k % count + 1)) % count] * left[0].shape[0]
            contrast = contrasts[k % count]
            contrast[0] += weight * (first[0] - second[0])
            if self.has_gradient:
                contrast[1:] += weight * (first[1] - second[1])
        self.rows_read += total.rows
        return total.mean(), contrasts / total.rows

    def of_batch(self, batch: Batch, x: Array, reader: Reader) -> tuple[float, Any]:
        """Return the value, and a flat copy of the gradient or None."""
        value, gradient = self.objective.evaluate(x, reader, batch)
        if gradient is None:
            return value, None
        return value, gradient.astype(x.dtype, order="C").ravel().view(np.float64)

    def length(self, x: Array) -> int:
        return 1 + x.nbytes // 8 * self.has_gradient


class _Total:
    """A weighted sum of batches' means, compensated so that its error does not grow."""

    def __init__(self, length: int) -> None:
        self.rows = 0
        self._value = self._lost = 0.0
        self._gradient = np.zeros(length - 1)

    def add(self, value: float, gradient: FloatArray | None, batch: Batch) -> bool:
        """Return whether the value is still finite."""
        rows = batch[0].shape[0]
        term, before = rows * float(value), self._value
        self._value += term
        self.rows += rows
        if gradient is not None:
            self._gradient += rows * gradient
        finite = math.isfinite(self._value)
        self._lost = self._lost + (term - (self._value - before)) if finite else 0.0
        return finite

    def mean(self) -> FloatArray:
        return np.concatenate(((self._value + self._lost,), self._gradient)) / self.rows
