"""Reverse-mode differentiation, from a graph to a larger graph.

Going backwards costs the same for any number of parameters, and meets the zero slope of a
saturated tail before the huge slopes inside it. Two limits of range remain. A link that
underflows gives zero, as for 1/(1 + exp(400)), whose true slope is 1e-174. And the slope of the
logarithm of a subnormal number overflows: write a log-density as a sum of logarithms.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

from fastada.tracing.elementwise.graph import LEAVES, Expression, Graph, Node, dependents
from fastada.tracing.elementwise.operations import OPERATIONS
from fastada.tracing.elementwise.term import Term

# A recipe gives an operand's share of the adjoint. It works on a list of slots: its labels (names
# and literals), the adjoint, the node, its operands, then the node that each step picks from those.
Step = Callable[[list[Any]], Node]
Recipe = tuple[int, list[Any], list[Step], int]  # Which operand, labels, steps, the share's slot.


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
    if all(node[0] != "power" for node in nodes):
        return expression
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
    nodes, add, one = tuple(graph.positions), graph.add, graph.number(1)
    active, adjoints = dependents(nodes, set(parameters)), {output: one}
    for position in range(output, -1, -1):
        if position not in adjoints or (node := nodes[position])[0] in LEAVES:
            continue
        adjoint = adjoints[position]
        for k, labels, steps, result in _recipes(node[0], adjoint == one):
            if (operand := node[k]) in active:
                slots = [*labels, adjoint, position, *node[1:]]
                for step in steps:
                    slots.append(add(step(slots)))
                share = slots[result]
                if operand in adjoints:
                    share = add(("add", adjoints[operand], share))
                adjoints[operand] = share
    return [adjoints[n] if n in adjoints else graph.number(0) for n in parameters]


@cache
def _recipes(name: str, adjoint_is_one: bool) -> list[Recipe]:
    """Record an operation's rules, since replaying one is several times faster than calling it."""
    rules, recipes = OPERATIONS[name].rules, []
    for k, rule in enumerate(rules, 1):
        if rule:
            first = ("literal", 1.0) if adjoint_is_one else ("row", 0)
            inputs = first, *(("row", n + 1) for n in range(1 + len(rules)))
            graph = Graph(inputs)
            result = rule(*(Term(graph, n) for n in range(len(inputs)))).position
            added = list(graph.positions)[len(inputs) :]
            literals = [node[1] for node in added if node[0] == "literal"]
            labels = [node[0] for node in added] + literals
            steps = [_picker(node, labels) for node in added]
            recipes.append((k, labels, steps, len(labels) + result))
    return recipes


def _picker(node: Node, labels: list[Any]) -> Step:
    if node[0] == "literal":
        return itemgetter(*map(labels.index, node))
    return itemgetter(labels.index(node[0]), *(len(labels) + n for n in node[1:]))
