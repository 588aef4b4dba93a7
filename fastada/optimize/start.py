"""Starts at which a function is NaN or infinite. Several of SciPy's methods step away from one."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.optimize import OptimizeResult

from fastada.inputs.arrays import Array, FloatArray
from fastada.inputs.bounds import Box
from fastada.inputs.masks import masked_as_nan
from fastada.optimize.constraints.reading import Constraint
from fastada.optimize.hess_inv import MAX_DENSE, InverseHessian
from fastada.optimize.objective import Objective, Reader
from fastada.optimize.settings import Settings
from fastada.optimize.undefined import OUT_OF_RANGE
from fastada.solvers.status import BAD_START

_LENGTHS = 0.05, 0.4, 1.3, 4.0  # In sizes. The first is that of Nelder-Mead's simplex.
_MOST_AXES = 100


class BadStart(ValueError):
    """A function has no finite value or gradient at the start."""


def solve_from_near(
    solve: Callable[[Array, Settings], OptimizeResult],
    objective: Objective,
    constraints: Sequence[Constraint],
    start: FloatArray,
    bounds: Box | None,
    settings: Settings,
) -> OptimizeResult:
    """Solve from the first point near by where all is finite. If there is none, report failure."""
    reader = Reader(np.zeros(1, [("precision", float)]), start.shape, start.dtype)
    x0 = start.ravel().clip(*bounds) if bounds else start.ravel()
    nfev, maxfun, value = 1, settings.options.get("maxfun", math.inf), math.nan
    for flat in _points_near(x0, bounds):
        if nfev + 1 >= maxfun:
            break
        x, nfev = flat.reshape(start.shape), nfev + 1
        try:
            with np.errstate(all="ignore"):
                parts = [part for part in objective.evaluate(x, reader) if part is not None]
                parts += [masked_as_nan(each.fun(x.copy(), *each.args)) for each in constraints]
        except OUT_OF_RANGE:
            continue
        if flat is x0:
            value = float(parts[0])
        elif all(np.isfinite(np.asarray(part, float)).all() for part in parts):
            options = settings.options | {"maxfun": maxfun - nfev}
            try:
                result = solve(x, Settings(settings.named, options))
            except BadStart:  # There is no room for a difference.
                continue
            result.nfev += nfev
            return result
    return _failure(x0.reshape(start.shape).copy(), value, nfev, settings, bool(constraints))


def _points_near(x0: FloatArray, bounds: Box | None) -> Iterator[FloatArray]:
    """Yield x0. Then move all the variables together, and each alone, farther and farther."""
    yield x0
    lower, upper = bounds or (-np.inf, np.inf)
    sizes = np.minimum(np.where(x0, abs(x0), 1.0), upper - lower)
    directions = [np.ones(len(x0)), *(np.eye(len(x0)) if 1 < len(x0) <= _MOST_AXES else ())]
    for length in _LENGTHS:
        for direction in directions:
            for step in length * sizes * direction, -length * sizes * direction:
                if ((x := np.clip(x0 + step, lower, upper)) != x0).any():
                    yield x


def _failure(
    x: FloatArray, value: float, nfev: int, settings: Settings, is_constrained: bool
) -> OptimizeResult:
    result = OptimizeResult(
        message="A function or its gradient is NaN or infinite at x0, and at the points near by.",
        success=False,
        status=BAD_START,
        fun=value,
        x=x,
        nit=0,
        jac=x * math.nan,
        nfev=nfev,
        njev=0,
        control=settings.control,
        derivatives=None,
        reason=None,
    )
    if is_constrained:
        result.update(maxcv=math.nan, constr_violation=math.nan)
    elif x.size <= MAX_DENSE:
        result["hess_inv"] = np.full((x.size, x.size), math.nan).view(InverseHessian)
    return result
