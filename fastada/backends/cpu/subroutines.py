"""Let compiled code call a plain function, which is optimised once, within its caller.

Numba optimises and assembles every jitted function with all that it calls, so code five
calls deep is built five times. For the solver that is most of a cold start.
"""

from functools import cache
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from fastada.backends.cpu.codegen import Builder, Context, Signature, Value, Values
from fastada.backends.cpu.interrupts import deliver_interrupt
from fastada.backends.linking import Function


class _Unassembled(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_subroutine(function: Function, **options: object) -> Function:
    """Make `function` callable, with positional arguments, from compiled code."""

    @cache
    def build(argument_types: tuple[Any, ...]) -> Any:
        deliver_interrupt()
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **options})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unassembled(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            typing, target, function, argument_types, None, flags, {}, library
        )

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            # Left as literals, constant arguments would each get a copy of their own.
            return None if kwargs else build(tuple(map(types.unliteral, args))).signature

    infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        built = build(signature.args)
        context.add_linking_libs([built.library])
        return context.call_internal(builder, built.fndesc, signature, args)

    return function
