"""SIMD vectors as Numba values, so that scalar code runs on many elements at once.

LLVM's own vectoriser refuses a loop that can stop early. With these, a loop can test all of its
lanes, and leave the rare bad one to scalar code. Each operation rounds as the scalar one does.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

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
from fastada.backends.linking import Function

# A cache line: one register of AVX-512. LLVM splits it among narrower ones, whose work overlaps.
_BITS = 512
_REALS = (types.float32, types.float64)


class Lanes(types.Type):
    """The type of `count` reals, or of the booleans from comparing them."""

    def __init__(self, dtype: Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


class LaneView(types.Type):
    """The type of a C-order array where an index names the `count` elements that start there."""

    def __init__(self, array: types.Array, count: int) -> None:
        self.array, self.lanes = array, Lanes(array.dtype, count)
        super().__init__(f"LaneView({array}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


@register_model(LaneView)
class _LaneViewModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: LaneView) -> None:
        super().__init__(manager, kind, [("array", kind.array)])


@intrinsic
def in_lanes(typing: Typing, x: types.Array, companions: types.BaseTuple) -> Lowered:
    """View `x` a vector at a time, if it and a tuple of others are C-order arrays of reals.

    Otherwise return `x` itself, so that the same code takes one element at a time.
    """
    arrays = [x, *companions]
    fits = all(isinstance(a, types.Array) and a.layout == "C" and a.dtype in _REALS for a in arrays)
    view = LaneView(x, _BITS // x.dtype.bitwidth) if fits else x
    return view(x, companions), _view


@intrinsic
def viewed_like(typing: Typing, array: types.Array, like: Type) -> Lowered:
    """View `array` as `in_lanes` did `like`."""
    view = LaneView(array, like.lanes.count) if isinstance(like, LaneView) else array
    return view(array, like), _view


@intrinsic
def lane_count(typing: Typing, view: Type) -> Lowered:
    """Return the number of elements that an index names in a result of `in_lanes`."""
    count = view.lanes.count if isinstance(view, LaneView) else 1
    return types.intp(view), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def any_nan(typing: Typing, value: Type) -> Lowered:
    """Whether a real, or any lane, is NaN."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        bits = ir.IntType(value.count if isinstance(value, Lanes) else 1)
        is_nan = builder.bitcast(builder.fcmp_unordered("uno", args[0], args[0]), bits)
        return builder.icmp_unsigned("!=", is_nan, bits(0))

    return types.boolean(value), generate


@intrinsic
def blend(typing: Typing, condition: Type, if_true: Type, if_false: Type) -> Lowered:
    """Choose between two reals, or lane by lane."""
    result = _common(if_true, if_false, condition) or typing.unify_pairs(if_true, if_false)

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        choices = _converted(context, builder, args[1:], signature.args[1:], result)
        return builder.select(args[0], *choices)

    return result(types.unliteral(condition), if_true, if_false), generate


def _view(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
    if not isinstance(signature.return_type, LaneView):
        return args[0]
    return builder.insert_value(context.get_constant_undef(signature.return_type), args[0], 0)


def _common(*kinds: Type) -> Lanes | None:
    """Return the lanes that can hold all of these operands, or None if they are all scalars."""
    for kind in kinds:
        if isinstance(kind, Lanes):
            reals = [k.dtype if isinstance(k, Lanes) else k for k in kinds]
            return Lanes(types.float64 if types.float64 in reals else types.float32, kind.count)
    return None


def _converted(
    context: Context, builder: Builder, values: Values, kinds: Sequence[Type], to: Type | None
) -> list[Any]:
    wanted = context.get_value_type(to)

    def convert(value: Value, kind: Type) -> Value:
        if not isinstance(to, Lanes):
            return context.cast(builder, value, kind, to)
        if not isinstance(kind, Lanes):
            scalar = context.cast(builder, value, kind, to.dtype)
            first = builder.insert_element(wanted(None), scalar, cgutils.int32_t(0))
            zeros = ir.VectorType(cgutils.int32_t, to.count)(None)
            return builder.shuffle_vector(first, first, zeros)
        return (builder.fpext if to.dtype == types.float64 else builder.fptrunc)(value, wanted)

    return list(map(convert, values, kinds))


def _define(
    function: Function, arity: int, emit: Callable[..., Any], compares: bool = False
) -> None:
    """Extend `function` to lanes, and to lanes mixed with scalars."""

    def result(*kinds: Type) -> Lanes | None:
        common = _common(*kinds)
        return Lanes(types.boolean, common.count) if common and compares else common

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        kinds = signature.args
        return emit(builder, *_converted(context, builder, args, kinds, _common(*kinds)))

    typer = (lambda a: result(a)) if arity == 1 else (lambda a, b: result(a, b))
    type_callable(function)(lambda context: typer)
    mixed = [(Lanes, Lanes), (Lanes, types.Float), (types.Float, Lanes)]
    for kinds in [(Lanes,)] if arity == 1 else mixed:
        lower_builtin(function, *kinds)(generate)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Builder, *args: Value) -> Value:
        vector = args[0].type
        symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        kind = ir.FunctionType(vector, [vector] * len(args))
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), args)

    return emit


# A table, so that it is part of the fingerprint of each kernel that uses lanes.
_OPERATORS: list[tuple[Any, ...]] = [
    (operator.add, 2, ir.IRBuilder.fadd),
    (operator.iadd, 2, ir.IRBuilder.fadd),
    (operator.sub, 2, ir.IRBuilder.fsub),
    (operator.isub, 2, ir.IRBuilder.fsub),
    (operator.mul, 2, ir.IRBuilder.fmul),
    (operator.imul, 2, ir.IRBuilder.fmul),
    (operator.truediv, 2, ir.IRBuilder.fdiv),
    (operator.itruediv, 2, ir.IRBuilder.fdiv),
    (operator.lt, 2, lambda builder, a, b: builder.fcmp_ordered("<", a, b), True),
    (operator.gt, 2, lambda builder, a, b: builder.fcmp_ordered(">", a, b), True),
    (math.sqrt, 1, _llvm("sqrt")),
    (math.fabs, 1, _llvm("fabs")),
    (math.copysign, 2, _llvm("copysign")),
]
for _operator in _OPERATORS:
    _define(*_operator)


@type_callable(operator.getitem)
def _type_load(context: Typing) -> Function:
    return lambda view, index: view.lanes if isinstance(view, LaneView) else None


@type_callable(operator.setitem)
def _type_store(context: Typing) -> Function:
    return lambda view, index, value: types.none if isinstance(view, LaneView) else None


@lower_builtin(operator.getitem, LaneView, types.Any)
def _load(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
    return builder.load(_address(context, builder, signature, args), align=1)


@lower_builtin(operator.setitem, LaneView, types.Any, Lanes)
def _store(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
    [value] = _converted(context, builder, args[2:], signature.args[2:], signature.args[0].lanes)
    builder.store(value, _address(context, builder, signature, args), align=1)
    return context.get_dummy_value()


def _address(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
    view, index = signature.args[:2]
    array = context.make_array(view.array)(context, builder, builder.extract_value(args[0], 0))
    is_tuple = isinstance(index, types.BaseTuple)
    indices = cgutils.unpack_tuple(builder, args[1]) if is_tuple else [args[1]]
    first = cgutils.get_item_pointer(context, builder, view.array, array, indices)
    return builder.bitcast(first, context.get_value_type(view.lanes).as_pointer())
