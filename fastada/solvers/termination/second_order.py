"""The second-order check: measure the curvature around X, to learn whether it is a minimum.

A quasi-Newton matrix can be wrong by any factor along a direction that its steps have not
explored, so its word is not enough. The check probes mutually conjugate directions, and each
probe becomes a pair of the matrix. X does not move. The stages are:

- With more free variables than pairs: equilibration, `lanczos` from the gradient, then at random.
- With fewer, and a gradient: `lanczos` at random, for as long as it meets plain parabolas.
- Otherwise: `axes`.

Last come the variables that are held at a bound.
"""

import math

from fastada.solvers.lbfgs.active_set import drop_outward, update_active_set
from fastada.solvers.lbfgs.equilibration import (
    Equilibration,
    begin_equilibration,
    continue_equilibration,
)
from fastada.solvers.lbfgs.matrix import (
    Matrix,
    find_direction,
    rated_square,
    reset_rates,
    square_over_rates,
    step_row,
)
from fastada.solvers.points import combine, copy_row, want_gradient
from fastada.solvers.state import (
    CENTRAL,
    CORRECTED,
    DIRECTION,
    NEWTON,
    RESIDUAL,
    TRIAL,
    TRIAL_G,
    Core,
    G,
    Work,
    X,
)
from fastada.solvers.termination.axes import (
    Axes,
    aim_along_axis,
    aim_among_irregular,
    begin_axes,
    end_axes,
    note_axis,
    note_random,
)
from fastada.solvers.termination.conjugation import Basis, axis_curvature
from fastada.solvers.termination.direction import (
    AGAIN,
    NO_ROOM,
    Examination,
    begin_examination,
    continue_examination,
)
from fastada.solvers.termination.findings import (
    Findings,
    add_to_step,
    clear_findings,
    follow_descent,
)
from fastada.solvers.termination.lanczos import (
    Lanczos,
    adopt_step,
    aim_down_residual,
    begin_at_random,
    begin_from_gradient,
    cancelling_curvature,
    is_unbalanced,
    reduce_residual,
)
from fastada.solvers.termination.release import begin_release, judge_release
from fastada.solvers.termination.taylor import BOWL, DESCENT, KINK, PARABOLA, REDUNDANT, TESTING
from fastada.solvers.termination.tolerance import probe_height, value_scale

# Why a check is made: the gain looks small, the run has been long, or something is amiss.
CONFIRM, RESCALE, SCRUTINISE = range(3)

_AXES, _IRREGULAR, _GRADIENT, _RANDOM, _REFRESH, _EQUILIBRATE, _RELEASE = range(7)
# Besides the answers of `direction`: it is time for another one, or to start again.
_NEXT, _RESTART = -4, -5


class Check:
    purpose: int
    #: The gain that the matrix predicted.
    expected: float
    #: Whether the matrix's newest pair is a parabola that ends at X.
    stepped: bool
    stage: int
    free: int
    #: Whether G is fit for measuring curvature against.
    refreshed: bool
    found: Findings
    basis: Basis
    examination: Examination
    axes: Axes
    lanczos: Lanczos
    equilibration: Equilibration


def begin_check(run: Core, check: Check, purpose: int, expected: float, stepped: bool) -> None:
    """Prepare a check, where the matrix expects to gain so much. `continue_check` starts it."""
    check.purpose, check.expected, check.stage, check.refreshed = purpose, expected, -1, False
    check.stepped, check.examination.probe.by_values = stepped, run.differencing


