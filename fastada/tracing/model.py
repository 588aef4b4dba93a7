"""Trace a model, and check the trace against it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastada.tracing.check import require_agreement
from fastada.tracing.compiled import ScalarCode, scalar_code
from fastada.tracing.derivatives import differentiate
from fastada.tracing.graph import Expression, Graph, Node, Untraceable
from fastada.tracing.interpreter import Floats, assemble, evaluate
from fastada.tracing.proxy import Parameter, Proxy, Rows, position_of
from fastada.tracing.unwrap import unwrapped

MAX_OPERATIONS = 2000
MAX_CHECKED_POINTS = 256
Model = Callable[..., Any]


class Trace(NamedTuple):
    """A model as a graph, and the numbers that it captured.

    Its outputs are the value, then any first derivatives, then any second derivatives in the
    order of `np.tril_indices`.
    """

    expression: Expression
    constants: Floats
    rows: int
    parameters: int

    def differentiated(self, free: Sequence[int] | None = None, order: int = 1) -> "Trace":
        """Add derivatives, up to `order`, by the parameters at the indices `free` (default all).

        Raises `Untraceable` if the graph would grow beyond `graph.MAX_NODES`.
        """
        indices = tuple(range(self.parameters) if free is None else map(int, free))
        if not set(indices) <= set(range(self.parameters)):
            raise ValueError(f"free must hold indices below {self.parameters}, not {indices}")
        if len(self.expression.outputs) > 1:
            raise ValueError("this trace has its derivatives already")
        return Trace(differentiate(self.expression, indices, order), *self[1:])

    def evaluator(self, x: ArrayLike) -> Callable[[ArrayLike], Floats]:
        """Return a function from parameters to the outputs at `x`, one row each, in float64.

        Nothing is compiled for this model, and threads may share the function.
        """
        tape, constants, shape = assemble(self.expression), self.constants, (self.parameters,)
        data = np.array(x, np.float64, copy=None, order="C", ndmin=2)
        if data.shape[:-1] != (self.rows,):
            raise ValueError(f"expected {self.rows} rows of data, but got shape {data.shape}")

        def outputs(parameters: ArrayLike) -> Floats:
            values = np.array(parameters, np.float64)
            if values.shape != shape:
                raise ValueError(f"expected {shape[0]} parameters, but got shape {values.shape}")
            return evaluate(tape, constants, data, values)

        return outputs

    def code(self, dtype: DTypeLike = np.float64) -> ScalarCode:
        """Return scalar code for the outputs. Traces that differ only in constants share it.

        Raises `Untraceable` beyond `compiled.MAX_COMPILED_NODES`; `evaluator` still works there.
        """
        return scalar_code(self.expression, np.dtype(dtype))


def trace(model: Model, x: ArrayLike, parameters: ArrayLike) -> Trace:
    """Turn `model(x, *parameters)` into a graph, and check it on a sample of `x`.

    Trace on every fit: the numbers that a model reads from outside may have changed.

    Parameters
    ----------
    model : callable
        An elementwise function written with NumPy, of at most `MAX_OPERATIONS` operations.
    x : array of shape (m,) or (k, m)
        Data in host memory. At most `MAX_CHECKED_POINTS` points are read.
    parameters : array of shape (p,)
        Typical values, such as the start of a fit.

    Raises
    ------
    Untraceable
        With the reason, whatever went wrong. If the model itself is at fault, calling it
        directly will show that.

    Examples
    --------
    >>> line = trace(lambda x, a, b: a * x + b, [1.0, 2.0], [3.0, 4.0])
    >>> line.differentiated().evaluator([1.0, 2.0])([3.0, 4.0]).tolist()
    [[7.0, 10.0], [1.0, 2.0], [1.0, 1.0]]
    """
    values, sample = np.array(parameters, np.float64, ndmin=1), _sample(x)
    traced = record(model, sample.shape[:-1], len(values))
    require_agreement(model, traced.evaluator(sample), sample, values)
    return traced


def _sample(x: ArrayLike) -> Floats:
    try:
        data = np.asarray(x)
    except (TypeError, ValueError) as error:
        raise Untraceable("xdata is not an array") from error
    if data.dtype.kind not in "biuf" or data.ndim not in (1, 2) or not data.size:
        raise Untraceable("xdata is not a real array of shape (m,) or (k, m)")
    stride = -(-data.shape[-1] // MAX_CHECKED_POINTS)
    return np.array(data[..., ::stride], np.float64, order="C")


def record(model: Model, leading_shape: tuple[int, ...], count: int) -> Trace:
    """Return the graph of a model of `count` parameters. The caller must check it."""
    if leading_shape and leading_shape[0] > MAX_OPERATIONS:
        raise Untraceable(f"xdata has more than {MAX_OPERATIONS} rows")
    height = leading_shape[0] if leading_shape else 1
    graph = Graph(_leaves(height, count), MAX_OPERATIONS)
    rows = [Proxy(graph, n) for n in range(height)]
    parameters = [Parameter(graph, n) for n in range(height, height + count)]
    try:
        result = unwrapped(model)(Rows(rows) if leading_shape else rows[0], *parameters)
        expression = graph.finish([position_of(graph, result)])
        return Trace(expression, np.array(graph.constants, np.float64), height, count)
    except Untraceable:
        raise
    except Exception as error:
        raise Untraceable(_explain(error)) from error


@lru_cache
def _leaves(rows: int, count: int) -> tuple[Node, ...]:
    return (*(("row", n) for n in range(rows)), *(("parameter", n) for n in range(count)))


def _explain(error: Exception) -> str:
    if isinstance(error.__cause__, Untraceable):
        return str(error.__cause__)
    first_line = str(error).partition("\n")[0]
    return f"the model needs real arrays ({type(error).__name__}: {first_line})"
