"""The solver, compiled for the CPU."""

from functools import cache
from typing import Any, NamedTuple

import numba

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.objectives import address_of
from fastada.backends.linking import Function
from fastada.rules import Rule
from fastada.solvers.controls import CONTROLS
from fastada.solvers.machine import advance
from fastada.solvers.state import RUN


class Solver(NamedTuple):
    """`machine.advance` for one rule and control."""

    #: For Python. It does not check its arguments' types.
    advance: Function
    #: For compiled code.
    address: int


def cpu_solver(rule: Rule, control: str) -> Solver:
    return _compile(tuple(rule.bindings.items()), control)


@cache
def _compile(rule_bindings: tuple[tuple[str, Any], ...], control: str) -> Solver:
    signature = (numba.from_dtype(RUN)[::1], numba.float64[:, ::1], numba.float64)
    compiled = kernel(advance, **dict(rule_bindings), **CONTROLS[control].bindings)
    address = address_of(compiled, signature)
    return Solver(compiled.get_overload(signature), address)
