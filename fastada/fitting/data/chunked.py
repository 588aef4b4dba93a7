"""Sums over points that are in memory or in chunks."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np

from fastada.fitting.data.points import Floats, Points


@runtime_checkable
class Chunked(Protocol):
    def map_points(self, function: Callable[[Points], Floats]) -> list[Floats]:
        """Return the function of each chunk's clean points."""


def add_up(points: Points | Chunked, function: Callable[[Points], Floats]) -> list[float]:
    """Return the sums that `function` makes of clean points, over all that count."""
    if isinstance(points, Points):
        return function(points.cleaned()).tolist()
    return np.sum(points.map_points(function), axis=0).tolist()
