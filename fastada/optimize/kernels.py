"""The solver, built for one thread, or for a back end that shares out its vector operations."""

from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastada.backends.entries import MATRIX, Array, entry
from fastada.backends.linking import Function
from fastada.backends.python.values import Record
from fastada.backends.stamps import Recipe
from fastada.backends.tiers import Tier, choose_tier, is_plain, tiered
from fastada.rules import Rule
from fastada.solvers.controls import CONTROLS
from fastada.solvers.machine import RUN, Machine, advance
from fastada.solvers.state import Work

# Beyond this, plain Python could well take as long as the compiler.
MAX_PLAIN_VARIABLES = 100


#: An array of one record of the solver.
Runs = NDArray[np.void]


def as_machine(runs: Runs) -> Machine:
    """Return the record in `runs`, for the solver's functions to be called on from Python."""
    return cast(Machine, Record(runs[0]))


class Solver(NamedTuple):
    """`machine.advance` for one rule and control."""

    #: For Python. It does not check its arguments' types.
    advance: Function
    #: For compiled code, if the solver is compiled as a whole; else zero.
    address: int


def solver_tier(
    rule: Rule, control: str, size: int, *others: Recipe, was_plain: bool | None = None
) -> Tier:
    """Choose the tier for a run. The other controls take many steps, and "fixed" repeats digits."""
    needs = (_solver, tuple(rule.bindings.items()), control), *others
    if size > MAX_PLAIN_VARIABLES or was_plain is False:
        return choose_tier(False, *needs)
    return Tier(*needs) if was_plain else choose_tier(control == "secant", *needs)


def cpu_solver(rule: Rule, control: str) -> Solver:
    """Return the solver in the current tier."""
    return _solver(tuple(rule.bindings.items()), control)


@tiered
def _solver(rule_bindings: tuple[tuple[str, Any], ...], control: str) -> Solver:
    bindings = {**dict(rule_bindings), **CONTROLS[control].bindings}
    call, address = entry(advance, (Array(RUN, 1), MATRIX, float), **bindings)
    return Solver(call, 0 if is_plain() else address)


def hosted_solver(rule: Rule, control: str, build: Function) -> Solver:
    """Return the solver with its scalar logic in Python, as `build` links it."""
    return _host(tuple(rule.bindings.items()), control, build)


@cache
def _host(rule_bindings: tuple[tuple[str, Any], ...], control: str, build: Function) -> Solver:
    linked = build(advance, **dict(rule_bindings), **CONTROLS[control].bindings)

    def on_records(runs: Runs, w: Work, value: float) -> int:
        return linked([as_machine(runs)], w, np.float64(value))

    return Solver(on_records, address=0)
