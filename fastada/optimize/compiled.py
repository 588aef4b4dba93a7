"""Drive the solver with an ``@njit`` objective, without returning to Python."""

from functools import lru_cache
from typing import Any

import numba
import numpy as np

from fastada.backends.cpu.objectives import call_solver, evaluator
from fastada.backends.cpu.pacing import budgets
from fastada.optimize.session import Loop, Session
from fastada.solvers.state import TRIAL, TRIAL_G
from fastada.solvers.status import EVALUATE, ITERATED


def is_compiled(fun: Any, jac: Any) -> bool:
    return numba.extending.is_jitted(fun) and (numba.extending.is_jitted(jac) or not callable(jac))


def compiled_loop(fun: Any, jac: Any, args: tuple[Any, ...]) -> Loop:
    drive = compile_driver(fun, jac)

    def loop(session: Session, watch: bool) -> int:
        x, address = np.empty(session.shape, session.dtype), session.solver.address
        status, pace = EVALUATE, budgets()
        while status == EVALUATE:
            status, _ = drive(address, session.runs, session.work, x, args, watch, next(pace))
        return int(status)

    return loop


@lru_cache(maxsize=64)
def compile_driver(fun: Any, jac: Any) -> Any:
    """Compile the loop around one objective.

    It returns the status and what is left of `budget`, a number of evaluations. The status
    is EVALUATE if the budget ran out, or with `watch`, ITERATED at the end of an iteration.
    `x` is a buffer of the shape and type that the objective takes.
    """
    evaluate = evaluator(fun, None if isinstance(jac, str) else jac)

    @numba.njit(nogil=True)
    def drive(address: int, runs: Any, w: Any, x: Any, args: Any, watch: bool, budget: int) -> Any:
        trial, gradient = w[TRIAL].view(x.dtype), w[TRIAL_G].view(x.dtype)
        while budget > 0:
            budget -= 1
            value = evaluate(x, trial, args, gradient, runs[0])
            status = call_solver(address, runs, w, value)
            if status != EVALUATE and (watch or status != ITERATED):
                return status, budget
        return EVALUATE, 0

    return drive
