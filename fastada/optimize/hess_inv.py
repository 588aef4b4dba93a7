"""`hess_inv`: the true inverse Hessian at an answer, in the forms that SciPy's users expect."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.linalg.lapack import dpotrf
from scipy.sparse.linalg import LinearOperator, cg

from fastada.backends.tiers import choose_tier
from fastada.inputs.arrays import Array, FloatArray, as_reals
from fastada.inputs.bounds import Box
from fastada.numerics.curvature import Curvature
from fastada.optimize.gradient import central_differences
from fastada.optimize.objective import Objective, Reader
from fastada.optimize.undefined import is_undefined
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.function import TracedFunction
from fastada.tracing.nearby import point_beside
from fastada.tracing.record.replay import replayer

MAX_DENSE = 500


class Answer(NamedTuple):
    """What is kept of a run, for its Hessian to be worked out later."""

    objective: Objective
    traced: TracedFunction | None
    x: Array
    value: float
    bounds: Box | None
    #: It is -1 in a run that maximizes.
    sign: float
    #: That of the reported value, so negative in a run that maximizes.
    weight_decay: float
    #: Proportional to the inverse Hessian's diagonal, roughly, if the run has learnt that.
    rates: FloatArray | None
    #: Whether SciPy would have run L-BFGS-B, whose `hess_inv` is an operator.
    acts_as_operator: bool

    @property
    def is_dense(self) -> bool:
        return self.x.nbytes // 8 <= MAX_DENSE

    def inverse_hessian(self) -> "InverseHessian | InverseHessianOperator":
        if not self.is_dense:
            return InverseHessianOperator(self)
        matrix = self.dense().view(InverseHessian)
        matrix.acts_as_operator = self.acts_as_operator
        return matrix

    def dense(self) -> FloatArray:
        with choose_tier(True, (replayer,)), np.errstate(all="ignore"):
            try:
                if self.still_holds():
                    return self._inverse()
            except Untraceable:
                return self._replace(traced=None).dense()
        return np.full((self.x.nbytes // 8,) * 2, math.nan)

    def _inverse(self) -> FloatArray:
        """On a bound the curvature need not be a minimum's. The variables there are then held."""
        matrix = self.curvature().inverse()
        if self.bounds is None:
            return matrix
        x, (lower, upper) = self.x.ravel(), self.bounds
        is_held = ((x == lower) | (x == upper)) & (lower < upper)
        if not is_held.any() or _is_covariance(self.sign * matrix):
            return matrix
        pinned = np.where(is_held, x, lower), np.where(is_held, x, upper)
        return self._replace(bounds=pinned).curvature().inverse()

    def still_holds(self) -> bool:
        """Whether the objective is what it was. In a loop over data sets it may well not be."""
        x = as_reals(self.x)
        here, beside = self._value(x), self._value(point_beside(x, 1e-10, self.bounds))
        if abs(here - self.value) <= 1e-10 * abs(here) + 100 * np.nan_to_num(abs(beside - here)):
            return True
        warnings.warn(
            f"hess_inv is NaN, as fun now gives {here} at the answer, and not {self.value}. "
            "Read it before changing the data that fun uses.",
            RuntimeWarning,
            stacklevel=6,
        )
        return False

    def curvature(self, needs_gradient: bool = False) -> Curvature:
        x = as_reals(self.x)
        has_gradient = needs_gradient or self.traced or self.objective.has_gradient
        bounds = self.bounds or (np.full(len(x), -np.inf), np.full(len(x), np.inf))
        return Curvature(self._value, self._gradient if has_gradient else None, x, bounds)

    def _value(self, x: FloatArray) -> float:
        return self._evaluate(x)[0] + 0.5 * self.weight_decay * float(x @ x)

    def _gradient(self, x: FloatArray) -> FloatArray:
        if not (self.traced or self.objective.has_gradient):
            return central_differences(self._value, x, self.bounds)
        gradient = self._evaluate(x)[1]
        return x * math.nan if gradient is None else as_reals(gradient) + self.weight_decay * x

    def _evaluate(self, flat: FloatArray) -> tuple[float, Array | None]:
        x = flat.view(self.x.dtype).reshape(self.x.shape)
        try:
            if self.traced:
                return self.traced.evaluate(x)
            reader = Reader(np.zeros(1, [("precision", float)]), x.shape, x.dtype)
            return self.objective.evaluate(x, reader)
        except Exception as error:
            if not is_undefined(error):
                raise
            return math.nan, None


