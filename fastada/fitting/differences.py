"""Finite differences of a model's values, with steps that adapt to each parameter."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastada.fitting.points import Floats

# A step is suspect if it changes the values this many times more, or less, than intended.
_LEEWAY = 1e3


class Differences:
    """Forward differences at first; after `refine`, central ones with ever longer steps.

    A step starts as a fraction of its parameter. That is too short for a parameter near
    zero, and too long for one far from it, such as a timestamp: the response tells.
    """

    def __init__(
        self,
        values: Callable[[Floats], Any],
        bounds: tuple[list[float], list[float]],
        precision: float,
        fraction: float | None = None,
    ) -> None:
        self.values, self.precision = values, precision
        self._lower, self._upper = bounds
        self._central, self._is_given = False, fraction is not None
        self._start(fraction or math.sqrt(precision))

    def refine(self) -> bool:
        fraction = self.precision ** (1 / 3) if not self._central else 100 * self._fraction
        if fraction > 1e-2 or (self._central and self._is_given):
            return False
        self._central = True
        self._start(self._fraction if self._is_given else fraction)
        return True

    def _start(self, fraction: float) -> None:
        self._fraction, self._steps = fraction, [0.0] * len(self._lower)
        rounding = self.precision / fraction
        self.resolution = min(10 * max(rounding, fraction**2 if self._central else 0), 1e-3)

    def derivatives(self, p: Floats, values: Floats, out: Floats) -> None:
        """Write a row of `out` for each parameter, given the values at `p`."""
        intended = self._fraction * math.sqrt(values.dot(values))
        for i, (at, row) in enumerate(zip(p.tolist(), out, strict=True)):
            step = self._steps[i] or self._fraction * (abs(at) or 1.0)
            step = self._difference(p, i, step, values, row)
            response = math.sqrt(row.dot(row))
            if not intended / _LEEWAY <= response <= intended * _LEEWAY and intended:
                step = self._adapt(p, i, step, values, row, intended)
            if self._central and self._lower[i] <= at - step <= self._upper[i]:
                row -= self._change(p, i, at - step, values)
                step += at - (at - step)
            row /= step

    def _difference(self, p: Floats, i: int, step: float, values: Floats, row: Floats) -> float:
        """Write the change over a step that keeps to the bounds, and return that step."""
        at, lower, upper = p.item(i), self._lower[i], self._upper[i]
        step = max(abs(step), 2 * math.ulp(at))
        forwards = at + step <= upper or upper - at >= at - lower
        moved = p.copy()
        to = moved[i] = min(at + step, upper) if forwards else max(at - step, lower)
        np.subtract(self.values(moved), values, out=row)
        return to - at

    def _change(self, p: Floats, i: int, to: float, values: Floats) -> Floats:
        moved = p.copy()
        moved[i] = to
        return self.values(moved) - values

    def _adapt(
        self, p: Floats, i: int, step: float, values: Floats, row: Floats, intended: float
    ) -> float:
        """Lengthen a step lost in rounding, or shorten one over which the model bends."""
        at = p.item(i)
        if math.sqrt(row.dot(row)) < intended:
            longest = 1e-5 * max(abs(at), 1.0)
            for _ in range(150):
                if abs(step) > longest or math.sqrt(row.dot(row)) >= intended / _LEEWAY:
                    break
                before, step = step, self._difference(p, i, 100 * step, values, row)
                if step == before:
                    break
        else:
            while abs(step) > 2 * math.ulp(at) and self._bends(p, i, step, values, row):
                before, step = step, self._difference(p, i, step / 100, values, row)
                if abs(step) >= abs(before):
                    break
        self._steps[i] = abs(step)
        return step

    def _bends(self, p: Floats, i: int, step: float, values: Floats, row: Floats) -> bool:
        half = p.item(i) + step / 2
        error = self._change(p, i, half, values) * (step / (half - p.item(i))) - row
        return not error.dot(error) <= (_LEEWAY * self._fraction) ** 2 * 1e-2 * row.dot(row)
