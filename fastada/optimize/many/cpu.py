"""Work through the rows of `minimize_many` on the CPU."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numba
import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.compiler import subroutine
from fastada.backends.cpu.pacing import budgets
from fastada.backends.cpu.threads import share_rows
from fastada.backends.linking import Function
from fastada.inputs.arrays import Array, FloatArray
from fastada.inputs.bounds import Box
from fastada.optimize.compiled import compile_driver
from fastada.optimize.evaluator import rows_of
from fastada.optimize.interpreted import interpreted_loop
from fastada.optimize.kernels import Runs, as_machine, cpu_solver
from fastada.optimize.many.batch import NFEV, NIT, NJEV, STATUS, Answers, Batch, Progress
from fastada.optimize.objective import Jac, Objective
from fastada.optimize.settings import copy_records
from fastada.optimize.undefined import counts_as_nan
from fastada.solvers.machine import take_over
from fastada.solvers.rows import load_row, store_row
from fastada.solvers.state import FIRST_PAIR, Work
from fastada.solvers.status import EVALUATE, LIMIT, NOISY, RAISED


def solve_interpreted(batch: Batch, progress: Progress) -> None:
    fun, jac, args = batch.objective
    for row in map(int, np.flatnonzero(batch.status == EVALUATE)):
        session = batch.new_session(row)
        loop = interpreted_loop(Objective(fun, jac, args + batch.row(row)))
        try:
            status = session.solve(loop)
        except Exception as error:
            batch.fail(row, error)
        else:
            batch.finish(row, session, status)
        progress(1)


def solve_compiled(batch: Batch, progress: Progress) -> None:
    _solve_rows(batch, batch.settings.control, batch.status == EVALUATE, progress)
    batch.annealed = batch.status == NOISY
    _solve_rows(batch, "anneal", batch.annealed, lambda count: None)


def _solve_rows(batch: Batch, control: str, chosen: NDArray[np.bool_], progress: Progress) -> None:
    rows = np.flatnonzero(chosen)
    if not rows.size:
        return
    size, settings = batch.size, batch.settings
    template = batch.new_run(control)
    solver = cpu_solver(settings.rule(control), control)
    shared = (
        solver.address,
        template,
        settings.coefficient_table(control),
        (batch.lower, batch.upper),
        batch.objective.args,
        batch.batched,
        batch.answers,
    )
    solve = _compile_rows(batch.objective.fun, batch.objective.jac)

    def work_through(shares: Iterator[range]) -> Iterator[int]:
        w = np.empty((FIRST_PAIR + 2 * settings.memory(size), size))
        runs, x = copy_records(template), np.empty_like(batch.starts[0])
        cursor, pace = np.zeros(2, np.int64), budgets()
        solve(*shared, runs, w, x, rows, cursor, 0, 0)  # An error in compiling is no row's.
        budget = next(pace)
        for share in shares:
            cursor[0], last = share.start, share.stop
            while (done := cursor[0]) < last:
                try:
                    solve(*shared, runs, w, x, rows, cursor, last, budget)
                except Exception as error:
                    status = RAISED
                    if counts_as_nan(error, runs):
                        status = solver.advance(runs, w, math.nan)
                    if status == RAISED:
                        batch.fail(rows[cursor[0]], error)
                    elif status >= 0 or status == NOISY:
                        store_row(as_machine(runs), w, status, batch.answers, rows[cursor[0]])
                    if status >= 0 or status == NOISY:
                        cursor[:] = cursor[0] + 1, 0
                else:  # Only a budget that was used up says how fast the work goes.
                    budget = next(pace) if cursor[0] < last else budget
                yield int(cursor[0] - done)

    share_rows(work_through, rows.size, progress)


@lru_cache(maxsize=64)
def _compile_rows(fun: Function, jac: Jac) -> Function:
    drive = compile_driver(fun, jac)
    load, store, go_on = subroutine(load_row), subroutine(store_row), subroutine(take_over)

    @numba.njit(nogil=True)
    def solve(
        address: int,
        template: Runs,
        table: FloatArray,
        bounds: Box,
        args: tuple[object, ...],
        batched: tuple[Array, ...],
        answers: Answers,
        runs: Runs,
        w: Work,
        x: Array,
        rows: NDArray[np.intp],
        cursor: NDArray[np.intp],
        last: int,
        budget: int,
    ) -> None:
        """Spend `budget` evaluations. `cursor` is the place in `rows`, and 1 if it is begun."""
        run, counts = runs[0], answers.counts
        while budget > 0 and cursor[0] < last:
            row, status = rows[cursor[0]], LIMIT
            if not cursor[1]:
                runs[0] = template[0]
                cursor[1] = go_on(run, counts[NIT, row], counts[NFEV, row], counts[NJEV, row])
                load(w, answers.x, bounds[0], bounds[1], row)
            if cursor[1]:
                extra = args + rows_of(batched, row)
                status, budget = drive(address, runs, w, x, extra, (table, 1), False, budget)
                if status == EVALUATE:
                    continue
                store(run, w, status, answers, row)
            counts[STATUS, row] = status
            cursor[0], cursor[1] = cursor[0] + 1, 0

    return solve