def _is_covariance(matrix: FloatArray) -> bool:
    """Whether it is positive definite, apart from variances that are zero or infinite."""
    kept = np.flatnonzero(np.isfinite(matrix.diagonal()) & (matrix.diagonal() != 0.0))
    return dpotrf(matrix[np.ix_(kept, kept)])[1] == 0


class InverseHessian(np.ndarray):
    """An array, as SciPy's BFGS gives, with the methods of the operator that L-BFGS-B gives."""

    #: Whether ``*`` is the product of matrices. No array that is made from this one inherits it.
    acts_as_operator = False

    def __reduce__(self) -> tuple[object, ...]:
        """NumPy's own would drop `acts_as_operator`."""
        return np.ndarray.view, (np.array(self), InverseHessian), self.acts_as_operator

    def __setstate__(self, acts_as_operator: bool) -> None:  # type: ignore[override]
        self.acts_as_operator = acts_as_operator

    def todense(self) -> FloatArray:
        return np.array(self)

    def matvec(self, other: ArrayLike) -> FloatArray:
        return np.dot(np.asarray(self), other)

    __call__ = matmat = rmatvec = matvec

    def __mul__(self, other: ArrayLike) -> FloatArray:  # type: ignore[override]
        return self.matvec(other) if self.acts_as_operator else np.asarray(self) * other

    def __array_wrap__(  # type: ignore[override]
        self, array: Array, context: object = None, return_scalar: bool = False
    ) -> Array:
        return array[()] if return_scalar else np.asarray(array)


class InverseHessianOperator(LinearOperator):
    """Solves with the Hessian by conjugate gradients, on differences of the gradient."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(np.float64, (answer.x.nbytes // 8,) * 2)
        self._answer = answer

    def todense(self) -> FloatArray:
        return self._answer.dense()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.todense(), dtype)

    def _adjoint(self) -> "InverseHessianOperator":
        return self

    def _matvec(self, vector: Array) -> FloatArray:
        with choose_tier(True, (replayer,)), np.errstate(all="ignore"):
            if not self._answer.still_holds():
                return vector * math.nan
            curvature, rates = self._answer.curvature(needs_gradient=True), self._answer.rates
            units = np.zeros(self.shape[0])
            units[curvature.free] = 1.0 if rates is None else np.sqrt(rates[curvature.free])
            return units * _solve(curvature, units, units * vector.ravel())


def _solve(curvature: Curvature, units: FloatArray, right: FloatArray) -> FloatArray:
    """Solve in the variables x / units, where one length of step suits every direction."""
    if not right.any():
        return right
    mixed = np.random.default_rng(0).choice([-1.0, 1.0], len(units))
    first = 1e-4 * (np.linalg.norm(curvature.x) or 1.0) / np.linalg.norm(units)
    step = curvature.best_step(first * units * mixed)
    length = abs(step.vector).max() / units.max()

    def times_hessian(vector: FloatArray) -> FloatArray:
        factor = length / abs(vector).max()
        return units * curvature.product(factor * units * vector) / factor

    hessian = LinearOperator((len(units),) * 2, times_hessian, dtype=np.float64)
    solution, unfinished = cg(hessian, right, rtol=1e-9)
    if unfinished or not np.isfinite(solution).all():
        raise np.linalg.LinAlgError("the Hessian at the answer is singular, or nearly so")
    return solution
