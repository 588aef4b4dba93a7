"""Forward differences of a vector function, and the noise that their steps must suit.

The function returns NaN where it is undefined, and is never called outside the bounds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.inputs.bounds import Box
from fastada.numerics.noise import scaled_difference
from fastada.tracing.nearby import inside, step_from

Vector = Callable[[FloatArray], FloatArray]
_SPACINGS = 1e-8, 1e-6, 1e-4  # In sizes. The longer ones are for a function that is rounded.
_POSITIONS = np.array([1.0, 1.9, 3.1, 3.8, 5.3, 6.0])  # Not 0: a start is often on a jump.
_ORDER, _PROBE = 3, 0.01
#: Each row takes one of the scaled differences of the values at the positions.
_DIFFERENCES = np.array(
    [
        [scaled_difference(_POSITIONS, unit, k, k + _ORDER + 1) for unit in np.eye(len(_POSITIONS))]
        for k in range(len(_POSITIONS) - _ORDER)
    ]
)
_LEAST_NOISE, _MOST_NOISE = 1e-13, 0.1  # Less is ordinary rounding, and more is a jump.
_COARSEST = 1e-4  # Rows that differ by more than this are independent, whatever the noise.


class Errors(NamedTuple):
    """Relative errors, each against the size of a row's terms."""

    #: Of the worst row, and of each.
    precision: float
    rows: FloatArray | float
    #: The violation that each row is allowed. Most end far below it.
    feasibility: FloatArray | float
    #: Of the constraints' Jacobian.
    resolution: float


def errors_of(
    rounding: float, noise: FloatArray | None = None, are_constraints_differenced: bool = False
) -> Errors:
    feasibility, resolution = min(5e4 * rounding, 1e-6), min(1e3 * rounding, _COARSEST)
    if noise is None:
        return Errors(rounding, rounding, feasibility, resolution)
    rows = np.maximum(noise, rounding)
    if are_constraints_differenced:
        resolution = min(30 * rows[1:].max(initial=0.0) / math.sqrt(rows.max()), _COARSEST)
    return Errors(float(rows.max()), rows, np.maximum(5 * noise, feasibility), float(resolution))


def relative_noise(
    fun: Vector, x: FloatArray, values: FloatArray, sizes: FloatArray, bounds: Box
) -> FloatArray:
    """Return each value's noise, as `numerics.noise` measures it, over its size and its change."""
    step, noise = inside(x, step_from(sizes, _PROBE), bounds) - x, np.zeros(len(values))
    changes = abs(fun(np.clip(x + step, *bounds)) - values)
    is_unseen = changes > 0.0
    for spacing in _SPACINGS:
        line = np.array([fun(x + t * spacing / _PROBE * step) for t in _POSITIONS])
        noise = np.where(
            is_unseen, np.sqrt(np.mean((_DIFFERENCES @ (line - line[0])) ** 2, 0)), noise
        )
        if not (is_unseen := is_unseen & (line == line[0]).all(axis=0)).any():
            break
    noise /= abs(values) + changes / _PROBE
    return np.where((noise > _LEAST_NOISE) & (noise < _MOST_NOISE), noise, 0.0)


def forward_differences(
    fun: Vector,
    x: FloatArray,
    values: FloatArray,
    steps: FloatArray,
    bounds: Box,
    jump: float = math.inf,
) -> FloatArray:
    """Return the Jacobian (Nocedal and Wright, 8.1).

    A step goes backward at a bound, at the edge of the domain, or if that avoids a change of more
    than `jump` in the first value.
    """
    ahead, behind = (x + steps).clip(*bounds), (x - steps).clip(*bounds)
    sides = np.where(abs(ahead - x) >= abs(x - behind) / 2, [ahead, behind], [behind, ahead])
    columns, moved = np.zeros((len(x), len(values))), x.copy()
    for i, (centre, *targets) in enumerate(zip(x.tolist(), *sides.tolist(), strict=True)):
        least = math.nan
        for target in targets:
            if target != centre and not least < jump:
                moved[i] = target
                changes = fun(moved) - values
                size = abs(changes[0]) if math.isfinite(changes.sum()) else math.inf
                if not size >= least:
                    columns[i], least = changes / (target - centre), size
        moved[i] = centre
    return columns.T.copy()
