"""Instructions that Python has no spelling for."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastada.backends.cpu.codegen import (
    Builder,
    Context,
    Lowered,
    Signature,
    Type,
    Typing,
    Value,
    Values,
)
from fastada.backends.cpu.target import has_instruction


@intrinsic
def muladd(typing: Typing, a: Type, b: Type, c: Type) -> Lowered:
    """Return `a*b + c` in the type of `a`: rounded once where `is_native("fma")`, else twice."""
    return a(a, a, a), lambda context, builder, signature, args: _muladd(builder, *args)


@intrinsic(prefer_literal=True)
def is_native(typing: Typing, name: types.Literal) -> Lowered:
    """Return a constant: whether the processor has an instruction for C's "fma" or "rint".

    If not, LLVM calls the C library for each element, which can take a microsecond.
    """

    def constant(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return cgutils.true_bit if has_instruction(name.literal_value) else cgutils.false_bit

    return types.boolean(name), constant


@intrinsic
def horner(typing: Typing, x: Type, coefficients: types.UniTuple) -> Lowered:
    """Evaluate a polynomial in the type of `x`, from a tuple that starts at the constant term."""

    def unroll(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        terms = [builder.extract_value(args[1], i) for i in range(len(coefficients))]
        terms = [context.cast(builder, term, coefficients.dtype, x) for term in terms]
        # Pairing the high terms first halves the chain of dependent operations, which sets the
        # speed. The low terms set the accuracy, and are taken one at a time.
        at, low, high = args[0], terms[:3], terms[3:]
        if high:
            pairs = [nest(builder, at, high[k : k + 2]) for k in range(0, len(high), 2)]
            low.append(nest(builder, builder.fmul(at, at), pairs))
        return nest(builder, at, low)

    def nest(builder: Builder, at: Value, terms: list[Any]) -> Value:
        *lower, total = terms
        for term in reversed(lower):
            total = _muladd(builder, total, at, term)
        return total

    return x(x, coefficients), unroll


@intrinsic
def to_bits(typing: Typing, x: Type) -> Lowered:
    return types.int64(types.float64), _reinterpret


@intrinsic
def from_bits(typing: Typing, bits: Type) -> Lowered:
    return types.float64(types.int64), _reinterpret


def _muladd(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    if has_instruction("fma"):
        return builder.fma(a, b, c)
    return builder.fadd(builder.fmul(a, b), c)


def _reinterpret(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))
