"""Raw addresses in compiled code, which let one call reach any number of arrays."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def array_at(typing_context: Any, address: Any, shape: Any, like: Any) -> Any:
    """View the memory at an integer `address` as a C-order array with the dtype of `like`.

    `numba.carray` does not compile in kernels that cannot allocate.
    """
    array_type = types.Array(like.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        lengths = cgutils.unpack_tuple(builder, arguments[1])
        strides = [context.get_constant(types.intp, like.dtype.bitwidth // 8)]
        for length in reversed(lengths[1:]):
            strides.insert(0, builder.mul(length, strides[0]))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return array_type(address, shape, like), generate
