"""Finite differences of residuals.

A step is judged by the change that it makes beside the size of a model's values. Residuals hide
that size, since the data have been taken from them, so it is estimated.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.differences import Differences
from fastada.fitting.squares.residuals import Residuals, Rows, Source
from fastada.numerics.scalars import EPS
from fastada.tracing.sparsity import Colouring

_LEEWAY, _FACTOR, _MAX_ADAPTATIONS = 1e3, 100.0, 5


def _levels(residuals: Residuals, x: Floats, rows: Rows) -> Floats:
    """Return the size of the terms of each residual: as at the start, within what x explains."""
    terms = np.nan_to_num(abs(x) @ abs(rows), posinf=0.0)
    return np.minimum(np.maximum(abs(residuals.first), 1e-5 * terms), terms)


class Raised(CalledModel):
    """Residuals plus their `levels`, which stand in for a model's values."""

    def __init__(self, residuals: Residuals) -> None:
        self._residuals, self.precision = residuals, residuals.precision
        free = np.arange(len(residuals.start))
        self.parameters = Parameters(residuals.start, free, residuals.lower, residuals.upper)
        self.levels = np.zeros(len(residuals.first))

    def __call__(self, free: Floats) -> Floats:
        return self._residuals(free) + self.levels

    def with_each_moved(self, free: Floats, targets: Floats, out: Floats) -> None:
        moved = free.copy()
        for i, target in enumerate(targets):
            moved[i] = target
            out[i], moved[i] = self(moved), free[i]


class Differenced(Source):
    """The differences of `curve_fit`, a variable at a time."""

    name = "differences"

    def __init__(self, residuals: Residuals, fraction: float | None) -> None:
        super().__init__(residuals)
        self.model = Raised(residuals)
        self.differences = Differences(self.model, fraction)
        if residuals.precision > EPS:  # Forward differences would have only three digits.
            self.differences.refine()
        self.resolution = self.differences.resolution

    def rows(self, x: Floats, values: Floats) -> Rows:
        rows, model = np.empty((len(x), len(values))), self.model
        self.differences.derivatives(x, values + model.levels, rows)
        model.levels = _levels(self.residuals, x, rows)
        return rows

    def refine(self) -> bool:
        refined, self.resolution = self.differences.refine(), self.differences.resolution
        return refined


class Grouped(Source):
    """Differences of all the variables of a colour at once; after `refine`, central ones."""

    name = "differences"

    def __init__(self, residuals: Residuals, fraction: float | None, pattern: csr_array) -> None:
        super().__init__(residuals)
        self._colouring, self._is_central = Colouring(pattern), False
        self._fraction = fraction or math.sqrt(residuals.precision)
        self._adaptations = 0 if fraction else _MAX_ADAPTATIONS
        self._factors = np.ones(len(residuals.start))  # On the usual steps.
        self.resolution = 10 * self._fraction

    def refine(self) -> bool:
        was_central, self._is_central = self._is_central, True
        return not was_central

    def rows(self, x: Floats, values: Floats) -> Rows:
        usual, left = self._fraction * np.where(x, abs(x), 1.0), self._adaptations
        shortest, longest = 8 * EPS * abs(x), 1e3 * self._fraction * np.maximum(abs(x), 1)
        steps = np.clip(usual * self._factors, shortest, longest)
        rows = self._quotients(x, values, steps)
        for _ in range(left):
            sizes = abs(values) + _levels(self.residuals, x, rows)
            intended = self._fraction * (self._colouring.pattern @ sizes)
            changes = steps * abs(rows).sum(axis=1)
            factors = np.select(
                [changes * _LEEWAY < intended, changes > _LEEWAY * intended],
                [_FACTOR, 1 / _FACTOR],
                1.0,
            )
            if np.array_equal(adapted := np.clip(steps * factors, shortest, longest), steps):
                break
            steps, self._factors = adapted, adapted / usual
            rows = self._quotients(x, values, steps)
        return (rows + self._quotients(x, values, -steps)) / 2 if self._is_central else rows

    def _quotients(self, x: Floats, values: Floats, steps: Floats) -> csr_array:
        residuals, colouring = self.residuals, self._colouring
        ahead, behind = (np.clip(x + s, residuals.lower, residuals.upper) for s in (steps, -steps))
        targets = np.where(abs(ahead - x) >= abs(behind - x) / 2, ahead, behind)
        moved = [residuals(np.where(group, targets, x)) for group in colouring.directions]
        rows = colouring.expanded(np.array(moved) - values)
        rows.data /= np.repeat(targets - x, np.diff(rows.indptr))
        return rows
