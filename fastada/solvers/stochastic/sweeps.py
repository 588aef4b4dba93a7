"""Steps by noisy values alone: a parabola along each direction of the basis in turn.

A direction's length is that of its probes. After each window of sweeps it is scaled to give a
second difference well clear of the noise. Then pairs of directions are turned by 45 degrees, which
makes two of equal curvature conjugate. This is Jacobi's method on the Hessian, at no cost in
evaluations, and it opens up narrow valleys.

Averaging removes a difference's noise, but not its bias. So the probes shorten with the run's age
(Kiefer and Wolfowitz), and further if probes of twice the length show a third derivative.
"""

import math
from typing import Annotated

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.numerics.differences import parabola
from fastada.rules.element import unpack
from fastada.solvers.points import clip, copy_row, scatter
from fastada.solvers.records import Floats
from fastada.solvers.state import EPS, LOWER, RULE_STATE, TRIAL, UPPER, Core, Work, X
from fastada.solvers.stochastic.averages import (
    Progress,
    add,
    average_in,
    clear_sums,
    deviation,
    rule_rate,
    unit_rate,
)
from fastada.solvers.stochastic.basis import BASIS, block_of, block_size, review_bounds, rotate
from fastada.solvers.stochastic.rows import (
    ALIGNED,
    CENTRE,
    LENGTH,
    SECOND_DIFFERENCES,
    SLOPE,
    SLOPE_SQUARES,
    SLOPES,
    THIRD_DIFFERENCES,
)
from fastada.solvers.stochastic.stationarity import count_loose

# What is being evaluated: the centre, twice; the probes; the long ones; or the end of a step.
FIRST_CENTRE, _SECOND_CENTRE, _NEAR, _FAR, _LONG, _LONG_BACK, _STEP = range(7)
_FIRST_LENGTH, _REACH = 0.35, 0.7  # Of a variable's size.
_YOUTH = 8.0  # The age up to which nothing falls.
_CLEARANCE = 30.0  # The second difference at first, in units of the noise.
_DAMPING = 3.0  # The least curvature that a step assumes, in the same units.
_TRUST = 4.0  # The longest typical step, in probes.
_DECAY = 0.7  # The power of the age by which the steps fall.
_VISIBLE = 2.0  # A gain that a value can show, in units of the noise.
_OVERRELAXATION = 1.3  # Of a step whose gain is certain. It speeds the way along a valley.
_BIAS = 1.3  # The mean square that the third differences may have, in units of their own noise.


class Sweeps:
    stage: int
    #: The sweeps in this window so far, and those of them with long probes.
    taken: int
    long: int
    #: The sweeps since the values last fell, roughly; and in all.
    age: float
    count: int
    #: The deviation of the values at one point, and the value at the centre.
    noise: float
    centre: float
    #: What the latest steps have been seen to gain.
    gain: float
    #: The share of their usual second difference that the probes are allowed, for its bias.
    share: float
    unit_rate: float
    #: The direction being probed, its two offsets, and the change at the first.
    direction: int
    near: float
    far: float
    change: float
    #: The step that is being checked.
    step: float
    state: Annotated[Floats, (3, 1)]


@vector_op
def guess_probes(w: Work) -> None:
    for i in lanes(w):
        size = abs(w[X, i]) if w[X, i] != 0.0 else 1.0
        w[LENGTH, i] = _FIRST_LENGTH * min(size, _size(w, i, X))


def _size(w: Work, i: int, point: int) -> float:
    """Return the distance within which a variable may be taken to have a smooth effect."""
    width = w[UPPER, i] - w[LOWER, i]
    return min(max(abs(w[point, i]), 1.0), 0.4 * width if width > 0.0 else 1.0)


def open_sweeps(run: Core, progress: Progress, own: Sweeps, w: Work) -> None:
    """Begin a window at the trial."""
    copy_row(w, TRIAL, CENTRE)
    clear_sums(progress, w)
    progress.window = 1 + int(own.age / (4 * block_size(run, w)))
    own.stage, own.taken, own.long, own.gain = FIRST_CENTRE, 0, 0, 0.4 * own.gain


def is_old(run: Core, own: Sweeps, w: Work) -> bool:
    """Whether about 4 / tol**2 evaluations are made, and the directions have become conjugate."""
    evaluations = own.age * (2.5 * w.shape[1] + 2.0)
    return evaluations * run.tol**2 >= 4.0 and own.age >= max(16 * block_size(run, w), 64)


