"""The "anneal" control, for noisy objectives: falling steps, and averaged iterates.

`windows` takes the steps if there is a gradient, and `sweeps` if there is none. The average is
accepted if fresh slopes there average to zero. At a limit it is evaluated a few times.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.points import clip, combine, copy_row, fill_row
from fastada.solvers.scaling import count_grown, is_unbounded
from fastada.solvers.state import LOWER, TRIAL, TRIAL_G, UPPER, Core, G, Work, X
from fastada.solvers.status import CONVERGED, EVALUATE, FLAT, UNBOUNDED, WRONG_GRADIENT
from fastada.solvers.stochastic.averages import Mean, Progress, add, deviation
from fastada.solvers.stochastic.basis import BASIS, begin_basis, block_size, combination, project
from fastada.solvers.stochastic.poll import LOOKING, LOWER_FOUND, Poll, begin_poll, continue_poll
from fastada.solvers.stochastic.rows import CENTRE, LENGTH, MEAN, PENDING, SLOPES
from fastada.solvers.stochastic.stationarity import (
    add_slopes,
    count_loose,
    count_sloping,
    standard_errors,
    sum_deviations,
)
from fastada.solvers.stochastic.sweeps import (
    Sweeps,
    close_sweeps,
    guess_probes,
    open_sweeps,
    sweep,
)
from fastada.solvers.stochastic.windows import (
    SOARED,
    Windows,
    begin_windows,
    guess_lengths,
    has_fallen,
    is_long,
    open_window,
    take_step,
)

_STARTING, _STEPPING, _TESTING, _POLLING = range(4)
_FEWEST_GRADIENTS, _FEWEST_SWEEPS = 32, 16  # In a test.


class Anneal:
    #: Settings: the first steps' length or zero, and the most evaluations for a mean at a limit.
    first_length: float
    max_draws: int
    phase: int
    progress: Progress
    windows: Windows
    sweeps: Sweeps
    poll: Poll
    #: At a limit: the evaluations still to draw, and their mean.
    draws: int
    drawn: Mean


class AnnealRun(Core):
    anneal: Anneal


def advance_anneal(run: AnnealRun, w: Work, value: float) -> int:
    """Take the value and gradient at the trial; return a request or a final status."""
    own, progress = run.anneal, run.anneal.progress
    if own.phase == _POLLING:
        return _poll(run, own, w, value)
    if own.phase == _TESTING:
        return _test(run, own, w, value)
    if own.phase == _STARTING:
        _begin(run, own, w)
    elif not run.differencing:
        run.nit += 1
    if not run.differencing:
        is_due = take_step(run, progress, own.windows, w, value)
    elif sweep(run, progress, own.sweeps, w, value, True):
        run.nit += 1
        is_due = own.sweeps.taken == progress.window and close_sweeps(run, progress, own.sweeps, w)
    else:
        return EVALUATE
    if progress.values.count == 0 and is_unbounded(w):
        return UNBOUNDED
    if is_due:
        own.phase = _TESTING
        _place_average(w, MEAN, 0.0)
        if run.differencing:
            copy_row(w, TRIAL, CENTRE)
    return EVALUATE


def _begin(run: Core, own: Anneal, w: Work) -> None:
    progress = own.progress
    if own.first_length > 0.0:
        fill_row(w, LENGTH, own.first_length)
    elif run.differencing:
        guess_probes(w)
    elif progress.window == 0:  # Otherwise it goes on from a saved run's lengths.
        guess_lengths(run, own.windows, w)
    begin_basis(w, block_size(run, w))
    copy_row(w, X, MEAN)
    own.phase, progress.lowest, progress.resumed_at = _STEPPING, math.inf, run.nfev
    if run.differencing:
        own.sweeps.share, own.sweeps.age, progress.weight = 1.0, 0.0, 0.0
        open_sweeps(run, progress, own.sweeps, w)
    else:
        begin_windows(progress, own.windows, w)


@vector_op
def _place_average(w: Work, latest: int, share: float) -> None:
    for i in lanes(w):
        x = w[MEAN, i] + share * (w[latest, i] - w[MEAN, i])
        w[TRIAL, i] = clip(x, w[LOWER, i], w[UPPER, i])


def _test(run: Core, own: Anneal, w: Work, value: float) -> int:
    """Gather evaluations at the average, then test that its slopes are zero."""
    progress, values, block = own.progress, own.progress.values, block_size(run, w)
    if value == math.inf:
        return _go_on(run, own, w)
    if run.differencing:
        ended = sweep(run, progress, own.sweeps, w, value, False)
        count = float(own.sweeps.taken)
        if not ended or count < max(own.sweeps.age / 8.0, _FEWEST_SWEEPS):
            return EVALUATE
        _gradient_from_slopes(w, block, count)
    else:
        add(values, value)
        count = float(values.count)
        combine(w, G, 1.0 - 1.0 / count, 1.0 / count, TRIAL_G)
        project(w, block, TRIAL_G)
        add_slopes(w)
        copy_row(w, TRIAL, X)
        run.value = values.mean
        if count < max(progress.window // 10, _FEWEST_GRADIENTS):
            return EVALUATE
    run.value = values.mean
    work, responding = sum_deviations(w, count)
    if responding == 0.0 and run.nit < 2 * _FEWEST_GRADIENTS:
        return FLAT
    # After a short window, too few gradients are drawn to tell a slope from noise.
    share = standard_errors(w, count) if run.differencing or is_long(run, progress) else 0.0
    noise = max(work / w.shape[1], 0.5 * own.sweeps.noise)
    margin = 0.3 if run.differencing else 10.0  # Probes are far longer than steps.
    if count_loose(w, run.tol) and count_sloping(w, count, share, noise, margin, run.tol):
        own.sweeps.age *= 0.5
        return _go_on(run, own, w)
    if run.differencing:
        own.phase = _POLLING
        begin_poll(own.poll, w)
        return EVALUATE
    if count_grown(w, 1e4, 1.0) and not has_fallen(run, progress):
        return FLAT  # A random walk that has gained nothing.
    # A gradient that is zero where the values are clearly not lowest is wrong.
    spread = deviation(values) + work
    best = min(run.first_value + SOARED * spread, progress.lowest + 2.0 * spread)
    return WRONG_GRADIENT if run.value > best else CONVERGED


@vector_op
def _gradient_from_slopes(w: Work, block: int, count: float) -> None:
    for i in lanes(w):
        w[G, i] = combination(w, BASIS + block, block, i, SLOPES) / count


def _poll(run: Core, own: Anneal, w: Work, value: float) -> int:
    values = own.progress.values
    found = continue_poll(own.poll, w, (value - values.mean) / (deviation(values) + 1e-300))
    if found == LOOKING:
        return EVALUATE
    if found == LOWER_FOUND:
        copy_row(w, TRIAL, X)
        fill_row(w, G, math.nan)
        run.value = value
        _begin(run, own, w)
        return EVALUATE
    return CONVERGED if own.poll.risen else FLAT


def _go_on(run: Core, own: Anneal, w: Work) -> int:
    own.phase = _STEPPING
    copy_row(w, X, TRIAL)
    if run.differencing:
        fill_row(w, G, math.nan)
        open_sweeps(run, own.progress, own.sweeps, w)
    else:
        open_window(own.progress, own.windows, w)
    return EVALUATE


def begin_average(run: AnnealRun, w: Work, out_of_iterations: bool) -> bool:
    """Near a limit, put the best estimate in the trial, to spend a twentieth of the run there."""
    own, left = run.anneal, run.maxfun - run.nfev
    draws = max(min((run.nfev - own.progress.resumed_at) // 20, own.max_draws), 1)
    if left <= 0 or not (out_of_iterations or left <= draws):
        return False
    own.draws, own.drawn.count, own.drawn.mean = min(draws, left), 0, 0.0
    copy_row(w, TRIAL, PENDING)
    if run.differencing:  # A sweep is long, so the one under way counts too.
        _place_average(w, CENTRE, 1.0 / (own.progress.weight + 1.0))
    else:
        _place_average(w, MEAN, 0.0)
    return True


def continue_average(run: AnnealRun, w: Work, value: float) -> bool:
    """Take a value at that estimate. Return whether more are wanted."""
    own = run.anneal
    if math.isfinite(value):
        add(own.drawn, value)
        run.value, share = own.drawn.mean, 1.0 / own.drawn.count
        if own.drawn.count == 1:
            copy_row(w, TRIAL, X)
            fill_row(w, G, math.nan if run.differencing else 0.0)
        combine(w, G, 1.0 - share, share, TRIAL_G)
    own.draws = own.draws - 1
    if own.draws == 0:
        own.progress.resumed_at = run.nfev
        copy_row(w, PENDING, TRIAL)
    return own.draws > 0
