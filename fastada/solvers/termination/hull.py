"""The quadratic programme of a bundle method, by Wolfe's algorithm for the nearest point.

Given gradients g and their errors e, find weights that are positive and sum to one, and that
minimize ``t * |sum(weight * g)|**2 / 2 + sum(weight * e)``. With no errors, that is the point of
the gradients' convex hull that is nearest to zero. Only gradients with weight are kept. They
are in the rows of the pairs, followed by an orthogonal basis of their differences.
"""

import math
from typing import Annotated

from fastada.backends.linking import marked
from fastada.solvers.points import combine, copy_row, dot, fill_row
from fastada.solvers.records import Floats
from fastada.solvers.state import FIRST_PAIR, MAX_PAIRS, RESIDUAL, Core, Work

AGGREGATE = RESIDUAL  # The weighted sum of the gradients.


class Hull:
    count: int
    weight: Annotated[Floats, MAX_PAIRS]
    error: Annotated[Floats, MAX_PAIRS]
    #: The best weights of any sign, and the squared lengths of the basis.
    target: Annotated[Floats, MAX_PAIRS]
    square: Annotated[Floats, MAX_PAIRS]


@marked(inline=True)
def gradient_row(k: int) -> int:
    return FIRST_PAIR + k


def add_gradient(run: Core, hull: Hull, w: Work, row: int, error: float) -> None:
    """Add a gradient with no weight. If there is no room, the two oldest become their mean."""
    if hull.count == run.memory:
        total = hull.weight[0] + hull.weight[1]
        share = hull.weight[0] / total
        combine(w, gradient_row(1), 1.0 - share, share, gradient_row(0))
        hull.weight[1], hull.error[1] = total, (1.0 - share) * hull.error[1] + share * hull.error[0]
        _drop(hull, w, 0)
    copy_row(w, row, gradient_row(hull.count))
    hull.weight[hull.count], hull.error[hull.count] = 0.0 if hull.count else 1.0, error
    hull.count += 1


def solve_hull(run: Core, hull: Hull, w: Work, t: float, blur: float) -> float:
    """Find the weights and write AGGREGATE. Return the weighted error.

    A difference between gradients is taken for zero if it is under `blur` of their length.
    """
    while True:
        _solve_affine(run, hull, w, t, blur)
        # Go towards the target until a weight vanishes.
        share, leaving = 1.0, -1
        for k in range(hull.count):
            if hull.target[k] <= 0.0:
                reach = (
                    hull.weight[k] / (hull.weight[k] - hull.target[k]) if hull.weight[k] else 0.0
                )
                if reach <= share:
                    share, leaving = reach, k
        error = 0.0
        for k in range(hull.count):
            hull.weight[k] += share * (hull.target[k] - hull.weight[k])
            error += hull.weight[k] * hull.error[k]
        if leaving < 0:
            return error
        _drop(hull, w, leaving)


def is_thin(hull: Hull, width: float) -> bool:
    """Whether the gradients that have weight lie within `width` of a lower dimension."""
    thin = False
    for k in range(1, hull.count):
        thin |= hull.square[k] < width * width
    return thin


def _solve_affine(run: Core, hull: Hull, w: Work, t: float, blur: float) -> None:
    """Solve without the limits on the weights' signs, by a QR factorisation of the differences."""
    first, basis, target = gradient_row(0), gradient_row(run.memory), hull.target
    copy_row(w, first, AGGREGATE)
    for k in range(1, hull.count):
        copy_row(w, gradient_row(k), basis + k)
        combine(w, basis + k, 1.0, -1.0, first)
        target[k] = (hull.error[k] - hull.error[0]) / t
        target[k] -= _orthogonalise(hull, w, basis, k, basis + k)
        hull.square[k] = dot(w, basis + k, basis + k)
        least = blur * blur * max(dot(w, gradient_row(k), gradient_row(k)), dot(w, first, first))
        if not hull.square[k] > least:
            fill_row(w, basis + k, 0.0)
            hull.square[k] = max(1e-20 * least, 1e-200)
    _orthogonalise(hull, w, basis, hull.count, AGGREGATE)
    for k in range(1, hull.count):
        combine(w, AGGREGATE, 1.0, -target[k] / hull.square[k], basis + k)
    target[0] = 1.0
    for k in range(hull.count - 1, 0, -1):
        on_first = dot(w, basis + k, first)
        total = on_first + target[k]
        for j in range(k + 1, hull.count):
            total += target[j] * (dot(w, basis + k, gradient_row(j)) - on_first)
        target[k] = -total / hull.square[k] if math.isfinite(total) else 0.0
        target[0] -= target[k]


def _orthogonalise(hull: Hull, w: Work, basis: int, count: int, row: int) -> float:
    """Project a row off the basis, twice over. Return the same combination of the targets."""
    total = 0.0
    for _ in range(2):
        for j in range(1, count):
            overlap = dot(w, row, basis + j) / hull.square[j]
            combine(w, row, 1.0, -overlap, basis + j)
            total += overlap * hull.target[j]
    return total


def _drop(hull: Hull, w: Work, leaving: int) -> None:
    hull.count -= 1
    for k in range(leaving, hull.count):
        copy_row(w, gradient_row(k + 1), gradient_row(k))
        hull.weight[k], hull.error[k] = hull.weight[k + 1], hull.error[k + 1]
