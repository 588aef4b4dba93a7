"""Support a robust fit with one under a wider loss, if its own rests on too few points.

With `f_scale` far below the noise, the model clings to the few points that it passes through.
A wider loss leads past those minima, and has a curvature from which errors can be had.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastada.fitting.covariance import core_points
from fastada.fitting.descent import Descent
from fastada.fitting.objective import Loss, Objective
from fastada.fitting.points import Floats
from fastada.fitting.search import Search
from fastada.solvers.quadratic import variables
from fastada.solvers.state import Work
from fastada.solvers.status import CONVERGED

real: Any = np.float64  # Bound to the working precision when the code is linked.
UnderLoss = Callable[[Loss], Objective]  # One model and its data, under any loss.
Support = tuple[Descent, Floats]  # The fit that gives the errors, and its sums.

_CORE_POINTS = 100  # For each parameter, or a quarter of all the points, is enough.
_WIDEST = 1e150


def needs_widening(w: Work, sums: Any, points: int, scale: float) -> bool:
    """Do these sums rest on too few points? This is a plain function."""
    enough = min(real(points) / real(4), real(_CORE_POINTS * variables(w)))
    return core_points(w, sums) < enough and scale < real(_WIDEST)


def supported(
    search: Search, found: Descent, under: UnderLoss, loss: Loss
) -> tuple[Descent, Support]:
    """Return the best minimum under `loss`, and the support for its errors."""
    wider, sums = search, search.sums_at(found.x)
    own = found, sums
    while needs_widening(found.w, sums, search.objective.count, loss.scale):
        loss = loss._replace(scale=2 * loss.scale)
        wider = search.sequel(under(loss), found.x)
        sums = wider.sums_at(found.x)
    if wider is search or (steady := wider.minimum()).status != CONVERGED:
        return found, own
    return search.improved(found, steady.x), (steady, wider.sums_at(steady.x))
