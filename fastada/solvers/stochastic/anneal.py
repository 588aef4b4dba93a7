"""The "anneal" control, for noisy objectives: falling steps, and averaged iterates.

The run is a series of growing windows. In each, a variable moves by its gradient times the
rule's rate, scaled to a length of its own. A window whose values have clearly risen is undone.
A long window's average is accepted if fresh gradients there average to zero.
"""

import math
from typing import Annotated

from fastada.rules.element import unpack
from fastada.solvers.points import combine, copy_row, fill_row, want_gradient
from fastada.solvers.records import Floats
from fastada.solvers.scaling import count_grown, guess_sizes, is_unbounded
from fastada.solvers.state import TRIAL, TRIAL_G, Core, G, Work, X
from fastada.solvers.status import CONVERGED, EVALUATE, FLAT, UNBOUNDED, WRONG_GRADIENT
from fastada.solvers.stochastic.rows import BEST, ITERATE, LENGTH, MEAN, PENDING
from fastada.solvers.stochastic.stationarity import add_gradient, adopt_mean, is_level
from fastada.solvers.stochastic.steps import Steps, fit_steps, note_repeat
from fastada.solvers.stochastic.whitening import add_moments, block_size, clear_moments
from fastada.solvers.stochastic.windows import (
    clear_sums,
    first_lengths,
    nudge,
    place_average,
    revise_lengths,
    rule_rate,
    take_step,
)

_STARTING, _STEPPING, _TESTING = range(3)
FIRST_WINDOW = 32
_GROWTH = 1.5
_SOARED = 10.0  # A rise in the mean, in deviations of the best window, that undoes a window.
_RETRIES = 6
_FUTILE = 2.0**5  # The caution, over its limit, that five such rises in a row reach.


class Mean:
    """A running mean, and the sum of squares about it (Welford)."""

    count: int
    mean: float
    squares: float


class Anneal:
    #: Settings: the first steps' length or zero, and the most evaluations for a mean at a limit.
    first_length: float
    max_draws: int
    phase: int
    window: int
    values: Mean
    #: The lowest mean of any window, and the deviation of its values.
    lowest: float
    deviation: float
    #: What the step lengths are divided by, since the values have risen.
    caution: float
    #: How often the first window may still be undone. A start at the minimum always sees a rise.
    retries: int
    #: How many gradients the second moments are over.
    moments: int
    #: The rule's state under gradients of unit size.
    reference: Annotated[Floats, (3, 1)]
    #: With finite differences each point is evaluated twice: whether this is the second time.
    repeating: bool
    first_of_two: float
    steps: Steps
    #: At a limit: the evaluations before the last one, those still to draw, and their mean.
    resumed_at: int
    draws: int
    drawn: Mean


class AnnealRun(Core):
    anneal: Anneal


def advance_anneal(run: AnnealRun, w: Work, value: float) -> int:
    """Take the value and gradient at the trial; return a request or a final status."""
    own = run.anneal
    if own.phase == _STARTING:
        if own.window == 0:  # Otherwise it goes on from a saved run's lengths.
            guess_sizes(w)
            first_lengths(w, own.first_length)
        copy_row(w, X, BEST)
        own.window, own.lowest = max(own.window, FIRST_WINDOW), math.inf
        own.caution, own.retries = 1.0, _RETRIES
        _open_window(own, w, _STEPPING)
    elif run.differencing and not own.repeating:
        own.repeating, own.first_of_two = True, value
        want_gradient(run, True)
        return EVALUATE
    else:
        run.nit += own.phase == _STEPPING
        if run.differencing and value < math.inf:
            note_repeat(run, own.steps, own.first_of_two, value)
            if run.request.keep_steps and own.steps.pairs:
                fit_steps(own.steps, w)
    own.repeating = False
    want_gradient(run, False)
    return _step(run, own, w, value) if own.phase == _STEPPING else _test(run, own, w, value)


def _add(mean: Mean, value: float) -> None:
    mean.count += 1
    change = value - mean.mean
    mean.mean += change / mean.count
    mean.squares += change * (value - mean.mean)


def _deviation(mean: Mean) -> float:
    return math.sqrt(mean.squares / mean.count) + 1e-9 * abs(mean.mean)


def _is_long(run: Core, own: Anneal) -> bool:
    return own.window * run.tol**2 >= 1.0


def _most_caution(own: Anneal) -> float:
    """A variable must still forget where it was many times in a window."""
    return max(0.05 * math.sqrt(own.window), 1.0)


def _has_fallen(run: Core, own: Anneal) -> bool:
    return own.values.mean <= run.first_value - 2.0 * _deviation(own.values)


def _open_window(own: Anneal, w: Work, phase: int) -> None:
    own.phase, own.values.count, own.values.mean, own.values.squares = phase, 0, 0.0, 0.0
    clear_sums(w)
    for k in range(3):
        own.reference[k, 0] = 0.0


