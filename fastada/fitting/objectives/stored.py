"""A model that is called on all its data at once, so that its Jacobian has to be stored."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv

from fastada.fitting.data.points import NO_SIGMA, Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.differences import Differences, straddled
from fastada.fitting.objectives.kernels import copier, sweep
from fastada.fitting.objectives.objective import ANY_EDGE, Loss, Objective, Runs, work_space
from fastada.fitting.objectives.sums import sums_size
from fastada.solvers.levenberg.state import TRIAL, Work

T = TypeVar("T")
Derivatives = Callable[[Floats, Floats, Floats], None]  # As `Jacobian.derivatives`.

MAX_STORED = 2**31
# Stored rows go through the same sweep as a traced model's, and leave these parts of a job empty.
_NO_TAPE = np.empty(0, np.int32), 0, np.empty(0), 0, np.empty(0)
_NO_PARAMETERS = np.empty(0), np.empty(0, np.intp)
_NO_VARIABLES = np.empty((1, 0))


class Jacobian(Protocol):
    """The values of a model and their derivatives, as functions of the free parameters."""

    precision: float
    resolution: float

    def values(self, p: Floats) -> Floats: ...

    def derivatives(self, p: Floats, values: Floats, out: Floats) -> None:
        """Write a row of `out` for each parameter, given the values at `p`."""

    def refine(self) -> bool: ...


class ExactJacobian:
    """Derivatives from a function, which returns a row for each free parameter."""

    precision, resolution = Objective.precision, Objective.resolution

    def __init__(
        self, values: Callable[[Floats], Floats], rows: Callable[[Floats], Floats]
    ) -> None:
        self.values, self._rows = values, rows

    def derivatives(self, p: Floats, values: Floats, out: Floats) -> None:
        out[:] = self._rows(p)

    def refine(self) -> bool:
        return False


class StoredObjective(Objective):
    """A loss of the model's values. `sigma` is a vector, or a covariance's Cholesky factor."""

    edges = ANY_EDGE

    def __init__(self, jacobian: Jacobian, size: int, y: Floats, sigma: Floats, loss: Loss) -> None:
        if (size + 1) * len(y) > MAX_STORED:
            raise ValueError(f"a model that is not traced is limited to {MAX_STORED} derivatives")
        self.jacobian, self.count = jacobian, len(y)
        self._differences = jacobian if isinstance(jacobian, Differences) else None
        self.may_be_noisy = isinstance(jacobian, Differences) and not jacobian.is_given
        self.precision, self.resolution = jacobian.precision, jacobian.resolution
        self._factor = sigma if sigma.ndim == 2 else None
        if self._factor is not None:
            y, sigma = whitened(self._factor, y[None].copy())[0], NO_SIGMA
        rows = np.empty((size + 1, len(y)))
        self._first, self._slopes = rows[:1], rows[1:]
        self._values = rows[0] if self._factor is None else np.empty(len(y))
        space = work_space(size + 2, len(y))
        job = copier(), (*_NO_TAPE, space), *_NO_PARAMETERS, *loss
        self._job, self._value_job = (*job, space[:-1], space[-1]), (*job, space[:1], space[-1])
        self._sums, self._sweep = np.empty(sums_size(size, size + 1)), sweep().call
        self._data, self._value_data = (
            (rows, y, sigma, 0, len(y)),
            (self._first, y, sigma, 0, len(y)),
        )

    def sums(self, runs: Runs, w: Work) -> Floats:
        sums = self._sums_by(self.jacobian.derivatives, runs, w)
        self.is_rough = self._differences is not None and self._differences.is_rough
        return sums

    def wide_sums(self, runs: Runs, w: Work, steps: Floats) -> Floats:
        def derivatives(p: Floats, values: Floats, out: Floats) -> None:
            changes = self.over_points(lambda f: straddled(f, p, values, steps, 1)).changes
            out[:] = np.linalg.solve(steps, changes)

        return self._sums_by(derivatives, runs, w)

    def over_points(self, function: Callable[[CalledModel], T]) -> T:
        assert self._differences
        return function(self._differences.values)

    def has_edge(self) -> bool:
        return self.is_rough or has_lone_step(self._values)

    def _sums_by(self, derivatives: Derivatives, runs: Runs, w: Work) -> Floats:
        p, values, sums, factor = w[TRIAL], self._values, self._sums, self._factor
        values[...] = self.jacobian.values(p)
        if factor is not None:
            self._first[0] = values
            whitened(factor, self._first)
        if self._sweep(runs, _NO_VARIABLES, self._value_job, self._value_data, sums):
            derivatives(p, values, self._slopes)
            if factor is not None:
                whitened(factor, self._slopes)
            self._sweep(runs, w, self._job, self._data, sums)
        return sums

    @property
    def tolerance(self) -> float:
        return super().tolerance if self.resolution == Objective.resolution else 3e-4

    def refine(self) -> bool:
        refined = self.jacobian.refine()
        self.precision, self.resolution = self.jacobian.precision, self.jacobian.resolution
        return refined


def has_lone_step(values: Floats) -> bool:
    """Does the largest change from one point to the next stand alone?"""
    changes = abs(values[1:] - values[:-1])
    at = int(changes.argmax()) if len(changes) else 0
    return 0 < at < len(changes) - 1 and changes[at] > 2 * max(changes[at - 1], changes[at + 1])


def whitened(factor: Floats, rows: Floats) -> Floats:
    """Divide each of the contiguous rows by a Cholesky factor, in place."""
    if len(rows) > 4:
        dtrsm(1.0, factor, rows.T, lower=True, overwrite_b=True)
    else:  # Up to three times as fast for so few.
        for row in rows:
            dtrsv(factor, row, lower=True, overwrite_x=True)
    return rows
