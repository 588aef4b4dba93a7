"""`curve_fit_many`: one model, and a fit for each series."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.optimize import OptimizeResult

from fastada.backends.devices import choose_gpu, is_device_array, is_labelled, is_lazy, on_host
from fastada.fitting.losses import POISSON
from fastada.fitting.many.cpu import fit_on_cpu
from fastada.fitting.many.job import Job, Progress, unreported
from fastada.fitting.many.looped import fit_in_loop, raise_if_none_ran, screened_rows
from fastada.fitting.many.reading import read_stack
from fastada.fitting.many.results import NO_DERIVATIVES, Results, new_results, summary
from fastada.fitting.models import CHECKED_FIRST, Model
from fastada.fitting.options import read_options
from fastada.fitting.parameters import UNBOUNDED
from fastada.fitting.traced import SMALL
from fastada.optimize.observers import progress_bar
from fastada.tracing import Trace, Untraceable

# SciPy's default, and as much as float32 can tell.
_FTOL = {np.dtype(np.float64): 1.49012e-8, np.dtype(np.float32): 1e-5}
_ARRAYS = "ydata", "xdata", "sigma", "p0", "mask"


def curve_fit_many(
    f: Model,
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    *,
    bounds: Any = UNBOUNDED,
    fixed: Any = None,
    mask: ArrayLike | None = None,
    nan_policy: str | None = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    method: Any = None,
    maxfev: int | None = None,
    ftol: float | None = None,
    covariance: bool = False,
    dtype: DTypeLike = np.float64,
    device: str | None = None,
    progress: bool = False,
    dim: Any = None,
) -> OptimizeResult:
    """Fit ``f(xdata, *params)`` to each series along the last axis of `ydata`.

    Each is fitted as by `curve_fit`. One that fails gets a status, and leaves the others alone.

    Parameters
    ----------
    f : callable
        The model of one series, as for `curve_fit`. An elementwise NumPy model runs compiled,
        on all cores or on a GPU. Any other runs in a Python loop.
    xdata : array_like or object
        Shared, of shape (m,) or (k, m); or for each fit, of shape (..., m) or (..., k, m).
    ydata : array_like of shape (..., m)
        Of any real type and layout. Points that are masked here, in `xdata` or in `sigma` are
        left out. A Dask array gives lazy results, and an xarray DataArray labelled ones.
    p0 : array_like of shape (p,) or (..., p), optional
        The start. By default ones, counted from the signature of `f`.
    sigma : array_like, optional
        The standard deviations of `ydata`, in any shape that broadcasts to it.
    absolute_sigma : bool
        Whether to take `sigma` as it is, or scale it to match each fit's residuals.
    bounds : (lower, upper) or `scipy.optimize.Bounds`
        Each side is a number, or of shape (p,) or (..., p). Equal bounds fix a parameter.
    fixed : sequence, optional
        The parameters that keep their value in `p0`: names, indices, or a flag for each.
    mask : array_like of shape (...), optional
        True for the series to fit.
    nan_policy : {None, "omit"}
        Whether a NaN in `xdata` or `ydata` fails its series, or is left out of it.
    loss, f_scale, method, maxfev
        As for `curve_fit`. `maxfev` applies to each fit.
    ftol : float, optional
        As for `curve_fit`. By default SciPy's, 1.49e-8; or 1e-5 in float32.
    covariance : bool
        Whether to return `cov` too.
    dtype : {float64, float32}
        The type of the results, and on a GPU of the arithmetic too.
    device : {"cpu", "cuda", "cuda:1", ...}, optional
        By default, where the arrays are. Host data pass through a GPU in chunks.
    progress : bool
        Whether to show a progress bar.
    dim : str or sequence of str, optional
        The dimensions of a DataArray to fit along. By default those of `xdata`, or the last.

    Returns
    -------
    OptimizeResult
        `x` and `stderr` of shape (..., p), and if asked for, `cov` of shape (..., p, p). `fun`
        (the cost), `success`, `status`, `nit` and `nfev` of shape (...). These are where `ydata`
        is. A fit that failed has NaN errors, and one that never began a NaN `x` too. `message`
        counts the ways in which the fits ended; `reason` says why `f` was not traced, or is None.

    Examples
    --------
    >>> import numpy as np, fastada
    >>> t = np.linspace(0, 4, 50)
    >>> rates = np.array([[0.5, 1.0], [1.5, 2.0]])
    >>> y = np.exp(-rates[..., None] * t) + np.random.default_rng(0).normal(0, 0.005, (2, 2, 50))
    >>> result = fastada.curve_fit_many(lambda t, a, k: a * np.exp(-k * t), t, y)
    >>> result.x[..., 1].round(1)
    array([[0.5, 1. ],
           [1.5, 2. ]])
    """
    given = dict(locals())
    if is_labelled(ydata) or is_lazy(ydata) or dim is not None:
        return _fit_through_interop(given)
    result, error = fit_in_memory(given)
    if error is not None:
        raise_if_none_ran(error, on_host("status", result.status))
    return result


def fit_in_memory(given: dict[str, Any]) -> tuple[OptimizeResult, Exception | None]:
    """Take the arguments of `curve_fit_many`. Return its result, and any exception of a fit."""
    gpu = choose_gpu(given["device"], {k: given[k] for k in _ARRAYS if given[k] is not None})
    job = _read_job(given)
    shaped, results = _allocate(job, given["ydata"])
    if given["progress"]:
        with progress_bar(True, total=job.stack.count, unit="fit", unit_scale=True) as bar:
            status, reason, error = _fit(job, results, bar.update, gpu)
    else:
        status, reason, error = _fit(job, results, unreported, gpu)
    result = OptimizeResult(message=summary(status), **shaped._asdict(), reason=reason)
    if not job.covariance:
        del result["cov"]
    return result, error


def _read_job(given: dict[str, Any]) -> Job:
    if (dtype := np.dtype(given["dtype"])) not in _FTOL:
        raise ValueError(f"dtype must be float64 or float32, got {dtype}")
    limits = {name: given[name] for name in ("maxfev", "ftol") if given[name]}
    options = read_options(given["method"], given["loss"], given["f_scale"], limits)
    is_poisson = options.loss.kind == POISSON
    if is_poisson and given["sigma"] is not None:
        raise ValueError("a Poisson loss takes its variance from the model: leave sigma out")
    data = given["xdata"], given["ydata"], given["sigma"]
    parameters = given["p0"], given["bounds"], given["fixed"]
    stack = read_stack(given["f"], data, parameters, given["mask"], given["nan_policy"])
    options = options._replace(ftol=options.ftol or _FTOL[dtype])
    is_absolute = bool(given["absolute_sigma"] or is_poisson)
    return Job(given["f"], stack, options, is_absolute, bool(given["covariance"]), dtype)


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


def _fit_through_interop(given: dict[str, Any]) -> OptimizeResult:
    if is_labelled(given["ydata"]):
        from fastada.interop.xarray import fit_labelled

        return fit_labelled(given)
    if given["dim"] is not None:
        raise ValueError("dim needs ydata to be an xarray DataArray: fits run along the last axis")
    from fastada.interop.dask.many import fit_lazily

    return fit_lazily(given)


def _fit(
    job: Job, results: Results, progress: Progress, gpu: Any
) -> tuple[Any, str | None, Exception | None]:
    """Fill `results`. Return the host's statuses, why the model was not traced, and any error."""
    stack, reason, rows = job.stack, None, None
    try:
        trace = job.trace()
        if stack.count and stack.points <= SMALL:  # A longer series has the threads to itself.
            status = _fit_traced(job, trace, results, progress, gpu)
            if not np.count_nonzero(status) or status.min() != NO_DERIVATIVES:
                return status, None, None
            rows, progress = np.flatnonzero(status == NO_DERIVATIVES), unreported
    except Untraceable as refusal:
        reason = str(refusal)
    with _in_host_memory(results) as host:
        rows = screened_rows(job, host, progress) if rows is None else rows
        error = fit_in_loop(job, rows, host, progress, reason)
    return host.status, reason, error


def _fit_traced(job: Job, trace: Trace, results: Results, progress: Progress, gpu: Any) -> Any:
    if job.stack.count * job.stack.points >= CHECKED_FIRST:
        job.confirm(trace, 0)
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
