"""A model that is called on all its data at once, so that its Jacobian has to be stored."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from scipy.linalg import solve_triangular

from fastada.fitting.kernels import sweep
from fastada.fitting.objective import Loss, Objective, Runs, Summand
from fastada.fitting.points import Floats
from fastada.solvers.quadratic import VALUE
from fastada.solvers.state import TRIAL, Work
from fastada.tracing import Trace
from fastada.tracing.graph import Expression

MAX_STORED = 2**31


class Jacobian(Protocol):
    """The values of a model and their derivatives, as functions of the free parameters."""

    precision: float
    resolution: float

    def values(self, p: Floats) -> Any: ...

    def derivatives(self, p: Floats, values: Floats, out: Floats) -> None:
        """Write a row of `out` for each parameter, given the values at `p`."""

    def refine(self) -> bool: ...


class ExactJacobian:
    """Derivatives from a function, which returns a row for each free parameter."""

    precision, resolution = Objective.precision, Objective.resolution

    def __init__(self, values: Callable[[Floats], Any], rows: Callable[[Floats], Any]) -> None:
        self.values, self._rows = values, rows

    def derivatives(self, p: Floats, values: Floats, out: Floats) -> None:
        out[:] = self._rows(p)

    def refine(self) -> bool:
        return False


class StoredObjective(Objective):
    """A loss of the model's values. `sigma` is a vector, or a covariance's Cholesky factor."""

    def __init__(self, jacobian: Jacobian, size: int, y: Floats, sigma: Floats, loss: Loss) -> None:
        if (size + 1) * len(y) > MAX_STORED:
            raise ValueError(f"a model that is not traced is limited to {MAX_STORED} derivatives")
        self.jacobian, self.count = jacobian, len(y)
        self._factor = sigma if sigma.ndim == 2 else None
        if self._factor is not None:
            y, sigma = self._whitened(y), np.ones(1)
        self._rows = np.zeros((size + 1, len(y)))
        self._values = self._rows[0] if self._factor is None else np.empty(len(y))
        self._data = self._rows, y, sigma, 0, len(y)
        summand = Summand(_identity(size + 1), np.empty(size), np.arange(size), loss)
        value_only = Summand(_identity(1), summand.parameters, summand.free[:0], loss)
        self._jobs = value_only.job(len(y)), summand.job(len(y))
        self._sums, self._sweep = summand.new_sums(), sweep().call
        self._no_variables = np.empty((1, 0))
        self._value_data = self._rows[:1], *self._data[1:]
        self._adopt_accuracy()

    def sums(self, runs: Runs, w: Work) -> Floats:
        p, rows, sums, run = w[TRIAL], self._rows, self._sums, runs[0]
        self._values[:] = self.jacobian.values(p)
        if self._factor is not None:
            rows[0] = self._whitened(self._values)
        self._sweep(runs, self._no_variables, self._jobs[0], self._value_data, sums)
        if sums[VALUE] <= run["ceiling"]:
            self.jacobian.derivatives(p, self._values, rows[1:])
            if self._factor is not None:
                rows[1:] = self._whitened(rows[1:].T).T
            self._sweep(runs, w, self._jobs[1], self._data, sums)
        return sums

    @property
    def tolerance(self) -> float:
        return super().tolerance if self.resolution == Objective.resolution else 3e-4

    def refine(self) -> bool:
        refined = self.jacobian.refine()
        self._adopt_accuracy()
        return refined

    def _adopt_accuracy(self) -> None:
        self.precision, self.resolution = self.jacobian.precision, self.jacobian.resolution

    def _whitened(self, columns: Floats) -> Floats:
        assert self._factor is not None
        return solve_triangular(self._factor, columns, lower=True, check_finite=False)


@lru_cache
def _identity(rows: int) -> Trace:
    """Return the model whose outputs are its data, to feed stored rows to the same kernels."""
    expression = Expression(tuple(("row", k) for k in range(rows)), tuple(range(rows)))
    return Trace(expression, np.empty(0), rows, 0)
