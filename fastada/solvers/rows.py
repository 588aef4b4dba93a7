"""Move one problem of a batch into the solver, and its answer out."""

from typing import Any

from fastada.solvers.points import clip
from fastada.solvers.state import LOWER, TRIAL, UPPER, G, Run, Work, X


def load_row(w: Work, x: Any, lower: Any, upper: Any, row: int) -> None:
    for i in range(w.shape[1]):
        w[LOWER, i], w[UPPER, i] = lower[row, i], upper[row, i]
        w[TRIAL, i] = clip(x[row, i], lower[row, i], upper[row, i])


def store_row(run: Run, w: Work, status: int, results: Any, row: int) -> None:
    """Write into `results`: x, jac and fun, then a table of status, nit, nfev and njev."""
    x, jac, fun, counts = results
    for i in range(w.shape[1]):
        x[row, i], jac[row, i] = w[X, i], run.sign * w[G, i]
    fun[row] = run.sign * run.value
    counts[0, row], counts[1, row] = status, run.nit
    counts[2, row], counts[3, row] = run.nfev, run.njev
