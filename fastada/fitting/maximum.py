"""Search for the maximum of a likelihood, and judge whether it is one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.hessian import BY_HESSIAN, DISPUTED, SADDLE, NewtonObjective
from fastada.fitting.objectives.losses import LOG_DENSITY
from fastada.fitting.objectives.objective import Loss, Objective
from fastada.fitting.search.descent import Descent, FitSettings
from fastada.fitting.search.host import Search
from fastada.fitting.supports import edges_hold, is_at_jump, with_edges
from fastada.solvers.levenberg.state import X
from fastada.solvers.status import (
    BAD_START,
    CONVERGED,
    FLAT,
    LIMIT,
    NOT_FINITE,
    NOT_SMOOTH,
    STALLED,
)

#: Returns the events' terms summed, in the current tier.
Summed = Callable[[Parameters], Objective]

# Factors by which the cost may bend more, or less, than the variances imply.
_SMALL_MISFIT, _LARGE_MISFIT = 1.2, 3.0
# A rise in the cost that means nothing, a seventieth of a standard error.
_LEVEL = 1e-4
_SMALL_RISE = 0.01
_CONFIRMED = 0.5  # The fall in the cost over one standard error.


class Maximum(NamedTuple):
    status: int
    found: Descent
    search: Search
    parameters: Parameters
    is_at_jump: bool = False

    @property
    def curvature(self) -> str | None:
        if self.status != CONVERGED:
            return None
        return "hessian" if int(self.found.run.note) & BY_HESSIAN else "scores"


class _LikelihoodSearch(Search):
    def _settle(self, wide: Objective, found: Descent, x: Floats) -> Descent | None:
        """Stay at a point that wide steps confirm. Off a curved valley, the scores mislead."""
        if found.distance < _CONFIRMED:
            found.w[X] = x
            return found
        settled = super()._settle(wide, found, x)
        is_sound = settled and (int(settled.run.note) & BY_HESSIAN or settled.distance < _CONFIRMED)
        return settled if is_sound else None


def maximise(
    summed: Summed, parameters: Parameters, settings: FitSettings, may_kink: bool
) -> Maximum:
    """Where the search is stopped by the edge of a density's support, go on with a bound there."""
    first = best = _within_bounds(summed, parameters, settings, may_kink)
    for _ in parameters.free:
        is_stopped = best.status in (STALLED, NOT_FINITE) or (
            best.status == LIMIT and not settings.maxfev
        )
        if not (is_stopped and (bounded := with_edges(best.search, best.found, best.parameters))):
            break
        search, best = best.search, _within_bounds(summed, bounded, settings, may_kink)
        best.search.nfev += search.nfev
        best.search.nit += search.nit
    if best is first or best.status != CONVERGED:
        return first
    return best if edges_hold(best.search, best.found, parameters) else first


def _within_bounds(
    summed: Summed, parameters: Parameters, settings: FitSettings, may_kink: bool
) -> Maximum:
    search = newton_search(summed, parameters, settings)
    found = search.minimum(parameters.start[parameters.free])
    status = status_of(found)
    gave_up = status == BAD_START or search.is_noisy or (status == LIMIT and settings.maxfev)
    if may_kink and not gave_up and (status != CONVERGED or int(found.run.note) & DISPUTED):
        misfit = search.misfit(found) if status == CONVERGED else math.inf
        if misfit >= _SMALL_MISFIT:
            other = newton_search(summed, parameters, settings, scores_only=True)
            if better := _by_scores(other, search, found, misfit):
                other.nfev, other.nit = search.nfev, search.nit
                search, found, status = other, better, CONVERGED
    if status in (CONVERGED, STALLED) and _recedes(search, found, parameters):
        status = FLAT
    status = NOT_SMOOTH if status == STALLED and search.is_noisy else status
    # Differences across a jump would pass for a steep slope, and give a tiny error.
    is_suspect = status == STALLED or (status == CONVERGED and search.objective.may_be_noisy)
    is_suspect = is_suspect and may_kink and not search.is_noisy
    if is_suspect and is_at_jump(search, found._replace(status=status)):
        return Maximum(NOT_SMOOTH, found, search, parameters, is_at_jump=True)
    return Maximum(status, found, search, parameters)


def newton_search(
    summed: Summed, parameters: Parameters, settings: FitSettings, scores_only: bool = False
) -> Search:
    def under(_: Loss) -> Objective:
        return NewtonObjective(summed(parameters), len(parameters.free), scores_only)

    return _LikelihoodSearch(under, Loss(LOG_DENSITY), parameters, settings)


def _by_scores(search: Search, first: Search, found: Descent, misfit: float) -> Descent | None:
    """A Hessian misses the curvature at kinks. Return a fit without it, if the cost agrees more."""
    second = search.minimum(found.x)
    first.nfev, first.nit = first.nfev + search.nfev, first.nit + search.nit
    limit = min(math.sqrt(misfit), _LARGE_MISFIT)
    is_maximum = status_of(second) == CONVERGED and not search.is_noisy
    return second if is_maximum and search.misfit(second) < limit else None


def status_of(found: Descent) -> int:
    """Return the search's status, unless it converged to what is not a maximum.

    A standard error raises the cost by a half. It measures distance only where the cost's rounding
    is less than that, and where the events do not all pull one way.
    """
    is_resolved = found.run.noise < _SMALL_RISE or (
        found.is_clear and found.run.decrement < _SMALL_RISE
    )
    is_maximum = is_resolved and found.run.decrement < 2 and not int(found.run.note) & SADDLE
    return STALLED if found.status == CONVERGED and not is_maximum else found.status


def _recedes(search: Search, found: Descent, parameters: Parameters) -> bool:
    """Whether the maximum is at infinity, as for separable classes, and the errors mean nothing.

    The parameters that are lost in their errors then cost something to undo, and nothing to extend.
    """
    travel, variances = found.x - parameters.start[parameters.free], found.inverse.diagonal()
    # Some may be lost only because they started near their answers; or they started far out.
    lost, is_vague = travel * ~(variances < 10 * travel * travel), ~(variances < found.x * found.x)
    if not (np.count_nonzero(lost) or np.count_nonzero(is_vague)):
        return False
    level = max(found.run.noise, _LEVEL)
    for move in np.unique([lost, lost * is_vague, 0.999 * found.x * is_vague], axis=0):
        onward = found.x + move
        is_open = np.all((parameters.lower <= onward) & (onward <= parameters.upper))
        is_level = move.any() and is_open and search.value_at(onward) <= found.value + level
        if is_level and search.value_at(found.x - move) > found.value + 10 * level:
            return True
    return False
