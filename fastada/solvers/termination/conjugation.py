"""Keep probes conjugate: Gram-Schmidt in the inner product of the Hessian H.

The newest `count` pairs of the matrix are the earlier probes s, with y = H s. A new step d has
the overlap ``s'H d`` with each. With gradients that is ``s'(g(x + d) - g(x))``. By values it is
``f(x + d + s) - f(x + d) - f(x + s) + f(x)``, at one evaluation each. So the slopes and
curvatures are always measured in whitened variables, where nothing cancels.
"""

from typing import Annotated

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.lbfgs.matrix import Matrix, new_pair, slot_of, step_row
from fastada.solvers.points import clip, combine, dot, fill_row
from fastada.solvers.records import Floats
from fastada.solvers.state import (
    DIRECTION,
    LOWER,
    MAX_PAIRS,
    TRIAL,
    TRIAL_G,
    UPPER,
    Core,
    G,
    Work,
    X,
)
from fastada.solvers.termination.probe import Probe


class Basis:
    """The probes so far."""

    count: int
    #: How many overlaps the new probe has, each in the matrix's `alpha`.
    measured: int
    #: The curvature of the probe in each slot, or infinity if it was no parabola: its y is then
    #: no product with H, and it is left out.
    curvature: Annotated[Floats, MAX_PAIRS]
    #: By values, its slope.
    slope: Annotated[Floats, MAX_PAIRS]


def conjugate(run: Core, basis: Basis, matrix: Matrix, w: Work) -> None:
    """Take out of the direction the overlaps that the pairs predict."""
    for age in range(basis.count - 1, -1, -1):
        slot = slot_of(run, matrix, age)
        overlap = dot(w, DIRECTION, step_row(slot) + 1)
        combine(w, DIRECTION, 1.0, -overlap / basis.curvature[slot], step_row(slot))


def axis_curvature(run: Core, basis: Basis, matrix: Matrix, w: Work, axis: int) -> float:
    """Return H[axis, axis], as far as the probes so far account for it."""
    total = 0.0
    for age in range(basis.count):
        slot = slot_of(run, matrix, age)
        total += w[step_row(slot) + 1, axis] ** 2 / matrix.curvature[slot]
    return total


def overlaps_from_gradient(run: Core, basis: Basis, matrix: Matrix, w: Work) -> None:
    for age in range(basis.count):
        slot = slot_of(run, matrix, age)
        matrix.alpha[slot] = _overlap(w, step_row(slot))


@summing_op
def _overlap(w: Work, step: int) -> float:
    total = 0.0
    for i in lanes(w):
        total += w[step, i] * (w[TRIAL_G, i] - w[G, i])
    return total


def place_overlap(run: Core, basis: Basis, matrix: Matrix, probe: Probe, w: Work) -> bool:
    """Put the trial where its value gives the next overlap. Return whether it is within bounds.

    Once all have been measured, they can be measured again on the probe's other side.
    """
    length = probe.length if basis.measured < basis.count else -probe.length
    return (
        _place_sum(w, length, step_row(slot_of(run, matrix, basis.measured % basis.count))) == 0.0
    )


@summing_op
def _place_sum(w: Work, length: float, step: int) -> float:
    clipped = 0.0
    for i in lanes(w):
        wanted = w[X, i] + length * w[DIRECTION, i] + w[step, i]
        w[TRIAL, i] = clip(wanted, w[LOWER, i], w[UPPER, i])
        clipped += 1.0 if w[TRIAL, i] != wanted else 0.0
    return clipped


def take_overlap(run: Core, basis: Basis, matrix: Matrix, probe: Probe, value: float) -> None:
    slot = slot_of(run, matrix, basis.measured % basis.count)
    change = value - run.value - (basis.slope[slot] + 0.5 * matrix.curvature[slot])
    if basis.measured < basis.count:
        matrix.alpha[slot] = change - probe.ahead.change
    else:  # A central difference, in which the bend of a valley cancels.
        matrix.alpha[slot] = 0.5 * (matrix.alpha[slot] - (change - probe.behind.change))
    basis.measured += 1


def explained_curvature(run: Core, basis: Basis, matrix: Matrix) -> float:
    """Return the part of the new probe's curvature that is due to its overlaps."""
    total = 0.0
    for age in range(basis.count):
        slot = slot_of(run, matrix, age)
        total += matrix.alpha[slot] ** 2 / basis.curvature[slot]
    return total


def remove_overlaps(
    run: Core, basis: Basis, matrix: Matrix, probe: Probe, w: Work, axis: int
) -> None:
    """Take the measured overlaps out of the probe.

    By values, a probe that set out along `axis` also shows that element of each earlier y.
    """
    for age in range(basis.count):
        slot = slot_of(run, matrix, age)
        row, overlap = step_row(slot), matrix.alpha[slot]
        weight = overlap / basis.curvature[slot]
        if probe.by_values and axis >= 0 and weight != 0.0:
            w[row + 1, axis] += overlap / (probe.length * w[DIRECTION, axis])
        combine(w, DIRECTION, 1.0, -weight / probe.length, row)
        probe.slope -= weight * basis.slope[slot]
        probe.curvature -= weight * overlap


def store_by_values(
    run: Core, basis: Basis, matrix: Matrix, probe: Probe, w: Work, axis: int
) -> None:
    """Store a probe as a pair.

    The step is conjugate to those along earlier axes, so its y is zero there.
    """
    row = new_pair(run, matrix)
    _write_step(w, row, probe.length)
    fill_row(w, row + 1, 0.0)
    w[row + 1, axis] = probe.curvature / w[row, axis]
    matrix.curvature[matrix.newest], basis.slope[matrix.newest] = probe.curvature, probe.slope


@vector_op
def _write_step(w: Work, row: int, length: float) -> None:
    for i in lanes(w):
        w[row, i] = length * w[DIRECTION, i]
