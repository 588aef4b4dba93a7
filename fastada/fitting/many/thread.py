"""The GPU's kernels, in which each thread fits one series from start to end."""

from functools import lru_cache
from typing import Any

import numpy as np

from fastada.backends.cuda.kernels import MAX_LOCAL_BYTES, Kernel
from fastada.backends.cuda.package import allow_named_tuples, cuda
from fastada.fitting.many.goodness import store_goodness
from fastada.fitting.many.job import Job
from fastada.fitting.many.results import store_status
from fastada.fitting.many.screening import data_at, is_gap, limits_at, screen
from fastada.fitting.many.series import FIRST_ATTEMPT, SeriesFit, fit_series
from fastada.fitting.objectives.sums import (
    ONE_POINT,
    add_costs,
    add_products,
    sums_size,
    weigh_derivatives,
    weight_of,
)
from fastada.fitting.search.attempt import Attempt
from fastada.rules import RULES
from fastada.solvers.levenberg.state import (
    TRIAL,
    constant_variables,
    fit_record,
    variables,
    work_rows,
)
from fastada.solvers.status import EVALUATE
from fastada.tracing import ScalarCode

# A warp lasts as long as its slowest fit, so a thread gives up after this many evaluations.
PATIENCE = 100

# Bound for each model: its code, the sizes and types of a thread's arrays, and the options.
prologue: Any = None
point: Any = None
real: Any = np.float64
RECORD: Any = None
FITTED: tuple[int, ...] = ()
WORK_SHAPE = INVERSE_SHAPE = BLOCK_SHAPE = (1, 1)
RECORD_WORDS = PARAMETERS = SUMS = LOSS = PARTS = 0
OMITS_NAN = False

allow_named_tuples(Attempt, SeriesFit)


def fits_in_a_thread(job: Job) -> bool:
    """Whether a thread can hold the arrays of `_fit_own_series` and `_sum_points`."""
    n = len(job.stack.free)
    reals = 2 * (work_rows(n) * n + sums_size(n, n + 1)) + n * n + n + job.stack.size
    return reals * job.dtype.itemsize + 2 * fit_record(job.dtype).itemsize <= MAX_LOCAL_BYTES


def series_kernel(job: Job, code: ScalarCode) -> Kernel:
    """Return a kernel of (settings, chunk, results). It leaves second attempts UNFINISHED.

    With them, numba-cuda-mlir would take many minutes to compile it.
    """
    stack, options = job.stack, job.options
    free, loss = tuple(stack.free.tolist()), options.loss.kind
    return _kernel(code, stack.size, free, options.method, loss, stack.omits_nan, job.parts)


@lru_cache(maxsize=256)
def _kernel(
    code: ScalarCode,
    size: int,
    free: tuple[int, ...],
    method: str,
    loss: int,
    omits_nan: bool,
    parts: int,
) -> Kernel:
    n, dtype = len(free), np.dtype(code.bindings["real"])
    record = fit_record(dtype)
    bindings = {
        **RULES[method]().bindings,
        **code.bindings,
        **FIRST_ATTEMPT,
        **ONE_POINT,
        "sum_points": _sum_points,
        "variables": constant_variables(n),
        "RECORD": record,
        "RECORD_WORDS": record.itemsize // dtype.itemsize,
        "WORK_SHAPE": (work_rows(n), n),
        "INVERSE_SHAPE": (n, n),
        "BLOCK_SHAPE": (n + 1, 1),
        "SUMS": sums_size(n, n + 1),
        "PARAMETERS": size,
        "FITTED": free,
        "LOSS": loss,
        "OMITS_NAN": omits_nan,
        "PARTS": parts,
    }
    return Kernel(_fit_own_series, **bindings)


def _fit_own_series(settings: Any, chunk: Any, results: Any) -> None:
    template, constants, patience, scale = settings
    row = cuda.grid(1)
    if row >= results[3].shape[0]:
        return
    status, count = screen(chunk, row, FITTED, LOSS, OMITS_NAN)
    if status != EVALUATE:
        store_status(results, row, status)
        return
    # Not every CUDA package has local arrays of records.
    ledger = cuda.local.array(RECORD_WORDS, real).view(RECORD)
    best = Attempt(
        cuda.local.array(RECORD_WORDS, real).view(RECORD), cuda.local.array(WORK_SHAPE, real)
    )
    sums, inverse = cuda.local.array(SUMS, real), cuda.local.array(INVERSE_SHAPE, real)
    limits = limits_at(chunk, row)
    ledger[0] = template[0]
    source = data_at(chunk, row), limits[0], constants
    fit = SeriesFit(ledger, patience, sums, inverse, source, count, LOSS, scale)
    # Only second attempts use the spare ones.
    fit_series(fit, best, (best, best, inverse), limits, FITTED, results, row)
    store_goodness(results, row, chunk, FITTED, (LOSS, scale), OMITS_NAN, PARTS)


def _sum_points(source: Any, scale: float, runs: Any, w: Any, out: Any) -> None:
    (x, y, sigma), start, constants = source
    parameters, block = cuda.local.array(PARAMETERS, real), cuda.local.array(BLOCK_SHAPE, real)
    value, weight = cuda.local.array(1, real), cuda.local.array(1, real)
    sums = cuda.local.array(SUMS, real)  # Unlike `out`, these can stay in registers.
    for k in range(PARAMETERS):
        parameters[k] = real(start[k])
    for k in range(variables(w)):
        parameters[FITTED[k]] = w[TRIAL, k]
    for k in range(SUMS):
        sums[k] = real(0)
    shared, usual = prologue(parameters, constants), weight_of(real(sigma[0]))
    reorthogonalised = runs[0].reorthogonalised != 0
    for i in range(len(y)):
        if not (OMITS_NAN and is_gap(x, y, i)):
            outputs = point(shared, x, i)
            for k in range(variables(w) + 1):
                block[k, 0] = outputs[k]
            value[0], weight[0] = real(y[i]), weight_of(real(sigma[i])) if len(sigma) > 1 else usual
            add_costs(sums, w, LOSS, scale, block, value, weight, 1)
            weigh_derivatives(w, block, weight, 1)
            add_products(sums, w, reorthogonalised, block, 1)
    for k in range(SUMS):
        out[k] = sums[k]
