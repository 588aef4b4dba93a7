"""Drive the solver with an ``@njit`` objective, without returning to Python."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numba
import numpy as np

from fastada.backends.cpu.compiler import subroutine
from fastada.backends.cpu.intrinsics import call_at
from fastada.backends.cpu.pacing import budgets
from fastada.backends.linking import Function
from fastada.inputs.arrays import Array
from fastada.optimize.evaluator import evaluator
from fastada.optimize.kernels import Runs
from fastada.optimize.objective import Jac, Objective
from fastada.optimize.session import Loop, Session
from fastada.optimize.undefined import counts_as_nan
from fastada.rules.element import VECTOR_SIZE
from fastada.solvers.fixed import follow_schedule
from fastada.solvers.state import TRIAL, TRIAL_G, Work
from fastada.solvers.status import EVALUATE, ITERATED

# The coefficients of some steps, and the number of the first.
Schedule = tuple[Any, int]
UNSCHEDULED = np.empty((0, VECTOR_SIZE)), 1


def compiled_loop(objective: Objective) -> Loop:
    drive, args = compile_driver(objective.fun, objective.jac), objective.args

    def loop(session: Session, watch: bool) -> int:
        x, address = np.empty(session.shape, session.dtype), session.solver.address
        runs, w, status, pace, left = session.runs, session.work, EVALUATE, budgets(), 0
        while status == EVALUATE:
            left = left or next(pace)
            steps = _plan_steps(session, left) if session.varies and not watch else UNSCHEDULED
            try:
                status, left = drive(address, runs, w, x, args, steps, watch, left)
            except Exception as error:
                if not counts_as_nan(error, runs):
                    raise
                status = session.solver.advance(runs, w, math.nan)
        return int(status)

    return loop


def _plan_steps(session: Session, budget: int) -> Schedule:
    """Work out the next steps' coefficients, but not far more than the run may need."""
    first, rule = session.next_step, session.settings.rule(session.control)
    last = min(first + min(budget, 16 + first // 4), int(session.runs["maxiter"][0]) + 1)
    table = [rule.coefficients(first)]
    with suppress(Exception):  # It is raised again if the run gets as far as that step.
        for t in range(first + 1, last + 1):
            table.append(rule.coefficients(t))
    return np.array(table), first


@lru_cache(maxsize=64)
def compile_driver(fun: Function, jac: Jac) -> Function:
    """Compile the loop around one objective.

    It returns the status and what is left of `budget`, a number of evaluations. The status
    is EVALUATE if the budget or `schedule` ran out, or with `watch`, ITERATED at the end of an
    iteration. `x` is a buffer of the shape and type that the objective takes.
    """
    evaluate = evaluator(fun, jac)
    follow = subroutine(follow_schedule)

    @numba.njit(nogil=True)
    def drive(
        address: int,
        runs: Runs,
        w: Work,
        x: Array,
        args: tuple[object, ...],
        schedule: Schedule,
        watch: bool,
        budget: int,
    ) -> tuple[int, int]:
        trial, gradient = w[TRIAL].view(x.dtype), w[TRIAL_G].view(x.dtype)
        while budget > 0:
            if not follow(runs[0], schedule[0], schedule[1]):
                break
            budget -= 1
            value = evaluate(x, trial, args, gradient, runs[0])
            # Linked in, the solver would be optimised again for each objective.
            status = call_at(address, (runs, w, value))
            if status != EVALUATE and (watch or status != ITERATED):
                return status, budget
        return EVALUATE, budget

    return drive
