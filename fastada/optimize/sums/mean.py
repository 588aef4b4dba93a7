"""The mean of `fun` over rows. This is the only place that calls it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastada.optimize.inputs import FloatArray, as_reals
from fastada.optimize.interpreted import read_gradient, read_pair, read_value
from fastada.optimize.session import Session
from fastada.optimize.sums.table import Batch


class Mean:
    """Evaluates ``fun(x, *batch, *args)``, giving a vector: the value, then any gradient."""

    def __init__(self, fun: Any, jac: Any, args: tuple[Any, ...]) -> None:
        self._fun, self._jac, self._args = fun, jac, args
        self.has_gradient = jac is True or callable(jac)
        self.rows_read = 0

    def over(self, batches: Iterable[Batch], x: Any, session: Session) -> FloatArray:
        """Return the mean over all the rows of `batches`."""
        total = _Total()
        for batch in batches:
            if not total.add(self.of_batch(batch, x, session), batch):
                break
        self.rows_read += total.rows
        return total.mean()

    def with_contrasts(
        self, halves: Iterable[tuple[Batch, ...]], x: Any, session: Session, signs: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean, and contrasts whose outer products sum to its covariance.

        A block's random halves differ by sampling error alone, however the rows are sorted.
        There is one contrast for each of `signs`; further blocks are added onto these.
        """
        total, count = _Total(), len(signs)
        contrasts = np.zeros((count, self._length(x)))
        for k, pair in enumerate(halves):
            first, second = (self.of_batch(batch, x, session) for batch in pair)
            if not (total.add(first, pair[0]) and total.add(second, pair[1])):
                break
            # Every block is dealt alike, so without the signs periodic data would add up.
            sign = signs[(k + k // count * (k % count + 1)) % count]
            contrasts[k % count] += sign * pair[0][0].shape[0] * (first - second)
        self.rows_read += total.rows
        return total.mean(), contrasts / total.rows

    def of_batch(self, batch: Batch, x: Any, session: Session) -> FloatArray:
        result = np.zeros(self._length(x))
        # `fun` may overwrite what it is given.
        given = [part.copy() for part in batch] if callable(self._jac) else batch
        value = self._fun(x.copy(), *given, *self._args)
        if self._jac is True:
            value, gradient = read_pair(value)
        result[0] = value if isinstance(value, float) else read_value(value, session)
        if self.has_gradient and math.isfinite(result[0]):
            if self._jac is not True:
                gradient = self._jac(x.copy(), *batch, *self._args)
            if not (type(gradient) is np.ndarray and gradient.dtype is x.dtype) or (
                gradient.shape != x.shape
            ):
                gradient = read_gradient(gradient, session).astype(x.dtype)
            result[1:] = as_reals(gradient)
        return result

    def _length(self, x: Any) -> int:
        return 1 + x.nbytes // 8 * self.has_gradient


class _Total:
    """A weighted sum of batches' means, compensated so that its error does not grow."""

    def __init__(self) -> None:
        self.rows = 0
        self._sum: Any = 0.0
        self._lost = 0.0

    def add(self, mean: FloatArray, batch: Batch) -> bool:
        """Return whether the value is still finite."""
        term = batch[0].shape[0] * mean
        before, self._sum = self._sum, self._sum + term
        if not math.isfinite(self._sum[0]):
            self._lost = 0.0
        elif self.rows:
            self._lost += term[0] - (self._sum[0] - before[0])
        self.rows += batch[0].shape[0]
        return math.isfinite(self._sum[0])

    def mean(self) -> FloatArray:
        mean = self._sum / self.rows
        mean[0] += self._lost / self.rows
        return mean
