"""A user's model, called on arrays as a function of the free parameters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, is_finite
from fastada.inputs.masks import masked_as_nan
from fastada.numerics.scalars import EPS


class BadStart(ValueError):
    """The cost or its derivatives are not finite at p0."""


class CalledModel:
    """``model(x, *parameters)``, as one real number for each of `size` points that is kept.

    Attributes
    ----------
    first, precision
        The values at the start, and their relative rounding.
    is_single
        Whether the model gave one number there, which serves for all the points.
    """

    def __init__(
        self,
        model: Model,
        x: Any,
        parameters: Parameters,
        size: int,
        keep: NDArray[np.bool_] | None,
    ) -> None:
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

    def __call__(self, free: Floats) -> Floats:
        if free.tolist() == self._start:
            return self.first
        return self._at_trial(self._model(self.x, *self.arguments(free)))

    def with_each_moved(self, free: Floats, targets: Floats, out: Floats) -> None:
        """Fill row k of `out` with the values when only parameter k moves, to its target."""
        model, x, arguments = self._model, self.x, self.arguments(free)
        for k, i in enumerate(self._free):
            kept, arguments[i] = arguments[i], targets[k]
            out[k], arguments[i] = self._at_trial(model(x, *arguments)), kept

    def arguments(self, free: Floats) -> list[np.float64]:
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

    def _at_trial(self, result: Any) -> Floats:
        if type(result) is np.ndarray and 1 != result.size < self._size:
            result = np.full(self._size, np.nan)  # As from an ODE solver that gave up.
        return result if self._is_plain else self._tidied(result)

    def _tidied(self, result: Any) -> Floats:
        values = masked_as_nan(result)
        if values.size not in (1, self._size) or values.squeeze().ndim > 1:
            raise ValueError(
                f"the model returned shape {values.shape} for {self._size} points: "
                "check that the data have matching lengths"
            )
        values = np.broadcast_to(values.reshape(-1), self._size)
        return values if self.keep is None else values[self.keep]
