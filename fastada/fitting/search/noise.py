"""Fit a model whose values have noise of their own, as those of an adaptive ODE solver do.

Short differences measure the slope of the noise, which passes for information, and gives errors
that are far too small. So the steps are doubled until the information stops falling. They run along
the fit's principal axes, since the least determined suffer most. All that is asked of the data are
sums over their points, which may lie in chunks.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.objective import Objective
from fastada.fitting.search.attempt import Attempt
from fastada.fitting.search.descent import Descent
from fastada.numerics.noise import scaled_difference
from fastada.solvers.levenberg.state import DIAGONAL, LOWER, START, UPPER, Runs, Work, X
from fastada.solvers.status import CONVERGED

# The places of the values along a line. They are uneven, as `numerics.noise` advises.
_POSITIONS = np.array([0.0, 9, 16, 25, 32, 39, 48])
_SPACING = 8
_RIPPLE_SPACINGS, _RIPPLE_LINES = (0.5, 1.5), 4  # In standard errors; for so many parameters.
FIRST_LENGTH, _LONGEST = 1.5, 100.0  # Of a step, in standard errors.
_MAX_RUNGS, _MAX_GROWTH = 14, 300.0
# The factors by which the information may fall, and rise, between two rungs that agree.
_FALL, _RISE = 1.8, 2.8
_UNCONFIRMED = 1e3  # The discord of a rung that has no neighbour.
_CLOSE, _EXACT = 0.67, 0.1  # Discords that end the climb: of two rungs, and with the usual steps.


class WideObjective(Objective):
    """Central differences along the rows of `steps`."""

    def __init__(self, inner: Objective, steps: Floats) -> None:
        self._inner, self.steps, self.count = inner, steps, inner.count
        self.precision, self.may_reorthogonalise = inner.precision, inner.may_reorthogonalise
        self.resolution = Objective.resolution if inner.may_reorthogonalise else inner.resolution

    def sums(self, runs: Runs, w: Work) -> Floats:
        return self._inner.wide_sums(runs, w, self.steps)


class Rung(NamedTuple):
    """The quadratic model that steps of one length give."""

    objective: Objective
    found: Descent
    length: float  # Zero for the usual differences.
    discord: float  # With a neighbouring rung's. Up to about 1, they agree.


def climb(
    inner: Objective, linearise: Callable[[Objective], Descent], first: Rung, length: float
) -> tuple[Rung, float]:
    """Lengthen the steps until two rungs agree. Return the better one of the closest pair.

    `first` gives the axes to begin with. Unless its discord is infinite, it is a rung itself.
    Return also the factor by which the information falls from there to the next.
    """
    last, best = first if first.discord < math.inf else None, first._replace(discord=math.inf)
    steps, found, fall, least = _first_steps(first.found, length), first.found, 0.0, 0.0
    for _ in range(_MAX_RUNGS):
        excess = np.fmax(np.max(abs(steps) / _room(found), axis=1, keepdims=True), 1)
        wide = WideObjective(inner, steps / excess)
        if (found := linearise(wide)).status != CONVERGED:
            break
        rung, before = Rung(wide, found, length, _UNCONFIRMED), best.discord
        fall = fall or float(np.exp(-_changes(first.found, found)[0].min()))
        # How many standard errors each axis of the steps spans. Noise adds to that.
        axes, spans, _ = np.linalg.svd(wide.steps @ found.qr()[0].T)
        spans /= math.sqrt(found.run.variance)
        is_cramped = excess.max() > 1.4 and spans.min() < 1.3 * least
        if last and not is_cramped:  # Equal steps would agree on noise too.
            best = min(best, _compared(last, rung), key=attrgetter("discord"))
        last, least = rung if spans.min() > length / 2 else None, spans.min()
        if last or is_cramped:
            best, length = min(best, rung, key=attrgetter("discord")), 2 * length
        is_past_best = before == best.discord < (1 if best.length else math.inf)
        is_wild = best.discord < _UNCONFIRMED and spans.max() > 3 * length
        if best.discord < (_CLOSE if best.length else _EXACT) or is_past_best:
            break
        if is_cramped or is_wild or not max(length, spans.max() / 10) < _LONGEST:
            break
        factors = np.clip(length / spans, 1.7 if last else 1, _MAX_GROWTH)
        steps = factors[:, None] * (axes.T @ wide.steps)
    return best, fall


def _room(found: Descent) -> Floats:
    """Keep the steps inside the bounds, and keep a well determined parameter's sign.

    With a negative rate, an ODE may take for ever to solve.
    """
    size = np.maximum(abs(found.x), abs(found.w[START]))
    errors = np.sqrt(found.run.variance * found.inverse.diagonal())
    is_limited = significant(found) & (found.w[START] != 0)
    room = np.where(is_limited, np.maximum(0.8 * size, 4 * errors), math.inf)
    return np.minimum(room, (found.w[UPPER] - found.w[LOWER]) / 4)


def significant(found: Descent) -> NDArray[np.bool_]:
    """Flag the parameters that are three standard errors from zero."""
    return 9 * found.run.variance * found.inverse.diagonal() < found.x * found.x


def _first_steps(near: Descent, length: float) -> Floats:
    if np.isfinite(near.inverse).all() and (r := near.qr()[0]).diagonal().all():
        return length * math.sqrt(near.run.variance) * np.linalg.inv(r).T
    return np.diag(_reach(near.attempt, 0.02))


def _compared(short: Rung, long: Rung) -> Rung:
    """Compare the information in every direction, and the minima. Return the rung with less."""
    gains, shift = _changes(short.found, long.found)
    discord = max(-gains.min() / math.log(_FALL), gains.max() / math.log(_RISE), shift / 2)
    if short.length:
        has_bent = gains.mean() > 0.3 or gains.max() > 0.9
        return (short if has_bent else long)._replace(discord=discord)
    # A rise in only some directions may be the model's bending.
    is_confirmed = abs(gains.min()) < _CLOSE * math.log(_FALL)
    return short._replace(discord=discord / 2) if is_confirmed else long._replace(discord=discord)


def _changes(first: Descent, second: Descent) -> tuple[Floats, float]:
    """Return the logarithms of the gains in information along each axis, and the minimum's shift.

    That is in standard errors, or if the minimum is far, in fifths of the distance.
    """
    (r, slopes), (other, other_slopes) = first.qr(), second.qr()
    if not (r.diagonal().all() and other.diagonal().all()):
        return np.array([-math.inf]), math.inf
    change = np.linalg.solve(r.T, other.T).T
    unit = max(math.sqrt(second.run.variance), np.linalg.norm(other_slopes) / 5)
    shift = float(np.linalg.norm(change @ slopes - other_slopes) / unit)
    return 2 * np.log(np.linalg.svd(change, compute_uv=False)), shift


def _reach(attempt: Attempt, reach: float) -> Floats:
    """Return moves that are long beside each parameter's own error, and short beside its size."""
    p, errors = attempt.w[X], np.sqrt(attempt.runs[0].variance / attempt.w[DIAGONAL])
    return np.fmin(50 * reach * errors, 7e-3 * min(reach, 1) * np.where(p, abs(p), 1.0))


