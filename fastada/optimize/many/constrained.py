"""Work through the rows of `minimize_many` under constraints, each as `minimize` would."""

from collections.abc import Sequence

import numpy as np

from fastada.inputs.arrays import Array
from fastada.optimize.constraints.interface import constrained_tier, minimize_constrained
from fastada.optimize.constraints.reading import Constraint
from fastada.optimize.many.batch import Batch, Progress
from fastada.optimize.start import BadStart
from fastada.solvers.status import BAD_START, EVALUATE


def solve_constrained(
    batch: Batch,
    jac: object,
    constraints: Sequence[Constraint],
    batched: Sequence[Sequence[Array]],
    progress: Progress,
) -> dict[str, object]:
    """Fill in the answers, and return the result's further entries.

    `batched` holds the arguments of each constraint that have a row for each problem.
    """
    answers, count = batch.answers, len(batch.starts)
    violations, multipliers = np.full(count, np.nan), {}
    derivatives, reason = "jac", None
    with constrained_tier(batch.settings, answers.x.size):
        for row in map(int, np.flatnonzero(batch.status == EVALUATE)):
            objective = batch.objective._replace(args=batch.objective.args + batch.row(row))
            own = [
                constraint._replace(args=(*constraint.args, *[array[row] for array in arrays]))
                for constraint, arrays in zip(constraints, batched, strict=True)
            ]
            problem = objective, jac, own, batch.starts[row], batch.bounds_of(row), batch.settings
            try:
                result = minimize_constrained(*problem, may_observe=False)
            except BadStart:
                batch.status[row] = BAD_START
            except Exception as error:
                batch.fail(row, error)
            else:
                answers.x[row], answers.jac[row] = result.x.ravel(), result.jac.ravel()
                answers.counts[:, row] = result.status, result.nit, result.nfev, result.njev
                answers.fun[row], violations[row] = result.fun, result.maxcv
                multipliers[row] = result.multipliers
                if not reason:
                    derivatives, reason = result.derivatives, result.reason
            progress(1)
    table = np.full((count, max(map(len, multipliers.values()), default=0)), np.nan)
    for row, found in multipliers.items():
        table[row, : len(found)] = found
    return {
        "multipliers": table,
        "maxcv": violations,
        "constr_violation": violations.copy(),
        "derivatives": derivatives,
        "reason": reason,
    }
