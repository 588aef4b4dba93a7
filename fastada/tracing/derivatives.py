"""Reverse-mode differentiation, from a graph to a larger graph.

Going backwards costs the same for any number of parameters, and meets the zero slope of a
saturated tail before the huge slopes inside it. Two limits of range remain. A link that
underflows gives zero, as for 1/(1 + exp(400)), whose true slope is 1e-174. And the slope of the
logarithm of a subnormal number overflows: write a log-density as a sum of logarithms.
"""

from functools import lru_cache

from fastada.tracing.graph import LEAVES, Expression, Graph, dependents
from fastada.tracing.operations import OPERATIONS
from fastada.tracing.term import Term


@lru_cache(maxsize=256)
def differentiate(expression: Expression, free: tuple[int, ...], order: int) -> Expression:
    """Extend one output to: value, gradient (order 1), Hessian's lower triangle (order 2)."""
    if order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order}")
    graph, outputs = Graph(expression.nodes), list(expression.outputs)
    parameters = [graph.add(("parameter", index)) for index in free]
    if order >= 1:
        outputs += _gradient(graph, outputs[0], parameters)
    if order == 2:
        for row, slope in enumerate(outputs[1:]):
            outputs += _gradient(graph, slope, parameters[: row + 1])
    return graph.finish(outputs)


@lru_cache(maxsize=256)
def with_logarithms(expression: Expression, free: tuple[int, ...]) -> Expression:
    """Copy a graph, with each power whose exponent is free written as exp(exponent * log(base)).

    Its slope needs that logarithm anyway, and has none for a negative base. The rounding is no
    more than that of the exponent itself would cause.
    """
    nodes = expression.nodes
    active = dependents(nodes, {nodes.index(("parameter", index)) for index in free})
    graph, moved = Graph(), list[int]()
    for node in nodes:
        if node[0] == "power" and node[2] in active:
            base, exponent = (Term(graph, moved[n]) for n in node[1:])
            node = ("exp", (exponent @ base.apply("log")).position)
        elif node[0] not in LEAVES:
            node = (node[0], *(moved[n] for n in node[1:]))
        moved.append(graph.add(node))
    return graph.finish([moved[n] for n in expression.outputs])


def _gradient(graph: Graph, output: int, parameters: list[int]) -> list[int]:
    nodes = tuple(graph.positions)
    active = dependents(nodes, set(parameters))
    adjoints = {output: Term(graph, graph.number(1))}
    for position in range(output, -1, -1):
        if position not in adjoints or nodes[position][0] in LEAVES:
            continue
        name, *operands = nodes[position]
        terms = [Term(graph, n) for n in (position, *operands)]
        for operand, rule in zip(operands, OPERATIONS[name].rules, strict=True):
            if rule and operand in active:
                share = rule(adjoints[position], *terms)
                adjoints[operand] = adjoints[operand] + share if operand in adjoints else share
    return [adjoints[n].position if n in adjoints else graph.number(0) for n in parameters]
