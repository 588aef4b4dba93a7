"""What intrinsics share: the types of Numba's two stages, and the call of an entry.

An intrinsic is first given the types of its arguments, and returns a signature with a function.
That is later given their values, and writes the instructions.
"""

from collections.abc import Callable, Sequence

from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba.core.base import BaseContext as Context
from numba.core.types import Type, int64
from numba.core.typing import Context as Typing
from numba.core.typing import Signature

__all__ = ["Builder", "Context", "Lowered", "Signature", "Type", "Typing", "Value", "Values"]

Values = Sequence[Value]
#: What an intrinsic returns.
Lowered = tuple[Signature, Callable[..., Value]]


def emit_call(
    context: Context, builder: Builder, address: Value, kinds: Sequence[Type], args: Values
) -> Value:
    """Call the entry at `address`, which takes arguments of `kinds` and returns an integer."""
    pointer = context.call_conv.get_function_type(int64, kinds).as_pointer()
    function = builder.inttoptr(address, pointer)
    return context.call_conv.call_function(builder, function, int64, kinds, args)[1]