def continue_check(run: Core, check: Check, matrix: Matrix, w: Work, value: float) -> bool:
    """Take one evaluation. Return whether the check is over, with its answer in `check.found`."""
    exam, found, answer = check.examination, check.found, _RESTART
    if 0 <= check.stage <= _RANDOM:
        gain = found.gain + check.expected
        answer = continue_examination(run, exam, check.basis, matrix, w, value, gain)
    elif check.stage == _REFRESH:
        check.refreshed = True
        if value < math.inf:
            copy_row(w, TRIAL_G, G)
    elif check.stage == _EQUILIBRATE:
        if not continue_equilibration(run, check.equilibration, matrix, w):
            return False
        if check.purpose == RESCALE:
            return True
        check.stage, answer = _GRADIENT, _NEXT
        begin_from_gradient(run, check.lanczos, matrix, w)
    elif check.stage == _RELEASE:
        shape = judge_release(run, w, value, w.shape[1] - check.free)
        if shape == DESCENT:
            follow_descent(found, w, 1.0, value - run.value)
        else:
            found.shape = max(found.shape, shape)
        return True

    while answer != TESTING:
        if answer == DESCENT and found.shape == KINK and exam.taylor.change < -1e2 * found.height:
            found.shape = BOWL  # Only small descents would creep along the kink.
        if answer == DESCENT and found.shape != KINK:
            follow_descent(found, w, exam.taylor.length, exam.taylor.change)
            return True
        if answer == NO_ROOM or _needs_axes(run, check, matrix, w, answer):
            exam.probe.by_values, check.purpose, answer = False, SCRUTINISE, _RESTART
        if answer == _RESTART:
            answer = _start(run, check, matrix, w)
            continue
        if answer >= PARABOLA:
            _note(run, check, matrix, w, KINK if answer == DESCENT else answer)
        length = exam.probe.length if answer == AGAIN else _aim(run, check, matrix, w)
        if length >= 0.0:
            answer = begin_examination(run, exam, w, length, _longest(run, check, matrix, w))
        elif _end_stage(run, check, matrix, w):
            return True
        else:
            answer = TESTING if check.stage == _RELEASE else _NEXT
    return False


def _start(run: Core, check: Check, matrix: Matrix, w: Work) -> int:
    exam, check.free = check.examination, update_active_set(run, matrix, w, X)
    small = check.free <= run.memory
    exam.probe.by_values &= small
    if run.differencing and not (exam.probe.by_values or check.refreshed):
        check.stage, run.request.scheme = _REFRESH, CENTRAL
        want_gradient(run, True)
        copy_row(w, X, TRIAL)
        return TESTING
    run.request.scheme, exam.probe.height = CORRECTED, probe_height(run, matrix, w, check.expected)
    clear_findings(check.found, w, exam.probe.height)
    exam.axis, exam.orthogonalise, check.basis.count = -1, small, 0
    if not small:
        check.stage = _EQUILIBRATE
        begin_equilibration(run, check.equilibration, matrix, w, exam.probe.height)
        return TESTING
    if run.thorough or check.purpose != CONFIRM:
        check.stage = _AXES
        begin_axes(check.axes)
    else:
        check.stage = _RANDOM
        begin_at_random(run, check.lanczos, w, check.free)
        if check.stepped and check.free > 1:
            check.found.curved = adopt_step(
                check.lanczos, check.basis, matrix, w, exam.probe.height
            )
    return _NEXT


def _needs_axes(run: Core, check: Check, matrix: Matrix, w: Work, shape: int) -> bool:
    """Whether Lanczos's probes are not to be trusted, in a problem small enough for the axes."""
    if check.stage != _RANDOM or check.free > run.memory or shape < PARABOLA:
        return False
    if shape == REDUNDANT:  # A level direction may end them, after a curved one.
        return check.examination.stored or not check.found.curved
    return shape != PARABOLA or is_unbalanced(check.lanczos, matrix, w)


