"""The stand-in for one real number. Loops make many, so its arithmetic is kept very short."""

from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.base import CONTENTS, NUMBERS, TRACED, StandIn, call
from fastada.tracing.elementwise.graph import Expression
from fastada.tracing.elementwise.operations import COMMON
from fastada.tracing.record.record import MAX_BYTES, Record
from fastada.tracing.record.steps import BRANCH, SAME, pack_step

_new = object.__new__


def _binary(name: str, ufunc: np.ufunc, swap: bool = False, is_test: bool = False) -> Function:
    code = COMMON[name]

    def operate(self: "Scalar", other: Any) -> Any:
        record, kind = self.record, type(other)
        out = record.size
        if kind is Scalar:
            b = other.address
        elif kind in NUMBERS:
            record.slots.append(out)
            record.numbers.append(other)
            b = out
            out += 1
        else:
            return call(ufunc, other, self) if swap and not is_test else call(ufunc, self, other)
        record.size = out + 1
        steps, a = record.steps, self.address
        steps += pack_step(code, out, b, a, 0) if swap else pack_step(code, out, a, b, 0)
        if len(steps) > MAX_BYTES:
            record.refuse_length()
        result = _new(Flag if is_test else Scalar)
        result.record = record
        result.address = out
        return result

    return operate


def unary(code: int, operand: "Scalar") -> "Scalar":
    record = operand.record
    out = record.size
    record.size = out + 1
    record.steps += pack_step(code, out, operand.address, 0, 0)
    result = _new(Scalar)
    result.record = record
    result.address = out
    return result


class Scalar(StandIn):
    __slots__ = ("address", "record")
    record: Record
    address: int
    shape, kind, dtype, imag = (), "f", np.dtype(float), 0.0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type

    @property
    def real(self) -> "Scalar":
        return self

    def item(self, *index: Any) -> "Scalar":
        return self

    def __getitem__(self, key: Any) -> Any:
        return call(np.reshape, self, 1)[(0, *key) if type(key) is tuple else (0, key)]

    def __bool__(self) -> bool:
        truth = self.record.compute().values.item(self.address) != 0
        self.record.has_guards = True
        self.record.add(BRANCH, self.address, truth)
        return truth

    def __index__(self) -> int:
        value = float(self.record.value(self.address, 1)[0])
        if not value.is_integer():
            raise TypeError("a float cannot be interpreted as an integer")
        self.record.add(SAME, self.address, self.record.number(value), 1)
        return int(value)

    def __int__(self) -> int:
        return call(np.trunc, self).__index__()

    def __neg__(self) -> "Scalar":
        return unary(_NEGATIVE, self)

    def __abs__(self) -> "Scalar":
        return unary(_ABSOLUTE, self)

    __add__ = __iadd__ = __radd__ = _binary("add", np.add)
    __mul__ = __imul__ = __rmul__ = _binary("multiply", np.multiply)
    __sub__ = __isub__ = _binary("subtract", np.subtract)
    __rsub__ = _binary("subtract", np.subtract, swap=True)
    __truediv__ = __itruediv__ = _binary("divide", np.divide)
    __rtruediv__ = _binary("divide", np.divide, swap=True)
    __lt__ = _binary("less", np.less, is_test=True)
    __gt__ = _binary("less", np.greater, swap=True, is_test=True)
    __le__ = _binary("less_equal", np.less_equal, is_test=True)
    __ge__ = _binary("less_equal", np.greater_equal, swap=True, is_test=True)


class Flag(Scalar):
    """The result of a test."""

    __slots__ = ()
    kind, dtype = "b", np.dtype(bool)


_NEGATIVE, _ABSOLUTE = COMMON["negative"], COMMON["absolute"]
CONTENTS[Scalar] = CONTENTS[Flag] = TRACED


def scalar(record: Record, address: int, kind: str = "f") -> Scalar:
    result = _new(Flag if kind == "b" else Scalar)
    result.record, result.address = record, address
    return result


#: A formula's literals; its steps, as a code and three places; and the place of its result. The
#: places are those of the operands, then of the literals, then of the steps.
Steps = tuple[list[float], list[tuple[int, ...]], int]


def scalar_steps(expression: Expression, arity: int) -> Steps | None:
    """Prepare an expression for `spell_out`, if all of its operations are common."""
    nodes = expression.nodes
    literals = [n for n, node in enumerate(nodes) if node[0] == "literal"]
    computed = [n for n in range(arity, len(nodes)) if n not in literals]
    if any(nodes[n][0] not in COMMON for n in computed):
        return None
    place = [*range(arity), *literals, *computed].index
    steps = [(COMMON[nodes[n][0]], *map(place, nodes[n][1:]), 0, 0)[:4] for n in computed]
    return [nodes[n][1] for n in literals], steps, place(expression.outputs[0])


def spell_out(record: Record, plan: Steps, places: list[int], kind: str) -> Scalar:
    """Apply a formula to the single numbers at `places`."""
    literals, steps, result = plan
    places += map(record.number, literals)
    places += range(record.allocate(len(steps)), record.size)
    for out, (code, a, b, c) in enumerate(steps, record.size - len(steps)):
        record.add(code, out, places[a], places[b], places[c])
    return scalar(record, places[result], kind)
