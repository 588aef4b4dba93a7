"""Measure the curvature around X, to learn whether it is a minimum.

A quasi-Newton matrix can be wrong by any factor along a direction that its steps have not
explored, so its word is not enough. The survey probes mutually conjugate directions: all of
them in a small problem, a few Lanczos ones in a large problem. Each probe is sized to raise
the objective by `run.height`. The probes' pairs give the Newton step, and their values
expose saddles, plateaus, kinks and wrong gradients.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.pairs import reset_rates, slot_of, step_row, store_pair, update_face
from fastada.solvers.points import (
    add_then_dot,
    dot,
    fill_row,
    keep_trial,
    place_trial,
    scatter,
    set_origin,
    trial_slopes,
)
from fastada.solvers.scales import note_stiffness, relative_square, value_noise, working_scale
from fastada.solvers.state import (
    DIRECTION,
    FREE,
    ORIGIN,
    ORIGIN_G,
    PROBING,
    RATE,
    SIZE,
    TRIAL,
    TRIAL_G,
    G,
    Run,
    Work,
)
from fastada.solvers.status import EVALUATE, JUDGE, SEARCH, SURVEY

_LANCZOS_PROBES = 4
_MAX_TRIALS = 16


def prepare_survey(run: Run, w: Work) -> bool:
    """Fix the origin and the probes' height. Return whether the survey can be complete."""
    free = update_face(run, w)
    set_origin(run, w)
    run.stiffness = 0.0
    if run.pairs:
        note_stiffness(run, run.curvature[run.newest], relative_square(w, step_row(run.newest)))
    _set_height(run)
    run.ceiling, run.gain = math.inf, 0.0
    run.one_sided = run.kinked = run.contradicted = run.degenerate = False
    run.responded = run.nit > 0 or free < w.shape[1]
    run.probes, run.quadratic = 0, 0
    run.complete, run.met_level = free <= run.memory, False
    # `probe` is the variable being probed, or counts the Lanczos probes up to -1.
    run.probe = -1 if run.complete else -2 - _LANCZOS_PROBES
    return run.complete


def _set_height(run: Run) -> None:
    run.height = max(1e-8 * working_scale(run), 1e3 * value_noise(run, run.value))
    run.height = max(run.height, run.least_height)


def next_probe(run: Run, w: Work) -> int:
    """Aim the next probe, or end the survey."""
    run.probe += 1
    if run.probe >= 0:
        while run.probe < w.shape[1] and w[FREE, run.probe] == 0.0:
            run.probe += 1
    if run.probe == w.shape[1] and run.met_level and run.probe > 1:
        run.probe = -1 - _LANCZOS_PROBES  # x * y is level along both axes, yet a saddle.
    if run.probe == -1 or run.probe == w.shape[1]:
        return JUDGE
    if run.probe >= 0:
        fill_row(w, DIRECTION, 0.0)
        w[DIRECTION, run.probe] = math.sqrt(w[RATE, run.probe])
    else:
        seed = step_row(run.newest) + 1 if run.probes else ORIGIN_G
        norm = math.sqrt(_rated_square(w, seed))
        _aim_lanczos(w, seed, 1.0 / norm if norm > 0.0 else 0.0, run.nfev)
    run.diagonal = 0.0
    for age in range(min(run.probes, run.memory) - 1, -1, -1):
        slot = slot_of(run, age)
        if run.quadratic >> slot & 1:
            overlap = dot(w, DIRECTION, step_row(slot) + 1) / run.curvature[slot]
            add_then_dot(w, -overlap, step_row(slot), G)
            run.diagonal += overlap * overlap * run.curvature[slot]

    run.phase, run.turned, run.level_side = PROBING, False, False
    run.heading = -1.0 if dot(w, DIRECTION, ORIGIN_G) > 0.0 else 1.0
    relative, reach = _relative_lengths(w)
    # Along a valley, go no further than the valley's walls would be high.
    walls = 10.0 * max(abs(run.value), run.stiffness, 1e8 * run.height)
    run.high = 1e9 / math.sqrt(reach)
    if run.diagonal > 0.0 and walls > 0.0:
        run.high = min(run.high, math.sqrt(walls / run.diagonal))
    run.excess = run.bend = 0.0
    run.length = math.sqrt(2.0 * run.height * run.gamma)
    if not (run.length > 0.0 and run.pairs):
        run.length = 1e-6 / math.sqrt(relative)
    run.low = 1e-11 / math.sqrt(relative)
    return _restart(run, w, max(run.length, run.low))


@summing_op
def _rated_square(w: Work, row: int) -> float:
    total = 0.0
    for i in lanes(w):
        total += w[FREE, i] * w[row, i] * w[RATE, i] * w[row, i]
    return total


@vector_op
def _aim_lanczos(w: Work, seed: int, factor: float, salt: int) -> None:
    # The random part reaches directions that symmetry hides from the gradient.
    share = 0.3 / math.sqrt(w.shape[1])
    for i in lanes(w):
        root = math.sqrt(w[RATE, i])
        w[DIRECTION, i] = (
            w[FREE, i] * root * (factor * root * w[seed, i] + share * scatter(i, salt))
        )