def sweep(run: Core, progress: Progress, own: Sweeps, w: Work, value: float, moving: bool) -> bool:
    """Take the value at the trial, and put the next one there. Return whether a sweep has ended."""
    block, j = block_size(run, w), own.direction
    if own.stage <= _SECOND_CENTRE:
        return _take_centre(run, progress, own, w, value, moving) and _next(own, w, block, 0)
    if own.stage == _STEP:
        if value < own.centre + _VISIBLE * own.noise:
            own.gain += own.centre - value
            progress.weight *= own.noise / max(own.centre - value, own.noise)
            own.centre = value
            _keep_trial(w, block, j)
        elif abs(own.step) > 1.0:  # Beyond the probes, the parabola was a guess.
            own.step *= 0.4
            _place(w, block, j, own.step)
            return False
    elif value == math.inf:
        _scale(w, block, j, 0.5)
        w[LENGTH, j] *= 0.5 if w[ALIGNED, j] else 1.0
    elif own.stage == _NEAR:
        own.stage, own.change = _FAR, value - own.centre
        _place(w, block, j, own.far)
        return False
    elif own.stage == _LONG:
        own.stage, own.change = _LONG_BACK, value
        _place(w, block, j, -2.0)
        return False
    else:
        if own.stage == _LONG_BACK:
            w[THIRD_DIFFERENCES, j] += own.change - value - 4.0 * w[SLOPE, j]
        else:
            slope, bend = parabola(own.near, own.change, own.far, value - own.centre)
            w[SLOPE, j] = slope
            w[SLOPES, j] += slope
            w[SLOPE_SQUARES, j] += slope * slope
            w[SECOND_DIFFERENCES, j] += 2.0 * bend
            if (
                moving
                and _is_long(progress, own)
                and min(_room(w, block, j, 1.0), _room(w, block, j, -1.0)) >= 2.0
            ):
                own.stage = _LONG
                _place(w, block, j, 2.0)
                return False
        if moving and _step(run, own, w, block):
            return False
    _place(w, block, j, 0.0)
    return _next(own, w, block, j + 1)


def _is_long(progress: Progress, own: Sweeps) -> bool:
    return progress.window > 1 and own.taken % 4 == 1


def _take_centre(
    run: Core, progress: Progress, own: Sweeps, w: Work, value: float, moving: bool
) -> bool:
    """Return whether both values are in."""
    if value == math.inf:  # A step that was too small to check has left the domain.
        copy_row(w, X, CENTRE)
        copy_row(w, X, TRIAL)
        return False
    add(progress.values, value)
    if own.stage == FIRST_CENTRE:
        own.stage, own.centre = _SECOND_CENTRE, value
        return False
    own.taken, own.count = own.taken + 1, own.count + 1
    noise = max(0.886 * abs(value - own.centre), 10.0 * run.precision * abs(value), 1e-300)
    own.noise += (noise - own.noise) / min(own.count, 2.0 + own.age / 8.0)
    own.centre = run.value = 0.5 * (value + own.centre)
    copy_row(w, CENTRE, X)
    if moving:
        own.age, own.long = own.age + 1.0, own.long + _is_long(progress, own)
        own.unit_rate = unit_rate(run, progress, own.taken)
        progress.weight *= own.age / (own.age + 2.0)
        average_in(progress, w, CENTRE)
    return True


def _next(own: Sweeps, w: Work, block: int, start: int) -> bool:
    """Place the first probe of the next direction that has room. Return whether there is none."""
    for j in range(start, w.shape[1]):
        up, down = min(_room(w, block, j, 1.0), 1.0), min(_room(w, block, j, -1.0), 1.0)
        if max(up, down) > 1e-3:
            # Close to a bound, both go to the side with more room.
            own.near = up if up > 0.3 * down else -0.5 * down
            own.far = -down if down > 0.3 * up else 0.5 * up
            own.stage, own.direction = _NEAR, j
            _place(w, block, j, own.near)
            return False
    own.stage = FIRST_CENTRE
    return True


def _step(run: Core, own: Sweeps, w: Work, block: int) -> bool:
    """Move along the direction. Return whether the step is so large that it must be checked."""
    j = own.direction
    slope, least = w[SLOPE, j], _DAMPING * own.noise / abs(own.near * own.far)
    for k in range(3):
        own.state[k, 0] = w[RULE_STATE + k, j]
    rate = rule_rate(own.state, 0, slope, unpack(run.coefficients)[4]) / own.unit_rate
    for k in range(3):
        w[RULE_STATE + k, j] = own.state[k, 0]
    curvature = w[SECOND_DIFFERENCES, j] / own.taken
    share = min(_YOUTH / own.age, 1.0) ** _DECAY
    if slope * slope > _CLEARANCE * own.noise * max(curvature, least):
        share *= _OVERRELAXATION
    step = -slope * min(_TRUST * rate, share / max(curvature, least))
    if curvature < -2.0 * least:  # At a saddle there is no slope to follow.
        step = math.copysign(max(abs(step), 1.0), step)
    step = clip(step, -_room(w, block, j, -1.0), _room(w, block, j, 1.0))
    _place(w, block, j, step)
    bend = 0.5 * (curvature if curvature < -2.0 * least else max(curvature, least))
    if -step * (slope + bend * step) > _VISIBLE * own.noise:
        own.stage, own.step = _STEP, step
        return True
    _keep_trial(w, block, j)
    return False


