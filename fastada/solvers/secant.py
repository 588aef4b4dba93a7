"""The "secant" control: L-BFGS steps until little is left to gain, then the tests of an ending.

This file only directs the parts. A check is made a little early, and its Newton steps finish the
run. A bad shape is believed only once the noise is measured, and a kink goes to the bundle method.
"""

import math

from fastada.backends.vectors import lanes, summing_op
from fastada.solvers.lbfgs.active_set import drop_outward, update_active_set
from fastada.solvers.lbfgs.line_search import (
    ACCEPTED,
    ERRATIC,
    FULL,
    ONCE,
    SEARCHING,
    WARY,
    LineSearch,
    begin_search,
    continue_search,
)
from fastada.solvers.lbfgs.matrix import Matrix, find_direction, reset_matrix, take_step
from fastada.solvers.points import (
    combine,
    copy_row,
    dot,
    fill_row,
    keep_trial,
    keep_value,
    value_noise,
    want_gradient,
)
from fastada.solvers.scaling import SUNK, guess_sizes, is_unbounded
from fastada.solvers.state import (
    CENTRAL,
    DIRECTION,
    FORWARD,
    FREE,
    SIZE,
    TRIAL,
    Core,
    G,
    Work,
    X,
)
from fastada.solvers.status import CONVERGED, EVALUATE, FLAT, NOISY, STALLED, UNBOUNDED
from fastada.solvers.termination.bundle import (
    MINIMUM,
    MOVED,
    UNPROVEN,
    Bundle,
    begin_bundle,
    continue_bundle,
)
from fastada.solvers.termination.newton import DONE, LAPSED, Newton, close, follow_newton, promise
from fastada.solvers.termination.noise import (
    Sampler,
    answers_differently,
    begin_sampling,
    continue_sampling,
)
from fastada.solvers.termination.second_order import (
    CONFIRM,
    RESCALE,
    SCRUTINISE,
    Check,
    begin_check,
    continue_check,
)
from fastada.solvers.termination.taylor import (
    BOWL,
    JUMP,
    KINK,
    PARABOLA,
    PLATEAU,
    REDUNDANT,
    WALL,
    WRONG_SLOPE,
)
from fastada.solvers.termination.tolerance import (
    is_negligible,
    is_rough_answer,
    is_underflowing,
    is_zero,
    value_scale,
)
from fastada.solvers.termination.verdict import (
    is_near_enough,
    is_stationary,
    is_swamped,
    stalled_status,
    stationary_status,
)

# What the evaluation under way is for.
STARTING, REFRESHING, SEARCH, CHECK, REPEAT, SAMPLE, BUNDLE = range(7)
# What to do next, without an evaluation. The other actions are requests and statuses.
_PLAN, _SEARCH, _FAILED, _CHECK, _JUDGE, _SAMPLE = range(-10, -16, -1)

# The gain that calls for the first check, and for others, over `tol`. At a minimum of zero the
# test is on the step, which the matrix underestimates most.
_EARLY, _LATE, _LATE_AT_ZERO = 1e3, 0.3, 0.02
_FORWARD_LIMIT = 1e-8  # The least gain that forward differences resolve.
_REPEATS = 40  # A random objective with few outcomes can repeat itself by chance.
_TROUBLED, _BAFFLED = 4, 10  # The trials of a search that call for one repeat, and for all of them.


class Secant:
    phase: int
    #: A typical variable's size and the gradient's square, at the start.
    unit: float
    first_square: float
    #: The next search's slope.
    slope: float
    #: The iteration and value at the last check.
    checked_at: int
    checked_value: float
    #: How many checks in a row saw no progress, and how many saw the same bad shape.
    stalls: int
    relapses: int
    shape: int
    #: Whether the search is along the check's own step, and whether that has failed.
    after_check: bool
    refuted: bool
    #: Whether the noise has been measured here.
    measured: bool
    #: Evaluations at X that are still to be made, and the action that follows them.
    repeats: int
    then: int
    #: The repeats that hard searches have called for so far.
    repeated: int
    #: Whether differences are still forward ones, and whether the early check has been made.
    coarse: bool
    confirmed: bool


class SecantRun(Core):
    secant: Secant
    matrix: Matrix
    search: LineSearch
    check: Check
    newton: Newton
    sampler: Sampler
    bundle: Bundle


