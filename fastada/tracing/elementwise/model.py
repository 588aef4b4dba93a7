"""Trace a model. Do so on every fit: the numbers that it reads from outside may have changed."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastada.tracing.arrays.base import Unknown
from fastada.tracing.elementwise import proxy_calls
from fastada.tracing.elementwise.compiled import ScalarCode, scalar_code
from fastada.tracing.elementwise.derivatives import differentiate
from fastada.tracing.elementwise.graph import Expression, Graph, Node, Untraceable
from fastada.tracing.elementwise.interpreter import Floats, assemble, evaluate
from fastada.tracing.elementwise.operations import FROM_SCIPY
from fastada.tracing.elementwise.proxy import Parameter, Proxy, Rows, position_of
from fastada.tracing.record.record import CURRENT, Record
from fastada.tracing.sandbox.sandbox import Sandbox

MAX_OPERATIONS = 2000
MAX_CHECKED_POINTS = 256
_MOST_RUNS = 12  # Of a model that branches.
Model = Callable[..., Any]
proxy_calls.register()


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

    def device_code(self, dtype: DTypeLike = np.float64) -> ScalarCode:
        """Return the same for a GPU, or raise `Untraceable`."""
        for name, *_ in self.expression.nodes:
            if name in FROM_SCIPY:
                raise Untraceable(f"the model calls {name}, which runs only on the CPU")
        return self.code(dtype)


def record(model: Model, leading_shape: tuple[int, ...], count: int) -> Trace:
    """Return the graph of a model of `count` parameters, which the caller must check.

    Raises `Untraceable` with the reason, whatever went wrong. If the model itself is at fault,
    calling it directly will show that.

    Examples
    --------
    >>> line = record(lambda x, a, b: a * x + b, (), 2)
    >>> line.differentiated().evaluator([1.0, 2.0])([3.0, 4.0]).tolist()
    [[7.0, 10.0], [1.0, 2.0], [1.0, 1.0]]
    """
    if leading_shape and leading_shape[0] > MAX_OPERATIONS:
        raise Untraceable(f"xdata has more than {MAX_OPERATIONS} rows")
    height = leading_shape[0] if leading_shape else 1
    graph = Graph(_leaves(height, count), MAX_OPERATIONS)
    sandbox, references = Sandbox(Record(), set()), sys.getrefcount(graph)
    token = CURRENT.set(sandbox.record)
    try:
        run = partial(_output, sandbox.convert(model), graph, height, count, bool(leading_shape))
        output = _over_branches(run, graph, {}, iter(range(_MOST_RUNS)))
        del run
        # Each proxy refers to the graph. A cache of them would go stale on the rows of a check,
        # and any other state would pass from one branch's run to the next.
        may_keep = sys.getrefcount(graph) > references or graph.branches
        has_cache = may_keep and sandbox.has_changed_state()
    except Untraceable:
        raise
    except Exception as error:
        raise Untraceable(_explain(error)) from error
    finally:
        CURRENT.reset(token)
        sandbox.chance.rewind()
        sandbox.close()
    if sandbox.record.refusal:
        raise sandbox.record.refusal
    if sandbox.tests_identity:
        raise Untraceable("the model may tell a stand-in from an array, as by type()")
    if sandbox.chance.is_random:
        raise Untraceable("the model draws random numbers")
    if has_cache:
        raise Untraceable("the model keeps values from one call to the next")
    return Trace(graph.finish([output]), np.array(graph.constants, np.float64), height, count)


def _over_branches(
    run: Callable[[], int], graph: Graph, taken: dict[int, bool], runs: Iterator[int]
) -> int:
    """Run the model on every path that begins as `taken` does, and select among the results."""
    if next(runs, None) is None:
        raise Untraceable(f"the model has more than {_MOST_RUNS} branches")
    path = graph.branches = dict(taken)
    output = run()
    for test in list(path)[len(taken) :][::-1]:
        del path[test]
        other = _over_branches(run, graph, path | {test: False}, runs)
        output = graph.add(("select", test, output, other))
    return output


def _output(model: Model, graph: Graph, height: int, count: int, has_rows: bool) -> int:
    rows = [Proxy(graph, n) for n in range(height)]
    parameters = [Parameter(graph, n) for n in range(height, height + count)]
    result = model(Rows(rows) if has_rows else rows[0], *parameters)
    return result.refuse() if type(result) is Unknown else position_of(graph, result)


@lru_cache
def _leaves(rows: int, count: int) -> tuple[Node, ...]:
    return (*(("row", n) for n in range(rows)), *(("parameter", n) for n in range(count)))


def _explain(error: Exception) -> str:
    if isinstance(error.__cause__, Untraceable):
        return str(error.__cause__)
    first_line = str(error).partition("\n")[0]
    return f"the model needs real arrays ({type(error).__name__}: {first_line})"
