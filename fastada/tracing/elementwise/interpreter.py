"""Evaluate any graph with one kernel, so that a new model waits for no compiler.

The graph becomes a tape of instructions. Each acts on a block of points, which hides the cost
of decoding it and lets its loop vectorise.
"""

from array import array
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.backends.entries import MATRIX, VECTOR, Array, Entry, entry
from fastada.backends.linking import marked
from fastada.backends.python import kernels as plain
from fastada.backends.python.intrinsics import call_at, prefetch
from fastada.backends.tiers import is_plain, tiered
from fastada.tracing.elementwise.graph import Expression
from fastada.tracing.elementwise.operations import FROM_SCIPY, OPERATIONS
from fastada.tracing.elementwise.source import operations_source
from fastada.tracing.elementwise.special import polygamma
from fastada.tracing.elementwise.store import load

Floats = NDArray[np.float64]
_ROW, _PARAMETER, _CONSTANT, _LITERAL, _COPY = range(-5, 0)
_CODES = {"row": _ROW, "parameter": _PARAMETER, "constant": _CONSTANT, "literal": _LITERAL}
_CODES |= {name: code for code, name in enumerate(OPERATIONS)}
# Few models use the operations from here on, and they take a second to compile. So they are a
# kernel of their own, which waits for the first model that does.
_FIRST_RARE = _CODES["erfcx"]
_WORDS = 5  # In an instruction: its code, its register, and three operands.
_PADDING = {2: (0, 0), 3: (0,), 4: ()}  # By the length of a node.
_LINE = 8  # Reals in a line of the cache.
_WIDEST = 2048  # Of the blocks in `evaluate`.
operate: Any = None  # Bound to code that is generated from the table of operations.

# See `Tape.program`.
PROGRAM = Array(np.int32, 1), int, VECTOR, int, VECTOR, MATRIX
CONSTANTS, REGISTERS = 4, 5
# (program, parameters, x, start, stop, fresh, y) writes the outputs at x[:, start:stop] to the
# first registers, which the caller may then change. Unless fresh, the other registers are from
# a call with these parameters. The caller is about to read y[start:stop].
FILL = (PROGRAM, VECTOR, MATRIX, int, int, bool, VECTOR)


class Tape(NamedTuple):
    """Instructions, last first. Those from the word `uniform` on ignore the data."""

    instructions: NDArray[np.int32]
    uniform: int
    literals: Floats
    has_rare: bool
    registers: int
    outputs: int

    def program(self, constants: Floats, registers: Floats) -> tuple[Any, ...]:
        """Return what the interpreter takes, with the address of any rare operations."""
        rare = rare_operations() if self.has_rare else 0
        return self.instructions, self.uniform, self.literals, rare, constants, registers


@lru_cache(maxsize=256)
def assemble(expression: Expression) -> Tape:
    """Work back from the outputs, reusing registers so that a block stays in the fastest cache."""
    nodes, outputs = expression
    varying, rare = expression.varying(), False
    home, words, spare, count = _place_outputs(outputs, varying)
    uniform: list[int] = []
    literals: list[float] = []
    for position in range(max(outputs), -1, -1):
        if position not in home:
            continue
        node, section = nodes[position], words if position in varying else uniform
        section += (code := _CODES[node[0]]), home[position]
        if code == _LITERAL:
            section.append(len(literals))
            literals.append(node[1])
        elif code < 0:
            section.append(node[1])
        else:
            rare = rare or code >= _FIRST_RARE
            for operand in node[1:]:
                if operand not in home:
                    is_reused = spare and operand in varying
                    home[operand], count = (spare.pop(), count) if is_reused else (count, count + 1)
                section.append(home[operand])
        section += _PADDING[len(node)]
        if section is words:
            spare.append(home[position])
    instructions = np.frombuffer(array("i", words + uniform), np.int32)
    return Tape(instructions, len(words), np.array(literals), rare, count, len(outputs))


