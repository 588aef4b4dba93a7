"""A user's model as a function of the free parameters: traced if possible, else called."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastada.fitting.objective import Loss, Summand
from fastada.fitting.parameters import Parameters
from fastada.fitting.points import Floats, Points
from fastada.tracing import Untraceable, trace
from fastada.tracing.check import require_agreement_at
from fastada.tracing.model import MAX_CHECKED_POINTS

Model = Callable[..., Any]


class TracedModel:
    """A model's graph, with derivatives up to `order`. Raises `Untraceable`."""

    def __init__(
        self, model: Model, points: Points, is_vector: bool, parameters: Parameters, order: int = 1
    ) -> None:
        if not len(points.x):
            raise Untraceable("xdata is not an array of shape (m,) or (k, m), for m points")
        glimpse = points.glimpse(MAX_CHECKED_POINTS)
        self._model, self._parameters = model, parameters
        self._glimpse = glimpse[0] if is_vector else glimpse
        plain = trace(model, self._glimpse, parameters.start)
        self.values = plain
        self.derivatives = plain.differentiated(parameters.free.tolist(), order)

    def summand(self, loss: Loss) -> Summand:
        return Summand(self.derivatives, self._parameters.start, self._parameters.free, loss)

    def confirm(self, solution: Floats) -> None:
        """Raise `Untraceable` unless the graph still is the model at these parameters."""
        traced = self.values.evaluator(self._glimpse)
        require_agreement_at(self._model, traced, self._glimpse, [solution])


class CalledModel:
    """``model(x, *all the parameters)``, as one real number for each point that is kept."""

    def __init__(self, model: Model, x: Any, parameters: Parameters, size: int, keep: Any) -> None:
        self._model, self._x, self._size, self._keep = model, x, size, keep
        is_all_free = len(parameters.free) == len(parameters.start)
        self._complete = None if is_all_free else parameters.with_free

    def __call__(self, free: Floats) -> Any:
        values = self._model(self._x, *(self._complete(free) if self._complete else free))
        if type(values) is not np.ndarray or values.shape != (self._size,):
            values = self._spread(values)
        return values if self._keep is None else values[self._keep]

    def _spread(self, result: Any) -> Any:
        values = np.ma.filled(result, np.nan) if np.ma.is_masked(result) else np.asarray(result)
        if values.size not in (1, self._size) or values.squeeze().ndim > 1:
            raise ValueError(
                f"the model returned shape {values.shape} for {self._size} points: "
                "check that the data have matching lengths"
            )
        return np.broadcast_to(values.reshape(-1), self._size)


def checked_precision(values: Any, name: str) -> float:
    """Return the relative rounding of a model's values at the start, which must be finite."""
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must return real numbers, not {values.dtype}")
    if not (finite := np.isfinite(values)).all():
        point = finite.argmin()
        raise ValueError(f"{name} is not finite at p0: it gives {values[point]} at point {point}")
    coarse = values.dtype.kind == "f" and values.dtype.itemsize < 8
    return float(np.finfo(values.dtype if coarse else np.float64).eps)