def is_noisy(objective: Objective, attempt: Attempt, reach: float, seed: int) -> bool:
    """Look for noise along a random line from X. `reach` scales its length."""
    p, rng, count = attempt.w[X], np.random.default_rng(seed), len(_POSITIONS)
    above, below = attempt.w[UPPER] - p, p - attempt.w[LOWER]
    spacing = np.maximum(_reach(attempt, reach), 64 * np.spacing(abs(p)))
    spacing = np.minimum(spacing, np.maximum(above, below) / (count + 1))
    # No regular direction would do: scaling all the rates leaves a solver's errors alone.
    move = spacing * rng.uniform(0.5, 1, len(p)) * rng.permutation(np.resize([1, -1], len(p)))
    is_inside = (-below <= count * move) & (count * move <= above)
    return _is_noisy_along(objective, p, np.where(is_inside, move, -move))


def is_ripple(objective: Objective, found: Descent) -> bool:
    """Is the model noisy within a few standard errors of this minimum?

    Noise may be smooth from near, and have minima of its own. That shows best along the
    directions that are least determined.
    """
    w, covariance = found.w, found.run.variance * found.inverse
    weakest = np.argsort(-covariance.diagonal() * w[DIAGONAL])[:_RIPPLE_LINES]
    for i, errors in product(weakest, _RIPPLE_SPACINGS):
        move = errors * covariance[i] / math.sqrt(covariance[i, i])
        ends = w[X] + len(_POSITIONS) // 2 * np.array([-move, move])
        is_inside = np.all((w[LOWER] <= ends) & (ends <= w[UPPER]))
        if is_inside and _is_noisy_along(objective, ends[0], move):
            return True
    return False


def _is_noisy_along(objective: Objective, p: Floats, move: Floats) -> bool:
    """Do the differences level off as their order grows? A kink or a step touches few points."""
    unit = (p + move / _SPACING) - p  # So that rounding the parameters adds no noise.
    rough, *squares = objective.over_points(partial(_difference_table, p.copy(), unit))
    size, fourth, sixth = np.sqrt(squares)
    is_level = rough > 0.4 * objective.count and sixth > 0.55 * fourth
    return bool(is_level and fourth > max(10 * objective.precision, 1e-9) * size > 0)


def _difference_table(p: Floats, unit: Floats, model: CalledModel) -> Floats:
    """Return the number of rough points; and the squared values and noise, by two orders."""
    line = np.array([np.array(model(p + k * unit), float) for k in _POSITIONS])
    changes = line - line[0]
    second, fourth, sixth = (np.mean((_weights(k) @ changes) ** 2, axis=0) for k in (2, 4, 6))
    is_rough = (sixth > 0.01 * second) & (fourth > 1e-20 * line[0] * line[0])
    return np.array([is_rough.sum(), line[0] @ line[0], fourth.sum(), sixth.sum()])


@cache
def _weights(order: int) -> Floats:
    """Return the matrix from the values on a line to their differences of this order."""
    units, starts = np.eye(len(_POSITIONS)), range(len(_POSITIONS) - order)
    return np.array([scaled_difference(_POSITIONS, units, k, k + order + 1) for k in starts])
