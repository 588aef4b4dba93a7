"""Instructions that Python has no spelling for."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastada.backends.cpu.target import has_instruction


@intrinsic
def muladd(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a*b + c` in the type of `a`: rounded once where `is_native("fma")`, else twice."""
    return a(a, a, a), lambda context, builder, signature, args: _muladd(builder, *args)


@intrinsic(prefer_literal=True)
def is_native(typing: Any, name: Any) -> Any:
    """Return a constant: whether the processor has an instruction for C's "fma" or "rint".

    If not, LLVM calls the C library for each element, which can take a microsecond.
    """

    def constant(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.true_bit if has_instruction(name.literal_value) else cgutils.false_bit

    return types.boolean(name), constant


@intrinsic
def horner(typing: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial in the type of `x`, from a tuple that starts at the constant term."""

    def unroll(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [builder.extract_value(args[1], i) for i in range(len(coefficients))]
        terms = [context.cast(builder, term, coefficients.dtype, x) for term in terms]
        # Pairing the high terms first halves the chain of dependent operations, which sets the
        # speed. The low terms set the accuracy, and are taken one at a time.
        at, low, high = args[0], terms[:3], terms[3:]
        if high:
            pairs = [nest(builder, at, high[k : k + 2]) for k in range(0, len(high), 2)]
            low.append(nest(builder, builder.fmul(at, at), pairs))
        return nest(builder, at, low)

    def nest(builder: Any, at: Any, terms: list[Any]) -> Any:
        *lower, total = terms
        for term in reversed(lower):
            total = _muladd(builder, total, at, term)
        return total

    return x(x, coefficients), unroll


@intrinsic
def to_bits(typing: Any, x: Any) -> Any:
    return types.int64(types.float64), _reinterpret


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    return types.float64(types.int64), _reinterpret


def _muladd(builder: Any, a: Any, b: Any, c: Any) -> Any:
    if has_instruction("fma"):
        return builder.fma(a, b, c)
    return builder.fadd(builder.fmul(a, b), c)


def _reinterpret(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))
