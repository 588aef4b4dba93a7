"""Find the parameters that place a jump in a model, such as the time of an onset.

An onset of infinite slope, as in ``sqrt(maximum(x - t, 0))``, counts as one: the cost has a cusp
wherever it meets a point, and a minimum between each two.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from fastada.tracing.elementwise.graph import Expression, dependents
from fastada.tracing.elementwise.interpreter import Floats, assemble, evaluate
from fastada.tracing.elementwise.model import Trace

_SWITCHES = ("less", "less_equal", "floor")
_ROOTS = ("sqrt", "power")  # These can steepen a seam, or the corner of an absolute value.
_BLEND = np.linspace([1.0, 0.0], [0.0, 1.0], 129, axis=1).copy()
_LEAST_SHRINKAGE = 32.0  # A slope's gap shrinks 128 times in a zoom, and a square root's 11 times.
_BEYOND = 4.0 ** np.arange(8)  # In spans of the data: an edge may start outside them.


def may_jump(trace: Trace, free: tuple[int, ...]) -> bool:
    return bool(_switches(trace.expression, free)[1])


def jumping(trace: Trace, free: tuple[int, ...], rows: Floats, start: Floats) -> set[int]:
    """Return the positions in `free` of those that move a jump along the data.

    Pieces that meet, as in a hinge written with `where`, make no jump. To tell, the model is
    evaluated ever closer to where it switches, between two of the points in `rows`.
    """
    expression, movers = _switches(trace.expression, free)
    if not movers:
        return set()
    if not (rows.size and np.isfinite(start).all()):
        return set().union(*movers)
    # Equal or zero starting values can hide a jump.
    p, moved = start.copy(), set().union(*movers)
    for k, i in enumerate(free):
        p[i] = p[i] if k in moved else (p[i] or 1.0) * (1 + 0.01 * (k + 1) ** 0.5)
    values = partial(evaluate, assemble(expression), trace.constants, parameters=p)
    outputs, found = values(rows), set[int]()
    for row, parameters in enumerate(movers, 1):
        ends = _bracket(rows, outputs[row])
        if ends is None:
            low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
            span = (high - low) * _BEYOND
            path = np.hstack([low - span[:, ::-1], low, high, high + span])
            ends = _bracket(path, values(path)[row])
        if ends is not None and _is_abrupt(values, ends, row):
            found |= parameters
    return found


def _bracket(columns: Floats, switch: Floats) -> Floats | None:
    """Return the first two neighbouring columns between which the switch changes."""
    at = int((switch != switch[0]).argmax())
    return columns[:, at - 1 : at + 1] if at else None


def _is_abrupt(values: Callable[[Floats], Floats], ends: Floats, row: int) -> bool:
    gaps = []
    for _ in range(2):
        outputs = values(x := ends @ _BLEND)
        if not (at := int((outputs[row] != outputs[row, 0]).argmax())):
            return False
        ends = x[:, at - 1 : at + 1]
        near = outputs[0, max(at - 2, 0) : at + 2].tolist()  # A cusp may be level across.
        gaps.append(max(near) - min(near))
    return math.inf > gaps[1] >= gaps[0] / _LEAST_SHRINKAGE


@lru_cache(maxsize=256)
def _switches(expression: Expression, free: tuple[int, ...]) -> tuple[Expression, list[set[int]]]:
    """Return a graph of the value and of each moving switch, and the parameters of each."""
    nodes, value = expression.nodes, expression.outputs[0]
    switches = [n for n in range(value + 1) if nodes[n][0] in _SWITCHES]
    steep = {node[1] for node in nodes[: value + 1] if node[0] in _ROOTS}
    for n in range(value + 1 if steep else 0):
        if nodes[n][0] in ("seam", "absolute") and steep & dependents(nodes[: value + 1], {n}):
            if nodes[n][0] == "absolute":
                nodes += (("negative", nodes[n][1]), ("less", nodes[n][1], len(nodes)))
            switches.append(n if nodes[n][0] == "seam" else len(nodes) - 1)
    if not switches:
        return expression, []
    reached = [dependents(nodes, {nodes.index(("parameter", i))}) for i in free]
    varying = expression._replace(nodes=nodes).varying()
    movers = {n: {k for k, used in enumerate(reached) if n in used} for n in switches}
    moving = [n for n in switches if n in varying and movers[n]]
    return Expression(nodes, (value, *moving)), [movers[n] for n in moving]