def _step(run: Core, own: Anneal, w: Work, value: float) -> int:
    if value == math.inf:
        copy_row(w, X, TRIAL)
        combine(w, LENGTH, 0.5, 0.0, LENGTH)
        return EVALUATE
    run.value = value
    _add(own.values, value)
    taken = own.values.count
    if _is_long(run, own) and block_size(run, w):
        if taken == 1:
            clear_moments(w, block_size(run, w))
        add_moments(w, block_size(run, w))
    c = unpack(run.coefficients)[4]
    # Dividing by what the rule makes of gradients of unit size removes its start-up bias.
    take_step(w, 1.0 / rule_rate(own.reference, 0, 1.0 - 2.0 * (taken % 2), c), c)
    # Gradients keep any symmetry of the start, noisy or not, and so would stay on a saddle.
    if taken == 1 and own.lowest == math.inf and not run.differencing:
        nudge(w)
    if taken < FIRST_WINDOW // 4:
        return EVALUATE
    if own.retries and own.values.mean > run.first_value + _deviation(own.values):
        own.retries -= 1
        _back_off(own, w, 0.25)
    elif own.values.mean > own.lowest + _SOARED * own.deviation:
        # If it was that window's values that were out of the ordinary, this must not recur.
        own.caution, own.deviation = 2.0 * own.caution, 2.0 * own.deviation + 1e-300
        futile = own.caution > _FUTILE * _most_caution(own)  # It was: no step is short enough.
        own.lowest = math.inf if futile else own.lowest
        _back_off(own, w, _FUTILE**2 if futile else 0.25)  # So the five cuts are undone.
    elif taken == own.window:
        return _close_window(run, own, w)
    return EVALUATE


def _back_off(own: Anneal, w: Work, factor: float) -> None:
    """Return to the best average, and scale the steps."""
    combine(w, LENGTH, factor, 0.0, LENGTH)
    copy_row(w, BEST, TRIAL)
    _open_window(own, w, _STEPPING)


def _close_window(run: Core, own: Anneal, w: Work) -> int:
    size = own.window
    own.moments = size if _is_long(run, own) else 0
    risen = own.values.mean > own.lowest + own.deviation
    own.caution *= 2.0 if risen else 1.0
    own.caution = min(own.caution, _most_caution(own))
    racing, drifting, loose = revise_lengths(w, float(size), own.caution, run.tol**4)
    if own.values.mean <= own.lowest:
        own.lowest, own.deviation, own.retries = own.values.mean, _deviation(own.values), 0
        copy_row(w, MEAN, BEST)
    if is_unbounded(w):
        return UNBOUNDED
    own.window = int(size * (1.04 if racing else _GROWTH))
    # It has left a well, and its lengths have just grown on the plateau around.
    if risen and 2.0 * drifting > loose and not _has_fallen(run, own):
        own.deviation *= 1.2
        _back_off(own, w, 1 / 16)
    elif loose and (drifting or own.moments == 0):
        _open_window(own, w, _STEPPING)
    else:
        copy_row(w, TRIAL, ITERATE)
        copy_row(w, MEAN, TRIAL)
        _open_window(own, w, _TESTING)
    return EVALUATE


def _test(run: Core, own: Anneal, w: Work, value: float) -> int:
    """Gather evaluations at the average, then test that its gradient is zero."""
    if value < math.inf:
        _add(own.values, value)
        add_gradient(w)
        count = own.values.count
        if count < max(own.window // 10, FIRST_WINDOW):
            return EVALUATE
        work, responding = adopt_mean(w, float(count))
        run.value = own.values.mean
        if responding == 0.0 and own.window < 2 * FIRST_WINDOW:
            return FLAT
        if is_level(run, w, count, work, own.moments):
            if count_grown(w, 1e4, 1.0) and not _has_fallen(run, own):
                return FLAT  # A random walk that has gained nothing.
            # A gradient that is zero where the values are clearly not lowest is wrong.
            deviation = _deviation(own.values) + work
            best = min(run.first_value + _SOARED * deviation, own.lowest + 2.0 * deviation)
            return WRONG_GRADIENT if run.value > best and not run.differencing else CONVERGED
    copy_row(w, ITERATE, TRIAL)
    _open_window(own, w, _STEPPING)
    return EVALUATE


def begin_average(run: AnnealRun, w: Work, out_of_iterations: bool) -> bool:
    """Near a limit, put the best estimate in the trial, to spend a twentieth of the run there."""
    own, left = run.anneal, run.maxfun - run.nfev
    draws = max(min((run.nfev - own.resumed_at) // 20, own.max_draws), 1)
    if left <= 0 or not (out_of_iterations or left <= draws):
        return False
    own.draws, own.drawn.count, own.drawn.mean = min(draws, left), 0, 0.0
    copy_row(w, TRIAL, PENDING)
    taken = own.values.count if own.phase == _STEPPING else 0
    place_average(w, float(taken), own.window / _GROWTH)
    return True


def continue_average(run: AnnealRun, w: Work, value: float) -> bool:
    """Take a value at that estimate. Return whether more are wanted."""
    own = run.anneal
    if math.isfinite(value):
        _add(own.drawn, value)
        run.value, share = own.drawn.mean, 1.0 / own.drawn.count
        if own.drawn.count == 1:
            copy_row(w, TRIAL, X)
            fill_row(w, G, math.nan if run.differencing else 0.0)
        combine(w, G, 1.0 - share, share, TRIAL_G)
    own.draws, own.resumed_at = own.draws - 1, run.nfev
    if own.draws == 0:
        copy_row(w, PENDING, TRIAL)
    return own.draws > 0
