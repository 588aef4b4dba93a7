"""The second-order check: measure the curvature around X, to learn whether it is a minimum.

A quasi-Newton matrix can be wrong by any factor along a direction that its steps have not
explored, so its word is not enough. The check probes mutually conjugate directions, and each
probe becomes a pair of the matrix. It finds the Newton step, what that would gain, and the
worst shape along any direction. X does not move. The directions come from three sources:

- Conjugate gradients (Nocedal and Wright, section 5.1) on the Newton equations, preconditioned
  by the matrix itself. This is for problems with more variables than pairs.
- The same from a random vector, which is the Lanczos process. Its residual cannot shrink
  along a direction of no or negative curvature, so once it is small, there is none.
- The axes, in turn. They give each variable's scale too, and values alone can measure them.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.numerics.differences import central_response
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
    slot_of,
    square_over_rates,
    step_row,
)
from fastada.solvers.points import (
    combine,
    copy_row,
    dot,
    fill_row,
    scatter,
    value_noise,
    want_gradient,
)
from fastada.solvers.state import (
    BEND,
    CENTRAL,
    CORRECTED,
    DIFFERENCE,
    DIRECTION,
    FREE,
    NEWTON,
    RATE,
    RESIDUAL,
    SIZE,
    START,
    TRIAL,
    TRIAL_G,
    Core,
    G,
    Work,
    X,
)
from fastada.solvers.termination.conjugation import Basis, axis_curvature, conjugate
from fastada.solvers.termination.direction import (
    AGAIN,
    NO_ROOM,
    Examination,
    begin_examination,
    continue_examination,
)
from fastada.solvers.termination.release import begin_release, judge_release
from fastada.solvers.termination.taylor import (
    BOWL,
    DESCENT,
    JUMP,
    KINK,
    PARABOLA,
    PLATEAU,
    REDUNDANT,
    TESTING,
)
from fastada.solvers.termination.tolerance import probe_height, value_scale

# Why a check is made: the gain looks small, the run has been long, or an earlier check failed.
CONFIRM, RESCALE, SCRUTINISE = range(3)

_AXES, _GRADIENT, _RANDOM, _REFRESH, _EQUILIBRATE, _RELEASE = range(6)
_NEXT = -4  # Besides the answers of `direction`: it is time for another direction.


class Findings:
    #: Whether every stage ran to its end.
    complete: bool
    #: The worst shape that was met, and whether any direction was curved.
    shape: int
    curved: bool
    #: The row NEWTON holds the Newton step, or else a way down that no curvature ends.
    descends: bool
    slope: float
    gain: float
    height: float


class Check:
    purpose: int
    stage: int
    #: Whether the free variables fit in the matrix, and then, whether it goes by axes.
    small: bool
    by_axes: bool
    free: int
    #: The gain that the matrix predicted.
    expected: float
    #: The directions in this stage so far, and the most that it may have.
    aimed: int
    budget: int
    #: Whether the last of them was a parabola.
    parabolic: bool
    #: The newest pairs, which are to be dropped at the end.
    spare: int
    #: The squared residual at which the stage ends.
    enough: float
    found: Findings
    basis: Basis
    examination: Examination
    equilibration: Equilibration


def begin_check(
    run: Core, check: Check, matrix: Matrix, w: Work, purpose: int, expected: float
) -> bool:
    """Start a check, where the matrix expects to gain so much. Return whether it is over."""
    check.purpose, check.expected = purpose, expected
    check.examination.probe.by_values = run.differencing
    return _proceed(run, check, matrix, w, _start(run, check, matrix, w, False))


def continue_check(run: Core, check: Check, matrix: Matrix, w: Work, value: float) -> bool:
    """Take one evaluation. Return whether the check is over, with its answer in `check.found`."""
    found, answer = check.found, TESTING
    if check.stage <= _RANDOM:
        own, basis = check.examination, check.basis
        answer = continue_examination(run, own, basis, matrix, w, value, found.gain + check.expected)
    elif check.stage == _REFRESH:
        if value < math.inf:
            copy_row(w, TRIAL_G, G)
        answer = _start(run, check, matrix, w, True)
    elif check.stage == _EQUILIBRATE:
        if continue_equilibration(run, check.equilibration, matrix, w):
            answer = _begin_gradient_stage(run, check, matrix, w)
    else:
        shape = judge_release(run, w, value, w.shape[1] - check.free)
        if shape == DESCENT:
            return _descend(found, w, 1.0, value - run.value)
        found.shape = max(found.shape, shape)
        return True
    return _proceed(run, check, matrix, w, answer)


def _proceed(run: Core, check: Check, matrix: Matrix, w: Work, answer: int) -> bool:
    """Go on until an evaluation is needed, and return False, or until the check is over."""
    own, found = check.examination, check.found
    while answer != TESTING:
        if answer == DESCENT and found.shape == KINK:
            answer = KINK
        if answer == DESCENT:
            _adopt_sizes(check, w)
            return _descend(found, w, own.taylor.length, own.taylor.change)
        if answer == NO_ROOM or _needs_axes(check, matrix, w, answer):
            own.probe.by_values, check.purpose = False, SCRUTINISE
            answer = _start(run, check, matrix, w, False)
            continue
        if answer >= PARABOLA:
            _note_direction(run, check, matrix, w, answer)
        length = own.probe.length if answer == AGAIN else _aim(run, check, matrix, w)
        if length >= 0.0:
            answer = begin_examination(run, own, w, length, _longest(run, check, matrix, w))
        elif _end_stage(run, check, matrix, w):
            return True
        else:
            answer = TESTING if check.stage > _RANDOM else _NEXT
    return False


def _needs_axes(check: Check, matrix: Matrix, w: Work, answer: int) -> bool:
    """Whether Lanczos's probes are not to be trusted, in a problem small enough for the axes."""
    stored = check.examination.stored
    if check.by_axes or not check.small or answer < PARABOLA:
        return False
    # Only a level direction may end them, and only after a curved one.
    if answer > REDUNDANT or (answer == REDUNDANT and (stored or not check.found.curved)):
        return True
    # A variable that is scaled far too small would pass for a redundant one.
    least = 1e-7 * matrix.curvature[matrix.newest]
    return check.aimed == 1 and _count_idle(w, step_row(matrix.newest), least) > 0.0


