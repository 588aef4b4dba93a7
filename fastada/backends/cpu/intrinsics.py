"""What kernels need of the machine and Numba does not offer: addresses, atomics, yielding."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def array_at(typing_context: Any, address: Any, shape: Any, like: Any) -> Any:
    """View the memory at an integer or pointer as a C-order array with the dtype of `like`.

    `numba.carray` does not compile in kernels that cannot allocate.
    """
    array_type = types.Array(like.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        lengths = cgutils.unpack_tuple(builder, arguments[1])
        strides = [context.get_constant(types.intp, like.dtype.bitwidth // 8)]
        for length in reversed(lengths[1:]):
            strides.insert(0, builder.mul(length, strides[0]))
        cast = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        data = cast(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return array_type(address, shape, like), generate


@intrinsic(prefer_literal=True)
def stack_bytes(typing_context: Any, count: Any) -> Any:
    """Return a pointer to a constant number of bytes that last until the caller returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(8), size=count.literal_value)

    return types.CPointer(types.uint8)(count), generate


@intrinsic
def atomic_load(typing_context: Any, array: Any, index: Any) -> Any:
    """Read ``array[index]`` afresh, and see what its writer wrote before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_element(context, builder, array, arguments), "seq_cst", 8)

    return types.int64(array, types.intp), generate


def _read_modify_write(operation: str) -> Any:
    """Make ``f(array, index, value)``, which returns the int64 that was there before."""

    def atomic(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            element = _element(context, builder, array, arguments)
            return builder.atomic_rmw(operation, element, arguments[2], "seq_cst")

        return types.int64(array, types.intp, types.int64), generate

    return intrinsic(atomic)


atomic_add = _read_modify_write("add")
atomic_min = _read_modify_write("min")
atomic_exchange = _read_modify_write("xchg")


@intrinsic
def yield_core(typing_context: Any) -> Any:
    """Let any other thread that is ready use this core."""
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        prototype = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), [])

    return types.int32(), generate


def _element(context: Any, builder: Any, array_type: Any, arguments: Any) -> Any:
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


@intrinsic
def columns(typing_context: Any, matrix: Any, start: Any, stop: Any) -> Any:
    """View ``matrix[:, start:stop]``, but with the width in ``size`` and the old shape kept.

    A real slice would not be contiguous, and loops over it would not be vectorised.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(matrix)(context, builder, arguments[0])
        view.data = builder.gep(view.data, [arguments[1]])
        view.nitems = builder.sub(arguments[2], arguments[1])
        return view._getvalue()

    return matrix(matrix, types.intp, types.intp), generate


@intrinsic
def call_at(typing: Any, address: Any, arguments: Any) -> Any:
    """Call an entry that returns an integer, with a tuple of exactly its argument types."""
    signature = tuple(map(types.unliteral, arguments))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention = context.call_conv
        pointer = convention.get_function_type(types.int64, signature).as_pointer()
        function = builder.inttoptr(values[0], pointer)
        unpacked = cgutils.unpack_tuple(builder, values[1])
        return convention.call_function(builder, function, types.int64, signature, unpacked)[1]

    return types.int64(types.intp, types.Tuple(signature)), generate


@intrinsic
def pointer_to(typing: Any, value: Any) -> Any:
    """Return a pointer to a copy of `value`, which lasts until the caller returns.

    Numba passes a tuple of arrays word by word, which is slow to compile and to run.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        slot = cgutils.alloca_once(builder, context.get_data_type(value))
        context.pack_value(builder, value, values[0], slot)
        return slot

    return types.CPointer(value)(value), generate


@intrinsic
def prefetch(typing: Any, vector: Any, index: Any) -> Any:
    """Start reading an element of a contiguous vector into the cache. Any index is safe."""

    def hint(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(vector)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        arguments = [address, *map(cgutils.int32_t, (0, 2, 1))]  # To read, for a while, as data.
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments
        )

    return types.none(vector, types.intp), hint
