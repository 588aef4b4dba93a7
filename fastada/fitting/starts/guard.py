"""Keep a search from parameters at which a model takes too long to return.

An ODE grows stiff as a rate does, until one call takes hours. So draws are called from the start
outwards, and nothing is called beyond the first that is slow.
"""

import math
from time import thread_time

import numpy as np

from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats

# A call is slow if it takes so long, and so many times as long as the quickest.
_SLOW_SECONDS, _SLOWER = 0.1, 30


def distances(p: Floats, start: Floats) -> Floats:
    """Return by how many powers of ten each parameter is larger than its start, or smaller."""
    powers = np.log10(abs(p / np.where(start, start, 1.0)))
    return np.where(np.isfinite(powers), powers, 0.0)


class Guarded:
    """The model, which raises OverflowError where a parameter is as far out as in a slow call."""

    def __init__(self, model: Model, start: Floats) -> None:
        self._model, self._start, self._quickest = model, start, math.inf
        self._limits: list[tuple[int, float]] = []

    def __call__(self, x: object, *parameters: float) -> object:
        for i, limit in self._limits:
            if distances(np.array(parameters), self._start)[i] / limit > 0.999:
                raise OverflowError("the model is too slow here")
        began = thread_time()
        values = self._model(x, *parameters)
        self._quickest = min(self._quickest, seconds := thread_time() - began)
        if seconds > max(_SLOW_SECONDS, _SLOWER * self._quickest):
            powers = distances(np.array(parameters), self._start)
            if abs(powers[i := int(abs(powers).argmax())]) > 0.5:
                self._limits.append((i, powers[i]))
        return values
