"""At a kink: a proximal bundle method, which goes on to the minimum and shows that it is one.

Each gradient met near X gives a plane, which passes under f(X) by its error e. A weighted mean
(g, e) of such planes bounds a convex function: ``f(X + s) >= f(X) + g's - e``. So X is a minimum
when the gradients' convex hull holds zero, with an error under the tolerance. Until then the
step is ``-t * g``. If the value falls as predicted X moves, and if not, the trial adds a plane.

The objective need not be convex. So the planes that end the run must all have been met from X.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.points import (
    clip,
    combine,
    copy_row,
    dot,
    keep_trial,
    keep_value,
    longest_step,
    place_trial,
    scatter,
    value_noise,
    want_gradient,
)
from fastada.solvers.scaling import count_travelled
from fastada.solvers.state import (
    BEND,
    CORRECTED,
    DIFFERENCE,
    DIRECTION,
    LOWER,
    NEWTON,
    RATE,
    START,
    TRIAL,
    TRIAL_G,
    UPPER,
    Core,
    G,
    Work,
    X,
)
from fastada.solvers.termination.hull import (
    AGGREGATE,
    Hull,
    add_gradient,
    gradient_row,
    is_thin,
    solve_hull,
)
from fastada.solvers.termination.tolerance import journey_scale, value_scale

# MOVED is TRYING after a step. TRAVELLING has taken so many steps that the kink is left behind.
TRYING, MOVED, MINIMUM, UNPROVEN, TRAVELLING = range(5)

UNIT = RATE  # Each variable's unit of length, over which the value changes by about the height.
_SCALED = NEWTON  # The newest gradient, in those units.
_ZERO, _ZERO_BY_DIFFERENCES = 1e-10, 3e-9  # Of the steepest gradient.
# Differences across a kink would mix its sides, and trials tend to land on kinks. So they are
# taken between so many units aside, with steps of this share of that.
_NEAREST, _FARTHEST, _DIFFERENCE = 0.3, 30.0, 0.02
_CLEARANCE = 2e7  # Their height over the noise,
_WIDENING = 1e3  # and what that grows by, if their errors could hide a slope along the kink.


class Bundle:
    height: float
    #: With differences: the least fall that they resolve, and whether they are still short.
    resolution: float
    narrow: bool
    t: float
    #: The fall that the planes predict for the trial.
    predicted: float
    #: The value at which the planes were last discarded, and the steepest since.
    fresh_value: float
    steepest: float
    #: The value that earlier planes showed to be a minimum, or infinity.
    proven: float
    #: What rounding x can change the value by, over the precision.
    sensitivity: float
    steps: int
    misses: int
    #: Whether the evaluation under way is for a gradient, beside the trial.
    aside: bool
    hull: Hull


def begin_bundle(run: Core, own: Bundle, w: Work, height: float, gamma: float) -> int:
    """Start from X, where a check with probes of `height` has measured the rates."""
    if run.memory < 3 or not height > 0.0:
        return UNPROVEN
    own.sensitivity, own.height, own.steps, own.misses = _sensitivity(w, G), height, 0, 0
    own.proven = math.inf
    if run.differencing:
        highest = 1e-4 * max(abs(run.value), own.sensitivity, journey_scale(run, w))
        own.height = min(_CLEARANCE * _noise(run, own), highest) if highest > 0.0 else height
    own.resolution, own.narrow = 0.05 * own.height, run.differencing
    run.request.scheme = CORRECTED
    _choose_units(w, height, own.height, gamma, run.differencing)
    _limit_units(w, G, own.height)
    return _discard_planes(run, own, w)


def continue_bundle(run: Core, own: Bundle, w: Work, value: float) -> int:
    """Take one evaluation."""
    hull, fall, answer = own.hull, run.value - value, TRYING
    if value == math.inf:
        own.t, own.misses, own.aside = 0.1 * own.t, own.misses + 1, False
        return _step(run, own, w) if hull.count else UNPROVEN
    if hull.count and not own.aside and fall > 0.1 * own.predicted:
        for k in range(hull.count):
            hull.error[k] = abs(hull.error[k] - fall - _scaled_slope(w, gradient_row(k)))
        own.t *= 10.0 if fall > 0.5 * own.predicted else 1.0
        own.steps, own.misses, answer = own.steps + 1, 0, MOVED
        if run.differencing:
            keep_value(run, value)
            copy_row(w, TRIAL, X)
        else:
            keep_trial(run, w, value)
            _add_plane(run, own, w, value)
    elif run.differencing and not own.aside:
        return _step_aside(run, own, w, (own.predicted - fall) / max(own.steepest, own.height))
    else:
        error = _add_plane(run, own, w, value)
        own.misses += 1
        overshot = error > 10.0 * own.predicted > 1e4 * _allowed(run, own)
        if hull.count > 1 and (overshot or error < -0.1 * own.predicted):
            own.t *= 0.3
    own.aside = False
    return max(answer, _step(run, own, w))


def _discard_planes(run: Core, own: Bundle, w: Work) -> int:
    own.hull.count, own.t, own.steepest, own.fresh_value = 0, 1.0 / own.height, 0.0, run.value
    own.predicted, own.aside = 0.0, False
    copy_row(w, X, TRIAL)
    return _step_aside(run, own, w, 0.0) if run.differencing else TRYING


def _add_plane(run: Core, own: Bundle, w: Work, value: float) -> float:
    """Add the plane at the trial, and return its error: negative if it passes over f(X)."""
    if own.hull.count == 0:  # Differences at X may have mixed a kink's sides, and missed a slope.
        _limit_units(w, TRIAL_G, own.height)
    slope = math.sqrt(_scale_gradient(w, _blur(run, own)))
    error = run.value - value + _scaled_slope(w, _SCALED)
    if own.hull.count == 0 or abs(error) <= own.height:  # A distant plane sets no scale.
        own.steepest = max(own.steepest, slope)
        own.sensitivity = max(own.sensitivity if own.hull.count else 0.0, _sensitivity(w, TRIAL_G))
    add_gradient(run, own.hull, w, _SCALED, abs(error))
    return error


def _noise(run: Core, own: Bundle) -> float:
    return max(value_noise(run, run.value), run.precision * own.sensitivity)


def _allowed(run: Core, own: Bundle) -> float:
    least, fall = 10.0 * _noise(run, own), run.first_value - run.value
    # A minimum of zero is found to a share of x.
    zero = 0.1 * run.tol * min(own.sensitivity, fall)
    if run.differencing:
        least = max(least, min(own.resolution, 5e-7 * abs(run.value)))
        zero = max(zero, min(own.resolution, 1e-6 * fall))
    asked = max(run.tol * value_scale(run), zero if abs(run.value) <= zero else 0.0)
    return max(min(asked, run.fatol) if run.fatol > 0.0 else asked, least)


def _blur(run: Core, own: Bundle) -> float:
    """Return the error in an element of a gradient, in the units of the planes."""
    return 2.0 * _noise(run, own) / (_NEAREST * _DIFFERENCE) if run.differencing else 0.0


def _step(run: Core, own: Bundle, w: Work) -> int:
    """Place the next trial, or end."""
    allowed, size = _allowed(run, own), min(w.shape[1], run.memory)
    stands = own.proven - run.value <= allowed
    if own.misses > 30 + 10 * size:
        return MINIMUM if stands else UNPROVEN
    blur = 1e-13 + _blur(run, own) / max(own.steepest, 1e-300)
    zero = (_ZERO_BY_DIFFERENCES if run.differencing else _ZERO) * own.steepest
    # A shorter step would be lost in the move aside.
    shortest = 5.0 * _NEAREST * math.sqrt(w.shape[1]) if run.differencing else 0.0
    for _ in range(40):
        error = solve_hull(run, own.hull, w, own.t, min(blur, 0.01))
        slope = math.sqrt(dot(w, AGGREGATE, AGGREGATE))
        own.predicted = own.t * slope * slope + error
        if (own.predicted > allowed and own.t * slope >= shortest) or slope <= zero:
            break
        own.t *= 10.0
    if own.predicted > allowed:
        blurred = slope < blur * own.steepest and own.predicted > 2.0 * error
        blurred &= own.misses > size + 2
    else:
        blurred = is_thin(own.hull, 2.0 * blur * own.steepest)
    if own.narrow and blurred:
        own.narrow, own.height, own.misses = False, _WIDENING * own.height, 0
        combine(w, UNIT, _WIDENING, 0.0, UNIT)
        return _discard_planes(run, own, w)
    _write_step(w, own.t, run.differencing)
    if not own.predicted > allowed:
        if own.fresh_value - run.value > allowed:
            return _discard_planes(run, own, w)
        if stands or not (slope <= zero and _is_sharp(run, own, w, blurred)):
            return MINIMUM if stands else UNPROVEN
        if not (run.differencing and own.sensitivity > 1e2 * journey_scale(run, w)):
            return MINIMUM
        # A difference that straddles a kink gives a false plane. Where the variables cancel, that
        # can hide the slope along the kink, so fresh planes must find nothing lower.
        own.proven = run.value
        return _discard_planes(run, own, w)
    if own.steps > 50 + 20 * size:
        return TRAVELLING
    want_gradient(run, False)
    if place_trial(w, run.bounded, 1.0)[2] > 0.0:
        share = min(longest_step(w), 1.0)
        own.t, own.predicted = share * own.t, share * own.predicted
        place_trial(w, run.bounded, share)
    return TRYING


def _is_sharp(run: Core, own: Bundle, w: Work, blurred: bool) -> bool:
    """Whether the planes are exact enough to prove a minimum, as those from gradients are."""
    if not run.differencing:
        return True
    # Differences that are all zero may hide a slope along a valley.
    blind = own.steepest == 0.0 and w.shape[1] > 1
    # So may those that are blurred even when widened, where the variables cancel.
    scale, thin = journey_scale(run, w), blurred or own.hull.count <= w.shape[1]
    blind |= thin and own.sensitivity > 2e4 * scale
    # Planes from far aside prove nothing of an objective that is not convex.
    return not (blind or (own.height > 1e-2 * scale and count_travelled(w) > 0.0))


def _step_aside(run: Core, own: Bundle, w: Work, clear: float) -> int:
    """Ask for a gradient near the trial, which is so many units `clear` of the known kinks."""
    own.aside = True
    _move_aside(w, clip(0.1 * clear, _NEAREST, _FARTHEST), run.nfev)
    want_gradient(run, True)
    return TRYING


@vector_op
def _choose_units(w: Work, probed: float, height: float, gamma: float, differencing: bool) -> None:
    """Find each variable's unit, from a check with probes of height `probed`."""
    for i in lanes(w):
        unit = math.sqrt(probed) * math.sqrt(gamma * w[RATE, i])
        if differencing and w[BEND, i] > 0.0:  # A step aside must not feel its curvature.
            unit *= math.sqrt(height / probed) * 0.1
        else:
            unit *= height / probed
        w[UNIT, i], w[BEND, i] = unit, 0.0