def advance_secant(run: SecantRun, w: Work, value: float) -> int:
    """Take the value and gradient at the trial; return a request or a final status."""
    own = run.secant
    action = _receive(run, w, value)
    while action <= _PLAN:
        if action == _PLAN:
            action = _plan(run, w)
        elif action == _SEARCH:
            own.phase, wary = SEARCH, run.differencing and not own.after_check
            effort = WARY if wary else FULL
            if run.newton.closing:  # One trial will do, unless it is for digits of the value.
                tiny = -own.slope > 0.01 * abs(run.value) and run.check.found.shape == PARABOLA
                effort = WARY if tiny and not run.differencing else ONCE
            started = begin_search(run, run.search, w, own.slope, effort) == SEARCHING
            action = EVALUATE if started else _FAILED
        elif action == _FAILED:
            action = _after_failed_search(run, w)
        elif action == _CHECK:
            own.phase = CHECK
            promise(run, run.newton, 0.0, False)
            over = continue_check(run, run.check, run.matrix, w, value)
            action = _note_check(run) if over else EVALUATE
        elif action == _JUDGE:
            action = _judge(run, w)
        else:
            own.phase, action = SAMPLE, EVALUATE
            length = math.sqrt(1e-8 * run.check.found.height * run.matrix.gamma)
            begin_sampling(run, run.sampler, w, length)
    if action == CONVERGED:
        rounding = run.precision * run.bundle.sensitivity if own.phase == BUNDLE else 0.0
        if is_swamped(run, run.check.found, run.matrix, w, rounding):
            return STALLED
    return action


def _receive(run: SecantRun, w: Work, value: float) -> int:
    """Hand an evaluation to the part that asked for it."""
    own = run.secant
    if own.phase == SEARCH:
        outcome = continue_search(run, run.search, w, value)
        if outcome == ERRATIC:
            return NOISY
        if outcome != ACCEPTED:
            return EVALUATE if outcome == SEARCHING else _after_search(run, w, _FAILED)
        run.nit, own.after_check = run.nit + 1, False
        noise = run.noise
        keep_value(run, value)
        own.measured &= run.noise >= 0.5 * noise
        if run.bounded:
            update_active_set(run, run.matrix, w, TRIAL)
        take_step(run, run.matrix, w, run.search.ratio)
        grew = run.nit % 4 == 0 or run.search.trials > 4
        return (
            UNBOUNDED
            if value < SUNK or (grew and is_unbounded(w))
            else _after_search(run, w, _PLAN)
        )
    if own.phase == CHECK:
        return _CHECK
    if own.phase == REPEAT:
        own.repeats -= 1
        if answers_differently(run, w, value, own.first_square):
            return NOISY
        return EVALUATE if own.repeats else own.then
    if own.phase == SAMPLE:
        return _take_sample(run, w, value)
    if own.phase == BUNDLE:
        return _after_bundle(run, w, continue_bundle(run, run.bundle, w, value))
    if value < math.inf:
        keep_trial(run, w, value)
    if own.phase == STARTING:
        own.unit, own.first_square, own.checked_value = guess_sizes(w), dot(w, G, G), math.inf
        own.coarse = run.differencing and run.request.scheme == FORWARD
        reset_matrix(run.matrix, w)
        fill_row(w, FREE, 1.0)
    update_active_set(run, run.matrix, w, X)
    return _PLAN


def _after_search(run: SecantRun, w: Work, then: int) -> int:
    """A search that takes many trials may have met noise. Look for it, once in a run."""
    own, trials = run.secant, run.search.trials
    wanted = _REPEATS if trials >= _BAFFLED else 1 if trials >= _TROUBLED else 0
    count, own.repeated = max(wanted - own.repeated, 0), max(wanted, own.repeated)
    return _repeat(run, w, count, then)


def refresh(run: SecantRun) -> None:
    """Take the next value and gradient as those at X, and go on from them as if never checked."""
    own = run.secant
    own.phase, own.checked_at, own.checked_value = REFRESHING, run.nit, math.inf
    own.after_check = own.measured = own.confirmed = False
    own.relapses = own.stalls = 0
    promise(run, run.newton, 0.0, False)
    run.request.scheme = FORWARD if own.coarse else CENTRAL
    want_gradient(run, True)


