"""Bounds: hold the variables that the gradient presses on one, and step in the others."""

from fastada.backends.vectors import lanes, summing_op
from fastada.solvers.lbfgs.matrix import Matrix, slot_of, step_row, usable
from fastada.solvers.state import DIRECTION, FREE, LOWER, UPPER, Core, G, Work, X


def update_active_set(run: Core, matrix: Matrix, w: Work, point: int) -> int:
    """Keep the pairs within the variables that are free at `point`; return how many those are.

    The gradient is in the row after `point`.
    """
    free, newly_held = _find_free(w, point)
    if newly_held > 0.0:
        for age in range(matrix.pairs):
            slot = slot_of(run, matrix, age)
            matrix.curvature[slot] = usable(_restrict_pair(w, step_row(slot)))
    return int(free)


@summing_op
def _find_free(w: Work, point: int) -> tuple[float, float]:
    free = newly_held = 0.0
    for i in lanes(w):
        x, g = w[point, i], w[point + 1, i]
        at_lower, at_upper = x <= w[LOWER, i], x >= w[UPPER, i]
        held = (at_lower & (at_upper | (g > 0.0))) | (at_upper & (g < 0.0))
        newly_held += w[FREE, i] if held else 0.0
        w[FREE, i] = 0.0 if held else 1.0
        free += w[FREE, i]
    return free, newly_held


@summing_op
def _restrict_pair(w: Work, row: int) -> float:
    curvature = 0.0
    for i in lanes(w):
        w[row, i] *= w[FREE, i]
        w[row + 1, i] *= w[FREE, i]
        curvature += w[row, i] * w[row + 1, i]
    return curvature


@summing_op
def drop_outward(w: Work) -> float:
    """Take out of the direction what would leave the bounds at once. Return its slope."""
    slope = 0.0
    for i in lanes(w):
        d = w[DIRECTION, i]
        blocked = w[X, i] <= w[LOWER, i] if d < 0.0 else w[X, i] >= w[UPPER, i]
        w[DIRECTION, i] = 0.0 if blocked else d
        slope += 0.0 if blocked else d * w[G, i]
    return slope
