"""Forward differences of a vector function, with steps that suit its noise.

The function returns NaN where it is undefined, and is never called outside the bounds.
"""

import math
from collections.abc import Callable

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.inputs.bounds import Box
from fastada.numerics.noise import scaled_difference
from fastada.tracing.nearby import inside, step_from

Vector = Callable[[FloatArray], FloatArray]
_SPACINGS = 1e-8, 1e-6, 1e-4  # In sizes. The longer ones are for a function that is rounded.
_POSITIONS = np.array([0.0, 0.9, 2.1, 2.8, 4.3, 5.0])
_ORDER, _PROBE = 3, 0.01
#: Each row takes one of the scaled differences of the values at the positions.
_DIFFERENCES = np.array(
    [
        [scaled_difference(_POSITIONS, unit, k, k + _ORDER + 1) for unit in np.eye(len(_POSITIONS))]
        for k in range(len(_POSITIONS) - _ORDER)
    ]
)
_LEAST_NOISE, _MOST_NOISE = 1e-13, 0.1  # Less is ordinary rounding, and more is a jump.


def relative_noise(
    fun: Vector, x: FloatArray, values: FloatArray, sizes: FloatArray, bounds: Box
) -> FloatArray:
    """Return each value's noise, as `numerics.noise` measures it, over its size and its change."""
    step, noise = inside(x, step_from(sizes, _PROBE), bounds) - x, np.zeros(len(values))
    changes = abs(fun(np.clip(x + step, *bounds)) - values)
    is_unseen = changes > 0.0
    for spacing in _SPACINGS:
        line = np.array([fun(x + t * spacing / _PROBE * step) - values for t in _POSITIONS[1:]])
        noise = np.where(is_unseen, np.sqrt(np.mean((_DIFFERENCES[:, 1:] @ line) ** 2, 0)), noise)
        if not (is_unseen := is_unseen & (line == 0.0).all(axis=0)).any():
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
