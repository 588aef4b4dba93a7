"""Line search SQP with damped BFGS, for small problems (Nocedal and Wright, algorithm 18.3).

It finds a point that meets the first-order conditions in few evaluations. It proves nothing, and
gives up at the first difficulty. Like the solver, it never calls a function: `advance` answers
each evaluation with a request for the next.
"""

import math
from collections.abc import Sequence

from fastada.backends.linking import marked
from fastada.inputs.arrays import FloatArray
from fastada.numerics.scalars import EPS, clip
from fastada.optimize.constraints.quadratic import (
    DUAL_STEP,
    IMAGE,
    LEVELS,
    LOWER,
    NORMS,
    SPARE,
    UPPER,
    Space,
    add,
    add_outer,
    add_rows,
    copy,
    correct,
    dot,
    fill,
    longest,
    multiply,
    solve_quadratic,
)

#: The requests, for the Jacobian at the point and the values at the trial; then the endings.
JACOBIAN, VALUES, STATIONARY, GAVE_UP = range(4)
#: The rows of the state. Each has a place for every function, and then for every variable.
ROWS = range(11)
FLOOR, CEILING, SIZES, POINT, TRIAL, MULTIPLIERS, PENALTIES, STEP, CORRECTION, GRADIENT, BD = ROWS

_ARMIJO, _DAMPING, _MOST_TRIALS = 1e-4, 0.2, 12
_REACH, _RUNAWAY = 4.0, 1e12  # The longest first trial, and the furthest point, in sizes.
_FLOOR = 0.01  # The least penalty, where the spreads are 1. A slack row has no multiplier yet.
_MOST_SCALE = 100.0  # The most that B is scaled by at once.


class Run:
    tol: float
    #: The objective's spread, and the relative errors of the values and of the Jacobian.
    spread: float
    precision: float
    resolution: float

    request: int
    nit: int
    #: How many constraints the subproblem left active.
    active: int
    #: The line search: the merit at the point, its slope and its rounding; the trial's length.
    merit: float
    slope: float
    rounding: float
    length: float
    trials: int
    is_last: bool


#: One record; the state; the Jacobian; the factor of B; the quadratic program's space.
Work = tuple[Sequence[Run], FloatArray, FloatArray, FloatArray, Space]


def advance(work: Work) -> int:
    """Take what was requested, and return the next request or an ending."""
    run = work[0][0]
    run.request = _plan(run, work) if run.request == JACOBIAN else _judge(run, work)
    return run.request


def _plan(run: Run, work: Work) -> int:
    """Learn from the last step, solve the subproblem (18.11), and begin a line search."""
    _, state, jacobian, z, space = work
    (m, n), w = jacobian.shape, space[0]
    multipliers, step, gradient = state[MULTIPLIERS], state[STEP, m:], state[GRADIENT, m:]
    if run.is_last:
        return STATIONARY
    if run.nit:
        _lagrangian_gradient(jacobian, multipliers, w[SPARE])
        add(n, -1.0, gradient, w[SPARE])
        _update_bfgs(z, step, state[BD, m:], w[SPARE], run.length, run.nit == 1, w)
    if not _pose_subproblem(state, jacobian, w) or run.nit > 100 + 10 * n:
        return GAVE_UP
    run.active = solve_quadratic(z, jacobian[0], jacobian, run.resolution, space, step, multipliers)
    if run.active < 0:
        return GAVE_UP

    # B d follows from the subproblem's own first-order conditions.
    _lagrangian_gradient(jacobian, multipliers, gradient)
    copy(n, multipliers[m:], state[BD, m:])
    add(n, -1.0, gradient, state[BD, m:])
    _raise_penalties(run, state, jacobian, w)
    if not math.isfinite(run.slope):
        return GAVE_UP
    # The value is right long before x is, and the last digits cost few steps.
    run.is_last, reach = _is_small(run, state, run.tol**1.5), longest(step, w[NORMS, m:])
    if run.is_last and reach < EPS:
        return STATIONARY
    run.merit, run.length, run.trials = _merit(state, POINT, m), min(1.0, _REACH / reach), 0
    fill(n, state[CORRECTION, m:], 0.0)
    return _try(run, state, m)


def _pose_subproblem(state: FloatArray, jacobian: FloatArray, w: FloatArray) -> bool:
    """Fill in its limits and norms. Return False if x has run away."""
    m, n = jacobian.shape
    for p in range(m + n):
        w[LOWER, p] = state[FLOOR, p] - state[POINT, p]
        w[UPPER, p] = state[CEILING, p] - state[POINT, p]
    for p in range(m, m + n):
        w[NORMS, p] = max(state[SIZES, p], abs(state[POINT, p]))
    for k in range(m):
        w[NORMS, k] = _weighted_norm(n, jacobian[k], w[NORMS, m:])
    return longest(state[POINT, m:], state[SIZES, m:]) < _RUNAWAY


