"""Measure the curvature around X, to learn whether it is a minimum.

A quasi-Newton matrix can be wrong by any factor along a direction that its steps have not
explored, so its word is not enough. The survey probes mutually conjugate directions. In a
small problem they start from each axis in turn, and give the exact Newton step. In a large
one they are those of conjugate gradients on the Newton equations, then a few at random.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.pairs import reset_rates, step_row, update_face
from fastada.solvers.points import copy_row, dot, fill_row, scatter, set_origin
from fastada.solvers.probe import begin_probe, set_height
from fastada.solvers.scales import note_stiffness, relative_square, value_scale
from fastada.solvers.state import DIRECTION, FREE, ORIGIN_G, RATE, SCRATCH, SIZE, Run, Work
from fastada.solvers.status import JUDGE

RESIDUAL = SCRATCH  # The gradient that the probes so far predict at their best point.
_AXES, _DESCENT, _RANDOM = 0, 1, 2
_RANDOM_PROBES = 4


def prepare_survey(run: Run, w: Work) -> bool:
    """Fix the origin and the probes' height. Return whether the survey can be complete."""
    free = update_face(run, w)
    set_origin(run, w)
    run.stiffness = 0.0
    if run.pairs:
        note_stiffness(run, run.curvature[run.newest], relative_square(w, step_row(run.newest)))
    set_height(run)
    run.ceiling, run.gain = math.inf, 0.0
    run.one_sided = run.kinked = run.contradicted = run.degenerate = run.jumpy = run.blurred = False
    run.responded = run.nit > 0 or free < w.shape[1]
    run.probes, run.quadratic, run.aimed, run.axis = 0, 0, 0, -1
    run.complete, run.met_level = free <= run.memory, False
    run.stage = _AXES if run.complete else _DESCENT
    return run.complete


def next_probe(run: Run, w: Work) -> int:
    """Aim the next probe, or end the survey."""
    if run.stage == _AXES and not _aim_along_axis(run, w):
        # x * y is level along both axes, yet a saddle.
        if not (run.met_level and w.shape[1] > 1):
            return JUDGE
        run.stage, run.aimed, run.axis = _RANDOM, 0, -1
    if run.stage == _DESCENT and not _aim_down_residual(run, w):
        run.stage, run.aimed = _RANDOM, 0
    if run.stage == _RANDOM:
        if run.aimed == _RANDOM_PROBES:
            return JUDGE
        # Lanczos steps, with a random part for directions that symmetry hides from the gradient.
        _aim(run, w, step_row(run.newest) + 1 if run.probes else ORIGIN_G, 0.3)
    run.aimed += 1
    return begin_probe(run, w)


def _aim_along_axis(run: Run, w: Work) -> bool:
    for axis in range(run.axis + 1, w.shape[1]):
        if w[FREE, axis] != 0.0:
            run.axis = axis
            fill_row(w, DIRECTION, 0.0)
            w[DIRECTION, axis] = math.sqrt(w[RATE, axis])
            return True
    return False


def _aim_down_residual(run: Run, w: Work) -> bool:
    """Take a step of conjugate gradients, unless those so far have settled the question.

    A shallow direction shows in the gradient only once the steep ones are taken out. Probes
    can do that where steps cannot, as they need no change in value to be resolved.
    """
    if run.aimed == 0:
        copy_row(w, ORIGIN_G, RESIDUAL)
        run.first_residual, run.descent = _rated_square(w, RESIDUAL), 0.0
    elif run.recorded:
        row, curvature = step_row(run.newest), run.curvature[run.newest]
        slope = dot(w, RESIDUAL, row)
        _add_to_residual(w, -slope / curvature, row + 1)
        run.descent += 0.5 * slope * slope / curvature
        run.gain = max(run.gain, run.descent)
        if run.aimed == 1:
            run.gamma = curvature / _rated_square(w, row + 1)
    else:
        return False
    settled = _rated_square(w, RESIDUAL) <= 1e-6 * run.first_residual
    if settled or run.descent > run.tol * value_scale(run) or run.aimed > max(run.nit, 20):
        return False
    _aim(run, w, RESIDUAL, 0.0)
    return True


def _aim(run: Run, w: Work, seed: int, randomness: float) -> None:
    norm = math.sqrt(_rated_square(w, seed))
    factor = 1.0 / norm if norm > 0.0 else 0.0
    _write_direction(w, seed, factor, randomness / math.sqrt(w.shape[1]), run.nfev)


@vector_op
def _write_direction(w: Work, seed: int, factor: float, share: float, salt: int) -> None:
    for i in lanes(w):
        root = math.sqrt(w[RATE, i])
        d = factor * root * w[seed, i] + (share * scatter(i, salt) if share > 0.0 else 0.0)
        w[DIRECTION, i] = w[FREE, i] * root * d


@vector_op
def _add_to_residual(w: Work, factor: float, row: int) -> None:
    for i in lanes(w):
        w[RESIDUAL, i] += factor * w[row, i]


@summing_op
def _rated_square(w: Work, row: int) -> float:
    total = 0.0
    for i in lanes(w):
        total += w[FREE, i] * w[row, i] * w[RATE, i] * w[row, i]
    return total


def adopt_curvatures(run: Run, w: Work) -> None:
    """After a complete survey, restart the rule from the measured curvatures."""
    total, count = _relative_rates(w)
    unit = math.exp(total / count) if count > 0.0 else 1.0
    _sizes_from_rates(w, unit)
    run.gamma *= unit
    reset_rates(w)


@vector_op
def _relative_rates(w: Work) -> tuple[float, float]:
    total = count = 0.0
    for i in lanes(w):
        total += math.log(w[RATE, i] / (w[SIZE, i] * w[SIZE, i]))
        count += 1.0
    return total, count


@vector_op
def _sizes_from_rates(w: Work, unit: float) -> None:
    for i in lanes(w):
        w[SIZE, i] = math.sqrt(w[RATE, i] / unit)
