"""Evaluate any graph with one kernel, so that a new model waits for no compiler.

The graph becomes a tape of instructions. Each acts on a block of points, which hides the cost
of decoding it and lets its loop vectorise.
"""

from functools import cache, lru_cache
from itertools import count as numbers_from
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.elementary import vectorised
from fastada.backends.cpu.entries import MATRIX, VECTOR, Entry, entry
from fastada.tracing.graph import Expression
from fastada.tracing.operations import OPERATIONS
from fastada.tracing.source import operations_source
from fastada.tracing.store import load

Floats = NDArray[np.float64]
BLOCK = 128
_ROW, _PARAMETER, _CONSTANT, _LITERAL, _OUTPUT = range(-5, 0)
_CODES = {"row": _ROW, "parameter": _PARAMETER, "constant": _CONSTANT, "literal": _LITERAL}
_CODES |= {name: code for code, name in enumerate(OPERATIONS)}
operate: Any = None  # Bound to code that is generated from the table of operations.

# A tape's instructions, uniform count and literals; the model's constants; the registers.
PROGRAM = types.Tuple((types.int32[:, ::1], types.intp, VECTOR, VECTOR, MATRIX))
# (program, parameters, x, start, stop, fresh, out) writes the outputs at x[:, start:stop] to
# the first columns of out. Unless fresh, the registers are from a call with these parameters.
FILL = (PROGRAM, VECTOR, MATRIX, types.intp, types.intp, types.boolean, MATRIX)


class Tape(NamedTuple):
    """Rows of (code, register, three operands). The first `uniform` rows ignore the data."""

    instructions: NDArray[np.int32]
    uniform: int
    literals: Floats
    registers: int
    outputs: int


@lru_cache(maxsize=256)
def assemble(expression: Expression) -> Tape:
    uniform, varying = expression.schedule()
    words: list[int] = []
    literals: list[float] = []
    for position in uniform + varying:
        node = expression.nodes[position]
        if node[0] == "literal":
            literals.append(node[1])
            node = ("literal", len(literals) - 1)
        words += (_CODES[node[0]], position, *node[1:], 0, 0)[:5]
    for row, position in enumerate(expression.outputs):
        words += (_OUTPUT, position, row, 0, 0)
    instructions = np.array(words, np.int32).reshape(-1, 5)
    registers, outputs = len(expression.nodes), len(expression.outputs)
    return Tape(instructions, len(uniform), np.array(literals), registers, outputs)


@lru_cache(maxsize=256)
def compact(expression: Expression) -> Tape:
    """Return a tape that reuses its registers, so that a block stays in the fastest cache.

    It must be run one block at a time, with its first registers as `out`. They may be changed
    between blocks.
    """
    tape, varying = assemble(expression), set(expression.schedule()[1])
    rows = tape.instructions.tolist()
    reads = [
        [node] if code == _OUTPUT else list(expression.nodes[node][1:]) if code >= 0 else []
        for code, node, *_ in rows
    ]
    last_read = {node: step for step, nodes in enumerate(reads) for node in nodes}
    home = {node: row for row, node in enumerate(expression.outputs) if node in varying}
    unused, spare, result = numbers_from(tape.outputs), list[int](), []
    for step, (code, node, *operands) in enumerate(rows):
        if node not in home:
            home[node] = spare.pop() if spare else next(unused)
        if code >= 0:
            operands[: len(reads[step])] = [home[operand] for operand in reads[step]]
        if code != _OUTPUT or home[node] != operands[0]:
            result.append([code, home[node], *operands])
        finished = {n for n in reads[step] if last_read[n] == step} & varying
        spare += [home[n] for n in finished if home[n] >= tape.outputs]
    return tape._replace(instructions=np.array(result, np.int32), registers=next(unused))


def evaluate(tape: Tape, constants: Floats, x: Floats, parameters: Floats) -> Floats:
    """Return the outputs as rows. All arrays are contiguous float64, and x has two dimensions."""
    size = x.shape[1]
    out = np.empty((tape.outputs, size))
    registers = np.empty((tape.registers, min(BLOCK, size) or 1))
    program = (tape.instructions, tape.uniform, tape.literals, constants, registers)
    interpreter().call(program, parameters, x, 0, size, True, out)
    return out


@cache
def interpreter() -> Entry:
    """Return the compiled interpreter, whose arguments are `FILL`."""
    operate = load(operations_source()).operate
    return entry(kernel(_interpret, operate=operate, **vectorised(np.float64)), FILL)


def _interpret(
    program: Any, parameters: Floats, x: Floats, first: int, stop: int, fresh: bool, out: Floats
) -> int:
    instructions, uniform, literals, constants, registers = program
    block = registers.shape[1]
    for start in range(first, stop, block):
        for step in range(0 if fresh and start == first else uniform, len(instructions)):
            code, register = instructions[step, 0], instructions[step, 1]
            a, b, c = instructions[step, 2], instructions[step, 3], instructions[step, 4]
            target = registers[register]
            count = 1 if step < uniform else min(block, stop - start)
            if code >= 0:
                operate(code, count, target, registers[a], registers[b], registers[c])
            elif code == _ROW:
                _copy(count, x[a, start:], target)
            elif code == _OUTPUT:
                _copy(count, target, out[a, start - first :])
            elif code == _PARAMETER:
                target[0] = parameters[a]
            else:
                target[0] = constants[a] if code == _CONSTANT else literals[a]
            if step < uniform:
                _spread(target)
    return 0


def _spread(register: Floats) -> None:
    first = register[0]
    for i in range(len(register)):
        register[i] = first


def _copy(count: int, source: Floats, target: Floats) -> None:
    for i in range(count):
        target[i] = source[i]