@summing_op
def _count_idle(w: Work, row: int, least: float) -> float:
    count = 0.0
    for i in lanes(w):
        count += w[FREE, i] if abs(w[row, i] * w[row + 1, i]) < least else 0.0
    return count


def _start(run: Core, check: Check, matrix: Matrix, w: Work, refreshed: bool) -> int:
    found, own = check.found, check.examination
    check.free = update_active_set(run, matrix, w, X)
    check.small = check.free <= run.memory
    own.probe.by_values &= check.small
    if run.differencing and not (own.probe.by_values or refreshed):
        check.stage, run.request.scheme = _REFRESH, CENTRAL
        want_gradient(run, True)
        copy_row(w, X, TRIAL)
        return TESTING
    run.request.scheme = CORRECTED
    found.complete, found.curved, found.descends, found.shape = True, False, False, PARABOLA
    found.gain = found.slope = 0.0
    fill_row(w, NEWTON, 0.0)
    found.height = own.probe.height = probe_height(run, matrix, w, check.expected)
    check.by_axes = check.small and (run.differencing or check.purpose != CONFIRM)
    own.axis, own.orthogonalise, own.stored = -1, check.small, False
    check.basis.count = check.aimed = check.budget = check.spare = 0
    if check.small:
        check.stage = _AXES if check.by_axes else _RANDOM
        return _NEXT
    check.stage = _EQUILIBRATE
    begin_equilibration(run, check.equilibration, matrix, w, found.height)
    return TESTING


def _begin_gradient_stage(run: Core, check: Check, matrix: Matrix, w: Work) -> int:
    check.stage = _GRADIENT
    copy_row(w, G, RESIDUAL)
    # A shallow direction shows in the gradient only once the steep ones are taken out.
    reduction = REDUCTION_FD if run.differencing else REDUCTION
    hidden = 2e-8 * run.tol * value_scale(run) / matrix.gamma
    check.enough = max(reduction * rated_square(w, G), hidden)
    check.budget = 0 if check.purpose == RESCALE else 20 if run.differencing else max(run.nit, 20)
    return _NEXT


REDUCTION, REDUCTION_FD = 1e-7, 1e-4


