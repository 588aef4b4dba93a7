"""One probe of a survey: a step from the origin, sized to change the objective by a set height.

Its pair measures the curvature along it. Its value, against the parabola that its gradients
describe, exposes a saddle, a plateau, a kink or a wrong gradient. A probe that does not look
like a parabola is repeated on the other side.
"""

import math

from fastada.backends.vectors import lanes, summing_op
from fastada.solvers.differences import square_in_differences
from fastada.solvers.pairs import slot_of, step_row, store_pair
from fastada.solvers.points import add_then_dot, dot, keep_trial, place_trial, trial_slopes
from fastada.solvers.scales import note_stiffness, relative_square, value_noise, working_scale
from fastada.solvers.state import (
    DIRECTION,
    ORIGIN,
    ORIGIN_G,
    PROBING,
    RATE,
    SIZE,
    START,
    TRIAL,
    TRIAL_G,
    G,
    Run,
    Work,
)
from fastada.solvers.status import EVALUATE, SEARCH, SURVEY

_MAX_TRIALS = 16
_MAX_REFINEMENTS = 3


def set_height(run: Run) -> None:
    noise = value_noise(run, run.value)
    run.height = max(1e-8 * working_scale(run), 1e3 * noise)
    if run.differencing:
        run.height = max(run.height, math.sqrt(noise * abs(run.value)))
    run.height = max(run.height, run.least_height)
    if run.value == 0.0:  # It may have rounded to that, and then so would the shortest probes.
        run.height = max(run.height, 1e-20 * run.first_value)


def begin_probe(run: Run, w: Work) -> int:
    """Make the direction conjugate to the earlier probes, and try a first length along it."""
    run.diagonal = 0.0
    for age in range(min(run.probes, run.memory) - 1, -1, -1):
        slot = slot_of(run, age)
        if run.quadratic >> slot & 1:
            overlap = dot(w, DIRECTION, step_row(slot) + 1) / run.curvature[slot]
            add_then_dot(w, -overlap, step_row(slot), G)
            run.diagonal += overlap * overlap * run.curvature[slot]

    run.phase = PROBING
    run.turned = run.level_side = run.walled = run.recorded = False
    # Downhill, unless the first side is only for its value.
    run.heading = -1.0 if (dot(w, DIRECTION, ORIGIN_G) > 0.0) != run.brief else 1.0
    run.ceiling = -math.inf if run.brief else math.inf
    relative, reach = _relative_lengths(w)
    # Along a valley, go no further than the valley's walls would be high.
    walls = 10.0 * max(abs(run.value), run.stiffness, 1e8 * run.height)
    run.longest = 1e9 / math.sqrt(reach)
    if run.diagonal > 0.0 and walls > 0.0:
        run.longest = min(run.longest, math.sqrt(walls / run.diagonal))
    run.excess = run.bend = 0.0
    run.refinements = 0
    run.length = math.sqrt(2.0 * run.height * run.gamma)
    if not (run.length > 0.0 and run.pairs):
        run.length = 1e-6 / math.sqrt(relative)
    run.shortest = 1e-11 / math.sqrt(relative)
    return _restart(run, w, max(run.length, run.shortest))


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
    run.length = min(length, run.longest)
    run.unclipped = place_trial(w, run.bounded, run.heading * run.length)[1] == 0.0
    return EVALUATE


def continue_probe(run: Run, w: Work, value: float) -> int:
    """Take the result of a probe. Return SURVEY when it is time for the next one."""
    run.trials += 1
    before, after, _ = trial_slopes(w, run.bounded)
    change, curvature = value - run.origin_value, after - before
    noise = 10.0 * value_noise(run, run.origin_value)
    # The error that finite differences leave in a slope along this probe.
    blur = 0.1 * noise * math.sqrt(square_in_differences(w)) if run.differencing else 0.0
    height = max(run.height, 1e-6 * abs(before), 300.0 * blur)
    if run.brief and not run.turned:
        return _take_mirror(run, w, change - before, height)
    finite = math.isfinite(change + curvature)
    if finite and value < run.value - 0.1 * noise:
        keep_trial(run, w, value)

    response = max(abs(curvature), abs(change - before)) if finite else math.inf
    if abs(after) + abs(change) < 0.1 * abs(before):  # The slope has died out: that is level.
        response = abs(after) + abs(change)
    length = _better_length(run, response, height)
    if length < run.length or length > run.length:  # Never for NaN.
        return _place(run, w, length)

    if finite and change < -max(0.01 * run.height, noise) and curvature <= 0.0 and after < 0.0:
        # Downhill, and not curving up: follow it.
        run.nit += run.may_search
        run.surveyed_at = run.nit
        run.slope = add_then_dot(w, run.heading - 1.0, DIRECTION, G)
        return SEARCH
    if not (finite and response > 0.01 * run.height):
        return _take_level(run, w, finite)
    return _take_curved(run, w, change, before, after, blur)


