"""`fit_likelihood` on Dask arrays."""

from collections.abc import Callable
from functools import partial

from scipy.optimize import OptimizeResult

from fastada.fitting.data.events import read_events
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Points
from fastada.fitting.likelihood import differenced, fit_events, fit_traced_or_called
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.search.descent import FitSettings
from fastada.inputs.arrays import Array
from fastada.inputs.kinds import LAZY
from fastada.interop.dask.chunks import Chunks, as_array, gathered
from fastada.interop.dask.points import NOT_POINTWISE, CalledInChunks, ChunkedPoints


class _NeedsAllEvents(Exception):
    """`logpdf` cannot be given one chunk at a time."""


@LAZY.instead_of(fit_events)
def fit_chunked_events(
    logpdf: Model,
    data: object,
    nan_policy: str | None,
    parameters: Parameters,
    settings: FitSettings,
) -> OptimizeResult:
    """Fit by sums over chunks, unless `logpdf` needs all the events at once."""
    events = as_array(data)
    if events.ndim not in (1, 2) or not events.size:
        raise ValueError(f"data must have shape (m,) or (k, m) with m > 0, not {events.shape}")
    read = partial(read_events, nan_policy=nan_policy)
    points = ChunkedPoints(Chunks([events], axis=-1), read)

    def called() -> Objective:
        points.require_valid(x_name="data")
        if not points.is_pointwise([logpdf], parameters.start):
            raise _NeedsAllEvents
        return CalledInChunks(points, partial(_differenced, logpdf, read, parameters))

    try:
        result = fit_traced_or_called(logpdf, points, called, parameters, settings)
        if result.derivatives == "traced" or points.is_pointwise(
            [logpdf], result.x, is_answer=True
        ):
            return result
    except _NeedsAllEvents:
        pass
    return fit_events(
        logpdf, gathered([events], NOT_POINTWISE)[0], nan_policy, parameters, settings
    )


def _differenced(
    logpdf: Model,
    read: Callable[[Array], Points],
    parameters: Parameters,
    offset: int,
    events: Array,
) -> Objective:
    return differenced(logpdf, read(events), parameters, offset)
