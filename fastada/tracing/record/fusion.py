"""Merge large regions into those that read them, so that their values are never stored."""

from collections.abc import Iterator

from fastada.tracing.elementwise.graph import LEAVES, Expression, Graph
from fastada.tracing.record.regions import Operands, Region

# A region is computed again in each of up to this many others. Past that, storing it costs less.
_MOST_COPIES = 2
# Larger expressions need more registers than the fastest cache holds.
_MOST_NODES = 150


def fuse(regions: list[Region]) -> Iterator[Region]:
    """Yield the regions that remain, each in the place of the last of those that it merges."""
    readers: dict[Region, set[Region]] = {region: set() for region in regions}
    sizes: dict[Region, int] = {}
    for region in reversed(regions):
        roots, nodes = readers[region], len(region.expression.nodes)
        crowded = len(roots) > _MOST_COPIES or any(sizes[root] > _MOST_NODES for root in roots)
        if region.exposed or crowded:
            roots, sizes[region] = {region}, 0
        for root in roots:
            sizes[root] += nodes
        for operand in region.operands:
            if isinstance(operand, Region):
                readers[operand] |= roots
    for root in reversed(sizes):
        yield _merged(root, sizes)


def _merged(root: Region, stored: dict[Region, int]) -> Region:
    graph, operands, roles = Graph(), Operands(), list[int]()
    positions: dict[object, int] = {}

    def operand_node(operand: object, role: int) -> int:
        if operand not in positions:
            if isinstance(operand, Region) and operand not in stored:
                positions[operand] = inline(operand)
            else:
                positions[operand] = graph.add(("parameter", len(operands)))
                operands.append(operand)  # type: ignore[arg-type]
                roles.append(role)
        return positions[operand]

    def inline(region: Region) -> int:
        moved: list[int] = []
        for node in region.expression.nodes:
            if node[0] == "parameter":
                moved.append(operand_node(region.operands[node[1]], region.roles[node[1]]))
            elif node[0] in LEAVES:
                moved.append(graph.add(node))
            else:
                moved.append(graph.add((node[0], *[moved[n] for n in node[1:]])))
        return moved[region.expression.outputs[0]]

    expression: Expression = graph.finish([inline(root)])
    merged = Region(expression, tuple(roles), operands, root.size, root.summed)
    merged.step, merged.out = root.step, root.out
    return merged