def _room(w: Work, block: int, j: int, sign: float) -> float:
    """Return how many lengths the centre may move along a direction, or against it."""
    first, size = block_of(w, j, block)
    room = math.inf
    for i in range(first, first + size):
        move = sign * w[BASIS + i - first, j]
        if move != 0.0:
            room = min(room, (w[UPPER if move > 0.0 else LOWER, i] - w[CENTRE, i]) / move)
    return room


def _place(w: Work, block: int, j: int, offset: float) -> None:
    """Put the trial `offset` lengths from the centre, along direction j."""
    first, size = block_of(w, j, block)
    for i in range(first, first + size):
        x = w[CENTRE, i] + offset * w[BASIS + i - first, j]
        w[TRIAL, i] = clip(x, w[LOWER, i], w[UPPER, i])


def _keep_trial(w: Work, block: int, j: int) -> None:
    first, size = block_of(w, j, block)
    for i in range(first, first + size):
        w[CENTRE, i] = w[TRIAL, i]


def _scale(w: Work, block: int, j: int, factor: float) -> None:
    for k in range(block):
        w[BASIS + k, j] *= factor
        w[BASIS + block + k, j] /= factor
    w[SLOPES, j] *= factor
    w[SECOND_DIFFERENCES, j] *= factor * factor


def close_sweeps(run: Core, progress: Progress, own: Sweeps, w: Work) -> bool:
    """End a window. Return whether the average is due for a test."""
    block, taken, values = block_size(run, w), float(own.taken), progress.values
    if own.long:
        # A third difference has ten times the variance of a value, and a slope half of it.
        thirds, slopes = _sum_squares(w, taken, own.noise)
        bias = thirds / (20.0 * own.long * max(slopes, 0.5 * w.shape[1]))
        own.share *= clip((_BIAS / max(bias, 1e-30)) ** 0.15, 0.4, 1.2)
    if values.mean < progress.lowest - 3.0 * own.noise:
        own.age *= 0.5 if own.age > _YOUTH else 1.0
    if values.mean < progress.lowest:
        progress.lowest, progress.deviation = values.mean, deviation(values)
    youth = min(_YOUTH / own.age, 1.0)
    # While the steps gain much, the probes look about as far as they go.
    wanted = max(own.share * _CLEARANCE * own.noise * youth**0.25, own.gain / (taken * w.shape[1]))
    _revise_probes(
        w, block, taken, wanted, _REACH * math.sqrt(min(own.share, 1.0)) * youth ** (1 / 6)
    )
    review_bounds(w, block, CENTRE, 1.0)
    if block > 1:
        _mix(w, block, int(1e6 * abs(scatter(own.count, 2))))
    open_sweeps(run, progress, own, w)
    return is_old(run, own, w) or not count_loose(w, run.tol)


@summing_op
def _sum_squares(w: Work, taken: float, unit: float) -> tuple[float, float]:
    """Sum the squares of the third differences, and the variances of the slopes."""
    thirds = slopes = 0.0
    for j in lanes(w):
        thirds += (w[THIRD_DIFFERENCES, j] / unit) ** 2
        slopes += (w[SLOPE_SQUARES, j] - w[SLOPES, j] ** 2 / taken) / unit / unit / (taken - 1.0)
    return thirds, slopes


@vector_op
def _revise_probes(w: Work, block: int, taken: float, wanted: float, reach: float) -> None:
    """Scale each direction towards the `wanted` second difference. Leave the factor in SLOPE."""
    for j in lanes(w):
        first, size = block_of(w, j, block)
        # On a straight slope there is no second difference, and the first one limits the probe.
        response = max(abs(w[SECOND_DIFFERENCES, j]), 0.3 * abs(w[SLOPES, j])) / (taken * wanted)
        longest = visible = 0.0
        for k in range(size):
            move = abs(w[BASIS + k, j])
            longest = max(longest, move / (reach * _size(w, first + k, CENTRE)))
            visible += move / max(abs(w[CENTRE, first + k]), 1e-100)
        excess = response + longest * longest
        w[SLOPE, j] = excess ** (-0.375 if excess < 10.0 else -0.5)  # A small one may be noise.
        _scale(w, block, j, max(clip(w[SLOPE, j], 0.1, 4.0), 1e3 * EPS / visible))


@vector_op
def _mix(w: Work, block: int, salt: int) -> None:
    """Pair the directions of each block, and turn those pairs that have found their lengths."""
    for i in lanes(w):
        first, size = block_of(w, i, block)
        j = first + (1 if size == 2 else salt % size) - (i - first)
        j += size if j < first else 0
        found = 0.1 < w[SLOPE, i] < 4.0 and 0.1 < w[SLOPE, j] < 4.0
        if j < i and found and w[ALIGNED, i] + w[ALIGNED, j] == 0.0:
            rotate(w, block, i, j, math.sqrt(0.5), math.sqrt(0.5))
