"""Let ``@njit`` code call `minimize`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from fastada.backends.cpu.compiler import subroutine
from fastada.backends.cpu.intrinsics import constant_address
from fastada.backends.linking import Function
from fastada.backends.tiers import compiled_tier
from fastada.inputs.arrays import Array
from fastada.optimize.compiled import UNSCHEDULED, compile_driver
from fastada.optimize.kernels import Runs, cpu_solver
from fastada.optimize.objective import Jac, read_objective
from fastada.optimize.settings import Settings, default_memory
from fastada.solvers.machine import take_over
from fastada.solvers.state import FIRST_PAIR, LOWER, TRIAL, UPPER, G, Work, X
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT, MESSAGES, NOISY

Pairs = Sequence[tuple[float, float]]

_BAD_START = MESSAGES[BAD_START]
_default_memory = numba.njit(default_memory)


class CompiledResult(NamedTuple):
    """What `minimize` returns to compiled code."""

    x: Array
    fun: float
    jac: Array
    success: bool
    status: int
    nit: int
    nfev: int
    njev: int


def specialise(
    fun: object,
    x0: object,
    args: object = (),
    method: object = "adadelta",
    jac: object = None,
    *others: object,
    **named: object,
) -> Function:
    """Return the code for a call with arguments of these Numba types."""
    objective = read_objective(_constant("fun", fun), _constant("jac", jac), ())
    drive, go_on = compile_driver(objective.fun, objective.jac), subroutine(take_over)
    settings = Settings(_constant("method", method), {})
    first, second = (
        settings.new_run(name, 1, False, objective.source) for name in ("secant", "anneal")
    )
    with compiled_tier():
        secant, anneal = (
            constant_address(cpu_solver(settings.rule(name), name).address)
            for name in ("secant", "anneal")
        )

    def solve(
        fun: Function,
        x0: Array,
        args: tuple[object, ...] = (),
        method: str = "adadelta",
        jac: Jac = None,
        bounds: Pairs | None = None,
        tol: float | None = None,
        options: Mapping[str, int] | None = None,
    ) -> CompiledResult:
        x = np.empty(x0.shape)
        w = _prepare_work(x0, bounds)
        runs = _prepare_run(first, x.size, bounds is not None, tol, options)
        status, _ = drive(secant(), runs, w, x, args, UNSCHEDULED, False, 2**62)
        # Fields are read as arrays: a record would not keep its memory alive.
        if status == NOISY:
            status, fresh = LIMIT, _prepare_run(second, x.size, bounds is not None, tol, options)
            if go_on(fresh[0], runs.nit[0], runs.nfev[0], runs.njev[0]):
                for i in range(x.size):
                    w[TRIAL, i] = w[X, i]
                runs = fresh
                status, _ = drive(anneal(), runs, w, x, args, UNSCHEDULED, False, 2**62)
        if status == BAD_START:
            raise ValueError(_BAD_START)
        best, slope = w[X].copy().reshape(x.shape), w[G].copy().reshape(x.shape)
        nit, nfev, njev = runs.nit[0], runs.nfev[0], runs.njev[0]
        return CompiledResult(
            best, runs.value[0], slope, status == CONVERGED, status, nit, nfev, njev
        )

    return solve


def _constant(name: str, value: object) -> Any:
    """Return what an argument is at compile time, from its type."""
    if isinstance(value, types.Dispatcher):
        return value.dispatcher
    if isinstance(value, types.Literal):
        return value.literal_value
    if isinstance(value, types.Omitted):
        return value.value
    if isinstance(value, types.NoneType):
        return None
    if isinstance(value, types.Type):
        raise numba.TypingError(f"in compiled code, {name} must be a constant or @njit function")
    return value


@numba.njit
def _prepare_work(x0: Array, bounds: Pairs | None) -> Work:
    w = np.empty((FIRST_PAIR + 2 * _default_memory(x0.size), x0.size))
    if bounds is not None and len(bounds) != x0.size:
        raise ValueError("bounds must have one (lower, upper) pair a variable")
    for i, start in enumerate(x0.flat):
        lower, upper = -np.inf, np.inf
        if bounds is not None:
            lower, upper = float(bounds[i][0]), float(bounds[i][1])
        if not (lower <= upper and np.isfinite(start)):
            raise ValueError("x0 must be finite, and no lower bound above its upper bound")
        w[LOWER, i], w[UPPER, i], w[TRIAL, i] = lower, upper, min(max(start, lower), upper)
    return w


@numba.njit
def _prepare_run(
    template: Runs, size: int, bounded: bool, tol: float | None, options: Mapping[str, int] | None
) -> Any:
    runs = template.copy()
    run = runs[0]
    run.memory, run.bounded = _default_memory(size), bounded
    if tol is not None:
        run.tol = tol
    if options is not None:
        for name, value in options.items():
            if name == "maxiter":
                run.maxiter = value
            elif name == "maxfun":
                run.maxfun = value
            else:
                raise ValueError("in compiled code the only options are maxiter and maxfun")
    return runs