def _take_mirror(run: Run, w: Work, rise: float, height: float) -> int:
    """Find the length from values alone. The other side must then rise as much as this one.

    A brief probe assumes some of its slopes, so they cannot show that it is a parabola.
    """
    length = _better_length(run, 2.0 * abs(rise) if math.isfinite(rise) else math.inf, height)
    if length < run.length or length > run.length:
        return _place(run, w, length)
    run.mirror, run.ceiling = rise, math.inf
    return _turn(run, w)


def _take_level(run: Run, w: Work, finite: bool) -> int:
    """End a side on which no length gave a response."""
    run.level_side |= finite and run.unclipped
    run.walled |= run.too_short > 0.0 and run.too_long < math.inf
    run.one_sided |= run.turned and run.level_side and _is_plateau(run, w)
    run.degenerate = run.met_level = True
    run.coupled |= finite and _count_changed(w) > 0.0
    return SURVEY if run.turned else _turn(run, w)


def _take_curved(run: Run, w: Work, change: float, before: float, after: float, blur: float) -> int:
    """End a side that responded: straighten the probe, turn it round, or record it."""
    curvature, noise = after - before, 10.0 * value_noise(run, run.origin_value)
    if run.probes and not run.turned and change - 0.5 * (before + after) > -0.15 * curvature:
        # In an ill-conditioned valley, a slight error in conjugacy is most of the response.
        tilted = _straighten(run, w, curvature)
        if tilted and run.refinements < _MAX_REFINEMENTS:
            run.refinements += 1
            return _restart(run, w, run.length)
        run.blurred |= tilted and run.length < 0.01 * run.longest

    if curvature > 0.0 and run.length < 0.01 * run.longest:
        run.gain = max(run.gain, 0.1 * blur * blur / curvature)
    quadratic = _compare_with_parabola(run, change, before, after, noise)
    if not (run.turned or (quadratic and run.unclipped and abs(curvature) <= 1e3 * run.height)):
        return _turn(run, w)
    run.kinked |= run.excess > 0.2 * run.bend + noise
    if curvature > 0.0:
        _record(run, w, curvature, quadratic)
    return SURVEY


def _straighten(run: Run, w: Work, curvature: float) -> bool:
    """If earlier probes explain most of this one's curvature, take them out and return True."""
    explained = 0.0
    for age in range(min(run.probes, run.memory)):
        slot = slot_of(run, age)
        overlap = _overlap(w, step_row(slot)) if run.quadratic >> slot & 1 else 0.0
        run.weight[slot] = overlap / run.curvature[slot]
        explained += overlap * run.weight[slot]
    if not (run.unclipped and explained > 0.5 * abs(curvature)):
        return False
    for age in range(min(run.probes, run.memory)):
        slot = slot_of(run, age)
        add_then_dot(w, -run.weight[slot] * run.heading / run.length, step_row(slot), G)
    return True


@summing_op
def _overlap(w: Work, step: int) -> float:
    total = 0.0
    for i in lanes(w):
        total += w[step, i] * (w[TRIAL_G, i] - w[ORIGIN_G, i])
    return total


def _is_plateau(run: Run, w: Work) -> bool:
    """Whether a level probe is of a variable that matters elsewhere, not of an idle one."""
    if run.walled:
        return True  # Level, then a wall too steep to land on.
    if run.axis < 0 or run.diagonal > 0.0:
        return False
    return abs(w[ORIGIN, run.axis]) > 30.0 * max(abs(w[START, run.axis]), 1.0)


