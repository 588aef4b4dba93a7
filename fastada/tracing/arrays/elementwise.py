"""Apply the vocabulary's formulas to stand-ins, with NumPy's broadcasting."""

from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np
from scipy import special

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import (
    DTYPES,
    Array,
    Buffer,
    Empty,
    as_array,
    c_strides,
    common_kind,
    kind_of,
    spread,
    strided,
)
from fastada.tracing.arrays.base import (
    BINARY,
    COMPARISONS,
    CONTENTS,
    MATRIX,
    NUMBERS,
    RULES,
    call,
    refuse,
)
from fastada.tracing.arrays.scalar import (
    Flag,
    Scalar,
    Steps,
    scalar,
    scalar_steps,
    spell_out,
    unary,
)
from fastada.tracing.elementwise.graph import Expression, Graph
from fastada.tracing.elementwise.operations import COMMON
from fastada.tracing.elementwise.term import Term
from fastada.tracing.elementwise.vocabulary import FORMULAS, SPELLED_OUT_POWERS, spelled_out_power
from fastada.tracing.record.program import Shape
from fastada.tracing.record.record import CURRENT, LARGE, Record
from fastada.tracing.record.regions import (
    ACTIVE,
    CONSTANT,
    DATA,
    VARIES,
    Operands,
    Roles,
    Template,
    template,
)
from fastada.tracing.record.steps import VALUES, Walk

_TESTS = ("less", "greater", "equal", "not_equal", "is", "logical_", "bitwise_", "invert")
_IS_TEST = frozenset(name for name in FORMULAS if name.startswith(_TESTS))
# These give integers for integers.
_CLOSED = {
    *("add", "subtract", "multiply", "floor_divide", "remainder", "negative", "positive"),
    *("absolute", "square", "maximum", "minimum", "clip", "select", "sign"),
}
# On booleans NumPy's sum is an "or", and its product an "and".
_BOOLEAN_ARITHMETIC = {"add": "logical_or", "multiply": "logical_and"}
_ORDERINGS = {"less", "less_equal", "greater", "greater_equal"}
_NEEDS_CARE = _IS_TEST | {"power"}


class Data(np.ndarray):
    """An array of the user's. NumPy's own `dot` method would not accept a stand-in."""

    def dot(self, other: Any, out: Any = None) -> Any:
        return call(np.dot, self, other, out=out)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array if type(array) is Data else array.view(Data)


_REAL_ARRAYS = frozenset([Data, np.ndarray, Empty])


@cache
def formula(name: str | float, arity: int) -> Expression:
    """Return a formula's expression. A number names the power to that exponent."""
    graph = Graph()
    terms = [Term(graph, graph.add(("parameter", k))) for k in range(arity)]
    result = FORMULAS[name](*terms) if isinstance(name, str) else spelled_out_power(terms[0], name)
    return graph.finish([result.position])


@cache
def _template(name: str | float, roles: Roles, summed: bool) -> Template:
    return template(formula(name, len(roles)), roles, summed)


def apply(name: Any, *operands: Any, summed: bool = False) -> Any:
    """Apply a formula to real operands, of which one is a stand-in, and sum it if `summed`."""
    shape, all_floats = (), True
    for operand in operands:
        kind = type(operand)
        if kind is Array:
            all_floats &= operand.kind == "f"
        elif kind is Scalar or kind in NUMBERS:
            continue
        elif kind is Flag:
            all_floats = False
        elif not (kind in _REAL_ARRAYS and operand.dtype.kind in "biuf"):
            return apply(name, *map(_operand, operands), summed=summed)
        if operand.shape != shape:
            shape = broadcast_shapes(shape, operand.shape) if shape else operand.shape

    record, result_kind = CURRENT.get(), "f"
    if name in _NEEDS_CARE or not all_floats:
        name, operands, result_kind = _particulars(record, name, operands)
        if summed and result_kind == "b":
            result_kind = "i"
    if not (size := prod(shape)):
        return 0.0 if summed else Empty(shape, DTYPES[result_kind])
    roles, places = _locate(record, operands, shape, size)
    if not shape and (steps := _scalar_steps(name, len(places))):
        return spell_out(record, steps, places, result_kind)  # type: ignore[arg-type]
    made = _template(name, roles, summed)
    out, region = record.elementwise(made, places, size)
    if summed or not shape:
        return scalar(record, out, result_kind)
    level = made.level if result_kind == "f" else min(made.level, DATA)
    return Array(record, Buffer(out, level, region), shape, result_kind)


@cache
def _scalar_steps(name: str | float, arity: int) -> Steps | None:
    return scalar_steps(formula(name, arity), arity)


broadcast_shapes = lru_cache(maxsize=256)(np.broadcast_shapes)


def _operand(value: Any) -> Any:
    kind = type(value)
    is_ready = kind in NUMBERS or kind is Scalar or kind is Flag
    if is_ready or (kind in _REAL_ARRAYS and value.dtype.kind in "biuf"):
        return value
    return as_array(value)


