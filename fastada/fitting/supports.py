"""A maximum on the edge of a density's support, as for the start of a shifted exponential.

The likelihood rises until the edge meets an event, and is zero beyond. Where one parameter places
the edge, that is a bound on it, which bisection finds. A step within the support has no such
remedy, and is only recognised.
"""

import math

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.search.descent import Descent
from fastada.fitting.search.host import Search
from fastada.solvers.levenberg.state import DIAGONAL, LOWER, UPPER, G
from fastada.solvers.status import CONVERGED

_HALVINGS, _JUMP_HALVINGS = 64, 30
_REACH, _STALLED_REACH = 4.0, 1e-3  # In errors. A descent that stalls has crept up to its jump.
_LEAST_JUMP = 0.01
_SLIVER = 1e-9  # Of a parameter's own error.
_LEAST_POLE = 0.01  # A rise in the cost over a sliver, which no finite slope gives.


def with_edges(search: Search, found: Descent, parameters: Parameters) -> Parameters | None:
    """Return the parameters from where a descent ended, with a bound at each edge just ahead."""
    x, bounds, errors = found.x.copy(), found.w[[LOWER, UPPER]], _own_errors(found)
    for i in np.flatnonzero(np.isfinite(errors) & (found.w[G] != 0)).tolist():
        inside, is_upward = x[i], bool(found.w[G, i] < 0)
        outside = np.clip(inside + (errors[i] if is_upward else -errors[i]), *bounds[:, i])
        if _cost(search, x, i, outside) < math.inf:
            continue
        for _ in range(_HALVINGS):
            if (middle := inside / 2 + outside / 2) in (inside, outside):
                break
            is_inside = _cost(search, x, i, middle) < math.inf
            inside, outside = (middle, outside) if is_inside else (inside, middle)
        x[i] = bounds[int(is_upward), i] = inside
    if np.array_equal(bounds, found.w[[LOWER, UPPER]]):
        return None
    return parameters._replace(start=parameters.with_free(x), lower=bounds[0], upper=bounds[1])


def edges_hold(search: Search, found: Descent, given: Parameters) -> bool:
    """Is each edge at the answer free of the other parameters, and no pole of the density?"""
    x, lower, upper, errors = found.x, found.w[LOWER], found.w[UPPER], _own_errors(found)
    outwards = 1 * ((x == upper) & (upper < given.upper)) - ((x == lower) & (lower > given.lower))
    moves = np.diag(0.01 * np.where(np.isfinite(errors), errors, abs(x) + errors.min()))
    for i in np.flatnonzero(outwards).tolist():
        sliver = outwards[i] * max(_SLIVER * errors[i], 4 * np.spacing(abs(x[i])))
        if not abs(_cost(search, x, i, x[i] - sliver) - search.value_at(x)) < _LEAST_POLE:
            return False
        for moved in np.clip(x + np.r_[moves, -moves], lower, upper):
            if (
                not _cost(search, moved, i, x[i])
                < _cost(search, moved, i, x[i] + sliver)
                == math.inf
            ):
                return False
    return True


def is_at_jump(search: Search, found: Descent) -> bool:
    """Has a descent ended beside a jump in the cost, as where a step in the density meets an event?

    A minimum whose cost bears out its errors on both sides has not.
    """
    x, least = found.x, max(_LEAST_JUMP, found.run.noise)
    reaches = (_REACH if found.status == CONVERGED else _STALLED_REACH) * _own_errors(found)
    for i, reach in enumerate(reaches.tolist()):
        ends = np.clip([x[i] - reach, x[i] + reach], *found.w[[LOWER, UPPER], i]).tolist()
        costs = [_cost(search, x, i, end) for end in ends] if reach < math.inf else []
        if not costs or (found.status == CONVERGED and min(costs) > found.value + 1):
            continue
        for end, cost in zip(ends, costs, strict=True):
            places, values = [x[i], end], [found.value, cost]
            for _ in range(_JUMP_HALVINGS):  # Halving an interval does not divide a jump.
                if not least < abs(values[1] - values[0]) < math.inf:
                    break
                value = _cost(search, x, i, middle := places[0] / 2 + places[1] / 2)
                side = int(abs(value - values[1]) < abs(value - values[0]))
                places[side], values[side] = middle, value
            else:
                return True
    return False


def _own_errors(found: Descent) -> Floats:
    """Return the error that each parameter would have if the others were fixed."""
    return 1 / np.sqrt(found.w[DIAGONAL])


def _cost(search: Search, x: Floats, i: int, value: float) -> float:
    moved = x.copy()
    moved[i] = value
    return search.value_at(moved)
