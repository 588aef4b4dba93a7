"""What kernels need of the machine and Numba does not offer: addresses, atomics, yielding."""

import sys

from llvmlite import ir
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
    emit_call,
)
from fastada.backends.linking import Function


@intrinsic
def array_at(typing: Typing, address: Type, shape: types.BaseTuple, like: types.Array) -> Lowered:
    """View the memory at an integer or pointer as a C-order array with the dtype of `like`.

    `numba.carray` does not compile in kernels that cannot allocate.
    """
    array_type = types.Array(like.dtype, len(shape), "C")

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        array = context.make_array(array_type)(context, builder)
        lengths = cgutils.unpack_tuple(builder, args[1])
        strides = [context.get_constant(types.intp, like.dtype.bitwidth // 8)]
        for length in reversed(lengths[1:]):
            strides.insert(0, builder.mul(length, strides[0]))
        cast = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        data = cast(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return array_type(address, shape, like), generate


@intrinsic(prefer_literal=True)
def stack_bytes(typing: Typing, count: types.Literal) -> Lowered:
    """Return a pointer to a constant number of bytes that last until the caller returns."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return cgutils.alloca_once(builder, ir.IntType(8), size=count.literal_value)

    return types.CPointer(types.uint8)(count), generate


@intrinsic
def atomic_load(typing: Typing, array: Type, index: Type) -> Lowered:
    """Read ``array[index]`` afresh, and see what its writer wrote before it."""

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.load_atomic(_element(context, builder, array, args), "seq_cst", 8)

    return types.int64(array, types.intp), generate


def _read_modify_write(operation: str) -> Function:
    """Make ``f(array, index, value)``, which returns the int64 that was there before."""

    def atomic(typing: Typing, array: Type, index: Type, value: Type) -> Lowered:
        def generate(
            context: Context, builder: Builder, signature: Signature, args: Values
        ) -> Value:
            element = _element(context, builder, array, args)
            return builder.atomic_rmw(operation, element, args[2], "seq_cst")

        return types.int64(array, types.intp, types.int64), generate

    return intrinsic(atomic)


atomic_add = _read_modify_write("add")
atomic_min = _read_modify_write("min")
atomic_exchange = _read_modify_write("xchg")


@intrinsic
def yield_core(typing: Typing) -> Lowered:
    """Let any other thread that is ready use this core."""
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        prototype = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), [])

    return types.int32(), generate


def _element(context: Context, builder: Builder, array_type: Type, args: Values) -> Value:
    data = context.make_array(array_type)(context, builder, args[0]).data
    return builder.gep(data, [args[1]])


@intrinsic
def columns(typing: Typing, matrix: Type, start: Type, stop: Type) -> Lowered:
    """View ``matrix[:, start:stop]``, but with the width in ``size`` and the old shape kept.

    A real slice would not be contiguous, and loops over it would not be vectorised.
    """

    def generate(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        view = context.make_array(matrix)(context, builder, args[0])
        view.data = builder.gep(view.data, [args[1]])
        view.nitems = builder.sub(args[2], args[1])
        return view._getvalue()

    return matrix(matrix, types.intp, types.intp), generate


@intrinsic
def call_at(typing: Typing, address: Type, arguments: types.BaseTuple) -> Lowered:
    """Call an entry that returns an integer, with a tuple of exactly its argument types."""
    signature = tuple(map(types.unliteral, arguments))

    def generate(context: Context, builder: Builder, _: Signature, args: Values) -> Value:
        unpacked = cgutils.unpack_tuple(builder, args[1])
        return emit_call(context, builder, args[0], signature, unpacked)

    return types.int64(types.intp, types.Tuple(signature)), generate


@intrinsic
def pointer_to(typing: Typing, value: Type) -> Lowered:
    """Return a pointer to a copy of `value`, which lasts until the caller returns.

    Numba passes a tuple of arrays word by word, which is slow to compile and to run.
    """

    def generate(context: Context, builder: Builder, _: Signature, args: Values) -> Value:
        slot = cgutils.alloca_once(builder, context.get_data_type(value))
        context.pack_value(builder, value, args[0], slot)
        return slot

    return types.CPointer(value)(value), generate


@intrinsic
def prefetch(typing: Typing, vector: Type, index: Type) -> Lowered:
    """Start reading an element of a contiguous vector into the cache. Any index is safe."""

    def hint(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        data = context.make_array(vector)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        arguments = [address, *map(cgutils.int32_t, (0, 2, 1))]  # To read, for a while, as data.
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments
        )

    return types.none(vector, types.intp), hint


def constant_address(address: int) -> Function:
    """Return an intrinsic that gives `address`, and keeps its callers out of the disk cache."""

    @intrinsic
    def load(typing: Typing) -> Lowered:
        def generate(
            context: Context, builder: Builder, signature: Signature, args: Values
        ) -> Value:
            pointer = context.add_dynamic_addr(builder, address, info="fastada solver")
            return builder.ptrtoint(pointer, context.get_value_type(types.intp))

        return types.intp(), generate

    return load