def _aim(run: Core, check: Check, matrix: Matrix, w: Work) -> float:
    """Write the next direction. Return a length for it, 0 if none is known, or -1 at the end."""
    exam, curvature = check.examination, 1.0 / matrix.gamma
    exam.rounds = 0
    if check.stage == _AXES:
        aimed = aim_along_axis(run, exam, check.basis, matrix, w)
    elif check.stage == _IRREGULAR:
        aimed = aim_among_irregular(run, check.axes, check.basis, matrix, w)
    else:
        curvature = aim_down_residual(run, check.lanczos, matrix, w)
        aimed = curvature >= 0.0
    if not aimed:
        return -1.0
    return math.sqrt(exam.probe.height / curvature) if matrix.pairs and curvature > 0.0 else 0.0


def _longest(run: Core, check: Check, matrix: Matrix, w: Work) -> float:
    """Limit a direction in which variables cancel, to a share of x or to the valley's walls."""
    exam, steepness = check.examination, 0.0
    if exam.axis >= 0:
        steepness = axis_curvature(run, check.basis, matrix, w, exam.axis)
        steepness *= w[DIRECTION, exam.axis] ** 2
    elif check.basis.count > 0:
        steepness = cancelling_curvature(matrix, w)
    walls = max(0.1 * square_over_rates(w, X) / matrix.gamma, 1e6 * exam.probe.height)
    return math.sqrt(walls / steepness) if steepness > 0.0 and walls > 0.0 else math.inf


def _note(run: Core, check: Check, matrix: Matrix, w: Work, shape: int) -> None:
    """Add a direction that has been examined to the findings."""
    exam, found = check.examination, check.found
    if check.stage == _IRREGULAR:
        note_random(check.axes, exam, shape)
        return
    if exam.stored:
        slope = exam.probe.slope if check.stage == _AXES else reduce_residual(matrix, w)
        curvature = matrix.curvature[matrix.newest]
        if check.stage != _RANDOM:
            add_to_step(found, exam, matrix, w, slope, shape)
        if not found.curved:
            matrix.gamma = curvature / rated_square(w, step_row(matrix.newest) + 1)
        if shape == PARABOLA or found.height == 0.0:  # Rounding may have forced a longer step.
            found.height = exam.probe.height = max(found.height, 1e-3 * curvature)
        if shape != PARABOLA:
            check.basis.curvature[matrix.newest] = math.inf
    if check.stage == _AXES:
        shape = note_axis(run, check.axes, exam, check.basis, matrix, w, shape)
    elif shape != PARABOLA or (check.stage == _GRADIENT and _is_far(run, found)):
        check.lanczos.budget = 0
    found.shape = max(found.shape, shape)
    found.curved |= exam.stored or exam.probe.walled


def _is_far(run: Core, found: Findings) -> bool:
    """Whether so much is left to gain that steps will do better than more probes."""
    return found.gain > max(run.tol, 1e-8) * value_scale(run)


def _end_stage(run: Core, check: Check, matrix: Matrix, w: Work) -> bool:
    """Go on to the next stage. Return True if there is none."""
    found, stage = check.found, check.stage
    if stage == _AXES:
        if found.curved:
            reset_rates(w)
        end_axes(check.axes)
        check.stage = _IRREGULAR
        return found.shape == KINK
    if stage == _GRADIENT or check.free <= run.memory:
        if stage == _IRREGULAR:
            copy_row(w, NEWTON, DIRECTION)
        else:  # The matrix's own step serves for the gradient that the probes have not used.
            found.gain -= 0.5 * find_direction(run, matrix, w, G if stage == _RANDOM else RESIDUAL)
            combine(w, DIRECTION, 1.0, 1.0, NEWTON)
        if not check.examination.probe.by_values:
            found.slope = drop_outward(w)
        copy_row(w, DIRECTION, NEWTON)
    if stage == _GRADIENT:
        explains_value = found.gain >= 0.01 * abs(run.value)
        found.complete = check.lanczos.converged or explains_value or not _is_far(run, found)
        check.stage = _RANDOM
        begin_at_random(run, check.lanczos, w, check.free)
        return not found.complete or found.shape == KINK
    check.stage = _RELEASE
    return check.free == w.shape[1] or not begin_release(run, w, found.height)
