"""Groups of the user's functions, with derivatives that are given, traced or differenced.

A group's values are those of its functions, end to end. Its derivatives are those at the point of
its latest values.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse, vstack

from fastada.backends.linking import Function
from fastada.inputs.arrays import FloatArray, Shape
from fastada.inputs.bounds import Box
from fastada.inputs.masks import masked_as_nan
from fastada.numerics.scalars import EPS
from fastada.optimize.constraints.reading import Constraint, Matrix, as_matrix
from fastada.optimize.constraints.replay import Replay, kernels
from fastada.optimize.objective import Reader, as_pair
from fastada.tracing.arrays.array import as_array
from fastada.tracing.arrays.scalar import Scalar
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.primitives.moving import combine
from fastada.tracing.recording import FIRST, Signature
from fastada.tracing.sandbox.objects import Adapted
from fastada.tracing.sparsity import find_pattern
from fastada.tracing.vector import TracedVector


class Caller(Reader):
    """Calls the real functions, and checks what they return. `sign` multiplies the objective."""

    def __init__(self, objective: Constraint, shape: Shape, sign: float) -> None:
        super().__init__(np.array([EPS], [("precision", float)]), shape, np.dtype(float))
        self.objective, self.sign = objective, sign
        #: How many values each function has, by its name.
        self.counts: dict[str, int] = {}
        self._gradient: object = None

    @property
    def precision(self) -> float:
        return float(self.runs["precision"][0])

    def values(self, function: Constraint, x: FloatArray) -> FloatArray:
        if function.matrix is not None:
            values = function.matrix @ x
        elif function is self.objective:
            value = function.fun(x.reshape(self.shape).copy(), *function.args)
            if function.jac is True:
                value, self._gradient = as_pair(value)
            value = value if isinstance(value, float) else self.read_value(value)
            values = np.array([self.sign * value])
        else:
            values = self._read(
                function, function.fun(x.reshape(self.shape).copy(), *function.args)
            )
        if (count := self.counts.setdefault(function.name, len(values))) != len(values):
            raise ValueError(f"{function.name} returned {count} values, and then {len(values)}")
        return values

    def _read(self, function: Constraint, returned: object) -> FloatArray:
        if isinstance(returned, float):
            return np.array([returned])
        if returned is None:
            raise TypeError(f"{function.name} must return numbers, got None")
        array = masked_as_nan(returned)
        if array.dtype.kind not in "iufO":
            hint = ": write a >= b as a - b" if array.dtype.kind == "b" else ""
            raise TypeError(f"{function.name} must return real numbers, not {array.dtype}{hint}")
        self._note_precision(array.dtype)
        return array.astype(float).ravel()

    def jacobian(self, function: Constraint, x: FloatArray) -> Matrix:
        if function.matrix is not None:
            return function.matrix
        given = self._gradient
        if callable(function.jac):
            given = function.jac(x.reshape(self.shape).copy(), *function.args)
        if function is self.objective:
            return self.sign * self.read_gradient(given).reshape(1, -1)
        name, shape = f"the jac of {function.name}", (self.counts[function.name], len(x))
        matrix = as_matrix(name, given)
        if matrix.shape == shape:
            return matrix
        is_plain = 1 in shape or matrix.shape == (
            shape[0],
            *self.shape,
        )  # Else it may be transposed.
        if not is_plain or math.prod(matrix.shape) != math.prod(shape):
            raise ValueError(f"{name} has shape {matrix.shape}, but should have {shape}")
        return matrix.reshape(shape)


class Given:
    """Functions that bring their derivatives."""

    def __init__(self, functions: Sequence[Constraint], caller: Caller) -> None:
        self.functions, self._caller = functions, caller
        counts = [caller.counts[function.name] for function in functions]
        self._spans = [slice(e - c, e) for c, e in zip(counts, np.cumsum(counts), strict=True)]

    def values(self, x: FloatArray) -> FloatArray:
        return np.concatenate([self._caller.values(function, x) for function in self.functions])

    def jacobian(self, x: FloatArray) -> Matrix:
        return stacked([self._caller.jacobian(function, x) for function in self.functions])

    def gradient(self, x: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the gradient of ``weights @ values``."""
        total = np.zeros(len(x))
        for function, span in zip(self.functions, self._spans, strict=True):
            if np.count_nonzero(weights[span]):
                total += weights[span] @ self._caller.jacobian(function, x)
        return total


def stacked(blocks: Sequence[Matrix]) -> Matrix:
    return vstack(blocks, "csr") if any(map(issparse, blocks)) else np.concatenate(blocks)


class Traced:
    """Functions in one record. Every method may raise `Untraceable`."""

    def __init__(
        self, functions: Sequence[Constraint], caller: Caller, bounds: Box, may_change: bool
    ) -> None:
        self.functions = functions
        calls: Any = tuple((function.fun, function.args) for function in functions)
        together = Adapted(partial(_together, functions, caller), calls)
        self.tracer = TracedVector(Signature(together), may_change=may_change)
        self.tracer.bounds = bounds
        self.values = self.tracer.evaluate

    def replay(self) -> Replay:
        recording = self.tracer.recordings[0]
        recording.program.adjoints.fill(0.0)  # A check of the record may have left tangents there.
        return kernels().passes, recording.program.frame, recording.output

    def jacobian(self, x: FloatArray) -> Matrix:
        recording = self.tracer.recordings[0]
        program, rows = recording.program, np.empty((recording.count, len(x)))
        if not recording.record.calls:
            kernels().jacobian.call(self.replay(), rows)
        elif recording.count <= len(x):
            for k, weights in enumerate(np.eye(recording.count)):
                rows[k] = self.gradient(x, weights)
                program.forward()  # A reverse pass uses up what the calls have kept.
        else:
            program.adjoints.fill(0.0)  # The tangents take their place.
            rows[:] = self.tracer.push().T
        return rows

    def gradient(self, x: FloatArray, weights: FloatArray) -> FloatArray:
        recording = self.tracer.recordings[0]
        adjoints, output = recording.program.adjoints, recording.output
        adjoints.fill(0.0)
        adjoints[output : output + len(weights)] = weights
        recording.program.reverse()
        return adjoints[FIRST : FIRST + len(x)].copy()

    def confirm(self, x: FloatArray) -> FloatArray:
        self.tracer.confirm(x)
        return self.tracer.recordings[0].outputs()


def _together(
    functions: Sequence[Constraint],
    caller: Caller,
    calls: Sequence[tuple[Function, tuple[object, ...]]],
    x: Any,
) -> object:
    """Call all the functions. For a stand-in, `calls` holds the sandbox's copies of them."""
    if type(x) is np.ndarray:
        return np.concatenate([caller.values(function, x) for function in functions])
    shaped = x if len(caller.shape) == 1 else x.reshape(caller.shape)
    results = [
        fun(shaped.copy(), *args) if function.matrix is None else fun(x)
        for function, (fun, args) in zip(functions, calls, strict=True)
    ]
    if functions[0] is caller.objective and caller.sign < 0:
        results[0] = -as_array(results[0])
    if all(type(result) is Scalar for result in results):
        return results
    return combine(partial(np.concatenate, axis=None), results)


def ignores_x(function: Constraint, x: FloatArray) -> bool:
    """Whether a trace shows that the function is constant."""
    try:
        recording = TracedVector(Signature(function.fun, after=function.args)).record(x)
    except Untraceable:
        return False
    pattern = find_pattern(recording)
    return pattern is not None and not (pattern.nnz or recording.record.has_guards)
