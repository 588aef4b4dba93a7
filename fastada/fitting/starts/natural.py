"""Among parameters that give the same curve, choose those that a person would write down.

Symmetries are found by trying them: changes of sign, half turns of a phase, and exchanges of
terms. The linear parameters follow by projection.
"""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.starts.draws import Dice, Flags
from fastada.fitting.starts.landscape import Landscape

_SAME = 1e-6  # Relative to the range of the model's values.
_POINTS, _LONGEST_TERM, _NUDGE = 64, 4, 1e-3


def natural(land: Landscape, free: Floats, may_reorder: bool) -> Floats:
    """Prefer the signs of the start, which by default is positive, and then nearness to it."""
    if not (nonlinear := land.nonlinear):
        return free
    curve = land.values(free)
    points = Dice(np.random.default_rng(0), 0, land.x, curve - curve.mean(), 1.0).points(_POINTS)
    curve, ones = curve[points], np.ones(len(points))

    def are_same(moves: Floats, slack: float = _SAME) -> Flags:
        is_inside = ((land.bounds[:, :1] <= moves) & (moves <= land.bounds[:, 1:])).all(axis=0)
        moves[:, ~is_inside] = free[:, None]
        changes = abs(land.project(moves, points, curve, ones)).max(axis=1)
        return is_inside & (changes <= slack * (curve.max() - curve.min()))

    centres = np.zeros(len(free)) if land.parameters.is_default else land.start
    phases, trading = list[int](), list[int]()
    if land.may_repeat:
        inwards = (np.eye(len(free)) * np.copysign(1.0, centres - free))[:, nonlinear]
        # Where x is whole, a frequency repeats as a phase does. But a nudge to it changes more.
        is_mild = are_same(free[:, None] + _NUDGE * inwards, 3 * _NUDGE)
        phases, trading = (
            np.array(nonlinear)[is_mild & are_same(free[:, None] + turn * inwards)].tolist()
            for turn in (math.tau, math.pi)
        )
    # A width or a rate decides the sign of its amplitude, and that trades with half a turn.
    weights = np.ones(len(free))
    weights[nonlinear] = 3
    if land.formula:  # A place or a shift may have either sign, so it yields to a width.
        weights[[i for i in land.formula.shifts if i in nonlinear]] = 2
    weights[trading] = 0

    def rank(x: Floats) -> tuple[float, ...]:
        distance = np.nansum((x - land.start) ** 2 / (x * x + land.start**2))
        is_wrong = np.where(land.start < 0, x > 0, x < 0)
        order = (0.0 if land.parameters.is_default else distance, *x[nonlinear].tolist())
        return float(weights @ is_wrong), *(order if may_reorder else ())

    for _ in range(2 * len(free)):
        if not (others := list(_moves(free, land, phases, may_reorder))):
            break
        moves = np.array([free, *others]).T.copy()
        moves[phases] -= math.tau * np.round((moves[phases] - centres[phases, None]) / math.tau)
        same = list(moves.T[are_same(moves)])
        best = min(same, key=rank, default=free)
        if not rank(best) < rank(free):
            return best if may_reorder and phases else free
        free = best
    return free


def _moves(free: Floats, land: Landscape, phases: list[int], may_reorder: bool) -> Iterator[Floats]:
    def with_changed(places: list[int], values: Floats) -> Floats:
        moved = free.copy()
        moved[places] = values
        return moved

    nonlinear = land.nonlinear
    for group in map(list, (*combinations(nonlinear, 1), *combinations(nonlinear, 2))):
        if any(free[i] * (land.start[i] or 1.0) < 0 for i in group):
            yield with_changed(group, -free[group])
    for i in phases:
        yield with_changed([i], free[[i]] + math.pi)
    has_terms = may_reorder and len(land.linear) > 1
    for length in range(1, _LONGEST_TERM + 1 if has_terms else 0):
        for k in range(len(nonlinear) - 2 * length + 1):
            both = nonlinear[k : k + 2 * length]
            if free[both[0]] > free[both[length]] or not land.parameters.is_default:
                yield with_changed(both, swapped := free[both[length:] + both[:length]])
                if (swapped * free[both] < 0).any():
                    yield with_changed(both, np.copysign(swapped, free[both]))
