"""Write graphs as Python. Only node positions and our own templates reach the text."""

import math
from textwrap import indent

from fastada.tracing.elementwise.graph import LEAVES, Expression, Graph, Node
from fastada.tracing.elementwise.operations import COMMON, OPERATIONS
from fastada.tracing.elementwise.term import Term

IMPORTS = """\
import math
from math import acos, acosh, asin, asinh, atan, atanh, cos, cosh, erf, erfc, exp, expm1
from math import log, log1p, pow, sin, sinh, tan, tanh

from fastada.backends.linking import marked
from fastada.tracing.elementwise.scalar import chain, indicator, real, round_down
from fastada.tracing.elementwise.scalar import sech_squared, select
from fastada.tracing.elementwise.special import erfcx, erfcx_slope, faddeeva, from_scipy
from fastada.tracing.elementwise.special import j0, j1, lambertw, polygamma
"""
_MODEL = """{imports}
body = None


def entry(*arguments):
    return body(*arguments)


@marked(inline=True)
def prologue(parameters, constants):
{prologue}    return {shared}


@marked(inline=True)
def point(shared, x, i):
    {shared} = shared
{point}    return {outputs}
"""
_LEAF_CODE = {
    "row": "real(x[{}, i])",
    "parameter": "real(parameters[{}])",
    "constant": "real(constants[{}])",
    "literal": "real({})",
}


def model_source(expression: Expression) -> str:
    """Return a module with `prologue`, `point` and `entry`: see `ScalarCode`."""
    nodes = expression.nodes
    uniform, varying = _schedule(expression)
    used = {n for p in varying if nodes[p][0] not in LEAVES for n in nodes[p][1:]}
    used.update(expression.outputs)
    literals = [n for n in uniform if n in used and nodes[n][0] == "literal"]
    shared = [n for n in uniform if n in used and n not in literals]
    return _MODEL.format(
        imports=IMPORTS,
        prologue=_assignments(nodes, uniform),
        shared=_tuple(shared),
        point=_assignments(nodes, literals + varying),
        outputs=_tuple(list(expression.outputs)),
    )


def operations_source(codes: range) -> str:
    """Return a module whose `operate` applies the operation of one of these numbers to a block."""
    lines, operations = (
        [IMPORTS, "", "@marked(elementwise=True)", "def operate(code, count, out, a, b, c):"],
        [*OPERATIONS.values()],
    )
    for code in codes:
        lines += [
            f"    if code == {code}:",
            "        for i in range(count):",
            f"            out[i] = {operations[code].code.format('a[i]', 'b[i]', 'c[i]')}",
            "        return 0",
        ]
    return "\n".join([*lines, "    return 0", ""])


def scalar_source() -> str:
    """Return a module that applies a common operation, or its rules, to single numbers."""
    compute = ["def compute(code, a, b, c):"]
    pull_back = ["def pull_back(code, v0, v1, v2, v3, v4):"]
    for name, code in COMMON.items():
        operation, graph = OPERATIONS[name], Graph(tuple(("row", n) for n in range(5)))
        compute += [f"    if code == {code}:", f"        return {operation.code.format(*'abc')}"]
        terms = [Term(graph, n) for n in range(2 + len(operation.rules))]
        shares = [rule(*terms).position if rule else graph.number(0) for rule in operation.rules]
        shares += [graph.number(0)] * (3 - len(shares))
        nodes = tuple(graph.positions)
        body = _assignments(nodes, [*range(5, len(nodes))]) + f"    return {_tuple(shares)}"
        pull_back += [f"    if code == {code}:", indent(body, "    ")]
    return "\n".join([IMPORTS, *compute, "    return a", *pull_back, "    return v0, v0, v0", ""])


def _schedule(expression: Expression) -> tuple[list[int], list[int]]:
    """List the nodes that the outputs need: those the same at every point, then the rest."""
    nodes, needed, varying = expression.nodes, set(expression.outputs), expression.varying()
    for position in range(len(nodes) - 1, -1, -1):
        if position in needed and nodes[position][0] not in LEAVES:
            needed.update(nodes[position][1:])
    return sorted(needed - varying), sorted(needed & varying)


def _assignments(nodes: tuple[Node, ...], positions: list[int]) -> str:
    return "".join(f"    v{position} = {_code(*nodes[position])}\n" for position in positions)


def _code(name: str, *arguments: float) -> str:
    if name not in LEAVES:
        return OPERATIONS[name].code.format(*(f"v{operand}" for operand in arguments))
    (number,) = arguments
    spelled = repr(number).replace("inf", "math.inf") if not math.isnan(number) else "math.nan"
    return _LEAF_CODE[name].format(spelled)


def _tuple(positions: list[int]) -> str:
    return "(" + " ".join(f"v{position}," for position in positions) + ")"
