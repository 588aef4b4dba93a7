"""A traced model, evaluated for many draws at once by making rows of data of its parameters."""

import math
from functools import lru_cache

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.tracing import Trace
from fastada.tracing.elementwise.derivatives import differentiate, with_logarithms
from fastada.tracing.elementwise.graph import LEAVES, Expression
from fastada.tracing.elementwise.interpreter import assemble, evaluate

PERIODS = dict.fromkeys(["sin", "cos", "j0", "j1"], math.tau) | {"tan": math.pi, "floor": 1.0}


class Formula:
    """A model's value. `p` has a row for each free parameter, and a column for each draw."""

    def __init__(self, trace: Trace, parameters: Parameters) -> None:
        self._constants, self._parameters, self._height = trace.constants, parameters, trace.rows
        self.free = free = tuple(parameters.free.tolist())
        nodes, (value, *_) = trace.expression
        last = max(value + 1, trace.rows + trace.parameters)
        self._expression = Expression(nodes[:last], (value,))
        #: The same with powers as exponentials, so that an exponent is a rate like any other.
        self.expression = with_logarithms(self._expression, free)
        self.linear = _linear(self._expression, free)

    def at(self, node: int, x: Floats, p: Floats) -> Floats:
        """Return a node of `expression`, given x of shape (k, any, draws)."""
        graph = _with_rows(Expression(self.expression.nodes, (node,)), self.free, self._height)
        return self._evaluate(graph, x, p[:, None])[0]

    @property
    def is_periodic(self) -> bool:
        return any(node[0] in PERIODS for node in self._expression.nodes)

    @property
    def has_kinks(self) -> bool:
        return any(node[0] in ("select", "absolute") for node in self._expression.nodes)

    def value(self, x: Floats, free: Floats) -> Floats:
        """Return the model at the rows x."""
        parameters = self._parameters.with_free(free)
        return evaluate(assemble(self._expression), self._constants, x, parameters)[0]

    def values(self, x: Floats, p: Floats) -> Floats:
        """Return the model at the rows x, of shape (k, m) or (k, draws, m), for each draw."""
        graph = _with_rows(self._expression, self.free, self._height)
        return self._evaluate(graph, x if x.ndim == 3 else x[:, None], p[..., None])[0]

    def basis(self, x: Floats, p: Floats) -> Floats:
        """Return the model without its linear parameters, and then the factor of each."""
        linear = tuple(self.free[i] for i in self.linear)
        others = [i for i in range(len(p)) if i not in self.linear]
        drawn, slopes = (
            tuple(self.free[i] for i in others),
            differentiate(self._expression, linear, 1),
        )
        graph = _with_rows(slopes, drawn, self._height, linear)
        return self._evaluate(graph, x[:, None], p[others, :, None])

    def _evaluate(self, graph: Expression, x: Floats, p: Floats) -> Floats:
        shape = max(x.shape[1], p.shape[1]), x.shape[2]
        rows = np.empty((len(x) + len(p), *shape))
        rows[: len(x)], rows[len(x) :] = x, p
        flat = rows.reshape(len(rows), -1)
        outputs = evaluate(assemble(graph), self._constants, flat, self._parameters.start)
        return outputs.reshape(-1, *shape)


@lru_cache(maxsize=1024)
def _with_rows(
    expression: Expression, drawn: tuple[int, ...], height: int, zero: tuple[int, ...] = ()
) -> Expression:
    leaves = {("parameter", i): ("row", height + k) for k, i in enumerate(drawn)}
    zeros = {("parameter", i): ("literal", 0.0) for i in zero}
    nodes = tuple(leaves.get(node) or zeros.get(node) or node for node in expression.nodes)
    return Expression(nodes, expression.outputs)


@lru_cache(maxsize=256)
def _linear(expression: Expression, free: tuple[int, ...]) -> list[int]:
    """Return positions in `free` of parameters in which the model is linear, all at once."""
    chosen: list[int] = []
    for i in range(len(free)):
        if _degree(expression, {free[k] for k in (*chosen, i)}) <= 1:
            chosen.append(i)
    return chosen


def _degree(expression: Expression, parameters: set[int]) -> int:
    """Return the model's degree as a polynomial in these, or 2 for anything beyond a line."""
    degrees: list[int] = []
    for name, *operands in expression.nodes:
        if name in LEAVES:
            degrees.append(int(name == "parameter" and operands[0] in parameters))
            continue
        of = [degrees[n] for n in operands]
        if name in ("add", "subtract", "negative"):
            degree = max(of)
        elif name in ("multiply", "chain"):
            degree = sum(of)
        elif name == "divide":
            degree = of[0] + 2 * of[1]
        else:
            degree = max(2 * of[0], *of[1:]) if name == "select" else 2 * max(of)
        degrees.append(min(degree, 2))
    return degrees[expression.outputs[0]]
