"""Run SQP, or the solver on the augmented Lagrangian, with evaluations of a problem.

Each loop leaves what it can to compiled code, and evaluates in Python where no record holds.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.constraints import quadratic, sequential
from fastada.optimize.constraints.lagrangian import PENALTIES, RESIDUALS, WEIGHTS
from fastada.optimize.constraints.problem import Point, Problem, dense
from fastada.optimize.constraints.replay import SEQUENTIAL_RUN, kernels
from fastada.optimize.constraints.scaling import Scales
from fastada.optimize.constraints.sequential import JACOBIAN, POINT, STATIONARY, TRIAL, VALUES
from fastada.optimize.session import Session
from fastada.optimize.settings import Settings
from fastada.solvers import state
from fastada.solvers.status import (
    BAD_START,
    EVALUATE,
    ITERATED,
    LIMIT,
    NOT_FINITE,
    STALLED,
    WRONG_GRADIENT,
)

MOST_STEPS = 15_000  # Of one round.


def solve_sequential(
    problem: Problem, point: Point, scales: Scales, tol: float
) -> tuple[Point, FloatArray | None]:
    """Return where SQP ends, with the multipliers if that is a stationary point."""
    m, n, spread = len(point.values), len(point.x), scales.spreads.item(0)
    runs, rows = np.zeros(1, SEQUENTIAL_RUN), np.zeros((len(sequential.ROWS), m + n))
    run, compiled = runs[0], kernels()
    run["tol"], run["spread"] = tol, spread
    run["precision"], run["resolution"] = problem.errors.precision, problem.errors.resolution
    rows[: POINT + 1, m:] = *problem.bounds, scales.sizes, point.x
    rows[: POINT + 1, :m] = problem.lower, problem.upper, scales.spreads, point.values
    space = np.empty((len(quadratic.VECTORS), m + n)), np.empty((n, n)), np.empty(n, np.int64)
    work = runs, rows, np.empty((m, n)), np.diag(scales.sizes / math.sqrt(spread)), space
    addresses = compiled.advance.address, compiled.jacobian.address
    request, trial = JACOBIAN, point
    while request < STATIONARY:
        if request == JACOBIAN:
            work[2][:] = dense(problem.jacobian(point, scales.sizes))
        else:
            trial = problem.at(rows[TRIAL, m:].copy())
            rows[TRIAL, :m] = trial.values
        request = compiled.advance.call(work)
        if request == JACOBIAN:
            problem.iterate(point := trial)
        elif request == VALUES and (replay := problem.replay()):
            before, budget = run["nit"], min(problem.budget(), problem.spare_iterations())
            count = compiled.drive_sequential.call(*addresses, replay, work, budget)
            request, steps = run["request"], int(run["nit"] - before)
            problem.count(count, steps)
            if steps:
                point = Point(rows[POINT, m:].copy(), rows[POINT, :m].copy())
                problem.iterate(point, steps)
    return point, rows[sequential.MULTIPLIERS, :m] if request == STATIONARY else None


class Minimum(NamedTuple):
    status: int
    point: Point
    value: float
    #: The first-order estimate (17.39).
    multipliers: FloatArray
    #: The distances r. They are zero if the point is feasible, and no slack row has a multiplier.
    residuals: FloatArray
    #: The last of the Lagrangian's three terms.
    penalty: float


def minimize_lagrangian(
    problem: Problem,
    table: FloatArray,
    start: FloatArray,
    spread: float,
    method: str,
    tol: float,
    maxiter: int = MOST_STEPS,
) -> Minimum:
    """Minimize within the bounds. Errors in the value are judged against `spread`."""
    is_exact, compiled = not problem.is_differenced, kernels()
    session = Session(_settings(method, tol), start, problem.bounds, is_exact or None)
    runs, w, solver, augment = session.runs, session.work, session.solver, compiled.augment.call
    run, trial = runs[0], w[state.TRIAL]
    # The last evaluation is kept for the values at the answer.
    run["precision"], run["maxfun"] = problem.errors.precision, problem.maxfun - problem.nfev - 1
    run["maxiter"], status, is_first = maxiter, EVALUATE, True
    while status in (EVALUATE, ITERATED):
        x, values = problem.at(trial.copy(), is_probe=True)
        value = augment(table, values)
        if is_exact and math.isfinite(value):
            w[state.TRIAL_G] = problem.gradient(x, table[WEIGHTS])
        status = solver.advance(runs, w, value)
        if is_first:  # The solver would take the scale from its own fall, but it starts late.
            run["first_value"], is_first = value + spread, False
        if status < 0 and solver.address and (replay := problem.replay()):
            before, arguments = run["nfev"], (replay, table, runs, w, problem.budget())
            status = compiled.drive_solver.call(solver.address, *arguments)
            problem.count(count := int(run["nfev"] - before), count)
    if run["nfev"] < run["maxfun"]:  # The solver's own limit and start are those of one round.
        status = {LIMIT: STALLED, BAD_START: NOT_FINITE}.get(status, status)
    if status == WRONG_GRADIENT and problem.is_smooth():  # It met the edges of inequalities.
        status = STALLED
    point = problem.at(w[state.X].copy())
    value, multipliers = augment(table, point.values), -table[WEIGHTS]
    multipliers[0], residuals = 0.0, table[RESIDUALS].copy()
    penalty = table[PENALTIES] @ residuals**2 / 2
    return Minimum(status, point, value, multipliers, residuals, penalty)


@lru_cache(maxsize=32)
def _settings(method: str, tol: float) -> Settings:
    return Settings(method, {"tol": tol, "control": "secant"})
