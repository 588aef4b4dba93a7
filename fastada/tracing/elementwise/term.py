"""A handle on a node, with enough arithmetic to write formulas that extend the graph."""

from collections.abc import Callable
from typing import Any

from fastada.tracing.elementwise.graph import Graph


def _operator(name: str, swap: bool = False) -> Callable[["Term", Any], "Term"]:
    def method(self: "Term", other: Any) -> "Term":
        graph = self.graph
        position = other.position if type(other) is Term else graph.number(other)
        node = (name, position, self.position) if swap else (name, self.position, position)
        return Term(graph, graph.add(node))

    return method


class Term:
    """One node. Comparisons give 0 or 1, and plain numbers become literals."""

    __slots__ = ("graph", "position")

    def __init__(self, graph: Graph, position: int) -> None:
        self.graph = graph
        self.position = position

    def apply(self, operation: str, *others: Any) -> "Term":
        """Return `operation(self, *others)`."""
        graph = self.graph
        node: tuple[Any, ...] = (operation, self.position)
        for other in others:
            node += (other.position if type(other) is Term else graph.number(other),)
        return Term(graph, graph.add(node))

    def literal(self, value: float) -> "Term":
        return Term(self.graph, self.graph.number(value))

    def where(self, if_true: Any, if_false: Any) -> "Term":
        return self.apply("select", if_true, if_false)

    def __neg__(self) -> "Term":
        return self.apply("negative")

    def __abs__(self) -> "Term":
        return self.apply("absolute")

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    equals, seam = _operator("equal"), _operator("seam")
    _chain = _operator("chain")

    def __matmul__(self, other: "Term") -> "Term":
        """Multiply, letting zero beat infinity and NaN."""
        is_one = self.graph.positions.get(("literal", 1.0)) == self.position
        return other if is_one else self._chain(other)
