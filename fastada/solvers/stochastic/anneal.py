"""The "anneal" control, for noisy objectives: falling steps, and averaged iterates.

The run is a series of growing windows. In each, a variable moves by its gradient times the
rule's rate, scaled to a step length of its own. The ratio of its spread to its steps says
how many steps it needs to forget where it was, and the next window's length is set to make
that the root of the window's size. Lengths therefore find any scale, then fall as
1/sqrt(t). A long window's average is accepted if fresh gradients there average to zero.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.rules.element import Floats, read_state, rule_moments, unpack, write_state
from fastada.solvers.points import clip, copy_row, fill_row
from fastada.solvers.scales import count_grown, guess_sizes
from fastada.solvers.state import (
    CHECKING,
    DIRECTION,
    EPS,
    FREE,
    ITERATE,
    ITERATE_STATE,
    LOWER,
    ORIGIN,
    ORIGIN_G,
    RATE,
    RULE_STATE,
    SCRATCH,
    SIZE,
    START,
    STARTING,
    STEPPING,
    TRIAL,
    TRIAL_G,
    UPPER,
    G,
    Run,
    Work,
    X,
)
from fastada.solvers.status import CONVERGED, EVALUATE, FLAT, UNBOUNDED, WRONG_GRADIENT
from fastada.solvers.whitening import add_moments, block_size, clear_moments, count_significant

# Rows that the secant control is not using.
LENGTH = RATE
MEAN = DIRECTION  # The last window's average.
MEMORY = FREE  # Steps to forget, over the size of the last window.
SUM, SUM_SQUARES, STEP_SQUARES = ORIGIN_G, SCRATCH, ITERATE_STATE  # Measured from ORIGIN.

_FIRST_WINDOW = 32


def anneal(run: Run, w: Work, value: float) -> int:
    """Take the value and gradient at the trial; return a request or a final status."""
    if run.phase == CHECKING:
        return _check(run, w, value)
    if run.phase == STARTING:
        guess_sizes(run, w)
        _first_lengths(w, run.first_length)
        run.window, run.lowest = _FIRST_WINDOW, math.inf
        _open_window(run, w)
    else:
        run.nit += 1
    if not math.isfinite(value):
        _retreat(w)
        return EVALUATE
    run.value = value
    _note_value(run, value)
    if _is_long(run) and block_size(run, w):
        if run.taken == 1:
            clear_moments(w, block_size(run, w))
        add_moments(w, block_size(run, w))
    c = unpack(run.coefficients)[4]
    # What the rule makes of gradients of unit size: dividing by it removes its start-up bias.
    unit = _rate(run.reference, 0, 1.0 - 2.0 * (run.taken % 2), c)
    _step(w, 1.0 / unit, c)
    return _close_window(run, w) if run.taken == run.window else EVALUATE


def _note_value(run: Run, value: float) -> None:
    run.taken += 1
    change = value - run.mean_value
    run.mean_value += change / run.taken
    run.value_squares += change * (value - run.mean_value)


def _is_long(run: Run) -> bool:
    return run.window * run.tol**2 >= 1.0


def _rate(states: Work, i: int, g: float, c: Floats) -> float:
    top, bottom, state = rule_moments(g, 1.0, read_state(states, i), c)
    write_state(states, i, state, True, 1e-300)
    return math.sqrt(top / bottom) if bottom > 1e-290 else 0.0


@vector_op
def _first_lengths(w: Work, length: float) -> None:
    for i in lanes(w):
        w[LENGTH, i] = length if length > 0.0 else 1e-2 * w[SIZE, i]
        w[MEAN, i], w[MEMORY, i] = w[X, i], math.inf


def _open_window(run: Run, w: Work) -> None:
    run.phase, run.taken, run.mean_value, run.value_squares = STEPPING, 0, 0.0, 0.0
    copy_row(w, TRIAL, ORIGIN)
    for row in (SUM, SUM_SQUARES, STEP_SQUARES):
        fill_row(w, row, 0.0)
    for k in range(3):
        fill_row(w, RULE_STATE + k, 0.0)
        run.reference[k, 0] = 0.0


@vector_op
def _retreat(w: Work) -> None:
    for i in lanes(w):
        w[TRIAL, i] = w[X, i]
        w[LENGTH, i] *= 0.5


@vector_op
def _step(w: Work, factor: float, c: Floats) -> None:
    states = w[RULE_STATE:]
    for i in lanes(w):
        x, g = w[TRIAL, i], w[TRIAL_G, i]
        w[X, i], w[G, i] = x, g
        step = w[LENGTH, i] * (factor * _rate(states, i, g, c) * g)
        w[TRIAL, i] = clip(x - step, w[LOWER, i], w[UPPER, i])
        w[SUM, i] += x - w[ORIGIN, i]
        w[SUM_SQUARES, i] += (x - w[ORIGIN, i]) ** 2
        w[STEP_SQUARES, i] += (w[TRIAL, i] - x) ** 2


def _close_window(run: Run, w: Work) -> int:
    size = run.window
    run.moments, run.lowest = size if _is_long(run) else 0, min(run.lowest, run.mean_value)
    racing, drifting, loose = _revise_lengths(w, float(size), run.tol**4)
    if count_grown(w, 1e60, 1.0, 1e60) > 0.0:
        return UNBOUNDED
    run.window = int(size * (1.04 if racing else 1.5))
    if loose and (drifting or run.moments == 0):
        _open_window(run, w)
        return EVALUATE
    copy_row(w, TRIAL, ITERATE)
    copy_row(w, MEAN, TRIAL)
    _open_window(run, w)
    run.phase = CHECKING
    return EVALUATE


@vector_op
def _revise_lengths(w: Work, size: float, tol: float) -> tuple[float, float, float]:
    """Count the variables that run straight, that drift, and that are not yet pinned down."""
    racing = drifting = loose = 0.0
    for i in lanes(w):
        shift = w[SUM, i] / size
        w[MEAN, i] = clip(w[ORIGIN, i] + shift, w[LOWER, i], w[UPPER, i])
        w[MEMORY, i] = 0.0
        if w[STEP_SQUARES, i] > 0.0:
            memory = 2.0 * (w[SUM_SQUARES, i] - size * shift * shift) / w[STEP_SQUARES, i]
            length = w[LENGTH, i] * clip(memory / math.sqrt(size), 0.125, 8.0)
            w[LENGTH, i] = max(length, 16.0 * EPS * abs(w[X, i]))
            w[MEMORY, i] = memory / size
            racing += 1.0 if memory > size * size / 12.0 else 0.0
            drifting += 1.0 if memory > 0.2 * size else 0.0
            loose += 0.0 if _is_pinned(w, i, tol) else 1.0
    return racing, drifting, loose


def _is_pinned(w: Work, i: int, tol: float) -> bool:
    """Whether a variable only dithers in its last digits, as it does when noise dies away."""
    size = max(abs(w[MEAN, i]), 1e-3 * abs(w[START, i]))
    return w[LENGTH, i] <= tol * size and w[MEMORY, i] < 0.2


def _check(run: Run, w: Work, value: float) -> int:
    """Gather evaluations at the average, then test that its gradient is zero."""
    _note_value(run, value)
    _add_gradient(w)
    count = float(run.taken)
    if math.isfinite(value) and run.taken < max(run.window // 10, _FIRST_WINDOW):
        return EVALUATE
    if math.isfinite(value):
        shared, responding = _summarise(w, count)
        run.value = run.mean_value
        if responding == 0.0 and run.nit <= _FIRST_WINDOW:
            return FLAT
        if _is_level(run, w, shared / w.shape[1]):
            # A gradient that is zero where the values are clearly not lowest is wrong.
            deviation = math.sqrt(run.value_squares / count) + 1e-9 * abs(run.value)
            best = min(run.first_value + 6.0 * deviation, run.lowest + 2.0 * deviation)
            return WRONG_GRADIENT if run.value > best and not run.differencing else CONVERGED
    copy_row(w, ITERATE, TRIAL)
    _open_window(run, w)
    return EVALUATE


def _is_level(run: Run, w: Work, shared: float) -> bool:
    errors = (3.0 + math.sqrt(2.0 * math.log(w.shape[1]))) / math.sqrt(run.taken)
    if _count_sloping(w, errors, shared, run.tol**4) > 0.0:
        return False
    block = block_size(run, w) if run.moments else 0
    return not block or count_significant(w, block, SUM, errors / math.sqrt(run.moments)) == 0.0


@vector_op
def _add_gradient(w: Work) -> None:
    for i in lanes(w):
        w[SUM, i] += w[TRIAL_G, i]
        w[SUM_SQUARES, i] += w[TRIAL_G, i] ** 2


@summing_op
def _summarise(w: Work, count: float) -> tuple[float, float]:
    """Adopt the average, leave each gradient's deviation in SUM, and total the noise's work."""
    shared = responding = 0.0
    for i in lanes(w):
        w[X, i], w[G, i] = w[TRIAL, i], w[SUM, i] / count
        w[SUM, i] = math.sqrt(max(w[SUM_SQUARES, i] / count - w[G, i] ** 2, 0.0))
        shared += w[SUM, i] * w[LENGTH, i]
        responding += 1.0 if w[SUM_SQUARES, i] > 0.0 else 0.0
    return shared, responding


@vector_op
def _count_sloping(w: Work, errors: float, shared: float, tol: float) -> float:
    """Test each variable alone. Leave in SUM the gradient of those that can move, else NaN."""
    count = 0.0
    for i in lanes(w):
        g, length = w[G, i], w[LENGTH, i]
        room = w[X, i] - w[LOWER, i] if g > 0.0 else w[UPPER, i] - w[X, i]
        # A variable with an exact gradient is still shaken by the noise in the others.
        level = abs(g) <= errors * max(w[SUM, i], shared / length)
        settled = room <= 10.0 * length or _is_pinned(w, i, tol)
        count += 0.0 if level or settled else 1.0
        w[SUM, i] = math.nan if settled else g
    return count


def offer_average(run: Run, w: Work) -> bool:
    """At a limit, put the best estimate in the trial, to be evaluated as the answer."""
    if run.phase != STARTING:
        _blend(w, float(run.taken if run.phase == STEPPING else 0), run.window / 1.5)
    return run.phase != STARTING


@vector_op
def _blend(w: Work, taken: float, earlier: float) -> None:
    for i in lanes(w):
        x = w[X, i]  # For a variable that is still on its way, the latest point is best.
        if w[MEMORY, i] < 1.0:
            x = w[MEAN, i] + (w[SUM, i] + taken * (w[ORIGIN, i] - w[MEAN, i])) / (taken + earlier)
        w[TRIAL, i] = clip(x if taken else w[MEAN, i], w[LOWER, i], w[UPPER, i])