def _particulars(record: Record, name: str, operands: tuple) -> tuple[Any, tuple, str]:
    """Return the formula, its operands and the result's kind, where they depend on the types."""
    if name == "power" and type(operands[1]) in NUMBERS and operands[1] in SPELLED_OUT_POWERS:
        return float(operands[1]), operands[:1], "f"
    if name == "power" or name in _ORDERINGS:
        return name, operands, "f" if name == "power" else "b"
    kind = common_kind(set(map(kind_of, operands[1:] if name == "select" else operands)))
    if name in ("equal", "not_equal") and kind == "f" and operands[0] is not operands[1]:
        record.tests_equality |= not any(type(operand) is int for operand in operands)
    if name.startswith(("bitwise_", "invert")) and kind != "b":
        refuse("does bitwise arithmetic on integers")
    if kind == "b":
        name = _BOOLEAN_ARITHMETIC.get(name, name)
    return name, operands, "b" if name in _IS_TEST else kind if name in _CLOSED else "f"


def _locate(
    record: Record, operands: tuple, shape: Shape, size: int
) -> tuple[tuple[int, ...], Operands]:
    roles = []
    places: Operands = []
    for operand in operands:
        kind = type(operand)
        if kind is Array:
            buffer = operand.buffer
            is_plain = operand.whole and not buffer.irregular
            if (is_plain and not buffer.step) or not shape:
                roles.append(buffer.level)
                places.append(buffer.start if is_plain else operand.addresses.item())
                continue
            roles.append(VARIES + buffer.level)
            if is_plain and (operand.shape == shape or prod(operand.shape) == size):
                places.append(buffer.region or (VALUES, buffer.start, size, 0, 1))
            else:
                places.append(operand.walk(shape))
        elif kind is Scalar or kind is Flag:
            roles.append(ACTIVE if kind is Scalar else DATA)
            places.append(operand.address)
        elif kind in NUMBERS or operand.size == 1:
            roles.append(CONSTANT)
            places.append(record.number(operand if kind in NUMBERS else operand.item()))
        else:
            roles.append(VARIES)
            places.append(constant_walk(record, operand, shape, size))
    return tuple(roles), places


def constant_walk(record: Record, values: np.ndarray, shape: Shape, size: int) -> Walk:
    source, offset, strides = record.locate(values)
    if strides is None and values.size == size:
        return source, offset, size, 0, 1
    if walk := strided(source, offset, values.shape, strides or c_strides(values.shape), shape):
        return walk
    if values.size < LARGE:
        addresses = np.arange(offset, offset + values.size, dtype=np.int32).reshape(values.shape)
        return record.listed(spread(addresses, shape))
    return as_array(values).walk(shape)


def _ufunc_rule(name: str, arity: int) -> Function:
    def applied(*operands: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
        if out is None and len(operands) == arity and where is True and dtype is None:
            return apply(name, *operands)
        result = apply(name, *operands[:arity]).astype(dtype)
        return store(result, operands[arity] if operands[arity:] else out, where)

    return applied


def store(result: Any, out: Any, where: Any = True) -> Any:
    """Return `result`, through a function's argument `out` if that is given."""
    if out is None:
        return result
    out = out[0] if type(out) is tuple else out
    out[...] = result if where is True else apply("select", where, result, out)
    return out


def _operator(name: str, ufunc: np.ufunc, swap: bool) -> Function:
    """Take the common operands past the general dispatch."""

    def operate(self: Array, other: Any) -> Any:
        kind = type(other)
        is_real = kind is Array or kind is Scalar or kind in NUMBERS
        if is_real or (kind is Data and other.dtype.kind == "f"):
            return apply(name, other, self) if swap else apply(name, self, other)
        if name == "multiply" and CONTENTS.get(kind, 0) & MATRIX:
            return NotImplemented
        return call(ufunc, other, self) if swap else call(ufunc, self, other)

    return operate


def _scalar_power(self: Scalar, exponent: Any) -> Any:
    if type(exponent) not in NUMBERS:
        return call(np.power, self, exponent)
    return unary(COMMON["square"], self) if exponent == 2 else apply("power", self, exponent)


def _equality(name: str, ufunc: np.ufunc) -> Function:
    """Where a variable equals something, a special case may hide its slope. A guard finds those."""
    applied = RULES[ufunc]

    def test(a: Any, b: Any) -> Any:
        result = applied(a, b)
        if a is not b and any(_is_active(operand) for operand in (a, b)) and result.size:
            bool(call(np.any, result) if name == "equal" else call(np.all, result))
        return result

    return test


def _is_active(value: Any) -> bool:
    return type(value) is Scalar or (type(value) is Array and value.buffer.level == ACTIVE)


def _register() -> None:
    for name in FORMULAS:
        for library in (special, np):
            if isinstance(ufunc := getattr(library, name, None), np.ufunc):
                RULES[ufunc] = _ufunc_rule(name, ufunc.nin)
    RULES[np.sinc] = _ufunc_rule("sinc", 1)
    for short, ufunc in COMPARISONS.items():
        if ufunc.__name__ in _ORDERINGS:
            setattr(Array, f"__{short}__", _operator(ufunc.__name__, ufunc, swap=False))
        else:
            RULES[ufunc] = _equality(ufunc.__name__, ufunc)
    Array.__neg__ = lambda self: apply("negative", self)
    Scalar.__pow__ = _scalar_power  # type: ignore[operator]
    for short in "add", "sub", "mul", "truediv", "pow":
        ufunc = BINARY[short]
        setattr(Array, f"__{short}__", _operator(ufunc.__name__, ufunc, swap=False))
        setattr(Array, f"__r{short}__", _operator(ufunc.__name__, ufunc, swap=True))


_register()
