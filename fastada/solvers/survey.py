"""Measure the curvature around X, to learn whether it is a minimum.

A quasi-Newton matrix can be wrong by any factor along a direction that its steps have not
explored, so its word is not enough. The survey probes mutually conjugate directions. In a
small problem they start from each axis in turn, and give the exact Newton step. In a large
one they are those of conjugate gradients on the Newton equations, then on random ones.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.held import try_held
from fastada.solvers.pairs import reset_rates, step_row, update_face
from fastada.solvers.points import copy_row, dot, fill_row, scatter, set_origin
from fastada.solvers.probe import begin_probe, set_height
from fastada.solvers.scales import note_stiffness, relative_square, value_scale
from fastada.solvers.state import DIRECTION, FREE, ORIGIN, ORIGIN_G, RATE, SCRATCH, START, Run, Work

RESIDUAL = SCRATCH  # The gradient that the probes so far predict at their best point.
GAIN_LEFT = 0.5  # The share of `tol` that a survey may find still to be gained.
_AXES, _DESCENT, _RANDOM = 0, 1, 2


def prepare_survey(run: Run, w: Work) -> bool:
    """Fix the origin and the probes' height. Return whether the survey can be complete."""
    free = update_face(run, w)
    set_origin(run, w)
    run.stiffness = 0.0
    # A step that came down from far higher says nothing about here.
    if run.pairs and not run.curvature[run.newest] > 1e10 * abs(run.value) > 0.0:
        note_stiffness(run, run.curvature[run.newest], relative_square(w, step_row(run.newest)))
    set_height(run)
    run.ceiling, run.gain = math.inf, 0.0
    # Repeated at one place, a survey of noisy differences would look sound in the end by chance.
    stayed = run.differencing and run.surveyed_value - run.value < abs(run.value)
    run.deep &= stayed
    run.doubted = stayed and (run.doubted or run.degenerate)
    run.one_sided = run.kinked = run.contradicted = run.degenerate = run.jumpy = run.blurred = False
    run.responded = run.nit > 0 or free < w.shape[1]
    run.probes, run.quadratic, run.aimed, run.axis = 0, 0, 0, -1
    run.complete, run.met_level, run.coupled = free <= run.memory, False, False
    run.stage, run.anchor = _AXES if run.complete else _DESCENT, 0.0
    return run.complete


def next_probe(run: Run, w: Work) -> int:
    """Aim the next probe, or end the survey."""
    if run.stage == _AXES and not _aim_along_axis(run, w):
        if not run.coupled:  # x * y is level along both axes, yet a saddle.
            return try_held(run, w)
        run.stage, run.aimed, run.axis = _RANDOM, 0, -1
    if run.stage == _DESCENT and not _aim_down_gradient(run, w):
        run.stage, run.aimed = _RANDOM, 0
    if run.stage == _RANDOM and not _aim_down_random(run, w):
        return try_held(run, w)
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


def _aim_down_gradient(run: Run, w: Work) -> bool:
    """Take a step of conjugate gradients, unless those so far have settled the question.

    A shallow direction shows in the gradient only once the steep ones are taken out. Probes
    can do that where steps cannot, as they need no change in value to be resolved.
    """
    if run.aimed == 0:
        copy_row(w, ORIGIN_G, RESIDUAL)
        run.descent, run.budget = 0.0, 20 if run.differencing else max(run.nit, 20)
    elif run.recorded:
        run.descent += _reduce_residual(run, w)
        run.gain = max(run.gain, run.descent)
    may_pass = run.descent <= GAIN_LEFT * run.tol * value_scale(run)
    return may_pass and _aim_down_residual(run, w, 1e-6)


def _aim_down_random(run: Run, w: Work) -> bool:
    """The same from a random gradient, which has a share of what symmetry hides from the real."""
    if run.aimed == 0:
        # A variable that has never moved is a sign of symmetry.
        run.budget = 60 if _scatter_residual(w, run.nfev) > 0.0 else 6
    elif run.recorded:
        _reduce_residual(run, w)
    return _aim_down_residual(run, w, 1e-3 / w.shape[1])


def _reduce_residual(run: Run, w: Work) -> float:
    """Minimize the model along the last probe, and return what that gains."""
    row, curvature = step_row(run.newest), run.curvature[run.newest]
    slope = dot(w, RESIDUAL, row)
    _add_to_residual(w, -slope / curvature, row + 1)
    if run.probes == 1 and not run.complete:
        run.gamma = curvature / _rated_square(w, row + 1)
    return 0.5 * slope * slope / curvature


def _aim_down_residual(run: Run, w: Work, enough: float) -> bool:
    square = _rated_square(w, RESIDUAL)
    if run.aimed == 0:
        run.first_residual = square
    elif not run.recorded or run.aimed >= run.budget:
        return False
    if not square > enough * run.first_residual:
        return False
    _write_direction(w, 1.0 / math.sqrt(square))
    return True


@vector_op
def _write_direction(w: Work, factor: float) -> None:
    for i in lanes(w):
        w[DIRECTION, i] = w[FREE, i] * factor * w[RATE, i] * w[RESIDUAL, i]


@vector_op
def _scatter_residual(w: Work, salt: int) -> float:
    unmoved = 0.0
    for i in lanes(w):
        w[RESIDUAL, i] = scatter(i, salt) / math.sqrt(w[RATE, i])
        unmoved += w[FREE, i] if w[ORIGIN, i] == w[START, i] else 0.0
    return unmoved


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
    """After a complete survey, restart the rule from the sizes that it measured."""
    if 0.0 < run.anchor < math.inf:
        run.gamma = run.anchor
        reset_rates(w)
