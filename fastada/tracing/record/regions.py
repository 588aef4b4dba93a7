"""Regions: elementwise expressions, compiled with their slopes for the interpreter."""

from array import array
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastada.tracing.elementwise.derivatives import differentiate
from fastada.tracing.elementwise.graph import Expression
from fastada.tracing.elementwise.interpreter import assemble
from fastada.tracing.record.steps import BLOCK, ONCE, SUMMED, WHOLE, Walk

#: What a number depends on: nothing; the inputs, but with no slope; the variables.
CONSTANT, DATA, ACTIVE = range(3)

KINKED = "absolute", "floor", "select", "less", "less_equal", "seam", "equal"
#: An operand's role is its level, plus `VARIES` if it has a value for each element.
VARIES = 4
Roles = tuple[int, ...]


class Template(NamedTuple):
    """All that is the same wherever an expression is applied to operands in the same roles."""

    expression: Expression
    roles: Roles
    summed: bool
    details: "array[int]"
    whole_slopes: int
    single_slopes: int
    level: int
    #: The scratch space that it needs, in blocks.
    scratch: int
    has_rare: bool
    has_kinks: bool


class Region:
    """A large elementwise step, which fusion may yet merge into those that read it."""

    __slots__ = ("exposed", "expression", "operands", "out", "roles", "size", "step", "summed")
    step: int
    out: int

    def __init__(
        self, expression: Expression, roles: Roles, operands: "Operands", size: int, summed: bool
    ) -> None:
        self.expression, self.roles, self.operands = expression, roles, operands
        self.size, self.summed = size, summed
        #: Whether anything reads it other than a region, element by element.
        self.exposed = summed


#: For each operand its walk, or its address if it does not vary, or the region that makes it.
Operands = list[Walk | int | Region]


@lru_cache(maxsize=1024)
def template(expression: Expression, roles: Roles, summed: bool, slopes: bool = True) -> Template:
    """Compile an expression whose parameter k is operand k."""
    free = tuple(k for k, role in enumerate(roles) if slopes and role % VARIES == ACTIVE)
    nodes, (value, *derivatives) = differentiate(expression, free, 1)
    needed = [
        (k, n) for k, n in zip(free, derivatives, strict=True) if nodes[n] != ("literal", 0.0)
    ]
    rows = [k for k, role in enumerate(roles) if role >= VARIES]
    order = rows + [k for k, role in enumerate(roles) if role < VARIES]
    leaves = {
        ("parameter", k): ("row", n) if n < len(rows) else ("parameter", n - len(rows))
        for n, k in enumerate(order)
    }
    outputs = (value, *(n for _, n in needed))
    placed = Expression(tuple(leaves.get(node, node) for node in nodes), outputs)
    tape, varying = assemble(placed), placed.varying()

    kept = [0, SUMMED if summed else WHOLE]
    for k, n in needed:
        how = SUMMED if summed and k not in rows else WHOLE if n in varying else ONCE
        kept += order.index(k), how
    counts = len(outputs), len(rows), len(roles) - len(rows), len(tape.literals)
    details = array("i", [*counts, len(tape.instructions), tape.uniform, tape.registers, *kept])
    details.frombytes(np.asarray(tape.literals, np.float64).tobytes() + tape.instructions.tobytes())
    whole = kept[3::2].count(WHOLE)
    level = ACTIVE if needed else min(max(role % VARIES for role in roles), DATA)
    scratch = len(rows) + tape.registers + (len(outputs) + len(roles) + 8) // BLOCK + 1
    slope_counts = whole, len(needed) - whole
    return Template(
        expression,
        roles,
        summed,
        details,
        *slope_counts,
        level,
        scratch,
        tape.has_rare,
        any(node[0] in KINKED for node in expression.nodes),
    )