@vector_op
def _limit_units(w: Work, gradient: int, height: float) -> None:
    for i in lanes(w):
        slope = abs(w[gradient, i])
        w[UNIT, i] = height / slope if slope * w[UNIT, i] > height else w[UNIT, i]


@summing_op
def _sensitivity(w: Work, gradient: int) -> float:
    total = 0.0
    for i in lanes(w):  # A variable that tends to zero is resolved against its start.
        total += abs(w[gradient, i]) * (abs(w[X, i]) + 1e-6 * abs(w[START, i]))
    return total


@vector_op
def _move_aside(w: Work, units: float, salt: int) -> None:
    """Move the trial at random, but not off a bound."""
    for i in lanes(w):
        x = w[TRIAL, i]
        length = min(units * w[UNIT, i], max(abs(x), 1.0))  # A level variable's unit is vast.
        move = length * scatter(i, salt)
        # Equal steps would round alike, and make planes look more parallel than is known.
        w[DIFFERENCE, i] = _DIFFERENCE * length * abs(scatter(i, salt + 1))
        if w[LOWER, i] < x < w[UPPER, i]:
            w[TRIAL, i] = clip(x + move, w[LOWER, i], w[UPPER, i])


@summing_op
def _scale_gradient(w: Work, least: float) -> float:
    """Write the trial's gradient, less what presses on a bound or is under `least`.

    Return its squared length.
    """
    square = 0.0
    for i in lanes(w):
        g = w[TRIAL_G, i]
        held = w[TRIAL, i] <= w[LOWER, i] if g > 0.0 else w[TRIAL, i] >= w[UPPER, i]
        w[_SCALED, i] = 0.0 if held or abs(g * w[UNIT, i]) <= least else g * w[UNIT, i]
        square += w[_SCALED, i] ** 2
    return square


@summing_op
def _scaled_slope(w: Work, gradient: int) -> float:
    """Return the change in a plane from X to the trial."""
    total = 0.0
    for i in lanes(w):
        total += w[gradient, i] * ((w[TRIAL, i] - w[X, i]) / w[UNIT, i])
    return total


@vector_op
def _write_step(w: Work, t: float, as_gradient: bool) -> None:
    for i in lanes(w):
        w[DIRECTION, i] = -t * w[AGGREGATE, i] * w[UNIT, i]
        if as_gradient:
            w[G, i] = w[AGGREGATE, i] / w[UNIT, i]
