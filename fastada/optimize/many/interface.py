"""The arguments and the result of `minimize_many`."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastada.backends.devices import choose_gpu, is_device_array, on_host
from fastada.backends.tiers import is_plain
from fastada.inputs.arrays import as_numbers, unmasked
from fastada.inputs.bounds import read_bounds
from fastada.optimize.constraints.interface import CONSTRAINED_MESSAGES, require_combinable
from fastada.optimize.constraints.reading import read_constraints
from fastada.optimize.kernels import solver_tier
from fastada.optimize.many.batch import PASS_THE_MASK, Batch, Progress
from fastada.optimize.many.constrained import solve_constrained
from fastada.optimize.many.cpu import solve_compiled, solve_interpreted
from fastada.optimize.many.traced import row_solver, solve_by_tracing
from fastada.optimize.objective import (
    as_arguments,
    describe_derivatives,
    read_objective,
    why_not_traced,
)
from fastada.optimize.observers import counting
from fastada.optimize.settings import read_settings
from fastada.solvers.status import BAD_START, CONVERGED, MESSAGES, RAISED
from fastada.tracing.elementwise.graph import Untraceable


def minimize_many(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: object = (),
    batched_args: object = (),
    method: object = None,
    jac: Callable[..., Any] | bool | str | None = None,
    bounds: object = None,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
    device: str | None = None,
    constraints: object = (),
) -> OptimizeResult:
    """Solve one problem for each row of `x0`, each as `minimize` would.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args, *rows)``, with one row of each of `batched_args`. An ``@njit``
        function runs compiled, on all cores; any other runs in a Python loop.
    x0 : array_like
        The starts, of shape (problems, ...). Shape (problems,) means one variable each.
    args : tuple, optional
        Arguments that all problems share.
    batched_args : tuple of array_like, optional
        Arguments with one row for each problem.
    method, jac, tol, options : optional
        As for `minimize`, without `history` and `resume`. Limits apply to each problem.
    bounds : optional
        As for `minimize`, or with a leading axis to give each problem its own.
    device : {"cpu", "cuda", "cuda:1", ...}, optional
        By default, where the arrays are. On a GPU each problem is solved by one thread:
        `fun` and `jac` must be scalar code that Numba can compile, and give the gradient as
        a tuple. Arrays on the GPU are used in place. The results are NumPy arrays.
    constraints : optional
        As for `minimize`, on the CPU. A dict may also have ``"batched_args"``, whose rows follow
        its ``"args"``. The result then has `multipliers` and `maxcv` for each problem.

    Returns
    -------
    OptimizeResult
        `x`, `jac`, `fun`, `success`, `status`, `nit`, `nfev`, `njev` and `control` have one
        row for each problem, and `message` counts the ways in which they ended. A problem
        that cannot start, or whose objective raises, has its own status and NaN results.
        If every objective raises, so does this.

    Examples
    --------
    >>> import numba
    >>> distance = numba.njit(lambda x, target: (x[0] - target) ** 2)
    >>> minimize_many(distance, [[0.0], [0.0]], batched_args=([1.0, 2.0],)).x.round(6)
    array([[1.],
           [2.]])
    """
    args, batched_args = as_arguments(args), as_arguments(batched_args)
    gpu = choose_gpu(device, {"x0": x0, "args": args, "batched_args": batched_args})
    starts = as_numbers("x0", on_host("x0", x0))
    starts = starts[:, None] if starts.ndim == 1 else starts
    size = math.prod(starts.shape[1:])
    if size == 0:
        raise ValueError(f"x0 of shape {starts.shape} has no variables")
    settings = read_settings(method, tol, options, size)
    if unusable := sorted(settings.options.keys() & {"history", "resume", "return_all"}):
        raise ValueError(f"minimize_many has no option {unusable[0]!r}")
    objective = read_objective(fun, jac, args)
    batched = tuple(_read_batched(array, len(starts)) for array in batched_args)
    sides = read_bounds(bounds, starts, leading=1)
    batch = Batch(objective, settings, starts, sides, batched)

    batch.reason = why_not_traced(objective, jac) or (None if gpu is None else "it runs on a GPU")
    if constraints := read_constraints(constraints, size, are_batched=True):
        require_combinable(settings, starts, gpu is not None)
        rows = [
            [_read_batched(array, len(starts)) for array in as_arguments(constraint.batched_args)]
            for constraint in constraints
        ]
        with counting(settings.disp, total=len(starts), unit="problem") as progress:
            entries = solve_constrained(batch, jac, constraints, rows, progress)
        return OptimizeResult(_result(batch, CONSTRAINED_MESSAGES), **entries)

    solve = _solve_on_cpu
    if gpu is not None:
        from fastada.optimize.many.cuda import solve_on_device

        solve = partial(solve_on_device, device=gpu)
    with counting(settings.disp, total=len(starts), unit="problem") as progress:
        solve(batch, progress)
    return _result(batch)


def _solve_on_cpu(batch: Batch, progress: Progress) -> None:
    control = batch.settings.control
    needs = () if batch.reason else [(row_solver,)]
    with solver_tier(batch.settings.rule(control), control, batch.answers.x.size, *needs):
        if not batch.reason:
            try:
                return solve_by_tracing(batch, progress)
            except Untraceable as doubt:
                batch.reason = str(doubt)
        is_fused = batch.objective.is_compiled and not is_plain()
        (solve_compiled if is_fused else solve_interpreted)(batch, progress)


def _read_batched(value: Any, problems: int) -> Any:
    array = value if is_device_array(value) else unmasked("batched_args", value, PASS_THE_MASK)
    if array.shape[:1] != (problems,):
        raise ValueError(
            f"each of batched_args needs {problems} rows, as x0 has; got shape {array.shape}"
        )
    if is_device_array(array):
        return array
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _result(batch: Batch, messages: Mapping[int, str] = MESSAGES) -> OptimizeResult:
    x, jac, fun, (status, nit, nfev, njev) = batch.answers
    if batch.error is not None and (status == RAISED).all():
        raise batch.error
    failed = np.flatnonzero((status == RAISED) | (status == BAD_START))
    x[failed] = jac[failed] = fun[failed] = np.nan
    if batch.bounded and batch.reason and not batch.objective.has_gradient:
        jac[batch.lower == batch.upper] = np.nan
    counts = np.bincount(status)
    lines = [
        f"{counts[code]} of {len(x)}: {messages[code]}" for code in map(int, counts.nonzero()[0])
    ]
    if batch.error is not None:
        lines.append(f"One such exception: {batch.error!r}")
    return OptimizeResult(
        message="\n".join(lines),
        success=status == CONVERGED,
        status=status,
        fun=fun,
        x=x.view(batch.starts.dtype).reshape(batch.starts.shape),
        nit=nit,
        jac=jac.view(batch.starts.dtype).reshape(batch.starts.shape),
        nfev=nfev,
        njev=njev,
        control=np.array([batch.settings.control, "anneal"]).take(batch.annealed),
        **describe_derivatives(batch.objective, batch.reason),
    )