@summing_op
def _relative_lengths(w: Work) -> tuple[float, float]:
    """Return the direction's squared length against x, and against x or 1 if that is more."""
    relative = reach = 0.0
    for i in lanes(w):
        x = abs(w[ORIGIN, i])
        relative += (w[DIRECTION, i] / (x if x > 0.0 else w[SIZE, i])) ** 2
        reach += (w[DIRECTION, i] / max(x, 1.0)) ** 2
    return relative, reach


def _restart(run: Run, w: Work, length: float) -> int:
    run.trials, run.too_short, run.too_long = 0, 0.0, math.inf
    return _place(run, w, length)


def _place(run: Run, w: Work, length: float) -> int:
    run.length = min(length, run.high)
    run.unclipped = place_trial(w, run.heading * run.length)[1] == 0.0
    return EVALUATE


def continue_probe(run: Run, w: Work, value: float) -> int:
    """Take the result of a probe. Return SURVEY when it is time for the next one."""
    run.trials += 1
    before, after, _ = trial_slopes(w)
    change, curvature = value - run.origin_value, after - before
    noise = 10.0 * value_noise(run, run.origin_value)
    finite = math.isfinite(change + curvature)
    if finite and value < run.value - 0.1 * noise:
        keep_trial(run, w, value)

    response = max(abs(curvature), abs(change - before)) if finite else math.inf
    length = _better_length(run, response, abs(before))
    if length != run.length:
        return _place(run, w, length)

    if finite and change < -max(0.01 * run.height, noise) and curvature <= 0.0 and after < 0.0:
        # Downhill, and not curving up: follow it.
        run.surveyed_at = run.nit
        run.slope = add_then_dot(w, run.heading - 1.0, DIRECTION, G)
        return SEARCH
    if not (finite and response > 0.01 * run.height):
        run.level_side |= finite and run.unclipped
        run.degenerate = run.met_level = True
        return SURVEY if run.turned else _turn(run, w)

    quadratic = _compare_with_parabola(run, change, before, after, noise)
    if not (run.turned or (quadratic and run.unclipped)):
        return _turn(run, w)
    run.kinked |= run.excess > 0.2 * run.bend + noise
    if curvature > 0.0:
        _record(run, w, curvature, quadratic)
    return SURVEY


def _compare_with_parabola(
    run: Run, change: float, before: float, after: float, noise: float
) -> bool:
    """Note what a probe's value says about its gradients; return whether all is quadratic."""
    curvature = after - before
    run.responded = True
    run.one_sided |= run.level_side
    if before < 0.0 < curvature:
        run.gain = max(run.gain, 0.5 * before * before / curvature)
    excess = change - 0.5 * (before + after)
    # Far along a valley, neither rounding nor shape speaks of the origin.
    if change < 0.0 or run.length < 0.01 * run.high:
        # Even across a kink, a convex function's change lies between these two.
        slack = noise + 0.1 * abs(curvature) + 0.01 * abs(before)
        run.contradicted |= not min(before, after) - slack <= change <= max(before, after) + slack
        run.excess += excess
        run.bend += abs(curvature)
    quadratic = abs(excess) <= 0.1 * curvature + noise
    run.degenerate |= not quadratic
    return quadratic


def _better_length(run: Run, response: float, linear: float) -> float:
    """Return a length that should give a clearer response, or the same if none will."""
    height = max(run.height, 1e-6 * linear)
    if run.trials >= _MAX_TRIALS:
        return run.length
    if response <= 0.03 * height:
        if run.length >= run.high or not run.unclipped:
            return run.length
        run.too_short = run.length
    elif (response > 1e3 * height > 0.0 or response == math.inf) and run.length > run.low:
        run.too_long = run.length
    else:
        return run.length
    if run.too_short > 0.0 and run.too_long < math.inf:
        return math.sqrt(run.too_short) * math.sqrt(run.too_long)
    factor = math.sqrt(height / response) if response > 0.0 else math.inf
    return max(run.length * min(max(factor, 1e-4), 300.0), run.low)


def _turn(run: Run, w: Work) -> int:
    run.turned, run.heading = True, -run.heading
    start = math.sqrt(2.0 * run.height * run.gamma)
    return _restart(run, w, max(min(run.length, start), run.low) if run.level_side else run.length)


def _record(run: Run, w: Work, curvature: float, quadratic: bool) -> None:
    if run.probe >= 0:
        if run.probes == 0:
            run.pairs = 0
        # Undo the conjugation, to get the curvature along the variable itself.
        diagonal = run.diagonal + curvature / run.length**2
        w[RATE, run.probe] /= diagonal * run.gamma
    store_pair(run, w, TRIAL, TRIAL_G)
    note_stiffness(run, curvature, relative_square(w, step_row(run.newest)))
    _set_height(run)
    run.probes += 1
    run.quadratic = run.quadratic & ~(1 << run.newest) | int(quadratic) << run.newest
    if not run.complete and run.probes == 1:
        run.gamma = curvature / _rated_square(w, step_row(run.newest) + 1)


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
