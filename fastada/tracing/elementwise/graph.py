"""Expression graphs: a list of nodes, each after its operands and none repeated."""

from typing import Any, NamedTuple

MAX_NODES = 20_000
# A leaf is (kind, argument). Any other node is (operation, positions of its operands...).
Node = tuple[Any, ...]
LEAVES = frozenset(["row", "parameter", "constant", "literal"])


class Untraceable(Exception):
    """A model has no faithful expression graph. The message is the reason, in plain words."""


class Expression(NamedTuple):
    """A finished graph. It holds none of the model's numbers, so it serves as a cache key."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def has_branches(self) -> bool:
        """May the outputs have kinks or jumps?"""
        return any(node[0] in ("absolute", "select", "less", "less_equal") for node in self.nodes)

    def varying(self) -> set[int]:
        """Return the nodes that depend on the data."""
        return dependents(self.nodes, set(), "row")


def dependents(nodes: tuple[Node, ...], sources: set[int], leaf: str = "") -> set[int]:
    """Return `sources`, the leaves of the kind `leaf`, and every node computed from any of them."""
    found = set(sources)
    for position, node in enumerate(nodes):
        if node[0] == leaf if node[0] in LEAVES else not found.isdisjoint(node):
            found.add(position)
    return found


class Graph:
    """A graph under construction. It shares equal nodes, and never rearranges arithmetic."""

    def __init__(self, nodes: tuple[Node, ...] = (), limit: int = MAX_NODES) -> None:
        self.positions = {node: position for position, node in enumerate(nodes)}
        self.limit = limit
        self.constants: list[Any] = []
        #: The way that this run of the model takes at each test of its parameters.
        self.branches: dict[int, bool] = {}
        #: The mask of each node that is ``x[mask]``, and None for each ``x[mask] = ...``.
        self.masks: dict[int, int | None] = {}
        self._captured: dict[int, int] = {}

    def add(self, node: Node) -> int:
        position = self.positions.setdefault(node, len(self.positions))
        if position >= self.limit:
            raise Untraceable(f"the model takes more than {self.limit} operations")
        return position

    def number(self, value: Any) -> int:
        """Add a number that belongs to one of our formulas, and may be compiled in."""
        return self.add(("literal", float(value)))

    def capture(self, value: Any) -> int:
        """Add a number that belongs to the model, as a run-time input."""
        # By identity, so that the graph keeps its shape when two numbers happen to be equal.
        slot = self._captured.setdefault(id(value), len(self.constants))
        if slot == len(self.constants):
            self.constants.append(value)
        return self.add(("constant", slot))

    def masks_behind(self, position: int) -> set[int]:
        """Return the masks that have picked the points from which a node is computed."""
        nodes, needed, found = tuple(self.positions), {position}, set[int]()
        for n in range(position, -1, -1):
            if n in needed and nodes[n][0] not in LEAVES:
                if (mask := self.masks.get(n)) is not None:
                    found.add(mask)
                else:  # An assignment has the points of its target.
                    needed.update(nodes[n][3:] if n in self.masks else nodes[n][1:])
        return found

    def finish(self, outputs: list[int]) -> Expression:
        return Expression(tuple(self.positions), tuple(outputs))
