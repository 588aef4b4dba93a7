"""The fitted curves of some series in host memory, and the signs that they are wrong."""

import math
from contextlib import suppress

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.many.job import Job
from fastada.fitting.many.stack import Chunk
from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.starts.draws import Flags
from fastada.fitting.starts.formula import Formula
from fastada.fitting.starts.sample import BETWEEN, Indices, turns_too_often, without_outliers
from fastada.fitting.starts.squares import EXACT, HALF_COUNT
from fastada.tracing import Untraceable

_BLOCK = 2**15  # Points that are evaluated at once.
_FAR = 25.0  # A squared residual, in units of f_scale, beyond which all outliers count alike.


class Curves:
    """Each method takes rows of the chunk, and a row of all the parameters for each."""

    def __init__(self, job: Job, chunk: Chunk, is_traced: bool) -> None:
        self._job, self._chunk, self.formula = job, chunk, None
        size = job.stack.size
        with suppress(Untraceable):
            every = Parameters(np.ones(size), np.arange(size), -math.inf, math.inf)
            self.formula = Formula(job.trace(), every) if is_traced else None

    def patterns(self, rows: Indices, p: Floats) -> Floats:
        """Measure the residuals' pattern: infinity for no answer, and minus that for no noise."""
        return np.concatenate([self._patterns(rows[k], p[k]) for k in self._blocks(len(rows))])

    def inlying_costs(self, rows: Indices, p: Floats) -> Floats:
        """Return Cauchy's cost, capped so that fitting one outlier gains less than a true peak."""
        costs, scale = np.empty(len(rows)), self._job.options.loss.scale
        for k in self._blocks(len(rows)):
            x, y, sigma = (self._take(array, rows[k]) for array in self._chunk[:3])
            values = self._values(x, p[k])
            terms = np.log1p(np.minimum(((y - values) / sigma / scale) ** 2, _FAR))
            costs[k] = np.where(np.isnan(values).all(axis=1), math.nan, np.nansum(terms, axis=1))
        return costs

    def are_aliases(self, rows: Indices, p: Floats) -> Flags:
        flags = np.zeros(len(rows), bool)
        if self.formula and self.formula.is_periodic and self._job.stack.x_rows == 1:
            for k in self._blocks(len(rows)):
                x = np.sort(self._take(self._chunk.x, rows[k]))
                gaps = np.nanmedian(np.diff(x), axis=-1, keepdims=True)
                values = np.array([self._values(x + t * gaps, p[k]) for t in BETWEEN])
                flags[k] = turns_too_often(values)
        return flags

    def are_same(self, rows: Indices, p: Floats, other: Floats) -> Flags:
        flags = np.empty(len(rows), bool)
        for k in self._blocks(len(rows)):
            x = self._take(self._chunk.x, rows[k])
            first, second = (np.nan_to_num(self._values(x, q[k])) for q in (p, other))
            flags[k] = abs(first - second).max(axis=1) <= 1e-6 * np.ptp(first, axis=1)
        return flags

    def _blocks(self, count: int) -> list[slice]:
        step = max(_BLOCK // self._job.stack.points, 1)
        return [slice(first, first + step) for first in range(0, max(count, 1), step)]

    @staticmethod
    def _take(array: Floats, rows: Indices) -> Floats:
        return array if len(array) == 1 else array[rows]

    def _patterns(self, rows: Indices, p: Floats) -> Floats:
        x, y, sigma = (self._take(array, rows) for array in self._chunk[:3])
        values, kind = self._values(x, p), self._job.options.loss.kind
        residuals, y = np.nan_to_num(y - values), np.nan_to_num(y)
        is_exact = _dots(residuals, residuals) < EXACT * _dots(y, y)
        residuals /= np.sqrt(values + HALF_COUNT) if kind == POISSON else sigma
        if x.shape[1] == 1 and (x[..., 1:] < x[..., :-1]).any():
            residuals = np.take_along_axis(residuals, x[:, 0].argsort(axis=1), axis=1)
        found = correlations(without_outliers(residuals) if kind > POISSON else residuals)
        found[is_exact], found[np.isnan(values).all(axis=1)] = -math.inf, math.inf
        return found

    def _values(self, x: Floats, p: Floats) -> Floats:
        stack = self._job.stack
        if self.formula and len(p):
            return self.formula.values(x.swapaxes(0, 1), p.T)
        values = np.full((len(p), stack.points), math.nan)
        for k, own in enumerate(p.astype(np.float64)):
            with suppress(Exception):  # The fits have reported it.
                values[k] = self._job.model(stack.model_x(x[k % len(x)]), *own)
        return values


def correlations(series: Floats) -> Floats:
    """Return each row's correlation over one or two points, in its standard deviations."""
    r = np.where(np.isfinite(series), series, 0.0)
    near, far = abs(_dots(r[:, 1:], r[:, :-1])), abs(_dots(r[:, 2:], r[:, :-2]))
    return np.nan_to_num(np.maximum(near, far) / _dots(r, r)) * math.sqrt(r.shape[1])


def _dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->i", a, b)
