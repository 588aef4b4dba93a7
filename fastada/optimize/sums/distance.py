"""How far a point is from the minimum of a mean, in standard errors.

With Hessian H, and a gradient g whose sampling covariance is S, the minimum is inv(H) g away
and has covariance inv(H) S inv(H). In that metric its squared distance is g' inv(S) g, which
is Rao's score statistic. H has cancelled, and so have the units of x and of the objective.
No single variable, nor any combination, is off by more standard errors than this distance.
"""

import math
from typing import NamedTuple

import numpy as np

from fastada.inputs.arrays import FloatArray

MAX_VARIABLES = 1000  # The distance takes memory as their square, and time as their cube.
_SINGULAR = 1e-7


class Point(NamedTuple):
    x: FloatArray
    value: float
    gradient: FloatArray


def contrasts_needed(variables: int, blocks: int) -> int:
    """Return how many contrasts to take. Each one beyond `blocks` costs two calls of `fun`.

    The most give a distance to about a tenth. Fewer err upward, which may cost another step.
    """
    return min(max(blocks, variables + max(variables // 4, 12)), 2 * variables + 64)


def distance(gradient: FloatArray, contrasts: FloatArray, strict: bool) -> float:
    """Return the distance, given contrasts of the gradient whose outer products sum to S.

    Along a direction where all rows agree there is no standard error to go by. That may be a
    plateau or a saddle, so if `strict` the distance is infinite; otherwise it is left out.
    """
    peaks = np.abs(contrasts).max(axis=0)
    varies = peaks > 0.0
    if not (np.isfinite(peaks).all() and (varies.all() if strict else varies.any())):
        return math.inf
    _, spreads, axes = np.linalg.svd(contrasts[:, varies] / peaks[varies], full_matrices=False)
    seen = spreads > _SINGULAR * spreads[0]
    if strict and not seen.all():
        return math.inf
    return float(np.linalg.norm(axes[seen] @ (gradient[varies] / peaks[varies]) / spreads[seen]))


def is_parabolic(start: Point, end: Point, precision: float) -> bool:
    """Whether a step curved upward, and changed the value as its two gradients say."""
    step = end.x - start.x
    before, after = start.gradient @ step, end.gradient @ step
    error = abs(end.value - start.value - 0.5 * (before + after))
    return bool(before < after and error <= 0.01 * (after - before) + precision * abs(end.value))
