"""`minimize_sum`: read its arguments, and run the stages."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastada.backends.tiers import compiled_tier
from fastada.inputs.bounds import read_bounds
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.inputs.options import whole_number
from fastada.optimize.objective import describe_derivatives, read_objective, why_not_traced
from fastada.optimize.observers import Observer
from fastada.optimize.session import Session
from fastada.optimize.settings import read_settings
from fastada.optimize.sums.checkpoint import Checkpoint, saved_with_gradient
from fastada.optimize.sums.homogeneity import Copies
from fastada.optimize.sums.job import Job, Progress, read_data
from fastada.optimize.sums.mean import Mean
from fastada.optimize.sums.stages import Stages, begin
from fastada.optimize.sums.traced import TracedMean
from fastada.optimizers.archive import PathLike
from fastada.rules.options import NON_NEGATIVE
from fastada.solvers.state import X
from fastada.solvers.status import BAD_START, LIMIT, MESSAGES

_AT_LIMIT = "Reached the limit on iterations or evaluations. Raise maxiter or maxfun."


def minimize_sum(
    fun: Callable[..., Any],
    x0: ArrayLike,
    data: object,
    method: object = "adadelta",
    jac: Callable[..., Any] | bool | str | None = None,
    batch_size: int | None = None,
    rng: int | np.random.Generator | None = None,
    *,
    args: object = (),
    bounds: object = None,
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    checkpoint: PathLike | None = None,
) -> OptimizeResult:
    """Minimize a mean over the rows of data, reading a batch at a time.

    By default the solver works through growing samples, and ends on all the rows. With `lr`
    among the options it takes the rule's published minibatch steps instead.

    Parameters
    ----------
    fun : callable
        ``fun(x, *batch, *args) -> float``, the mean over the rows of one batch.
    x0 : array_like
        The start, as for `minimize`.
    data : tuple of array_like
        Arrays, memory maps, sparse matrices, pandas objects, Dask arrays or lists, with equal
        numbers of rows, in any order. Anything but a tuple is one array.
    method : str, optional
        The rule, as for `minimize`.
    jac : callable or bool, optional
        The mean's gradient ``jac(x, *batch, *args)``, or True if `fun` returns
        ``(value, gradient)``. By default `fun` is traced, as in `minimize`.
    batch_size : int, optional
        The most rows that `fun` is given at once. By default 256 for minibatch steps, and
        otherwise as many as fit in the processor's cache.
    rng : int or `numpy.random.Generator`, optional
        Chooses the samples. The same seed gives the same result.
    args : tuple, optional
        Further arguments for `fun` and `jac`.
    bounds : sequence of (lower, upper) or `scipy.optimize.Bounds`, optional
        As for `minimize`.
    tol : float, optional
        How far x may be from the minimum over all rows, in standard errors; 0.1 by default.
        With 0 the solver goes on as far as `minimize` would.
    callback : callable, optional
        As for `minimize`. The value that it sees is that of the current sample.
    options : dict, optional
        Those of `minimize` but `resume`, and `checkpoint_interval`, the seconds between
        saves, 10 by default.
    checkpoint : path, optional
        A file to save the run in. If it exists, the run goes on from it.

    Returns
    -------
    OptimizeResult
        As from `minimize`, with `fun` and `jac` the means over all rows at `x`. `passes` is
        the number of rows evaluated over the number in the data.

    Raises
    ------
    ValueError
        If `fun` returns a sum, the mean is not finite at `x0`, an argument cannot be used, or
        the checkpoint is damaged or is that of another problem.

    Examples
    --------
    >>> t = np.linspace(0.0, 1.0, 100_000)
    >>> y = 1.0 + 2.0 * t + np.random.default_rng(0).normal(0.0, 0.1, t.size)
    >>> def mse(x, t, y):
    ...     return np.mean((x[0] + x[1] * t - y) ** 2)
    >>> minimize_sum(mse, [0.0, 0.0], (t, y), rng=0).x.round(2)
    array([1., 2.])
    """
    options = dict(options or {})
    interval = NON_NEGATIVE.number("checkpoint_interval", options.pop("checkpoint_interval", 10.0))
    if options.pop("resume", None) is not None:
        raise ValueError("minimize_sum resumes from a file: pass checkpoint")
    tol = options.pop("tol", tol)
    start = Session.read_start(x0)
    objective = read_objective(fun, jac, args)
    job_type, table = (LAZY.form_of(read_data) if is_lazy(data) else read_data)(data)
    make_job = partial(
        job_type,
        table=table,
        x0=start,
        bounds=read_bounds(bounds, start),
        settings=read_settings(method, None, options, start.size),
        tol=0.1 if tol is None else NON_NEGATIVE.number("tol", tol),
        batch_size=None if batch_size is None else whole_number("batch_size", batch_size, 1),
        seed=int(np.random.default_rng(rng).integers(2**63)),
    )
    seed = int(rng) if isinstance(rng, int | np.integer) else None

    def solve(job: Job) -> OptimizeResult:
        if checkpoint is None:
            return _run(job, begin(job), callback, lambda progress: None)
        file = Checkpoint(checkpoint, job, seed, interval)
        return _run(job, file.load() or begin(job), callback, file.save_if_due, file.save)

    job, reason = make_job(mean=Mean(objective)), why_not_traced(objective, jac)
    had_gradient = None if checkpoint is None else saved_with_gradient(checkpoint)
    if had_gradient is False:
        reason = reason or "the checkpoint is of a run that took differences"
    if not reason:
        gradient = TracedMean(job, may_change=callback is not None)
        if gradient.confirm(start, is_start=True) or had_gradient:
            result = solve(make_job(mean=Mean(gradient.objective)))
            if gradient.reason or gradient.confirm(result.x, is_start=False):
                return OptimizeResult(result, **describe_derivatives(objective, gradient.reason))
            checkpoint = None  # It is of a run that followed another function.
        reason = gradient.reason
    return OptimizeResult(solve(job), **describe_derivatives(objective, reason))


def _run(
    job: Job,
    progress: Progress,
    callback: Callable[..., Any] | None,
    pause: Callable[[Progress], None],
    end: Callable[[Progress], None] = lambda progress: None,
) -> OptimizeResult:
    copies = Copies(job)
    if progress.session.control != "fixed":  # There `fun` sees just the rule's batches, in order.
        copies.require_mean(progress.session.view(X), progress.session)
    stages = Stages(job, progress, pause)
    watched = callback is not None or job.settings.disp or job.settings.history
    watching = closing(Observer(callback, job.settings)) if watched else nullcontext()
    with compiled_tier(), watching as observer:  # The same seed must give the same digits.
        status = stages.solve(observer)
    if status == BAD_START:
        raise ValueError(f"{MESSAGES[BAD_START]} Check the data for NaN too.")
    end(progress)
    # At the start a sum or a penalty may well be zero.
    copies.require_mean(progress.reached(), progress.session)
    result = stages.result(status)
    if status == LIMIT:
        result["message"] = _AT_LIMIT
    if observer and job.settings.history:
        result.update(observer.report(job.x0, result.x))
    return result
