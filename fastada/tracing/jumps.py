"""Find the parameters that place a jump in a model, such as the time of an onset."""

from functools import lru_cache

import numpy as np

from fastada.tracing.graph import Expression, dependents
from fastada.tracing.interpreter import Floats, assemble, evaluate
from fastada.tracing.model import Trace

_SWITCHES = ("less", "less_equal", "floor")
_GRID = np.linspace(0, 1, 129)
_ZOOMS = 3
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
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    path = np.hstack([rows, high + (high - low) * _BEYOND, low - (high - low) * _BEYOND])
    tape, found = assemble(expression), set[int]()
    whole = evaluate(tape, trace.constants, path, p)
    for row, parameters in enumerate(movers, 1):
        x, outputs, gaps = path, whole, list[float]()
        while len(gaps) <= _ZOOMS:
            changes = np.flatnonzero(
                (np.diff(outputs[row]) != 0) & np.isfinite(np.diff(outputs[0]))
            )
            if not len(changes):
                break
            at = changes[0]
            gaps.append(abs(outputs[0, at + 1] - outputs[0, at]))
            x = x[:, at, None] * (1 - _GRID) + x[:, at + 1, None] * _GRID
            outputs = evaluate(tape, trace.constants, x, p)
        if len(gaps) > _ZOOMS and gaps[-1] >= gaps[-2] / 2:  # A slope's gap would have shrunk.
            found |= parameters
    return found


@lru_cache(maxsize=256)
def _switches(expression: Expression, free: tuple[int, ...]) -> tuple[Expression, list[set[int]]]:
    """Return a graph of the value and of each moving switch, and the parameters of each."""
    nodes, value = expression.nodes, expression.outputs[0]
    switches = [n for n in range(value + 1) if nodes[n][0] in _SWITCHES]
    if not switches:
        return expression, []
    reached = [dependents(nodes, {nodes.index(("parameter", i))}) for i in free]
    varying = expression.varying()
    movers = {n: {k for k, used in enumerate(reached) if n in used} for n in switches}
    moving = [n for n in switches if n in varying and movers[n]]
    return Expression(nodes, (value, *moving)), [movers[n] for n in moving]
