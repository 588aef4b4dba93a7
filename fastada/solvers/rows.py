"""Move one problem of a batch into the solver, and its answer out."""

import numpy as np
from numpy.typing import NDArray

from fastada.solvers.points import clip
from fastada.solvers.records import Floats
from fastada.solvers.state import LOWER, TRIAL, UPPER, Core, G, Work, X

# x, jac and fun, then a table of status, nit, nfev and njev.
Results = tuple[Floats, Floats, Floats, NDArray[np.int64]]


def load_row(w: Work, x: Floats, lower: Floats, upper: Floats, row: int) -> None:
    for i in range(w.shape[1]):
        w[LOWER, i], w[UPPER, i] = lower[row, i], upper[row, i]
        w[TRIAL, i] = clip(x[row, i], lower[row, i], upper[row, i])


def store_row(run: Core, w: Work, status: int, results: Results, row: int) -> None:
    x, jac, fun, counts = results
    for i in range(w.shape[1]):
        x[row, i], jac[row, i] = w[X, i], run.sign * w[G, i]
    fun[row] = run.sign * run.value
    counts[0, row], counts[1, row] = status, run.nit
    counts[2, row], counts[3, row] = run.nfev, run.njev
