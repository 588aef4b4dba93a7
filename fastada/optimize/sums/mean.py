"""The mean of `fun` over rows. This is the only place that calls it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.interpreted import read_gradient, read_pair, read_value
from fastada.optimize.session import Session
from fastada.optimize.sums.table import Batch


class Mean:
    """Evaluates ``fun(x, *batch, *args)``, giving a vector: the value, then any gradient."""

    def __init__(self, fun: Any, jac: Any, args: tuple[Any, ...]) -> None:
        self._fun, self._jac, self.args = fun, jac, args
        self.has_gradient = jac is True or callable(jac)
        self.rows_read = 0

    def over(self, batches: Iterable[Batch], x: Any, session: Session) -> FloatArray:
        """Return the mean over all the rows of `batches`."""
        total = _Total(self.length(x))
        for batch in batches:
            if not total.add(*self.of_batch(batch, x, session), batch):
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
        total, count = _Total(self.length(x)), len(signs)
        contrasts = np.zeros((count, self.length(x)))
        for k, (left, right) in enumerate(halves):
            first, second = self.of_batch(left, x, session), self.of_batch(right, x, session)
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

    def of_batch(self, batch: Batch, x: Any, session: Session) -> tuple[float, Any]:
        """Return the value, and a flat copy of the gradient or None."""
        # `fun` may overwrite what it is given.
        given = [part.copy() for part in batch] if callable(self._jac) else batch
        value = self._fun(x.copy(), *given, *self.args)
        if self._jac is True:
            value, gradient = read_pair(value)
        if not isinstance(value, float):
            value = read_value(value, session)
        if not (self.has_gradient and math.isfinite(value)):
            return value, None
        if self._jac is not True:
            gradient = self._jac(x.copy(), *batch, *self.args)
        clean = type(gradient) is np.ndarray and gradient.dtype is x.dtype
        if not (clean and gradient.shape == x.shape):
            gradient = read_gradient(gradient, session).astype(x.dtype)
        return value, gradient.flatten().view(np.float64)

    def length(self, x: Any) -> int:
        return 1 + x.nbytes // 8 * self.has_gradient


class _Total:
    """A weighted sum of batches' means, compensated so that its error does not grow."""

    def __init__(self, length: int) -> None:
        self.rows = 0
        self._value = self._lost = 0.0
        self._gradient = np.zeros(length - 1)

    def add(self, value: float, gradient: Any, batch: Batch) -> bool:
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
