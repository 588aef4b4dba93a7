"""`curve_fit` on Dask arrays. Each chunk is a small `Problem` of its own."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from fastada.fitting.data.observations import read_observations
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points, clean
from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.objectives.objective import Loss, Objective
from fastada.fitting.options import Options
from fastada.fitting.problem import Fit, Problem
from fastada.fitting.search.host import UnderLoss
from fastada.inputs.arrays import Array, as_real_array
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.inputs.masks import mask_of, masked_as_nan, with_masks
from fastada.interop.dask.chunks import Chunks, as_array, gathered
from fastada.interop.dask.frozen import frozen
from fastada.interop.dask.points import NOT_POINTWISE, CalledInChunks, ChunkedPoints


@LAZY.instead_of(cast(Callable[..., Problem], Problem))
def chunked_problem(model: Model, given: tuple[Any, ...], *settings: Any) -> Problem:
    """Return the problem over chunks, or in memory if the data are not a table of points."""
    x, y, sigma = map(as_array, given[:3])
    table = _table(x, y, sigma)
    if isinstance(table, str):
        return Problem(model, (*gathered((x, y, sigma), table), given[3]), *settings)
    return ChunkedProblem(model, (x, y, sigma, given[3]), Chunks(table, axis=-1), *settings)


def _table(x: Any, y: Any, sigma: Any) -> tuple[Any, Any, Any] | str:
    """Return arrays whose last axis runs over the points, or the reason why there are none."""
    x, y, sigma = (
        np.asanyarray(with_masks(a)) if isinstance(a, tuple | list) else a for a in (x, y, sigma)
    )
    shape, size = getattr(x, "shape", ()), math.prod(np.shape(y))
    if np.ndim(y) != 1 or size < 2:
        return f"ydata has shape {np.shape(y)}, not (m,)"
    if len(shape) > 2 and math.prod(shape[1:]) == size:
        x = x.reshape(-1, size)
    elif shape[-1:] != (size,) or len(shape) > 2 or (len(shape) > 1 and hasattr(x, "columns")):
        return f"xdata has shape {shape}, not ({size},) or (k, {size})"
    if math.prod(np.shape(sigma)) == 1:
        sigma = masked_as_nan(sigma.compute() if is_lazy(sigma) else sigma).item()
    elif np.shape(sigma) != (size,):
        return f"sigma has shape {np.shape(sigma)}, not ({size},)"
    return (x, y, sigma) if any(map(is_lazy, (x, y, sigma))) else "only sigma is a Dask array"


class ChunkedProblem(Problem):
    """Sums over chunks. Only a model that needs all its points at once has them gathered."""

    points: ChunkedPoints

    def __init__(
        self,
        model: Model,
        given: tuple[Any, Any, Any, Any],
        chunks: Chunks,
        parameters: Parameters,
        options: Options,
        absolute_sigma: bool,
    ) -> None:
        points = ChunkedPoints(chunks, partial(_read, given[3]))
        super().__init__(model, given, parameters, options, absolute_sigma, points)
        self._pose = partial(_pose, model, given[3], (parameters, options, absolute_sigma))
        self._in_memory: Problem | None = None

    def _require_valid(self) -> None:
        self.points.require_valid(counts=self.options.loss.kind == POISSON)

    def fit_called(self, jac: Model | None, reason: str) -> Fit:
        self._require_valid()
        if self._is_pointwise(jac, self.parameters.start):
            fit = super().fit_called(jac, reason)
            if self._is_pointwise(jac, self.parameters.with_free(fit.found.x), is_answer=True):
                return fit
        self._in_memory = self._pose(*gathered(self._given[:3], NOT_POINTWISE))
        return self._in_memory.fit_called(jac, reason)

    def _is_pointwise(self, jac: Model | None, parameters: Floats, is_answer: bool = False) -> bool:
        functions = [self.model]
        if jac:
            functions.append(jac if self.options.col_deriv else partial(_transposed, jac))
        return self.points.is_pointwise(functions, parameters, _grid, is_answer)

    def called_objective(self, jac: Model | None) -> UnderLoss:
        return lambda loss: CalledInChunks(self.points, partial(_called, self._pose, jac, loss))

    def explain_bad_start(self, offset: int = 0) -> None:
        self.points.map(partial(_explain_bad_start, self._pose))

    def weighted_residuals(self, free: Floats) -> Any:
        if self._in_memory:
            return self._in_memory.weighted_residuals(free)
        task = partial(_residuals, frozen(self._pose), free.copy())
        return self.points.chunks.joined(task, self.points.counts)


def _read(nan_policy: str | None, x: Array, y: Array, sigma: Array) -> Points:
    return read_observations(x, y, sigma, nan_policy).points


def _grid(x: Array, y: Array, sigma: Array) -> Floats | None:
    """Return the x that is valid in a chunk, even if none of its points count."""
    rows = np.atleast_2d(as_real_array("xdata", x))
    is_known = (np.isfinite(rows) & ~mask_of(x)).all(axis=0)
    known = clean(rows if is_known.all() else rows[:, is_known])
    return (known[0] if np.ndim(x) == 1 else known) if known.size else None


def _transposed(jac: Model, *arguments: object) -> Any:
    return masked_as_nan(jac(*arguments)).T


def _pose(
    model: Model, nan_policy: str | None, settings: tuple[Parameters, Options, bool], *arrays: Array
) -> Problem:
    x, y, sigma = arrays
    return Problem(model, (x, y, sigma, nan_policy), *settings)


def _called(
    pose: Callable[..., Problem], jac: Model | None, loss: Loss, _: int, *arrays: Array
) -> Objective:
    return pose(*arrays).called_objective(jac)(loss)


def _explain_bad_start(pose: Callable[..., Problem], offset: int, *arrays: Array) -> None:
    pose(*arrays).explain_bad_start(offset)


def _residuals(pose: Callable[..., Problem], free: Floats, count: int, *arrays: Array) -> Floats:
    with np.errstate(all="ignore"):
        return pose(*arrays).weighted_residuals(free) if count else np.empty(0)
