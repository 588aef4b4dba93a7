"""The solver, built for one thread, or for a back end that shares out its vector operations."""

from functools import cache
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.entries import entry
from fastada.backends.linking import Function
from fastada.backends.python.values import Record
from fastada.rules import Rule
from fastada.solvers.controls import CONTROLS
from fastada.solvers.machine import RUN, Machine, advance


def as_machine(runs: NDArray[np.void]) -> Machine:
    """Return the record in `runs`, for the solver's functions to be called on from Python."""
    return cast(Machine, Record(runs[0]))


class Solver(NamedTuple):
    """`machine.advance` for one rule and control."""

    #: For Python. It does not check its arguments' types.
    advance: Function
    #: For compiled code, if the solver is compiled as a whole.
    address: int


def cpu_solver(rule: Rule, control: str) -> Solver:
    return _compile(tuple(rule.bindings.items()), control)


@cache
def _compile(rule_bindings: tuple[tuple[str, Any], ...], control: str) -> Solver:
    signature = (numba.from_dtype(RUN)[::1], numba.float64[:, ::1], numba.float64)
    compiled = kernel(advance, **dict(rule_bindings), **CONTROLS[control].bindings)
    return Solver(*entry(compiled, signature))


def hosted_solver(rule: Rule, control: str, build: Function) -> Solver:
    """Return the solver with its scalar logic in Python, as `build` links it."""
    return _host(tuple(rule.bindings.items()), control, build)


@cache
def _host(rule_bindings: tuple[tuple[str, Any], ...], control: str, build: Function) -> Solver:
    linked = build(advance, **dict(rule_bindings), **CONTROLS[control].bindings)

    def on_records(runs: Any, w: Any, value: float) -> int:
        return linked([as_machine(runs)], w, np.float64(value))

    return Solver(on_records, address=0)
