"""`fit_likelihood` on Dask arrays."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import dask.array as da
import numpy as np

from fastada.fitting.data.events import read_events, require_a_weight_each, with_weights
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Points
from fastada.fitting.likelihood import differenced, fit_events, fit_traced_or_called
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.result.events import Request
from fastada.fitting.result.result import FitResult
from fastada.inputs.arrays import Array
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.inputs.masks import with_masks
from fastada.interop.dask.chunks import Chunks, as_array, cut, gathered
from fastada.interop.dask.points import NOT_POINTWISE, CalledInChunks, ChunkedPoints


class _NeedsAllEvents(Exception):
    """`logpdf` cannot be given one chunk at a time."""


@LAZY.instead_of(with_weights)
def _with_weights(data: object, weights: object) -> da.Array:
    parts = [
        as_array(part) if is_lazy(part) else cut(np.asanyarray(with_masks(part)), {})
        for part in (data, weights)
    ]
    require_a_weight_each(parts[0].shape, parts[1].shape)
    return da.vstack(parts)


@LAZY.instead_of(fit_events)
def fit_chunked_events(request: Request, data: object) -> FitResult:
    """Fit by sums over chunks, unless `logpdf` needs all the events at once."""
    events = as_array(data)
    if events.ndim not in (1, 2) or not events.size:
        raise ValueError(f"data must have shape (m,) or (k, m) with m > 0, not {events.shape}")
    read = partial(read_events, nan_policy=request.nan_policy)
    points = ChunkedPoints(Chunks([events], axis=-1), read)
    terms = request.density.terms(is_called=False)

    @cache
    def check() -> None:
        points.require_valid(x_name="data")
        if not points.is_pointwise(terms, request.parameters.start):
            raise _NeedsAllEvents

    def called(term: Model, parameters: Parameters) -> Objective:
        check()
        return CalledInChunks(points, partial(_differenced, term, read, parameters))

    with suppress(_NeedsAllEvents):
        result = fit_traced_or_called(request, points, called)
        if result.derivatives == "traced" or points.is_pointwise(terms, result.x, is_answer=True):
            return result
    return fit_events(request, gathered([events], NOT_POINTWISE)[0])


def _differenced(
    logpdf: Model,
    read: Callable[[Array], Points],
    parameters: Parameters,
    offset: int,
    events: Array,
) -> Objective:
    return differenced(logpdf, read(events), parameters, offset)