def _plan(run: SecantRun, w: Work) -> int:
    """Find the quasi-Newton step, and choose between taking it, a check, and success."""
    own, matrix = run.secant, run.matrix
    own.slope = find_direction(run, matrix, w, G)
    if run.bounded:
        own.slope = drop_outward(w)
    gain = -0.5 * own.slope
    if run.newton.promised > 0.0:
        answer = follow_newton(run, run.newton, run.check.found, matrix, w, gain, own.unit)
        if answer != LAPSED:
            return CONVERGED if answer == DONE else _SEARCH
    run.request.scheme = FORWARD if own.coarse else CENTRAL

    if not 0.0 < gain < math.inf:
        return _call_check(run, w, CONFIRM, 0.0, gain == 0.0)
    if matrix.pairs == 0:
        # The first step moves by nearly the variables' size. All of it could land on zero.
        length = 0.9 / math.sqrt(_sized_square(w))
        combine(w, DIRECTION, length, 0.0, DIRECTION)
        own.slope *= length
        return _SEARCH
    if run.rough_tol and is_rough_answer(run, w, max(gain, -run.search.slope * run.search.length)):
        return CONVERGED
    tol = (_LATE_AT_ZERO if gain >= 0.01 * abs(run.value) else _LATE) * run.tol
    if own.coarse:
        tol = max(tol, _FORWARD_LIMIT)
    elif not (own.confirmed or run.differencing) and w.shape[1] <= run.memory:
        tol = max(tol, min(_EARLY * run.tol, 1e-6))
    if is_negligible(run, matrix, w, gain, tol, own.unit):
        own.coarse, own.confirmed = False, True
        return _call_check(run, w, CONFIRM, gain, True)
    if is_underflowing(run, w):
        return _repeat(run, w, _REPEATS, FLAT)
    # A long run may be badly scaled, which a check finds out.
    size = w.shape[1]
    period = 25 + size if size <= run.memory else max(60, run.nit // 2)
    if run.nit - own.checked_at >= period:
        return _call_check(run, w, RESCALE, 0.0, False)
    return _SEARCH


@summing_op
def _sized_square(w: Work) -> float:
    total = 0.0
    for i in lanes(w):
        total += (w[DIRECTION, i] / w[SIZE, i]) ** 2
    return total


def _after_failed_search(run: SecantRun, w: Work) -> int:
    own = run.secant
    if run.newton.closing:
        return CONVERGED
    own.coarse = False
    if own.after_check:
        own.stalls, own.refuted = own.stalls + 1, True
        return _JUDGE
    return _call_check(run, w, SCRUTINISE, 0.0, False)


def _call_check(run: SecantRun, w: Work, purpose: int, expected: float, calm: bool) -> int:
    """Unless all is `calm`, first see whether the trouble is noise."""
    # The last step serves as a probe if it met a parabola, and no bound has cut its pair short.
    curvature = run.matrix.curvature[run.matrix.newest]
    parabolic = abs(curvature - run.search.curvature) < 0.3 * run.search.curvature
    begin_check(run, run.check, purpose, expected, parabolic and run.secant.phase == SEARCH)
    return _CHECK if calm else _repeat(run, w, 1, _CHECK)


def _repeat(run: SecantRun, w: Work, count: int, then: int) -> int:
    """Evaluate at X `count` times, and unless the answers differ, do `then`."""
    if not (run.watch_noise and count):
        return then
    run.secant.phase, run.secant.repeats, run.secant.then = REPEAT, count, then
    want_gradient(run, False)
    copy_row(w, X, TRIAL)
    return EVALUATE


def _note_check(run: SecantRun) -> int:
    own, found = run.secant, run.check.found
    progress, noise = own.checked_value - run.value, value_noise(run, run.value)
    # Steps that are cut short by a penalty's edge can creep along it for ever.
    creep = 1e-3 * found.gain if JUMP <= found.shape <= WALL else 0.0
    least = max(10.0 * noise, 1e-10 * value_scale(run), creep)
    own.stalls = 0 if progress > least else own.stalls + 1
    own.measured &= progress <= 100.0 * found.height
    own.relapses = own.relapses + 1 if found.shape == own.shape else 0
    own.checked_at, own.shape, own.refuted = run.nit, found.shape, False
    own.checked_value = run.value
    rescaled = run.check.purpose == RESCALE and run.check.free > run.memory
    return _PLAN if rescaled else _JUDGE


def _judge(run: SecantRun, w: Work) -> int:
    """Act on the findings of a check."""
    own, found, matrix = run.secant, run.check.found, run.matrix
    stationary = is_stationary(run, found, matrix, w, own.unit)
    stationary |= own.stalls > 0 and found.shape != BOWL and is_near_enough(run, found)
    # Rounding errors can pass for any shape, and can stop any search.
    doubtful = own.stalls > 0 or found.shape >= (BOWL if stationary else KINK)
    at_zero = doubtful and stationary and found.shape <= PLATEAU and is_zero(run, matrix, w)
    if doubtful and not (own.measured or at_zero):
        return _repeat(run, w, 1, _SAMPLE)
    own.slope = found.slope
    status = stationary_status(run, found, matrix, w) if stationary else STALLED
    # By values, a gap between two close kinks looks like a bowl, although it may slope lengthwise.
    gap = (
        run.check.examination.probe.by_values
        and found.shape == BOWL
        and run.check.axes.irregular > 1
    )
    gap &= status == CONVERGED and found.height < abs(run.value) and not at_zero
    if stationary and found.shape <= PLATEAU and not gap:
        if status != CONVERGED or found.shape == PLATEAU or not found.curved:
            return _repeat(run, w, _REPEATS if found.shape > PARABOLA else 0, status)
        done = own.refuted or close(run, run.newton, matrix, w, -0.5 * found.slope) == DONE
        return CONVERGED if done else _SEARCH
    # Four values around a kink that is just off X can lie on a parabola.
    mimic = run.differencing and found.shape == PARABOLA and found.gain < 100.0 * found.height
    stuck = (found.shape == BOWL or mimic) and (own.refuted or own.stalls > 1)
    if found.shape == KINK or gap or stuck:
        own.phase = BUNDLE
        return _after_bundle(run, w, begin_bundle(run, run.bundle, w, found.height, matrix.gamma))
    # A wrong gradient can creep downhill for ever.
    creeping = found.shape == WRONG_SLOPE and own.relapses > 1
    if own.stalls > 3 or own.refuted or creeping:
        status = stalled_status(run, found, matrix, w, run.search.met_nonfinite)
        return _repeat(run, w, _REPEATS, status)
    own.after_check = True
    near = is_negligible(run, matrix, w, found.gain, 10.0 * _EARLY * run.tol, own.unit)
    if found.complete and found.shape <= REDUNDANT and near:
        promise(run, run.newton, -0.5 * found.slope, False)
    return _SEARCH if -math.inf < found.slope < 0.0 else _FAILED


def _take_sample(run: SecantRun, w: Work, value: float) -> int:
    noise = continue_sampling(run, run.sampler, w, value)
    if noise < 0.0:
        return EVALUATE
    own, height = run.secant, run.check.found.height
    # Where the objective is truly level, the sampler goes on until it meets the walls.
    if run.sampler.widenings and noise > 1e3 * height and run.check.found.shape <= KINK:
        noise = 0.0
    # Differences magnify it, unless their steps were fitted to it.
    magnified = run.differencing and not run.check.examination.probe.by_values
    magnified &= noise > 1e2 * value_noise(run, run.value)
    run.noise, own.measured = noise, True
    if noise <= 1e-3 * height and not magnified:
        return _JUDGE
    own.stalls = 0  # The probes were lost in it.
    return _call_check(run, w, SCRUTINISE, 0.0, True)


def _after_bundle(run: SecantRun, w: Work, answer: int) -> int:
    run.nit += answer == MOVED
    if answer == MINIMUM:
        return CONVERGED
    if answer == UNPROVEN and run.secant.checked_value - run.value <= 100.0 * run.bundle.height:
        found = run.check.found
        status = stalled_status(run, found, run.matrix, w, run.search.met_nonfinite)
        if found.shape <= BOWL and is_near_enough(run, found):  # It was smooth after all.
            status = stationary_status(run, found, run.matrix, w)
        return _repeat(run, w, _REPEATS, status)
    if answer >= UNPROVEN:
        reset_matrix(run.matrix, w)
        refresh(run)
        copy_row(w, X, TRIAL)
        return UNBOUNDED if is_unbounded(w) else EVALUATE
    return EVALUATE
