"""Run a team's pass on the OpenMP threads of the library that computed the gradients.

Those threads spin for milliseconds after their last job, so ours would fight them for the cores.
"""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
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
from fastada.backends.cpu.intrinsics import atomic_load
from fastada.backends.cpu.team import LOWEST, ThreadTeam, open_board
from fastada.backends.cpu.threads import FIRST_PROCESS
from fastada.backends.entries import entry, type_of

_FUNCTIONS = "GOMP_parallel", "omp_get_thread_num"


def team_of(library: str, team_size: Callable[[], int]) -> Callable[..., ThreadTeam]:
    """Return what makes teams of the threads of a loaded `library`, if it has GNU's interface."""
    found = [getattr(ctypes.CDLL(library), name, None) for name in _FUNCTIONS]
    if not all(found):
        return ThreadTeam
    runtime = tuple(ctypes.cast(function, ctypes.c_void_p).value for function in found)  # type: ignore[arg-type]
    return partial(_OpenMPTeam, runtime, team_size)


class _OpenMPTeam(ThreadTeam):
    def __init__(
        self, runtime: tuple[Any, ...], team_size: Callable[[], int], *args: Any, **bindings: Any
    ) -> None:
        super().__init__(*args, **bindings)
        backlog = np.ones(1, np.int64)  # With this, a thread leaves as soon as it finds no piece.
        arguments = runtime, self._entry.address, (*self._arguments, backlog)
        lead = entry(_lead, tuple(map(type_of, (*arguments, 0))))
        self._lead, self._team_size = partial(lead.call, *arguments), team_size

    def run(self) -> int:
        # In a forked child, OpenMP would wait for good for the threads of the parent.
        return self._lead(self._team_size()) if os.getpid() == FIRST_PROCESS else super().run()


def _lead(
    runtime: tuple[int, int], take_part: int, arguments: tuple[Any, ...], team_size: int
) -> int:
    board, plan = arguments[0], arguments[1]
    open_board(board, plan)
    _call_on_team(runtime, take_part, arguments, team_size)
    return atomic_load(board, LOWEST)


@intrinsic
def _call_on_team(
    typing: Typing, runtime: Type, address: Type, arguments: types.BaseTuple, size: Type
) -> Lowered:
    """Have each thread call the entry at `address`, with `arguments` and a seat from 1. Wait."""
    signature, integer = (*arguments, types.int64), ir.IntType(32)

    def call_c(
        builder: Builder, runtime: Value, which: int, returns: ir.Type, *values: Value
    ) -> Value:
        pointer = ir.FunctionType(returns, [value.type for value in values]).as_pointer()
        function = builder.inttoptr(builder.extract_value(runtime, which), pointer)
        return builder.call(function, values)

    def fill_in(context: Context, member: ir.Function) -> None:
        builder = ir.IRBuilder(member.append_basic_block())
        runtime, address, arguments, _ = cgutils.unpack_tuple(builder, builder.load(member.args[0]))
        seat = builder.add(call_c(builder, runtime, 1, integer), integer(1))
        values = [*cgutils.unpack_tuple(builder, arguments), builder.sext(seat, ir.IntType(64))]
        emit_call(context, builder, address, signature, values)
        builder.ret_void()

    def generate(context: Context, builder: Builder, _: Signature, values: Values) -> None:
        shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values))
        member = ir.Function(
            builder.module, ir.FunctionType(ir.VoidType(), [shared.type]), "member"
        )
        member.linkage = "internal"
        fill_in(context, member)
        threads, flags = builder.trunc(values[3], integer), integer(0)
        call_c(builder, values[0], 0, ir.VoidType(), member, shared, threads, flags)

    return types.void(runtime, address, arguments, size), generate