def _place_outputs(
    outputs: tuple[int, ...], varying: set[int]
) -> tuple[dict[int, int], list[int], list[int], int]:
    """Compute each output in its own row, unless it is uniform or a repeat, and must be copied.

    Return their registers, the copies, the rows that are free until then, and the next register.
    """
    home, copies, spare, count = {}, [], [], len(outputs)
    for row, position in enumerate(outputs):
        if position not in home:
            home[position], count = (row, count) if position in varying else (count, count + 1)
        if home[position] != row:
            copies += [_COPY, row, home[position], 0, 0]
            spare.append(row)
    return home, copies, spare, count


def evaluate(tape: Tape, constants: Floats, x: Floats, parameters: Floats) -> Floats:
    """Return the outputs as rows. All arrays are contiguous float64, and x has two dimensions."""
    size = x.shape[1]
    if size > _WIDEST:
        out = np.empty((tape.outputs, size))
        for start in range(0, size, _WIDEST):
            part = np.s_[:, start : start + _WIDEST]
            out[part] = evaluate(tape, constants, x[part].copy(), parameters)
        return out
    registers = np.empty((tape.registers, size or 1))
    interpreter().call(tape.program(constants, registers), parameters, x, 0, size, True, parameters)
    return registers[: tape.outputs, :size]


@tiered
def interpreter() -> Entry:
    """Return the interpreter, whose arguments are `FILL`."""
    operate = load(operations_source(range(_FIRST_RARE))).operate
    return entry(_interpret, FILL, vectorised=True, operate=operate, **_array_forms())


@tiered
def rare_operations() -> int:
    if not is_plain():
        link_scipy()
    operate = load(operations_source(range(_FIRST_RARE, len(OPERATIONS)))).operate
    return entry(operate, (int, int, *[VECTOR] * 4), vectorised=True, **_array_forms()).address


def link_scipy() -> None:
    from fastada.backends.cpu.elementary.scipys import define_symbols  # It imports Numba.

    define_symbols(frozenset(FROM_SCIPY))


def _array_forms() -> dict[str, Any]:
    """Plain Python applies an operation to a whole block, which these would refuse."""
    if not is_plain():
        return {}
    one_by_one = np.vectorize(plain.kernel(polygamma), [float])
    return {"where": np.where, "round_down": np.floor, "polygamma": one_by_one}


def _interpret(
    program: Any, parameters: Floats, x: Floats, start: int, stop: int, fresh: bool, y: Floats
) -> int:
    words, uniform, literals, rare, constants, registers = program
    ahead, share = start, _LINE * (1 + (stop - start) * _WORDS // (_LINE * max(uniform, 1)))
    for at in range((len(words) if fresh else uniform) - _WORDS, -1, -_WORDS):
        code, target, a = words[at], registers[words[at + 1]], words[at + 2]
        count = stop - start if at < uniform else 1
        if code >= 0:
            b, c = registers[words[at + 3]], registers[words[at + 4]]
            if code < _FIRST_RARE:
                operate(code, count, target, registers[a], b, c)
            else:
                call_at(rare, (np.intp(code), count, target, registers[a], b, c))
        elif code in (_ROW, _COPY):
            copy(count, x[a, start:] if code == _ROW else registers[a], target)
        elif code == _PARAMETER:
            target[0] = parameters[a]
        else:
            target[0] = constants[a] if code == _CONSTANT else literals[a]
        if at >= uniform:
            _spread(target)
        elif not fresh:
            ahead = _read_ahead(x, y, ahead, min(ahead + share, stop), count)
    return 0


def _read_ahead(x: Floats, y: Floats, first: int, last: int, block: int) -> int:
    """Ask for part of this block's y and the next one's x. All at once would stall as reads do."""
    for i in range(first, last, _LINE):
        prefetch(y, i)
        for row in range(len(x)):
            prefetch(x[row], i + block)
    return last


@marked(elementwise=True)
def _spread(register: Floats) -> None:
    first = register[0]
    for i in range(len(register)):
        register[i] = first


@marked(elementwise=True)
def copy(count: int, source: Floats, target: Floats) -> None:
    for i in range(count):
        target[i] = source[i]
