"""Second derivatives of a log-likelihood, and when to trust them."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from fastada.backends.entries import MATRIX, VECTOR, entry
from fastada.backends.linking import Function
from fastada.backends.tiers import tiered
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.kernels import RUNS
from fastada.fitting.objectives.objective import Objective, Runs
from fastada.fitting.objectives.sums import second_at
from fastada.numerics.cholesky import eliminate, explained
from fastada.solvers.levenberg.state import (
    GRADIENT,
    LOWER,
    NOTE,
    TRIAL,
    UPPER,
    VALUE,
    Work,
    curvature_at,
    equations_size,
)

# The flags in a run's note. The control was told the Hessian; or the Hessian bends downwards;
# it differs from the scores' products, as a true model's does not; the maximum is far;
# so far that the scores' products dwarf the Hessian.
BY_HESSIAN, SADDLE, DISPUTED, _FAR, _WILD = 1, 2, 4, 8, 16
# The rows of the work space: the unit of each parameter, and flags for those that have a slope
# and for those among them that are off their bounds. Then come the two matrices, and a factor.
_UNIT, _LIVE, _MOVING, _MATRICES = range(4)


class NewtonObjective(Objective):
    """Tell the control the Hessian where it is positive definite, else the scores' products.

    The sums of `summed` end with the Hessian's lower triangle. If `scores_only`, it is ignored.
    """

    may_reorthogonalise = False
    resolution = 1e-6

    def __init__(self, summed: Objective, size: int, scores_only: bool = False) -> None:
        self._summed, self.count, self.precision = summed, summed.count, summed.precision
        self.edges, self.may_be_noisy = summed.edges, summed.may_be_noisy
        self._scores_only, self._tell = scores_only, _teller()
        self._space = np.empty((_MATRICES + 3 * size, size))

    @property
    def tolerance(self) -> float:
        return max(self._summed.tolerance, 1e-6)

    def samples(self) -> list[Objective]:
        settings = self._space.shape[1], self._scores_only
        return [NewtonObjective(sample, *settings) for sample in self._summed.samples()]

    def sums(self, runs: Runs, w: Work) -> Floats:
        return self._with_hessian(runs, w, self._summed.sums(runs, w))

    def wide_sums(self, runs: Runs, w: Work, steps: Floats) -> Floats:
        return self._with_hessian(runs, w, self._summed.wide_sums(runs, w, steps))

    def over_points(self, function: Callable[[CalledModel], Floats]) -> Floats:
        return self._summed.over_points(function)

    def _with_hessian(self, runs: Runs, w: Work, sums: Floats) -> Floats:
        note = self._tell(runs, w, sums, self._space, self.count, self._scores_only)
        if note & SADDLE:
            n = w.shape[1]
            scores, hessian, _ = self._space[_MATRICES:].reshape(3, n, n)
            positive = _made_positive(hessian, scores, bool(note & _FAR))
            sums[GRADIENT + n : equations_size(n)] = positive[_triangle(n)]
        return sums


_triangle = cache(np.tril_indices)


def _made_positive(hessian: Floats, scores: Floats, is_far: bool) -> Floats:
    """Flip the negative curvatures. The scores would do, but far away their steps are tiny."""
    hessian = hessian + np.diag(np.where(hessian.diagonal(), 0, scores.diagonal()))
    own, pulls = abs(hessian.diagonal()), scores.diagonal()
    # Far away, a diagonal entry may all but vanish. The scores still give the relative units.
    size = np.sqrt(np.where(pulls, pulls, own) if is_far else np.maximum(own, 1e-6 * pulls))
    units = np.outer(size, size)
    values, vectors = np.linalg.eigh(hessian / np.where(units > 0, units, 1))
    least = 1e-8 * (abs(values).max() if is_far else 1)
    return (vectors * np.maximum(abs(values), least)) @ vectors.T * units


@tiered
def _teller() -> Function:
    return entry(_tell, (RUNS, MATRIX, VECTOR, MATRIX, int, bool)).call


def _tell(runs: Runs, w: Work, sums: Floats, space: Floats, count: int, scores_only: bool) -> int:
    """Put the Hessian in place of the scores' products, if it is better. Return the note."""
    n, note = w.shape[1], 0
    if not (sums[VALUE] <= runs[0].ceiling and _are_finite(sums[: equations_size(n)])):
        return note
    scores, hessian = space[_MATRICES : _MATRICES + n], space[_MATRICES + n : _MATRICES + 2 * n]
    _unpack(runs[0].held, w, sums, space, scores, hessian)
    for i in range(n):
        # All the events pull one way, or a few pull far harder than the curvature allows for.
        pull = sums[GRADIENT + i] / math.sqrt(scores[i, i])
        is_wild = abs(pull) > 0.3 and scores[i, i] > 100.0 * abs(hessian[i, i]) > 0.0
        note |= _FAR | _WILD if is_wild else _FAR if pull * pull > 0.5 * count else 0
        note |= DISPUTED if abs(hessian[i, i] - scores[i, i]) > 0.1 * scores[i, i] else 0
    if not scores_only:
        note |= _choose(space, scores, hessian, count, note)
    for i in range(n if note & BY_HESSIAN else 0):
        for j in range(i + 1):
            sums[curvature_at(n, i, j)] = hessian[i, j]
    sums[NOTE] = note
    return note


