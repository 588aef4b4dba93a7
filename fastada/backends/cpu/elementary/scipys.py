"""Call SciPy's special functions from compiled code, through `scipy.special.cython_special`.

Code refers to each by a symbol, not by an address, so it can be kept on disk.
"""

import ctypes
import re
from functools import cache

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from fastada.backends.cpu.codegen import (
    Builder,
    Context,
    Lowered,
    Signature,
    Typing,
    Value,
    Values,
)


@intrinsic(prefer_literal=True)
def from_scipy(typing: Typing, name: types.Literal, arguments: types.UniTuple) -> Lowered:
    """Return the function of that name, in float64. `define_symbols` must have been given it."""

    def call(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        given = cgutils.unpack_tuple(builder, args[1])
        reals = [context.cast(builder, value, arguments.dtype, types.float64) for value in given]
        flag = ir.IntType(32)(0)  # Cython's `skip_dispatch`.
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in (*reals, flag)])
        function = cgutils.get_or_insert_function(builder.module, kind, _symbol(name.literal_value))
        return builder.call(function, [*reals, flag])

    return types.float64(name, arguments), call


@cache
def define_symbols(names: frozenset[str]) -> None:
    """This must come before code that calls these functions is compiled or loaded."""
    from scipy.special import cython_special

    prototype = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    signature_of = prototype(("PyCapsule_GetName", ctypes.pythonapi))
    # A function of several types is exported once for each, under a numbered name.
    exports = {}
    for exported, capsule in cython_special.__pyx_capi__.items():
        name = re.sub(r"^__pyx_fuse_[\d_]+", "", exported)
        if name in names and re.match(rb"double \((double, )+int", signature_of(capsule)):
            exports[name] = exported
    for name in names:  # A missing one must raise here, as the linker would abort.
        address = get_cython_function_address(cython_special.__name__, exports[name])
        binding.add_symbol(_symbol(name), address)


def _symbol(name: str) -> str:
    return f"fastada_scipy_{name}"
