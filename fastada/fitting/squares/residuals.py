"""The user's residuals, with exact derivatives: from a record of them, or from `jac`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse, vstack
from scipy.sparse.linalg import LinearOperator

from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.objective import Objective
from fastada.inputs.masks import masked_as_nan
from fastada.numerics.scalars import EPS
from fastada.tracing.nearby import BESIDE, inside, step_from
from fastada.tracing.recording import Recording, Signature
from fastada.tracing.sparsity import Colouring, find_pattern
from fastada.tracing.vector import TracedVector

#: The Jacobian's transpose: a row for each variable.
Rows: TypeAlias = Floats | csr_array
#: Up to so many variables, sparsity saves too little.
MOST_ALWAYS_DENSE = 30
_OPERATOR_BLOCK = 64
_SLIGHT = 1e-5  # Of the change over a step beside a special case.
_BETTER = 100  # Where the residuals only bend, the slopes at both ends miss alike.


class Function(NamedTuple):
    fun: Callable[..., Any]
    args: tuple[object, ...]
    kwargs: dict[str, object]

    def __call__(self, x: Floats) -> Any:
        return self.fun(x.copy(), *self.args, **self.kwargs)


class Residuals:
    """A function that has been called at the start, which gave `first` with this `precision`."""

    def __init__(self, function: Function, start: Floats, lower: Floats, upper: Floats) -> None:
        self.function, self.start, self.lower, self.upper = function, start, lower, upper
        self._left_out: NDArray[np.bool_] | None = None
        first = self._call(start)
        self.precision = float(np.finfo(first.dtype).eps) if first.dtype.char in "ef" else EPS
        self.first = first.astype(float)
        if not len(first):
            raise ValueError("fun returned no residuals")
        if not (is_finite := np.isfinite(self.first)).all():
            bad = is_finite.argmin()
            raise ValueError(
                f"Residuals are not finite in the initial point: number {bad} is {first[bad]}"
            )

    def __call__(self, x: Floats) -> Floats:
        return self.checked(self._call(x).astype(float))

    def checked(self, values: Floats) -> Floats:
        if len(values) != len(self.first):
            raise ValueError(f"fun returned {len(self.first)} residuals, and then {len(values)}")
        return values

    def _call(self, x: Floats) -> Floats:
        values = self.function(x)
        if isinstance(values, np.ma.MaskedArray):
            # What is masked at the start is left out. What is masked later is undefined.
            mask = np.ma.getmaskarray(values)
            self._left_out = mask.copy() if x is self.start else self._left_out
            if self._left_out is not None and self._left_out.shape == mask.shape:
                values = np.where(mask & self._left_out, 0, masked_as_nan(values))
        values = np.atleast_1d(masked_as_nan(values))
        if values.ndim > 1:
            raise ValueError(f"fun must return at most 1-d array_like, not shape {values.shape}")
        if values.dtype.kind not in "biuf":
            raise TypeError(f"fun must return real numbers, not {values.dtype}")
        return values


class Source(ABC):
    """Where values and derivatives come from. `name` is the result's `derivatives`."""

    name: str
    #: The relative error of the derivatives.
    resolution = Objective.resolution
    #: Whether the cost may have jumps.
    may_jump = True

    def __init__(self, residuals: Residuals) -> None:
        self.residuals = residuals
        self._latest: Floats | None = residuals.start

    def values(self, x: Floats) -> Floats:
        self._latest = x
        return self.residuals(x)

    @abstractmethod
    def rows(self, x: Floats, values: Floats) -> Rows: ...

    def refine(self) -> bool:
        """Turn to slower and more accurate derivatives. Were there any?"""
        return False


class Traced(Source):
    """Every method may raise `Untraceable`. `may_change` is as for `Tracer`."""

    name = "traced"

    def __init__(self, residuals: Residuals, may_change: bool) -> None:
        super().__init__(residuals)
        fun, args, kwargs = residuals.function
        signature = Signature(partial(fun, **kwargs) if kwargs else fun, args)
        self.tracer = TracedVector(signature, may_change=may_change)
        self.tracer.bounds = residuals.lower, residuals.upper
        self.tracer.evaluate(residuals.start, real=residuals.first)
        self._coloured: Recording | None = None
        self._colouring: Colouring | None = None
        self.may_jump = not self.tracer.recordings[0].is_smooth()

    def values(self, x: Floats) -> Floats:
        self._latest = None
        values, self._latest = self.tracer.evaluate(x), x
        return self.residuals.checked(values)

    def rows(self, x: Floats, values: Floats) -> Rows:
        if x is not self._latest:
            self.values(x)
        rows = self._replayed_rows()
        return self._replayed_rows() if self._is_special(x, values, rows) else rows

    def _replayed_rows(self) -> Rows:
        recording = self.tracer.recordings[0]
        if recording is not self._coloured and recording.size > MOST_ALWAYS_DENSE:
            self._coloured, pattern = recording, find_pattern(recording)
            self._colouring = None if pattern is None else Colouring(pattern)
        if self._colouring is None:
            return self.tracer.push()
        return self._colouring.expanded(self.tracer.push(self._colouring.directions))

    def _is_special(self, x: Floats, values: Floats, rows: Rows) -> bool:
        """Replay a step off the start and the bounds. Do only the slopes there explain the change?

        A special case such as ``if angle == 0`` hides slopes, and so would never be left.
        """
        given, step = self.residuals, abs(step_from(x, BESIDE))
        step *= (abs(x - given.start) < step) | (x == given.lower) | (x == given.upper)
        if not np.count_nonzero(step):
            return False
        beside, self._latest = inside(x, step, (given.lower, given.upper)), None
        change, step = given.checked(self.tracer.evaluate(beside)) - values, beside - x
        miss = np.linalg.norm(change - step @ rows)
        if not _SLIGHT * np.linalg.norm(change) < miss < np.inf:
            return False
        return bool(_BETTER * np.linalg.norm(change - self.tracer.push(step[None])[0]) < miss)

    def confirm(self, x: Floats) -> None:
        if not self.tracer.watched:
            self._latest = None
            self.tracer.confirm(x)


class Given(Source):
    name = "jac"

    def __init__(self, residuals: Residuals, jac: Callable[..., object]) -> None:
        super().__init__(residuals)
        self._jac = residuals.function._replace(fun=jac)

    def rows(self, x: Floats, values: Floats) -> Rows:
        if x is not self._latest:  # It may use what `fun` last computed, as DIPY's does.
            self.values(x)
        matrix, shape = self._jac(x), (len(values), len(x))
        if not (issparse(matrix) or isinstance(matrix, LinearOperator)):
            matrix = np.atleast_2d(masked_as_nan(matrix))
        if (found := np.shape(matrix)) != shape:
            raise ValueError(f"jac must return a matrix of shape {shape}, not {found}")
        if np.iscomplexobj(matrix):
            raise TypeError("jac must return real numbers")
        if isinstance(matrix, np.ndarray):
            return np.array(matrix.T, float)
        if isinstance(matrix, LinearOperator):
            return _columns_of(matrix)
        return csr_array(csr_array(matrix, dtype=float).T)


def _columns_of(operator: LinearOperator) -> csr_array:
    size = operator.shape[1]
    units = (
        np.eye(min(_OPERATOR_BLOCK, size - k), size, k) for k in range(0, size, _OPERATOR_BLOCK)
    )
    return vstack([csr_array(np.array([operator @ e for e in block])) for block in units], "csr")
