"""Steps along a noisy gradient, in windows that grow.

Along each direction of the basis, the step is the slope times the rule's rate. The ratio of the
iterates' spread to those steps says how many steps the direction needs to forget where it was.
The next window's length is set to make that a power of the window's size. Lengths therefore find
any scale, and then fall. A window whose values have clearly risen is undone.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.rules.element import Floats, unpack
from fastada.solvers.points import clip, copy_row, fill_row, scatter
from fastada.solvers.scaling import guess_sizes
from fastada.solvers.state import (
    EPS,
    LOWER,
    RULE_STATE,
    SIZE,
    TRIAL,
    TRIAL_G,
    UPPER,
    Core,
    G,
    Work,
    X,
)
from fastada.solvers.stochastic.averages import (
    Progress,
    add,
    average_in,
    clear_sums,
    deviation,
    rule_rate,
    unit_rate,
)
from fastada.solvers.stochastic.basis import (
    BASIS,
    block_of,
    block_size,
    combination,
    project,
    review_bounds,
    scale_basis,
)
from fastada.solvers.stochastic.rows import (
    ALIGNED,
    BEST,
    LENGTH,
    MEAN,
    POSITION,
    POSITION_SQUARES,
    POSITIONS,
    SLOPE,
    SLOPE_SQUARES,
    SLOPES,
    STEP,
    STEP_SQUARES,
)
from fastada.solvers.stochastic.stationarity import count_loose
from fastada.solvers.stochastic.whitening import add_products, whiten

_FIRST_WINDOW, _GROWTH = 8, 1.27
_TELLING = 32  # In a shorter window, a direction may race or drift by chance.
_FIRST_LENGTH = 0.05  # Of a variable's size.
# A direction should forget in _MEMORY * window**_POWER steps. Separate blocks disturb each other,
# and so need shorter ones.
_MEMORY, _MEMORY_IN_BLOCKS, _POWER = 0.4, 0.65, 0.64
_GAIN = 0.65  # The share of the way to that length which one window goes, in logarithms.
_POOLING = 0.35  # The weight of the mean over all directions in each one's change.
_DRIFTING = 0.2  # A direction that needs this share of a window to forget is still on its way.
_FORGETTING = 2.5  # The power of a change in temperature by which the average loses weight.
_COOLING = 0.8  # The share of a budget over which the steps fall to nothing.
_MARGIN = 3.0  # Steps from a bound, within which a variable is aligned.
SOARED = 10.0  # A rise in the mean, in deviations of the best window, that undoes a window.
_RETRIES = 6
_FUTILE = 2.0**5  # The caution, over its limit, that five such rises in a row reach.


class Windows:
    #: What the step lengths are divided by, since the values have risen.
    caution: float
    #: How often the first window may still be undone. A start at the minimum always sees a rise.
    retries: int
    #: This window's first value, and the sum of its factors of cooling.
    first_value: float
    cooled: float
    #: The sum over the directions of the last window's root mean square slope.
    temperature: float


def guess_lengths(run: Core, own: Windows, w: Work) -> None:
    typical = guess_sizes(w)
    # After a few steps from zero, x is smaller than it will be. Retries undo a wrong guess.
    lift = clip(1.0 / typical, 1.0, 1e6) if run.nit else 1.0
    own.retries = int(math.log(lift) / math.log(4.0))
    _first_lengths(w, _FIRST_LENGTH * lift)


@vector_op
def _first_lengths(w: Work, share: float) -> None:
    for i in lanes(w):
        w[LENGTH, i] = share * w[SIZE, i]


def begin_windows(progress: Progress, own: Windows, w: Work) -> None:
    copy_row(w, X, BEST)
    progress.window = max(progress.window, _FIRST_WINDOW)
    own.caution, own.retries = 1.0, own.retries + _RETRIES
    open_window(progress, own, w)


def open_window(progress: Progress, own: Windows, w: Work) -> None:
    clear_sums(progress, w)
    fill_row(w, POSITION, 0.0)
    fill_row(w, STEP_SQUARES, 0.0)
    own.cooled = 0.0


def is_long(run: Core, progress: Progress) -> bool:
    """Whether the windows so far hold about 4 / tol**2 steps."""
    return progress.window * run.tol**2 >= 0.8


def has_fallen(run: Core, progress: Progress) -> bool:
    return progress.values.mean <= run.first_value - 2.0 * deviation(progress.values)


def _most_caution(progress: Progress) -> float:
    """A direction must still forget where it was many times in a window."""
    return max(0.05 * math.sqrt(progress.window), 1.0)


def _cooling(run: Core, progress: Progress) -> float:
    """Return the factor on the steps, which falls on a line to zero at `maxfun`."""
    left, budget = run.maxfun - run.nfev + 1.0, run.maxfun - progress.resumed_at + 1.0
    return min(left / (_COOLING * budget), 1.0)


def take_step(run: Core, progress: Progress, own: Windows, w: Work, value: float) -> bool:
    """Take the value and gradient at the trial. Return whether the average is due for a test."""
    block, values = block_size(run, w), progress.values
    if value == math.inf:
        copy_row(w, X, TRIAL)
        scale_basis(w, block, 0.5)
        return False
    run.value = value
    add(values, value)
    own.first_value = value if values.count == 1 else own.first_value
    fall = progress.lowest - own.temperature - max(value + 2.0 * progress.deviation, values.mean)
    if fall > progress.deviation:
        progress.weight *= 0.5  # The earlier iterates are out of date.
    average_in(progress, w, TRIAL)
    project(w, block, TRIAL_G)
    if block > 1:
        add_products(w, block, values.count > 1)
    factor = _cooling(run, progress)
    own.cooled += factor
    _choose_steps(w, factor / unit_rate(run, progress, values.count), unpack(run.coefficients)[4])
    _move(w, block)
    # Gradients keep any symmetry of the start, noisy or not, and so would stay on a saddle.
    if values.count == 1 and progress.lowest == math.inf:
        _nudge(w)
    if values.count < _FIRST_WINDOW // 2:
        return False
    if own.retries and values.mean > own.first_value + deviation(values):
        own.retries -= 1
        _back_off(progress, own, w, block, 0.25)
    elif values.mean > progress.lowest + SOARED * progress.deviation:
        # If it was that window's values that were out of the ordinary, this must not recur.
        own.caution, progress.deviation = 2.0 * own.caution, 2.0 * progress.deviation + 1e-300
        futile = own.caution > _FUTILE * _most_caution(progress)  # It was: no step is short enough.
        progress.lowest = math.inf if futile else progress.lowest
        _back_off(progress, own, w, block, _FUTILE**2 if futile else 0.25)  # The cuts are undone.
    elif values.count == progress.window:
        return _close_window(run, progress, own, w, block)
    return False


def _back_off(progress: Progress, own: Windows, w: Work, block: int, factor: float) -> None:
    """Return to the best average, and scale the steps."""
    scale_basis(w, block, factor)
    copy_row(w, BEST, TRIAL)
    copy_row(w, BEST, MEAN)
    progress.weight = 0.0
    open_window(progress, own, w)


def _close_window(run: Core, progress: Progress, own: Windows, w: Work, block: int) -> bool:
    size, values, was_long = float(progress.window), progress.values, is_long(run, progress)
    risen = values.mean > progress.lowest + progress.deviation
    own.caution = min(own.caution * (2.0 if risen else 1.0), _most_caution(progress))
    target = own.caution * (_MEMORY if block == w.shape[1] else _MEMORY_IN_BLOCKS) * size**_POWER
    moved, racing, drifting, changes, temperature = _measure(w, size, own.cooled / size, target)
    _revise_lengths(w, block, changes / max(moved, 1.0))
    review_bounds(w, block, TRIAL, _MARGIN)
    if block > 1:
        whiten(w, block, size, STEP)
    # Hotter iterates say less about the minimum, and colder ones had not got there.
    ratio = min(temperature, own.temperature) / max(temperature, own.temperature, 1e-300)
    progress.weight, own.temperature = progress.weight * ratio**_FORGETTING, temperature
    if values.mean <= progress.lowest:
        progress.lowest, progress.deviation, own.retries = values.mean, deviation(values), 0
        copy_row(w, MEAN, BEST)
    progress.window = int(size * (1.04 if racing and size >= _TELLING else _GROWTH))
    # It has left a well, and its lengths have just grown on the plateau around.
    if risen and size >= _TELLING and 2.0 * drifting > moved and not has_fallen(run, progress):
        progress.deviation *= 1.2
        _back_off(progress, own, w, block, 1 / 16)
        return False
    open_window(progress, own, w)
    return not moved or (not drifting and (was_long or not count_loose(w, run.tol)))


@vector_op
def _choose_steps(w: Work, factor: float, c: Floats) -> None:
    """Make the trial X, and put the step along each direction in STEP."""
    states = w[RULE_STATE:]
    for j in lanes(w):
        x, slope, position = w[TRIAL, j], w[SLOPE, j], w[POSITION, j]
        w[X, j], w[G, j] = x, w[TRIAL_G, j]
        step = -factor * rule_rate(states, j, slope, c) * slope
        if w[ALIGNED, j]:
            step = clip(step, (w[LOWER, j] - x) / w[LENGTH, j], (w[UPPER, j] - x) / w[LENGTH, j])
        w[STEP, j], w[POSITION, j] = step, position + step
        w[POSITIONS, j] += position
        w[POSITION_SQUARES, j] += position * position
        w[STEP_SQUARES, j] += step * step
        w[SLOPES, j] += slope
        w[SLOPE_SQUARES, j] += slope * slope


@vector_op
def _move(w: Work, block: int) -> None:
    for i in lanes(w):
        w[TRIAL, i] = clip(
            w[X, i] + combination(w, BASIS, block, i, STEP), w[LOWER, i], w[UPPER, i]
        )


@vector_op
def _nudge(w: Work) -> None:
    """Move the trial at random, by a hundredth of a step."""
    for i in lanes(w):
        x, move = w[TRIAL, i], 0.01 * w[LENGTH, i] * scatter(i, 0)
        inside = w[LOWER, i] <= x + move and x + move <= w[UPPER, i]
        w[TRIAL, i] = clip(x + move if inside else x - move, w[LOWER, i], w[UPPER, i])


@vector_op
def _measure(
    w: Work, size: float, cooled: float, target: float
) -> tuple[float, float, float, float, float]:
    """Put in STEP the logarithm of each direction's memory over the `target`.

    Count the directions that moved, that run straight, and that drift. Then return the sum of
    those logarithms, and the temperature.
    """
    moved = racing = drifting = changes = temperature = 0.0
    for j in lanes(w):
        w[STEP, j] = math.nan
        if w[STEP_SQUARES, j] > 0.0:
            spread = w[POSITION_SQUARES, j] - w[POSITIONS, j] ** 2 / size
            memory = 2.0 * spread / w[STEP_SQUARES, j]
            is_racing = memory > size * size / 12.0  # Half that of a straight line.
            memory *= 1.0 if is_racing else cooled
            w[STEP, j] = math.log(clip(memory / target, 0.125, 30.0))
            moved += 1.0
            racing += 1.0 if is_racing else 0.0
            drifting += 1.0 if memory > _DRIFTING * size else 0.0
            changes += w[STEP, j]
            temperature += math.sqrt(w[SLOPE_SQUARES, j] / size)
    return moved, racing, drifting, changes, temperature


@vector_op
def _revise_lengths(w: Work, block: int, mean_change: float) -> None:
    """Scale each direction, and leave the factor in STEP."""
    for j in lanes(w):
        first, size = block_of(w, j, block)
        change, visible = _GAIN * (w[STEP, j] + _POOLING * (mean_change - w[STEP, j])), 0.0
        for k in range(size):
            visible += abs(w[BASIS + k, j]) / max(abs(w[X, first + k]), 1e-100)
        factor = max(1.0 if math.isnan(change) else math.exp(change), 16.0 * EPS / visible)
        w[STEP, j] = factor
        for k in range(size):
            w[BASIS + k, j] *= factor
