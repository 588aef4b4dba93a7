"""Conjugate directions from each axis in turn, which is Cholesky's method by experiment.

They need only values, and they measure each variable's scale. Directions that are no parabolas
cannot be made conjugate, and ``x * y`` is level along both axes, yet a saddle. So random
directions among those follow, to look for a way down.
"""

import math

from fastada.numerics.differences import central_response
from fastada.solvers.lbfgs.matrix import Matrix, slot_of
from fastada.solvers.points import fill_row, scatter_row, value_noise
from fastada.solvers.state import (
    BEND,
    DIFFERENCE,
    DIRECTION,
    FREE,
    RATE,
    SIZE,
    START,
    Core,
    Work,
    X,
)
from fastada.solvers.termination.conjugation import Basis, axis_curvature, conjugate
from fastada.solvers.termination.direction import Examination
from fastada.solvers.termination.taylor import PARABOLA, PLATEAU, REDUNDANT
from fastada.solvers.termination.tolerance import value_scale

_FAR = 30.0  # Times its start, or 1.


class Axes:
    #: How many were no parabolas, and whether the last direction was one.
    irregular: int
    parabolic: bool
    #: How many pairs the random directions have left in the matrix.
    spare: int


def begin_axes(own: Axes) -> None:
    own.irregular, own.spare = 0, 0


def aim_along_axis(run: Core, exam: Examination, basis: Basis, matrix: Matrix, w: Work) -> bool:
    """Write the direction from the next free axis. Return False if there is none."""
    for axis in range(exam.axis + 1, w.shape[1]):
        if w[FREE, axis] != 0.0:
            exam.axis = exam.pivot = axis
            fill_row(w, DIRECTION, 0.0)
            w[DIRECTION, axis] = math.sqrt(w[RATE, axis])
            conjugate(run, basis, matrix, w)
            return True
    exam.axis = -1
    return False


def note_axis(
    run: Core, own: Axes, exam: Examination, basis: Basis, matrix: Matrix, w: Work, shape: int
) -> int:
    """Take a variable's size from its curvature. Return its shape, which its past may change."""
    probe, axis = exam.probe, exam.axis
    own.parabolic = shape == PARABOLA
    own.irregular += 0 if own.parabolic else 1
    curvature = axis_curvature(run, basis, matrix, w, axis)
    size = 1.0 / math.sqrt(matrix.gamma * curvature) if curvature > 0.0 else 0.0
    if 1e-100 < size < 1e100:
        w[SIZE, axis], w[RATE, axis] = size, size * size
        if probe.by_values:
            response = central_response(value_noise(run, run.value), value_scale(run))
            w[DIFFERENCE, axis] = math.sqrt(max(response, 1e-4 * probe.height) / curvature)
            w[BEND, axis] = 0.5 * curvature
    if shape > REDUNDANT:
        w[BEND, axis] = 0.0
    # A variable that has gone far to lose its effect is on a plateau, and not redundant.
    far = abs(w[X, axis]) > _FAR * max(abs(w[START, axis]), 1.0) and exam.walls.count < 2
    return PLATEAU if shape == REDUNDANT and curvature == 0.0 and far else shape


def end_axes(own: Axes) -> None:
    # If only the last was no parabola, it is conjugate to all the others already.
    own.parabolic = own.irregular > 1 or own.parabolic


def aim_among_irregular(run: Core, own: Axes, basis: Basis, matrix: Matrix, w: Work) -> bool:
    """Write a random direction, conjugate to the parabolas, unless the last one was no parabola."""
    if own.parabolic and own.spare < own.irregular:
        scatter_row(w, DIRECTION, False, run.nfev)
        conjugate(run, basis, matrix, w)
        return True
    # Their pairs would move variables that have no effect.
    matrix.pairs, matrix.newest = matrix.pairs - own.spare, slot_of(run, matrix, own.spare)
    return False


def note_random(own: Axes, exam: Examination, shape: int) -> None:
    own.parabolic = shape == PARABOLA
    own.spare += 1 if exam.stored else 0
