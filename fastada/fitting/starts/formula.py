"""A traced model, evaluated for many draws at once by making rows of data of its parameters."""

import math
from collections.abc import Iterable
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
        #: The positions that can be solved for. In ``c * (1 - a * g)`` those are c and, through
        #: its product with c, a: c is then the `factor`, and a is among the `scaled`.
        self.linear, self.factor, self.scaled = _solvable(self._expression, free)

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

    @property
    def shifts(self) -> list[int]:
        """The positions of the parameters that are themselves terms of a sum."""
        nodes = self._expression.nodes
        terms = {nodes[n] for name, *pair in nodes if name in ("add", "subtract") for n in pair}
        return [k for k, i in enumerate(self.free) if ("parameter", i) in terms]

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
        one = self.free[self.factor] if self.scaled else None
        graph = _with_rows(slopes, drawn, self._height, linear, one)
        basis = self._evaluate(graph, x[:, None], p[others, :, None])
        if self.scaled:
            basis[0] -= basis[1 + self.linear.index(self.factor)]
        return basis

    def _evaluate(self, graph: Expression, x: Floats, p: Floats) -> Floats:
        shape = max(x.shape[1], p.shape[1]), x.shape[2]
        rows = np.empty((len(x) + len(p), *shape))
        rows[: len(x)], rows[len(x) :] = x, p
        flat = rows.reshape(len(rows), -1)
        outputs = evaluate(assemble(graph), self._constants, flat, self._parameters.start)
        return outputs.reshape(-1, *shape)


@lru_cache(maxsize=1024)
def _with_rows(
    expression: Expression,
    drawn: tuple[int, ...],
    height: int,
    zero: tuple[int, ...] = (),
    one: int | None = None,
) -> Expression:
    leaves = {("parameter", i): ("row", height + k) for k, i in enumerate(drawn)}
    zeros = {("parameter", i): ("literal", float(i == one)) for i in zero}
    nodes = tuple(leaves.get(node) or zeros.get(node) or node for node in expression.nodes)
    return Expression(nodes, expression.outputs)


@lru_cache(maxsize=256)
def _solvable(expression: Expression, free: tuple[int, ...]) -> tuple[list[int], int, list[int]]:
    """Return the `linear`, `factor` and `scaled` of a `Formula`, as positions in `free`."""

    def joining(chosen: list[int], candidates: Iterable[int]) -> list[int]:
        added: list[int] = []
        for i in candidates:
            if _degree(expression, {free[k] for k in (*chosen, *added, i)}) <= 1:
                added.append(i)
        return added

    linear = joining([], range(len(free)))
    others = [i for i in range(len(free)) if i not in linear]
    for factor in linear:
        inside = (i for i in others if _degree(expression, {free[i]}, free[factor]) <= 0)
        scaled = joining([i for i in linear if i != factor], inside)
        if 0 < len(scaled) < len(others):  # With nothing to draw, there would be no search.
            return sorted(linear + scaled), factor, scaled
    return linear, 0, []


def _degree(expression: Expression, parameters: set[int], zero: int | None = None) -> float:
    """Return the model's degree as a polynomial in these, or 2 for anything beyond a line.

    The terms that have the linear parameter `zero` as a factor do not count.
    """
    degrees: list[float] = []
    for name, *operands in expression.nodes:
        if name == "parameter":
            degrees.append(-math.inf if operands[0] == zero else int(operands[0] in parameters))
            continue
        if name in LEAVES:
            degrees.append(0)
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
