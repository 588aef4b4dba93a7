"""Fit arrays that are in memory: by a kernel if the model is traced, or else in a loop."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, OptimizeWarning

from fastada.backends.devices import choose_gpu, is_device_array, on_host
from fastada.backends.tiers import Tier, choose_tier, is_plain
from fastada.fitting.many.arguments import Arguments
from fastada.fitting.many.cpu import fit_on_cpu, fit_recorded, rate_fits
from fastada.fitting.many.guided import guided, review
from fastada.fitting.many.job import Job, Progress, unreported
from fastada.fitting.many.looped import fit_in_loop, raise_if_none_ran, screened_rows
from fastada.fitting.many.reading import read_stack
from fastada.fitting.many.results import NO_DERIVATIVES, Results, new_results, summary
from fastada.fitting.many.rows import fitter
from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.objectives.models import CHECKED_FIRST
from fastada.fitting.objectives.traced import SMALL
from fastada.fitting.options import read_options
from fastada.fitting.search.kernels import fit_recipes, is_small_fit
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.optimize.observers import counting
from fastada.tracing import Trace, Untraceable

# SciPy's default, and as much as float32 can tell.
_FTOL = {np.dtype(np.float64): 1.49012e-8, np.dtype(np.float32): 1e-5}
_MAX_PLAIN_UNKNOWNS = 1500  # The free parameters of all the fits: about a millisecond each.
_MANY = 2000  # A Python loop takes about a second over so many.
_ARRAYS = "ydata", "xdata", "sigma", "p0", "mask"


def fit_arrays(given: Arguments) -> OptimizeResult:
    """Return the result of `curve_fit_many`, for arrays without labels."""
    if is_lazy(given.ydata):
        return LAZY.form_of(fit_arrays)(given)
    result, error = fit_in_memory(given, is_whole=True)
    if error is not None:
        raise_if_none_ran(error, on_host("status", result.status))
    return result


def fit_in_memory(
    given: Arguments, is_whole: bool = False
) -> tuple[OptimizeResult, Exception | None]:
    """Return the result of `curve_fit_many`, and any exception of a fit.

    Unless this `is_whole`, it is a chunk of a call that may be large.
    """
    gpu = choose_gpu(given.device, {k: v for k in _ARRAYS if (v := getattr(given, k)) is not None})
    job = read_job(given)
    return tier_of(job, is_whole and gpu is None).run(partial(_result, job, given, gpu))


def _result(job: Job, given: Arguments, gpu: Any) -> tuple[OptimizeResult, Exception | None]:
    shaped, results = _allocate(job, given.ydata)
    has_start = given.p0 is not None
    with counting(given.progress, total=job.stack.count, unit="fit", unit_scale=True) as done:
        status, reason, error = fit_rows(job if has_start else guided(job), results, done, gpu)
    # A review runs on the host, which a GPU's fits from a start of their own should not wait for.
    if not has_start or (gpu is None and not job.options.maxfev):
        with _in_host_memory(results) as host:
            refit = partial(fit_rows, progress=unreported, gpu=None, is_repeat=True)
            review(job, host, refit, has_start, reason is None)
        status = host.status
    result = OptimizeResult(message=summary(status), **shaped._asdict(), reason=reason)
    if not job.covariance:
        del result["cov"]
    return result, error


def tier_of(job: Job, may_be_plain: bool) -> Tier:
    count, points, size = job.stack.count, job.stack.points, len(job.stack.free)
    is_small = may_be_plain and count * size <= _MAX_PLAIN_UNKNOWNS
    is_small = is_small and is_small_fit(count * points, size)
    return choose_tier(is_small, (fitter, False), *fit_recipes(job.options.method))


def read_job(given: Arguments) -> Job:
    if (dtype := np.dtype(given.dtype)) not in _FTOL:
        raise ValueError(f"dtype must be float64 or float32, got {dtype}")
    limits = {name: limit for name in ("maxfev", "ftol") if (limit := getattr(given, name))}
    options = read_options(given.method, given.loss, given.f_scale, limits)
    is_poisson = options.loss.kind == POISSON
    if is_poisson and given.sigma is not None:
        raise ValueError("a Poisson loss takes its variance from the model: leave sigma out")
    stack = read_stack(given)
    options = options._replace(ftol=options.ftol or _FTOL[dtype])
    is_absolute = bool(given.absolute_sigma or is_poisson)
    return Job(given.f, stack, options, is_absolute, bool(given.covariance), dtype)


def _allocate(job: Job, ydata: Any) -> tuple[Results, Results]:
    """Return the results in the caller's shape, and views of them with a row for each fit."""
    if is_device_array(ydata):
        from fastada.fitting.many.cuda import device_results

        return device_results(job, ydata)
    shape = job.stack.shape
    results = new_results((job.stack.count,), job.stack.size, job.covariance, job.dtype)
    if len(shape) == 1:
        return results, results
    return Results(*[array.reshape(shape + array.shape[1:]) for array in results]), results


def fit_rows(
    job: Job, results: Results, progress: Progress, gpu: Any, is_repeat: bool = False
) -> tuple[Any, str | None, Exception | None]:
    """Fill `results`. Return the host's statuses, why the model was not traced, and any error."""
    stack, reason, rows = job.stack, None, None
    try:
        status = _fit_by_kernel(job, results, progress, gpu)
        if status is not None:
            if not np.count_nonzero(status) or status.min() != NO_DERIVATIVES:
                return status, None, None
            rows, progress = np.flatnonzero(status == NO_DERIVATIVES), unreported
    except Untraceable as refusal:
        reason = str(refusal)
        if stack.count >= _MANY and not is_repeat:
            message = f"{stack.count:,} fits will run in a Python loop: {reason}"
            warnings.warn(message, OptimizeWarning, stacklevel=2)
    with _in_host_memory(results) as host:
        rows = screened_rows(job, host, progress) if rows is None else rows
        error = fit_in_loop(job, rows, host, progress, reason)
        rate_fits(job, host, stack.free)
    return host.status, reason, error


def _fit_by_kernel(job: Job, results: Results, progress: Progress, gpu: Any) -> Any:
    """Return the statuses, or None for series so long that each has the threads to itself."""
    is_short = job.stack.count and job.stack.points <= SMALL
    try:
        trace = job.trace()
        return _fit_traced(job, trace, results, progress, gpu) if is_short else None
    except Untraceable as refusal:
        if job.stack.points > SMALL or gpu is not None:
            raise
        if is_plain():
            cause = "only elementwise models are traced until the solver is compiled"
            raise Untraceable(f"{cause}, and {refusal}") from None
    return fit_recorded(job, results, progress)


def _fit_traced(job: Job, trace: Trace, results: Results, progress: Progress, gpu: Any) -> Any:
    if job.stack.count * job.stack.points >= CHECKED_FIRST:
        job.confirm(trace, 0)
    job = job.with_edges(trace)
    if gpu is None:
        status = fit_on_cpu(job, trace, results, progress)
    else:
        from fastada.fitting.many.cuda import fit_on_gpu

        status = fit_on_gpu(job, trace, results, progress, gpu)
    job.confirm_answers(trace, status, results)
    return status


def _in_host_memory(results: Results) -> AbstractContextManager[Results]:
    if not is_device_array(results.x):
        return nullcontext(results)
    from fastada.fitting.many.cuda import borrowed

    return borrowed(results)