def _unpack(
    held: int, w: Work, sums: Floats, space: Floats, scores: Floats, hessian: Floats
) -> None:
    """Drop the cross terms of parameters with no slope, such as the place of an empty peak."""
    n = w.shape[1]
    for i in range(n):
        is_live = sums[curvature_at(n, i, i)] > 0.0
        space[_LIVE, i] = is_live
        space[_MOVING, i] = is_live and i != held and w[LOWER, i] < w[TRIAL, i] < w[UPPER, i]
        for j in range(i + 1):
            is_kept = i == j or space[_LIVE, i] * space[_LIVE, j] != 0.0
            scores[i, j] = scores[j, i] = sums[curvature_at(n, i, j)]
            hessian[i, j] = hessian[j, i] = sums[second_at(n, i, j)] if is_kept else 0.0
        space[_UNIT, i] = math.sqrt(max(scores[i, i], abs(hessian[i, i])))


def _choose(space: Floats, scores: Floats, hessian: Floats, count: int, note: int) -> int:
    n, any_live, has_kink, is_far = len(scores), False, False, note & _FAR != 0
    for i in range(n):
        if not _are_finite(hessian[i]):
            return 0
        any_live |= space[_LIVE, i] != 0.0
        # Across a kink the Hessian misses curvature, and leaves a zero on its diagonal.
        has_kink |= space[_MOVING, i] != 0.0 and hessian[i, i] == 0.0
        if is_far and hessian[i, i]:
            space[_UNIT, i] = math.sqrt(abs(hessian[i, i]))
    if not any_live or (count > 2 * n and not is_far and _is_redundant(scores, hessian, space)):
        return 0
    if _exceeds(hessian, space, _LIVE, 1e-12):
        return BY_HESSIAN
    if _exceeds(hessian, space, _MOVING, 1e-12):
        _leave_out_the_still(hessian, scores, space)
        return BY_HESSIAN
    for i in range(n):
        space[_UNIT, i] = math.sqrt(abs(hessian[i, i])) if hessian[i, i] else space[_UNIT, i]
    is_semidefinite = not note & _WILD and _exceeds(hessian, space, _MOVING, -1e-2)
    return 0 if is_semidefinite or (has_kink and not is_far) else SADDLE


def _is_redundant(scores: Floats, hessian: Floats, space: Floats) -> bool:
    """Is there a direction that changes no event's density, and in which the cost hardly bends?

    The Hessian alone would not show it, being singular only at the exact minimum. Nor would the
    scores: they are singular too along the yields of an extended fit, which are well determined.
    """
    n = len(scores)
    both = space[_MATRICES + 2 * n :]
    for i in range(n):
        for j in range(n):
            both[i, j] = scores[i, j] + 1e-11 * hessian[i, j]
    return not _exceeds(both, space, _LIVE, 1e-13)


def _leave_out_the_still(hessian: Floats, scores: Floats, space: Floats) -> None:
    """A parameter on its bound need not be at a minimum, and takes no part in the step."""
    for i in range(len(scores)):
        if space[_LIVE, i] and not space[_MOVING, i]:
            for j in range(len(scores)):
                hessian[i, j] = hessian[j, i] = scores[i, i] if i == j else 0.0


def _exceeds(matrix: Floats, space: Floats, among: int, floor: float) -> bool:
    """Are all the eigenvalues above `floor`, in units? Then Cholesky's method succeeds."""
    n = len(matrix)
    factor = space[_MATRICES + 2 * n :]
    for i in range(n):
        for j in range(i + 1):
            entry = 1.0 if i == j else 0.0
            if space[among, i] and space[among, j]:
                entry = matrix[i, j] / space[_UNIT, i] / space[_UNIT, j] - floor * entry
            factor[i, j] = entry
        eliminate(factor, 0, 0, i)
        factor[i, i] -= explained(factor, 0, 0, i)
        if not factor[i, i] > 0.0:
            return False
    return True


def _are_finite(values: Floats) -> bool:
    total = 0.0
    for i in range(len(values)):
        total *= values[i]
    return total == 0.0
