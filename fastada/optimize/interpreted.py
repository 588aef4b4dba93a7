"""Drive the solver with an objective written in Python."""

import math

from fastada.optimize.objective import Objective
from fastada.optimize.session import Loop, Session
from fastada.solvers.state import TRIAL, TRIAL_G
from fastada.solvers.status import EVALUATE, ITERATED


def interpreted_loop(objective: Objective) -> Loop:
    evaluate, has_jac = objective.evaluate, callable(objective.jac)

    def loop(session: Session, watch: bool) -> int:
        runs, work, advance = session.runs, session.work, session.solver.advance
        trial, slot = session.view(TRIAL), session.view(TRIAL_G)
        status, lowest = EVALUATE, EVALUATE if watch or session.varies else ITERATED
        while lowest <= status <= EVALUATE:
            try:
                value, gradient = evaluate(trial, session)
                if gradient is not None:
                    slot[...] = gradient
                elif has_jac:
                    runs["njev"] -= 1  # It was not called, as it may well raise here.
            except Exception as error:
                if not session.counts_as_nan(error):
                    raise
                value = math.nan
            status = advance(runs, work, value)
        return status

    return loop
