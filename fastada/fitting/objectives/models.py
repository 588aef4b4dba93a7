"""A user's model as a graph, checked against the model itself."""

from functools import partial
from typing import Any

from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.objective import Loss, Objective, Summand, edge_flags
from fastada.fitting.objectives.remote import RemotePoints
from fastada.fitting.objectives.traced import TracedObjective
from fastada.tracing import Trace, Untraceable
from fastada.tracing.elementwise.check import require_agreement, require_agreement_at
from fastada.tracing.elementwise.derivatives import with_logarithms
from fastada.tracing.elementwise.interpreter import assemble, evaluate
from fastada.tracing.elementwise.jumps import jumping
from fastada.tracing.elementwise.model import MAX_CHECKED_POINTS, record

# On less data than this, a wrong graph costs less to fit than every graph costs to check first.
CHECKED_FIRST = 2**15
_REWRITTEN_FROM = 2**9  # On less, a faster graph does not repay the time to make it.


class TracedModel:
    """A model's graph, with derivatives up to `order`. Raises `Untraceable`."""

    def __init__(
        self, model: Model, points: Points | RemotePoints, parameters: Parameters, order: int = 1
    ) -> None:
        self._model, self._points, self._parameters = model, points, parameters
        self._rows = points.glimpse(MAX_CHECKED_POINTS)
        if not len(self._rows):
            raise Untraceable("xdata is not an array of shape (m,) or (k, m), for m points")
        self._x = self._rows[0] if points.is_vector else self._rows
        graph = record(model, self._x.shape[:-1], len(parameters.start))
        free = tuple(parameters.free.tolist())
        self._edges = edge_flags(jumping(graph, free, self._rows, parameters.start))
        if points.count >= _REWRITTEN_FROM:
            graph = graph._replace(expression=with_logarithms(graph.expression, free))
        self.trace = graph.differentiated(free, order)
        if points.count >= CHECKED_FIRST:
            self.confirm(parameters.start, nearby=True)

    def objective(self, loss: Loss) -> Objective:
        """Return the sum of this loss over the points."""
        summand = Summand(self.trace, self._parameters.start, self._parameters.free, loss)
        points = self._points
        objective = (
            TracedObjective(summand, points)
            if isinstance(points, Points)
            else points.objective(summand)
        )
        objective.edges = self._edges
        return objective

    def confirm(self, parameters: Floats, nearby: bool) -> None:
        """Raise `Untraceable` unless the graph is the model here, and if asked, nearby too."""
        require_faithful(self._model, self.trace, self._rows, self._x, parameters, nearby)


def require_faithful(
    model: Model, trace: Trace, rows: Floats, x: Any, parameters: Floats, nearby: bool
) -> None:
    """Compare a graph on `rows` with its model on `x`, the same in the form that it takes."""
    traced = partial(evaluate, assemble(trace.expression), trace.constants, rows)
    if nearby or 0.0 in parameters.tolist():
        require_agreement(model, traced, x, parameters)
    else:
        require_agreement_at(model, traced, x, [parameters])
