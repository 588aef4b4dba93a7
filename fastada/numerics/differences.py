"""The step of a finite difference, chosen by the function's response to it.

Let a function vary by `scale` over a length L, with errors of `noise`. Truncation and noise
balance at a central step of ``L * (noise / scale)**(1/3)``, and at a forward step of
``L * (noise / scale)**(1/2)`` (Nocedal and Wright, section 8.1). L is not known, but the second
difference over a step h is about ``scale * (h / L)**2``. So a step is right when its second
difference has the right size, and that holds in any units.
"""

import math

_CLEARANCE = 8.0  # The least response, in units of the noise.
_MAX_GROWTH, _MAX_SHRINKAGE = 100.0, 1e-3


def central_response(noise: float, scale: float) -> float:
    """Return the second difference over the best central step."""
    return max(noise ** (2 / 3) * scale ** (1 / 3), _CLEARANCE * noise)


def forward_share(precision: float) -> float:
    """Return the best forward step over the best central one, given ``noise / scale``."""
    return precision ** (1 / 6)


def step_factor(first: float, second: float, least: float, most: float) -> float:
    """Return a factor for a central step, or 1 if the step will do.

    `first` and `second` are the sizes of its first and second differences. One of them must
    exceed `least`, to stand clear of the noise. The second must not exceed `most`, to be local.
    """
    response = max(first, second)
    if response <= least:
        return min(math.sqrt(8.0 * least / response), _MAX_GROWTH) if response else _MAX_GROWTH
    if second > most > 0.0:
        return max(math.sqrt(0.05 * most / second), _MAX_SHRINKAGE)
    return 1.0


def parabola(near: float, near_change: float, far: float, far_change: float) -> tuple[float, float]:
    """Return the slope at zero, and half the curvature, from the changes at two offsets."""
    bend = (far_change / far - near_change / near) / (far - near)
    return near_change / near - bend * near, bend
