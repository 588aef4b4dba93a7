"""Levenberg-Marquardt steps: ``(J'J + damping/rate) step = -J'r``, with the rule's rate.

The damping keeps the step within a trust radius (More, The Levenberg-Marquardt algorithm, 1978).
The caller sets a record and the rows TRIAL, LOWER and UPPER, then repeats: evaluate at TRIAL,
in the basis if `run.reorthogonalised`, and call `advance_fit` while that returns EVALUATE.
Derivatives are not used if the value exceeds `run.ceiling`.

That is the protocol of `machine.advance`, but fits do not run under it. They supply a curvature,
and need none of its differences or options. Their own record is small, and comes in float32 too,
so that a whole fit can stay in a GPU thread's registers.
"""

import math

from fastada.backends.linking import marked
from fastada.numerics.scalars import clip, real
from fastada.rules.element import read_state, rule_moments, unpack, write_state
from fastada.solvers.levenberg.factors import damp, factorise, pin, predict, shortening, solve_step
from fastada.solvers.levenberg.state import (
    ACTIVE,
    DAMPING,
    DIAGONAL,
    LOWER,
    MAGNITUDE,
    NOTE,
    RULE_STATE,
    SIZE,
    START,
    STEP,
    TRIAL,
    UPPER,
    VALUE,
    G,
    Reals,
    Run,
    Runs,
    Work,
    X,
    equations_size,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE, FLAT, LIMIT, NOT_FINITE, STALLED

MAX_PASSES = 5
# Where no step helps, a minimum this many standard errors away counts as reached.
_NEAR_ENOUGH = 0.01
_MAX_CRAWLS = 5


def advance_fit(runs: Runs, w: Work, sums: Reals) -> int:
    """Take the sums at the trial (see `state`). Return EVALUATE or a final status."""
    run: Run = runs[0]
    run.nfev += 1
    action = _take(run, w, sums)
    if action == EVALUATE and run.crawls >= _MAX_CRAWLS and not run.passes:
        return _stall(run, run.value)
    return LIMIT if action == EVALUATE and run.nfev >= run.maxfun else action


@marked(inline=True)
def _take(run: Run, w: Work, sums: Reals) -> int:
    value = _checked_value(w, sums)
    if run.nfev == 1 or run.passes:
        if value == math.inf:
            return NOT_FINITE if run.passes else BAD_START
    elif _accepts(run, value):
        run.nit += 1
    elif run.predicted > run.noise:
        return _plan(run, w)
    else:
        return _stall(run, value)
    run.value, run.note = value, sums[NOTE]
    for i in range(variables(w)):
        w[X, i] = w[TRIAL, i]
    if not factorise(run, w, sums) and run.passes < MAX_PASSES:
        run.passes += 1
        run.ceiling = math.inf
        return EVALUATE
    run.passes = 0
    _revise_damping(run, w)
    return _review(run, w, sums[MAGNITUDE])


@marked(inline=True)
def _checked_value(w: Work, sums: Reals) -> float:
    zero = real(0)
    for k in range(equations_size(variables(w))):
        zero *= sums[k]
    return real(math.inf) if math.isnan(zero) else sums[VALUE]


@marked(inline=True)
def _accepts(run: Run, value: float) -> bool:
    """Judge the step, and revise the radius by how well its fall was predicted."""
    fall = run.value - value
    if run.decrement <= real(10) * run.noise and fall >= -run.noise:
        return True  # Values can no longer judge steps, but gradients still lead somewhere.
    _count_crawls(run, fall)
    if fall < real(0.25) * run.predicted:
        to_minimum = real(0.5) * run.slope / (run.slope + min(fall, real(0)))
        run.radius = clip(to_minimum, real(0.1), real(0.5)) * min(run.radius, run.length)
    elif fall > real(0.75) * run.predicted or not run.damped:
        run.radius = max(real(2) * run.length, run.radius if run.pressed else real(0))
    return fall > real(1e-4) * run.predicted


@marked(inline=True)
def _count_crawls(run: Run, fall: float) -> None:
    """Count the steps that gain next to nothing, although a longer one would do no better.

    Noise leads there: a peak narrows onto one point, or widens into a parabola, without end.
    """
    least = min(real(5e-6) * run.variance, real(1e-3) * run.decrement)
    if fall > least or run.decrement > real(2) * run.variance:
        run.crawls = 0
    elif real(0) < fall < real(0.75) * run.predicted:
        run.crawls += 1


def _stall(run: Run, value: float) -> int:
    if run.decrement <= max(real(100) * run.noise, real(_NEAR_ENOUGH**2 / 2) * run.variance):
        return CONVERGED
    return NOT_FINITE if value == math.inf else STALLED


@marked(inline=True)
def _revise_damping(run: Run, w: Work) -> None:
    """Show the rule the step and the gradient, in units of SIZE and scaled to mean square 1."""
    n, zero, first = variables(w), real(0), run.nit == 0
    steps = slopes = zero
    for i in range(n):
        if first:
            w[START, i], w[SIZE, i], w[STEP, i] = w[X, i], math.inf, zero
            w[RULE_STATE, i] = w[RULE_STATE + 1, i] = w[RULE_STATE + 2, i] = zero
        size = w[SIZE, i] = _size(run, w, i)
        steps += (w[STEP, i] / size) * (w[STEP, i] / size)
        slopes += (w[G, i] * size) * (w[G, i] * size) if size < math.inf else zero
    per_step, per_slope = _normaliser(steps, n), _normaliser(slopes, n)
    states, c = w[RULE_STATE:], unpack(run.coefficients)[4]
    for i in range(n):
        size = w[SIZE, i]
        slope = w[G, i] * size * per_slope if size < math.inf else zero
        step = slope if first else w[STEP, i] / size * per_step
        top, bottom, state = rule_moments(slope, step, read_state(states, i), c)
        write_state(states, i, state, True, real(1e-30))
        w[DAMPING, i] = math.sqrt((bottom + real(1)) / (real(top) + real(1))) / size / size


@marked(inline=True)
def _size(run: Run, w: Work, i: int) -> float:
    if run.relative and w[START, i]:
        return max(abs(w[START, i]), abs(w[X, i]))
    unit = abs(run.value) if run.relative else real(1)
    # Least squares keeps the greatest curvature so far, as More does. Far from its maximum, a
    # likelihood's is greater by many powers of ten, and would hold the steps back for good.
    most = w[SIZE, i] * real(1 if run.freedom else 4)
    return min(most, math.sqrt(unit / w[DIAGONAL, i])) if w[DIAGONAL, i] else w[SIZE, i]


@marked(inline=True)
def _normaliser(square: float, n: int) -> float:
    return math.sqrt(real(n) / square) if square > real(1e-30) else real(0)


@marked(inline=True)
def _review(run: Run, w: Work, magnitude: float) -> int:
    """Stop if the model's minimum is as good as reached; otherwise plan a step."""
    curvature = extent = real(0)
    for i in range(variables(w)):
        curvature += w[DIAGONAL, i]
        magnitude += w[DIAGONAL, i] * w[X, i] * w[X, i]
        extent += w[DAMPING, i] * w[X, i] * w[X, i]
    _measure_noise(run, magnitude)
    if not curvature:
        return FLAT
    _find_active_set(run, w)
    damp(run, w, real(0))
    length, decrement = solve_step(w)
    before, run.decrement = run.decrement, decrement
    if run.nit == 0:
        run.radius, before = math.sqrt(extent) if extent else length, real(math.inf)
    # The last step needs no evaluation. After fast progress, it leaves little to go.
    is_safe = run.note >= real(0)
    left = (
        clip(real(100) * decrement / before, real(0.0025), real(1))
        if run.nit and is_safe
        else real(1)
    )
    if real(2) * decrement * left <= run.tol * run.tol * run.variance or not decrement:
        if is_safe and length <= run.radius:
            _take_last_step(run, w)
        return CONVERGED
    return CONVERGED if before <= decrement <= real(10) * run.noise else _plan(run, w)


@marked(inline=True)
def _measure_noise(run: Run, magnitude: float) -> None:
    """Set the variance of the data, and how far rounding may move the value."""
    estimate = real(2) * run.value / run.freedom if run.freedom else run.max_variance
    run.variance = clip(estimate, real(0), run.max_variance)
    rounding = run.precision * math.sqrt(magnitude)
    run.noise = real(4) * (run.precision * abs(run.value) + rounding * math.sqrt(run.variance))
    run.noise += rounding * rounding
    run.ceiling = run.value + run.noise


@marked(inline=True)
def _find_active_set(run: Run, w: Work) -> None:
    """Hold the variables that the gradient presses on a bound."""
    for i in range(variables(w)):
        at_lower, at_upper = w[X, i] <= w[LOWER, i], w[X, i] >= w[UPPER, i]
        is_pressed = (at_lower and w[G, i] >= real(0)) or (at_upper and w[G, i] <= real(0))
        w[ACTIVE, i] = is_pressed or i == run.held


@marked(inline=True)
def _take_last_step(run: Run, w: Work) -> None:
    for i in range(variables(w)):
        if not (w[ACTIVE, i] or w[LOWER, i] <= w[X, i] + w[STEP, i] <= w[UPPER, i]):
            return
    for i in range(variables(w)):
        w[X, i] += real(0) if w[ACTIVE, i] else w[STEP, i]


def _plan(run: Run, w: Work) -> int:
    """Put the trial at the model's minimum within the radius and the bounds."""
    for _ in range(60):
        _find_active_set(run, w)
        _step_within_radius(run, w)
        pressed = _step_within_bounds(run, w)
        run.slope, run.predicted = predict(w)
        if run.predicted > real(0):
            run.pressed = run.pressed + 1 if pressed else 0
            return EVALUATE
        run.radius = real(0.25) * min(run.radius, run.length)
    return _stall(run, run.value)


@marked(inline=True)
def _step_within_radius(run: Run, w: Work) -> None:
    """Raise the damping by Newton's method on 1/length, which approaches from below."""
    damping = real(0)
    for attempt in range(20):
        damp(run, w, damping)
        length = solve_step(w)[0]
        run.length, run.damped = length, attempt > 0
        if length <= real(1.1) * run.radius:
            return
        rise = (length / run.radius - real(1)) * (length / shortening(w) * length)
        damping += rise if real(0) < rise < math.inf else max(real(1e3) * damping, run.precision)


@marked(inline=True)
def _step_within_bounds(run: Run, w: Work) -> bool:
    """Pin each variable that would cross a bound, and let the others adapt. Were there any?"""
    # A model is often degenerate on a bound, so only a step that keeps pressing lands on it.
    lands, pressed = run.pressed >= 2, False
    while True:
        i, bound = _first_crossing(w)
        if i < 0:
            break
        w[TRIAL, i] = bound if lands else bound + real(0.1) * (w[X, i] - bound)
        w[ACTIVE, i], pressed = real(2), True
        pin(run, w, i, w[TRIAL, i] - w[X, i])
        solve_step(w)
    for i in range(variables(w)):
        if not w[ACTIVE, i]:
            w[TRIAL, i] = w[X, i] + w[STEP, i]
        else:
            w[TRIAL, i] = w[TRIAL, i] if w[ACTIVE, i] > real(1) else w[X, i]
            w[STEP, i] = w[TRIAL, i] - w[X, i]
    return pressed


@marked(inline=True)
def _first_crossing(w: Work) -> tuple[int, float]:
    first, first_bound, earliest = -1, real(0), real(math.inf)
    for i in range(variables(w)):
        wanted = w[X, i] + w[STEP, i]
        if not w[ACTIVE, i] and (wanted < w[LOWER, i] or wanted > w[UPPER, i]):
            bound = clip(wanted, w[LOWER, i], w[UPPER, i])
            if (bound - w[X, i]) / w[STEP, i] < earliest:
                first, first_bound, earliest = i, bound, (bound - w[X, i]) / w[STEP, i]
    return first, first_bound
