"""What one point costs, as plain scalar functions.

Each returns the cost, then a weight and a residual such that the point's gradient is
``residual * weight * dmodel`` and its curvature ``(weight * dmodel)**2``.
"""

import math
from math import atan, log

from fastada.backends.linking import marked
from fastada.numerics.scalars import real

LOSSES = ("linear", "poisson", "soft_l1", "huber", "cauchy", "arctan")
LINEAR, POISSON, SOFT_L1, HUBER, CAUCHY, ARCTAN, LOG_DENSITY = range(7)

# The scale of a Poisson loss is the count that `barrier` gives an empty point, and usually zero.
# This one asks instead for `poisson_error_weight`, and no gradient.
FOR_ERRORS = -1.0
_EDGE, _FAINT = 1e-3, 0.1  # In counts.


@marked(inline=True)
def squared(model: float, y: float, weight: float) -> tuple[float, float, float]:
    """Half the squared residual; `weight` is one over sigma."""
    residual = (model - y) * weight
    return real(0.5) * residual * residual, weight, residual


@marked(inline=True)
def poisson(model: float, y: float) -> tuple[float, float, float]:
    """Half the deviance, with Fisher's information as the curvature."""
    zero, ratio = real(0), model / y
    deviance = y * ((ratio - real(1)) - log(ratio))
    cost = deviance if y != zero else model if model >= zero else real(math.nan)
    weight = real(1) / math.sqrt(model)
    weight = zero if model == zero else weight
    return cost, weight, (model - y) * weight


@marked(inline=True)
def barrier(model: float, y: float, least: float) -> tuple[float, float, float]:
    """The same with at least a small count. Below it, the curvature is the logarithm's own."""
    if model == real(0):
        return poisson(model, y)
    cost, weight, residual = poisson(model, max(y, least))
    stiffening = math.sqrt(max(least / model, real(1)))
    return cost, weight * stiffening, residual / stiffening


@marked(inline=True)
def is_at_edge(model: float, y: float) -> bool:
    """Has the mean of an empty point all but reached zero? Exactly zero, it has no weight."""
    return (y == real(0)) & (model > real(0)) & (model < real(_EDGE))


@marked(inline=True)
def poisson_error_weight(model: float, y: float) -> float:
    """Weigh a faint point by its observed information, y/model**2.

    Fisher's 1/model keeps steps from the edge, but there it claims what no count has shown.
    """
    observed = math.sqrt(y) / model if y > real(0) else real(0)
    return observed if model < real(_FAINT) else real(1) / math.sqrt(model)


@marked(inline=True)
def log_density(model: float) -> tuple[float, float, float]:
    """The negative log-likelihood, with the square of the score as the curvature."""
    return -model, real(1), real(-1)


@marked(inline=True)
def robust(loss: int, scale: float, residual: float) -> tuple[float, float, float, float]:
    """Soften a weighted residual beyond `scale`. The last result is the cost's own curvature."""
    ratio = residual / scale
    rho, slope, bend = _rho(loss, ratio * ratio)
    # The true curvature is zero or negative for outliers, and would give wild steps.
    root = math.sqrt(max(bend, real(0.5) * slope))
    softened = residual * slope / root if root > real(0) else real(0)
    return real(0.5) * scale * scale * rho, root, softened, bend


@marked(inline=True)
def _rho(loss: int, z: float) -> tuple[float, float, float]:
    """Return SciPy's rho(z), its slope, and the slope plus 2 z rho''(z)."""
    one, two = real(1), real(2)
    if loss == SOFT_L1:
        root = math.sqrt(one + z)
        return two * z / (root + one), one / root, one / (root * (one + z))
    if loss == HUBER:
        root = math.sqrt(max(z, one))
        return z if z <= one else two * root - one, one / root, one if z <= one else real(0)
    if loss == CAUCHY:
        total = one + z
        slope = one / total
        return log(total) + (z - (total - one)) * slope, slope, (one - z) * slope * slope
    slope = one / (one + z * z)
    return atan(z), slope, (real(4) * slope - real(3)) * slope