@summing_op
def _count_changed(w: Work) -> float:
    count = 0.0
    for i in lanes(w):
        count += 1.0 if w[TRIAL_G, i] != w[ORIGIN_G, i] else 0.0
    return count


def _compare_with_parabola(
    run: Run, change: float, before: float, after: float, noise: float
) -> bool:
    """Note what a probe's value says about its gradients; return whether all is quadratic."""
    curvature = after - before
    run.responded = True
    run.jumpy |= abs(change) > 1e3 * run.height > 0.0  # However short the probe was made.
    run.one_sided |= run.level_side and run.length < 0.03 * run.longest
    if run.turned and not run.level_side and not run.jumpy:
        # Followed far enough, even a level side responds, to the error in its conjugacy.
        run.one_sided |= not 1e-5 < run.length / run.first_side < 1e5 and run.diagonal > 0.0
    if before < 0.0 < curvature:
        run.gain = max(run.gain, 0.5 * before * before / curvature)
    excess = change - 0.5 * (before + after)
    # Far along a valley, neither rounding nor shape speaks of the origin.
    if change < 0.0 or run.length < 0.01 * run.longest:
        # Even across a kink, a convex function's change lies between these two.
        slack = noise + 0.1 * abs(curvature) + 0.01 * abs(before)
        run.contradicted |= not min(before, after) - slack <= change <= max(before, after) + slack
        # Between variables that nearly cancel, it is the differences that are off.
        deep = curvature < 1e-6 * run.diagonal * run.length**2
        run.deep |= deep
        run.blurred |= run.differencing and deep and excess > 0.1 * curvature + noise
        run.excess += excess
        run.bend += abs(curvature)
    quadratic = abs(excess) <= 0.1 * curvature + noise
    quadratic &= not run.brief or abs(change - before - run.mirror) <= 0.05 * curvature + noise
    run.degenerate |= not quadratic
    return quadratic


def _better_length(run: Run, response: float, height: float) -> float:
    """Return a length that should give a clearer response, or the same if none will."""
    if run.trials >= _MAX_TRIALS:
        return run.length
    if response <= 0.03 * height:
        if run.length >= run.longest or not run.unclipped:
            return run.length
        run.too_short = run.length
    elif (response > 1e3 * height > 0.0 or response == math.inf) and run.length > run.shortest:
        run.too_long = run.length
    else:
        return run.length
    if run.too_short > 0.0 and run.too_long < math.inf:
        at_jump = run.too_long < 1.1 * run.too_short
        return run.length if at_jump else math.sqrt(run.too_short) * math.sqrt(run.too_long)
    factor = math.sqrt(height / response) if response > 0.0 else math.inf
    return max(run.length * min(max(factor, 1e-4), 300.0), run.shortest)


def _turn(run: Run, w: Work) -> int:
    run.turned, run.heading, run.first_side = True, -run.heading, run.length
    start = math.sqrt(2.0 * run.height * run.gamma)
    return _restart(
        run, w, max(min(run.length, start), run.shortest) if run.level_side else run.length
    )


def _record(run: Run, w: Work, curvature: float, quadratic: bool) -> None:
    if run.axis >= 0:
        # Undo the conjugation, to get the curvature along the variable itself.
        diagonal = run.diagonal + curvature / run.length**2
        if quadratic:
            own = diagonal * w[ORIGIN, run.axis] ** 2 / w[RATE, run.axis]
            run.stiffness = max(run.stiffness, own)
        if run.probes == 0:  # Sizes are relative: the first axis keeps its own.
            run.pairs, run.anchor = 0, w[RATE, run.axis] / diagonal / w[SIZE, run.axis] ** 2
        size = math.sqrt(w[RATE, run.axis] / (diagonal * run.anchor))
        w[SIZE, run.axis] = size if 1e-100 < size < 1e100 else w[SIZE, run.axis]
    store_pair(run, w, TRIAL)
    if quadratic:
        note_stiffness(run, curvature, relative_square(w, step_row(run.newest)))
        set_height(run)
    run.probes, run.recorded = run.probes + 1, True
    run.quadratic = run.quadratic & ~(1 << run.newest) | int(quadratic) << run.newest