def _raise_penalties(run: Run, state: FloatArray, jacobian: FloatArray, w: FloatArray) -> None:
    """Make the step one of descent (18.31), by Powell's rule. Each row has its own units."""
    m, n = jacobian.shape
    run.slope, run.rounding, state[PENALTIES, 0] = dot(n, jacobian[0], state[STEP, m:]), 0.0, 1.0
    for k in range(m):
        if k:
            least = max(1.5 * abs(state[MULTIPLIERS, k]), _FLOOR * run.spread / state[SIZES, k])
            state[PENALTIES, k] = max(least, (state[PENALTIES, k] + least) / 2)
        terms = abs(state[POINT, k]) + _weighted_norm(n, jacobian[k], state[POINT, m:])
        run.slope -= state[PENALTIES, k] * max(w[LOWER, k], -w[UPPER, k], 0.0)
        run.rounding += 4.0 * run.precision * state[PENALTIES, k] * terms


def _is_small(run: Run, state: FloatArray, tol: float) -> bool:
    """Whether the decrease that the step promises is. At a minimum of zero, the spread tells."""
    scale = min(abs(state[POINT, 0]), run.spread) + run.tol * run.spread
    return -run.slope <= tol * scale + run.rounding


def _try(run: Run, state: FloatArray, m: int) -> int:
    """A full step puts a variable exactly on the bound that holds it."""
    for p in range(m, state.shape[1]):
        lower, upper, held = state[FLOOR, p], state[CEILING, p], state[MULTIPLIERS, p]
        step = run.length * (state[STEP, p] + run.length * state[CORRECTION, p])
        state[TRIAL, p] = clip(state[POINT, p] + step, lower, upper)
        if run.length == 1.0 and held:
            state[TRIAL, p] = lower if held > 0.0 else upper
    run.trials += 1
    return VALUES


def _judge(run: Run, work: Work) -> int:
    """Accept the trial (18.28), correct it, or go back to the minimum of a parabola (3.58)."""
    state, m = work[1], len(work[2])
    rise, promised = _merit(state, TRIAL, m) - run.merit, run.length * run.slope
    if rise <= _ARMIJO * promised + run.rounding:
        copy(state.shape[1], state[TRIAL], state[POINT])
        run.nit += 1
        return JACOBIAN
    if run.is_last or run.trials == _MOST_TRIALS:
        return STATIONARY if _is_small(run, state, run.tol) else GAVE_UP
    if run.trials == 1 and run.length == 1.0 and _bend(run, work, rise):
        return _try(run, state, m)
    run.length *= clip(0.5 * promised / (promised - rise), 0.1, 0.5) if rise < math.inf else 0.1
    return _try(run, state, m)


def _bend(run: Run, work: Work, rise: float) -> bool:
    """Find the second-order correction (15.37). Return whether its full step is worth a trial.

    Shorter trials follow the arc that it bends.
    """
    _, state, jacobian, z, space = work
    (m, n), w = jacobian.shape, space[0]
    correction, sizes = state[CORRECTION, m:], w[NORMS, m:]
    copy(m + n, state[TRIAL], w[LEVELS])
    add(m + n, -1.0, state[POINT], w[LEVELS])
    correct(z, space, run.active, correction)
    if not longest(correction, sizes) < longest(state[STEP, m:], sizes) or not rise < math.inf:
        fill(n, correction, 0.0)
        return False
    return w[LEVELS, 0] + dot(n, jacobian[0], correction) < run.merit - state[POINT, 0]


def _merit(state: FloatArray, row: int, m: int) -> float:
    """The l1 merit function (18.27). It is NaN unless every value is finite."""
    merit = state[row, 0]
    for k in range(m):
        violation = max(state[FLOOR, k] - state[row, k], state[row, k] - state[CEILING, k], 0.0)
        merit += state[PENALTIES, k] * violation + 0.0 * state[row, k]
    return merit


def _lagrangian_gradient(jacobian: FloatArray, multipliers: FloatArray, out: FloatArray) -> None:
    copy(jacobian.shape[1], jacobian[0], out)
    add_rows(jacobian, multipliers, -1.0, out)


def _update_bfgs(
    z: FloatArray,
    d: FloatArray,
    bd: FloatArray,
    change: FloatArray,
    length: float,
    is_first: bool,
    w: FloatArray,
) -> None:
    """Update the factor of inv(B) by procedure 18.2, given the change in gradient along d."""
    n, u, v = len(d), w[IMAGE], w[DUAL_STEP]
    multiply(z, bd, u)
    multiply(z, change, v)
    modelled, found = dot(n, u, u), dot(n, d, change) / length
    if not (modelled > 0.0 and math.isfinite(found)):
        return
    # The first guess of B has no scale of its own (6.20), and a linear program has no curvature.
    ratio = math.sqrt(dot(n, v, v) / modelled) / length
    scale = (
        clip(ratio, 1 / _MOST_SCALE, _MOST_SCALE) if is_first or ratio * _MOST_SCALE < 1.0 else 1.0
    )
    root, modelled = math.sqrt(scale), modelled * scale
    share = 1.0
    if found < _DAMPING * modelled:
        share = (1.0 - _DAMPING) * modelled / (modelled - found)
    curvature = share * found + (1.0 - share) * modelled
    for i in range(n):
        damped = share * v[i] / (length * root) + (1.0 - share) * u[i] * root
        v[i] = u[i] * root / math.sqrt(curvature * modelled) - damped / curvature
        add(n, 1.0 / root - 1.0, z[i], z[i])
    add_outer(z, v, d)


@marked(elementwise=True, reorder_sums=True)
def _weighted_norm(count: int, v: FloatArray, weights: FloatArray) -> float:
    total = 0.0
    for i in range(count):
        total += abs(v[i] * weights[i])
    return total