def _aim(run: Core, check: Check, matrix: Matrix, w: Work) -> float:
    """Write the next direction. Return a length for it, 0 if none is known, or -1 at the end."""
    own, curvature = check.examination, 0.0
    if check.stage == _AXES:
        own.axis += 1
        while own.axis < w.shape[1] and w[FREE, own.axis] == 0.0:
            own.axis += 1
        if own.axis == w.shape[1]:
            return -1.0
        own.pivot = own.axis
        fill_row(w, DIRECTION, 0.0)
        w[DIRECTION, own.axis] = math.sqrt(w[RATE, own.axis])
    elif check.found.shape == KINK or (check.aimed > 0 and not check.parabolic):
        return -1.0
    elif check.by_axes:
        if check.aimed >= check.budget:
            return -1.0
        _scatter_row(w, DIRECTION, 0.5, run.nfev)
    else:
        if check.stage == _RANDOM and check.aimed == 0:
            # A variable that has never moved is a sign of symmetry, which can hide a saddle.
            unmoved = _scatter_row(w, RESIDUAL, -0.5, run.nfev)
            check.budget = check.free if check.small else 60 if unmoved else RANDOM_BUDGET
            check.enough = ENOUGH
        far = check.found.gain > max(run.tol, 1e-8) * value_scale(run) and check.aimed > 0
        if not rated_square(w, RESIDUAL) > check.enough:
            return -1.0
        if check.aimed >= check.budget or (far and check.stage == _GRADIENT):
            check.found.complete &= check.stage == _RANDOM
            return -1.0
        curvature = -find_direction(run, matrix, w, RESIDUAL)
    if check.by_axes:
        conjugate(run, check.basis, matrix, w)
        curvature = 1.0 / matrix.gamma
    check.aimed, own.rounds = check.aimed + 1, 0
    return math.sqrt(own.probe.height / curvature) if matrix.pairs and curvature > 0.0 else 0.0


RANDOM_BUDGET, ENOUGH = 6, 1e-3


def _longest(run: Core, check: Check, matrix: Matrix, w: Work) -> float:
    """Limit a direction in which variables cancel, to a share of x or to the valley's walls."""
    own, steepness = check.examination, 0.0
    if own.axis >= 0:
        steepness = axis_curvature(run, check.basis, matrix, w, own.axis)
        steepness *= w[DIRECTION, own.axis] ** 2
    elif check.basis.count > 0 and abs(dot(w, DIRECTION, G)) <= 1e-3 * _gross_slope(w):
        steepness = square_over_rates(w, DIRECTION) / matrix.gamma
    walls = max(0.1 * square_over_rates(w, X) / matrix.gamma, 1e6 * own.probe.height)
    return math.sqrt(walls / steepness) if steepness > 0.0 and walls > 0.0 else math.inf


def _note_direction(run: Core, check: Check, matrix: Matrix, w: Work, shape: int) -> None:
    own, found = check.examination, check.found
    check.parabolic = shape == PARABOLA
    if check.by_axes and check.stage == _RANDOM:  # These look only for a way down.
        check.spare += own.stored
        return
    if own.stored:
        row, curvature = step_row(matrix.newest), matrix.curvature[matrix.newest]
        slope = own.probe.slope
        if not check.by_axes:  # Minimize the model along the probe.
            slope = dot(w, RESIDUAL, row)
            combine(w, RESIDUAL, 1.0, -slope / curvature, row + 1)
        if (check.by_axes or check.stage == _GRADIENT) and shape != REDUNDANT:
            combine(w, NEWTON, 1.0, -slope / curvature, row)
            gain = 0.5 * slope * slope / curvature
            found.slope -= 2.0 * gain
            if shape == BOWL and own.explained > 0.25 and not own.probe.by_values:
                # The probe met the wall of a bending valley, whose floor may go on down.
                least = 0.5 * abs(slope) * own.probe.length / own.probe.longest
                gain *= curvature / max(own.taylor.inner_curvature, least, 1e-300)
            elif shape == BOWL and own.probe.by_values and own.rounds == 0 and abs(slope) > 0.2 * curvature:
                gain = max(gain, found.height)  # A wall on one side may be a kink.
            found.gain += max(-own.taylor.change, 0.0) if shape == PLATEAU else gain
        if not found.curved:
            matrix.gamma = curvature / rated_square(w, row + 1)
        if shape == PARABOLA or found.height == 0.0:  # Rounding may have forced a longer step.
            found.height = own.probe.height = max(found.height, 1e-3 * curvature)
    if own.axis >= 0:
        shape = _note_axis(run, check, matrix, w, shape)
    found.shape = max(found.shape, shape)
    found.curved |= own.stored or own.probe.walled
    if own.stored and not check.parabolic:
        check.basis.curvature[matrix.newest] = math.inf
    if found.shape == KINK:  # There is no Hessian. The other axes are probed for their sizes.
        check.basis.count = 0


