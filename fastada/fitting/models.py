"""A user's model as a function of the free parameters: traced if possible, else called."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastada.fitting.objective import Loss, Objective, Summand
from fastada.fitting.parameters import Parameters
from fastada.fitting.points import Floats, Points, is_finite
from fastada.fitting.remote import RemotePoints
from fastada.fitting.search.attempt import edge_flags
from fastada.fitting.traced import TracedObjective
from fastada.numerics.scalars import EPS
from fastada.optimize.masks import masked_as_nan
from fastada.tracing import Trace, Untraceable
from fastada.tracing.check import require_agreement, require_agreement_at
from fastada.tracing.derivatives import with_logarithms
from fastada.tracing.interpreter import assemble, evaluate
from fastada.tracing.jumps import jumping
from fastada.tracing.model import MAX_CHECKED_POINTS, record

Model = Callable[..., Any]


# On less data than this, a wrong graph costs less to fit than every graph costs to check first.
CHECKED_FIRST = 2**15
_REWRITTEN_FROM = 2**9  # On less, a faster graph does not repay the time to make it.


class BadStart(ValueError):
    """The cost or its derivatives are not finite at p0."""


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
        if points.count >= _REWRITTEN_FROM:
            graph = graph._replace(expression=with_logarithms(graph.expression, free))
        self.trace = graph.differentiated(free, order)
        self._edges = edge_flags(jumping(graph, free, self._rows, parameters.start))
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


class CalledModel:
    """``model(x, *parameters)``, as one real number for each of `size` points that is kept.

    Attributes
    ----------
    first, precision
        The values at the start, and their relative rounding.
    is_single
        Whether the model gave one number there, which serves for all the points.
    """

    def __init__(self, model: Model, x: Any, parameters: Parameters, size: int, keep: Any) -> None:
        self.parameters, self._model, self.x = parameters, model, x
        self._size, self.keep, self._free = size, keep, parameters.free.tolist()
        start = parameters.start
        self._arguments = [start[i] for i in range(len(start))]  # Iterating is slower.
        self._start = [start.item(i) for i in self._free]
        result = model(x, *self._arguments)
        self._is_plain = type(result) is np.ndarray and result.shape == (size,) and keep is None
        self.is_single = not self._is_plain and np.size(result) == 1
        self.first = np.array(result if self._is_plain else self._tidied(result))
        dtype = self.first.dtype
        if dtype.kind not in "biuf":
            raise TypeError(f"the model must return real numbers, not {dtype}")
        self.precision = float(np.finfo(dtype).eps) if dtype.char in "ef" else EPS

    def __call__(self, free: Floats) -> Any:
        if free.tolist() == self._start:
            return self.first
        result = self._model(self.x, *self.arguments(free))
        return result if self._is_plain else self._tidied(result)

    def with_each_moved(self, free: Floats, targets: Floats, out: Floats) -> None:
        """Fill row k of `out` with the values when only parameter k moves, to its target."""
        model, x, arguments = self._model, self.x, self.arguments(free)
        for k, i in enumerate(self._free):
            kept, arguments[i] = arguments[i], targets[k]
            result = model(x, *arguments)
            out[k], arguments[i] = result if self._is_plain else self._tidied(result), kept

    def arguments(self, free: Floats) -> list[Any]:
        """Return all the parameters as NumPy's scalars, which overflow quietly, as in SciPy."""
        arguments = self._arguments.copy()
        for k, i in enumerate(self._free):
            arguments[i] = free[k]
        return arguments

    def require_finite_start(self, offset: int = 0) -> None:
        if not is_finite(self.first):
            bad = np.isfinite(self.first).argmin()
            point, value = offset + bad, self.first[bad]
            raise BadStart(f"the model is not finite at p0: it gives {value} at point {point}")

    def _tidied(self, result: Any) -> Any:
        values = masked_as_nan(result)
        if values.size not in (1, self._size) or values.squeeze().ndim > 1:
            raise ValueError(
                f"the model returned shape {values.shape} for {self._size} points: "
                "check that the data have matching lengths"
            )
        values = np.broadcast_to(values.reshape(-1), self._size)
        return values if self.keep is None else values[self.keep]
