"""Rounds of draws, each followed by descents from its best few.

Every other round keeps the best answer so far, and draws only some of its parameters again,
guided by its residuals. That finds the peaks or the frequencies of a sum one at a time.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.search.attempt import patience
from fastada.fitting.search.descent import Descent
from fastada.fitting.starts.draws import Dice, Flags
from fastada.fitting.starts.landscape import Landscape
from fastada.fitting.starts.scales import MAX_NODES, Walk
from fastada.solvers.status import BAD_START, LIMIT

# Gains in log-likelihood: one that means nothing; one that is worth further rounds; and what an
# alias or an unsettled descent must gain to be preferred.
TIE, _PROGRESS, DOUBT = 0.01, 0.5, 4.0
_SCORED_POINTS, _DRAWS_EACH = 64, 48  # The first round has so many for each nonlinear parameter.
#: With no more nonlinear parameters than this, a fit that leaves only noise is taken as the best.
SIMPLE = 3
MAX_SEARCHED = 40  # Free parameters. Beyond that, draws are too sparse to find anything.
_FEWEST_DESCENTS = 3
_EVALUATIONS = 30  # For a first look from each draw.
_MAX_CALLED_POINTS = 10**8  # In all the calls for a model's draws.


class Budget(NamedTuple):
    draws: int  # In a round,
    descents: int  # and from the best of those.
    rounds: int


_TRACED, _CALLED = Budget(384, 6, 48), Budget(96, 4, 12)


class Best(NamedTuple):
    found: Descent | None = None
    score: float = math.inf
    is_sure: bool = False  # Whether it leaves nothing to explain.
    origin: Floats = np.empty(0)  # Where its descent began.


def descend(land: Landscape, start: Floats, best: Best, ends: list[float] | None = None) -> Best:
    """Return the better of `best` and the minimum that `start` leads to. `ends` gets its score."""
    with suppress(Exception):  # The user's model may refuse any point, in any way.
        found = land.descend(start, _EVALUATIONS)
        if found.status == LIMIT and (best.found is None or found.value < best.found.value):
            found = land.descend(start, patience(len(start)))  # A runaway shows only from afar.
        score = math.inf if found.status == BAD_START else land.score(found)
        if ends is not None:
            ends.append(score)
        if score < best.score - TIE:
            return Best(found, score, found.is_clear and land.is_explained(found.x), start)
    return best


def search(land: Landscape, best: Best) -> Best:
    """Improve on `best` until it is sure, or some rounds have gained nothing."""
    rng, idle, size = np.random.default_rng(0), 0, len(land.nonlinear)
    draws, descents, rounds = _TRACED if land.formula else _CALLED
    if not land.formula:
        rounds = min(rounds, 1 + _MAX_CALLED_POINTS // (draws * len(land.start) * land.x.size))
    for turn in range(rounds if size else 1):
        base = best.found.x if best.found and turn % 2 and size > 1 else None
        count = min(draws, 1 + _DRAWS_EACH * size * (turn + 1))
        dice = Dice(rng, count, land.x, land.signal(base), land.level)
        p, before = _draw(land, dice, base), best.score
        costs = land.costs(p, dice.points(_SCORED_POINTS * (1 + turn // 2 % 2)))
        ends: list[float] = []
        for done, k in enumerate(costs.argsort(kind="stable")[:descents]):
            is_enough = best.is_sure and size <= SIMPLE and done >= _FEWEST_DESCENTS
            if math.isfinite(costs[k]) and not is_enough:
                best = descend(land, p[:, k], best, ends)
        if not turn and len(ends) == descents and _is_confirmed(land, best, ends):
            break
        idle = 0 if best.score < before - _PROGRESS else idle + 1
        if idle >= _rounds_to_wait(land, best):
            break
    return _across_kinks(land, best) if land.formula and land.formula.has_kinks else best


def _is_confirmed(land: Landscape, best: Best, ends: list[float]) -> bool:
    """Have all the descents of a simple model come to the minimum that its start led to?"""
    is_simple = best.origin is land.start and len(land.nonlinear) <= SIMPLE
    if not (is_simple and best.found and best.found.is_clear):
        return False
    return max(ends) < best.score + TIE and not land.is_poor(best.found.x)


def _rounds_to_wait(land: Landscape, best: Best) -> int:
    if best.is_sure:  # Overlapping terms can also mimic each other, to within the noise.
        return 0 if len(land.nonlinear) <= SIMPLE else 2
    is_poor = best.found is None or land.is_poor(best.found.x)
    return land.patience * (4 if is_poor else 1)


def _across_kinks(land: Landscape, best: Best) -> Best:
    """A kink has a shallow minimum in each gap between points. Try those within its error."""
    if found := best.found:
        steps = found.inverse * np.sqrt(found.run.variance / found.inverse.diagonal())[:, None]
        for step in steps[land.nonlinear]:
            for length in (1, -1, 2.5, -2.5) if np.isfinite(step).all() else ():
                best = descend(land, np.clip(found.x + length * step, *land.bounds.T), best)
    return best


def _draw(land: Landscape, dice: Dice, base: Floats | None) -> Floats:
    p = np.repeat((land.start if base is None else base)[:, None], dice.count, axis=1)
    is_kept = np.zeros(p.shape, bool)
    if base is not None:
        is_kept[:], is_kept[land.nonlinear] = True, ~_some(dice, len(land.nonlinear))
    if land.formula and len(land.formula.expression.nodes) <= MAX_NODES:
        Walk(land.formula, dice, p, is_kept, land.bounds).run()
    else:
        np.copyto(p, dice.blind(land.bounds), where=~is_kept)
    return p


def _some(dice: Dice, size: int) -> Flags:
    """Choose parameters for each draw: a short run, as one term's usually are, or any two."""
    rows, (first, second) = np.arange(size)[:, None], dice.rng.integers(size, size=(2, dice.count))
    run = (first <= rows) & (rows <= first + dice.rng.integers(3, size=dice.count))
    return np.where(dice.chance(0.7), run, (rows == first) | (rows == second))