def _note_axis(run: Core, check: Check, matrix: Matrix, w: Work, shape: int) -> int:
    """Take a variable's size from its curvature. Return its shape, which its past may change."""
    own = check.examination
    axis, curvature = own.axis, axis_curvature(run, check.basis, matrix, w, own.axis)
    if own.stored and not check.found.curved:  # Sizes are relative: the first keeps its own.
        matrix.pairs, matrix.gamma = 1, 1.0 / (curvature * w[SIZE, axis] ** 2)
    if own.probe.by_values and shape < JUMP:  # Its slope is better than the differences'.
        error = own.probe.slope / own.probe.length - dot(w, DIRECTION, G)
        w[G, axis] += error / w[DIRECTION, axis]
    size = 1.0 / math.sqrt(matrix.gamma * curvature) if curvature > 0.0 else 0.0
    if 1e-100 < size < 1e100:
        w[SIZE, axis], w[RATE, axis] = size, size * size
        if own.probe.by_values:
            response = central_response(value_noise(run, run.value), value_scale(run))
            w[DIFFERENCE, axis] = math.sqrt(max(response, 1e-4 * own.probe.height) / curvature)
            w[BEND, axis] = 0.5 * curvature
    if shape != PARABOLA:
        w[BEND, axis] *= 0.0 if shape > REDUNDANT else 1.0
        check.budget += 1  # x * y is level along both axes, yet a saddle.
    # A variable that has gone far to lose its effect is on a plateau, and not redundant.
    far = abs(w[X, axis]) > 30.0 * max(abs(w[START, axis]), 1.0)
    return PLATEAU if shape == REDUNDANT and curvature == 0.0 and far else shape


def _end_stage(run: Core, check: Check, matrix: Matrix, w: Work) -> bool:
    """Go on to the next stage. Return True if there is none."""
    own, found, stage = check.examination, check.found, check.stage
    check.aimed, own.axis = 0, -1
    if stage == _AXES:
        _adopt_sizes(check, w)
        # If only the last direction was level, it is conjugate to all the others already.
        check.budget *= 0 if check.budget == 1 and not check.parabolic else 1
        check.stage = _RANDOM
        return False
    if stage == _GRADIENT or (stage == _RANDOM and check.small):
        matrix.pairs, matrix.newest = matrix.pairs - check.spare, slot_of(run, matrix, check.spare)
        _finish_newton_step(run, check, matrix, w)
    if stage == _GRADIENT:
        check.stage = _RANDOM
        negligible = found.gain <= max(run.tol, 1e-8) * value_scale(run) or found.gain >= 0.01 * abs(run.value)
        found.complete |= negligible and check.budget > 0
        return not found.complete or check.budget == 0
    if check.free < w.shape[1]:
        check.stage = _RELEASE
        return not begin_release(run, w, found.height)
    return True


def _finish_newton_step(run: Core, check: Check, matrix: Matrix, w: Work) -> None:
    """Add the matrix's own step for the gradient that the probes have not accounted for."""
    found = check.found
    if check.by_axes:
        copy_row(w, NEWTON, DIRECTION)
    else:
        found.gain -= 0.5 * find_direction(run, matrix, w, G if check.small else RESIDUAL)
        combine(w, DIRECTION, 1.0, 1.0, NEWTON)
    if not check.examination.probe.by_values:
        found.slope = drop_outward(w)
    copy_row(w, DIRECTION, NEWTON)


def _adopt_sizes(check: Check, w: Work) -> None:
    if check.stage == _AXES and check.found.curved:
        reset_rates(w)


def _descend(found: Findings, w: Work, length: float, change: float) -> bool:
    copy_row(w, DIRECTION, NEWTON)
    combine(w, NEWTON, length, 0.0, DIRECTION)
    found.descends, found.complete, found.slope, found.gain = True, False, change, -change
    return True


@vector_op
def _scatter_row(w: Work, row: int, power: float, salt: int) -> float:
    """Fill a row at random, in proportion to a power of the rates. Count the unmoved variables."""
    unmoved = 0.0
    for i in lanes(w):
        root = math.sqrt(w[RATE, i])
        w[row, i] = w[FREE, i] * scatter(i, salt) * (root if power > 0.0 else 1.0 / root)
        unmoved += w[FREE, i] if w[X, i] == w[START, i] else 0.0
    return unmoved


@summing_op
def _gross_slope(w: Work) -> float:
    total = 0.0
    for i in lanes(w):
        total += abs(w[DIRECTION, i] * w[G, i])
    return total
