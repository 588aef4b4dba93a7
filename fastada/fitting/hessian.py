"""Second derivatives of a log-likelihood, and when to trust them."""

import math
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from fastada.fitting.models import CalledModel
from fastada.fitting.objective import Objective, Runs
from fastada.fitting.points import Floats
from fastada.fitting.sums import FURTHER
from fastada.solvers.quadratic import GRADIENT, MAGNITUDE, VALUE, told_size
from fastada.solvers.state import LOWER, TRIAL, UPPER, Work

_triangle = cache(np.tril_indices)


class NewtonObjective(Objective):
    """Tell the control the Hessian where it is positive definite, else the scores' products.

    The sums of `summed` end with the Hessian's lower triangle. If `scores_only`, it is ignored.
    """

    may_rebase = False
    resolution = 1e-6

    def __init__(self, summed: Objective, scores_only: bool = False) -> None:
        self._summed, self.count, self.precision = summed, summed.count, summed.precision
        self._curvatures: dict[float, str] = {}
        self._disputed: set[float] = set()
        self._scores_only = scores_only

    @property
    def tolerance(self) -> float:
        return max(self._summed.tolerance, 1e-6)

    def samples(self) -> list[Objective]:
        return [NewtonObjective(sample, self._scores_only) for sample in self._summed.samples()]

    def is_disputed(self, value: float) -> bool:
        """Did the Hessian and the scores' products differ here? For a true model they agree."""
        return value in self._disputed

    def curvature_at(self, value: float) -> str:
        """Say what the control was told along with this value: "hessian", "scores" or "saddle"."""
        return self._curvatures[value]

    def sums(self, runs: Runs, w: Work) -> Floats:
        sums, n = self._summed.sums(runs, w), w.shape[1]
        if sums[VALUE] <= runs[0]["ceiling"] and np.isfinite(sums[: told_size(n)]).all():
            told, second = sums[GRADIENT + n : told_size(n)], sums[told_size(n) + FURTHER :]
            inside = (w[LOWER] < w[TRIAL]) & (w[TRIAL] < w[UPPER])
            scores = _matrix(n, told)
            hessian = _uncoupled(_matrix(n, second), scores.diagonal() > 0)
            if np.any(abs(hessian.diagonal() - scores.diagonal()) > 0.1 * scores.diagonal()):
                self._disputed.add(float(sums[VALUE]))
            pulls = sums[GRADIENT : GRADIENT + n] ** 2 / self.count
            is_far = bool(np.any(pulls > scores.diagonal() / 2))
            name, chosen = self._choose(scores, hessian, inside, is_far)
            if name == "saddle":
                chosen = _made_positive(hessian, chosen, is_far)
            told[:], self._curvatures[float(sums[VALUE])] = chosen[_triangle(n)], name
        return sums

    def _choose(
        self, scores: Floats, hessian: Floats, inside: Any, is_far: bool
    ) -> tuple[str, Floats]:
        live = scores.diagonal() > 0
        size = np.sqrt(np.maximum(scores.diagonal(), abs(hessian.diagonal())))
        if self._scores_only or not np.isfinite(hessian).all() or not live.any():
            return "scores", scores
        # Where parameters are redundant, the Hessian is singular only at the exact minimum.
        # Far from it the scores are singular too, since all the events pull the same way.
        is_telling = self.count > 2 * len(live) and not is_far
        if is_telling and _least_eigenvalue(scores, size, live) < 1e-13:
            return "scores", scores
        if _least_eigenvalue(hessian, size, live) > 1e-12:
            return "hessian", hessian
        # A parameter on its bound need not be at a minimum, and takes no part in the step.
        if _least_eigenvalue(hessian, size, live & inside) > 1e-12:
            return "hessian", np.where(
                np.outer(inside, inside), hessian, np.diag(scores.diagonal())
            )
        # Across a kink the Hessian misses curvature, and leaves a zero on its diagonal.
        if not is_far and np.any(live & inside & (hessian.diagonal() == 0)):
            return "scores", scores
        size = np.where(hessian.diagonal(), np.sqrt(abs(hessian.diagonal())), size)
        is_saddle = _least_eigenvalue(hessian, size, live & inside) < -1e-2
        return "saddle" if is_saddle else "scores", scores


def _matrix(n: int, triangle: Floats) -> Floats:
    matrix = np.empty((n, n))
    matrix[_triangle(n)] = matrix.T[_triangle(n)] = triangle
    return matrix


def _uncoupled(hessian: Floats, live: Any) -> Floats:
    """Drop the cross terms of parameters with no slope, such as the place of an empty peak."""
    return np.where(np.outer(live, live), hessian, np.diag(hessian.diagonal()))


def _made_positive(hessian: Floats, scores: Floats, is_far: bool) -> Floats:
    """Flip the negative curvatures. The scores would do, but far away their steps are tiny."""
    hessian = hessian + np.diag(np.where(hessian.diagonal(), 0, scores.diagonal()))
    size = np.sqrt(np.maximum(abs(hessian.diagonal()), 0 if is_far else 1e-6 * scores.diagonal()))
    units = np.outer(size, size)
    values, vectors = np.linalg.eigh(hessian / np.where(units > 0, units, 1))
    return (vectors * np.maximum(abs(values), 1e-8)) @ vectors.T * units


def _least_eigenvalue(matrix: Floats, size: Floats, among: Any) -> float:
    scaled = (matrix / size / size[:, None])[among][:, among]
    return float(np.linalg.eigvalsh(scaled)[0]) if among.any() else math.inf


class DifferencedLikelihood(Objective):
    """Central differences of a log-density, with steps that change it by a set amount."""

    tolerance = 1e-4

    def __init__(self, logpdf: CalledModel) -> None:
        self._logpdf, self.count, self.precision = logpdf, len(logpdf.first), logpdf.precision
        self._lower, self._upper, _ = np.broadcast_arrays(
            *logpdf.parameters[2:], logpdf.parameters.free
        )
        self._steps = np.zeros(len(self._lower))

    def sums(self, runs: Runs, w: Work) -> Floats:
        p, n = w[TRIAL], w.shape[1]
        sums, values = np.zeros(told_size(n) + FURTHER + n * (n + 1) // 2), self._values(p)
        sums[VALUE], sums[MAGNITUDE] = -values.sum(), values.dot(values)
        if -math.inf < sums[VALUE] <= runs[0]["ceiling"] and sums[VALUE] < math.inf:
            centre, scores, hessian = self._differentiate(p, values)
            gradient = hessian @ (p - centre) - scores.sum(axis=1)
            sums[GRADIENT : told_size(n)] = np.r_[gradient, (scores @ scores.T)[_triangle(n)]]
            sums[told_size(n) + FURTHER :] = hessian[_triangle(n)]
        return sums

    def _values(self, p: Floats) -> Floats:
        return np.array(self._logpdf(p), np.float64)

    def _differentiate(self, p: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Return a centre far enough inside the bounds, and the scores and the Hessian there."""
        steps = self._steps = np.where(self._steps > 0, self._steps, 1e-4 * np.where(p, abs(p), 1))
        for _ in range(12):
            steps[:] = np.minimum(steps, (self._upper - self._lower) / 4)
            steps[:] = (abs(p) + np.maximum(steps, np.spacing(abs(p)))) - abs(p)
            centre = np.clip(p, self._lower + 1.01 * steps, self._upper - 1.01 * steps)
            middle = values if np.array_equal(centre, p) else self._values(centre)
            scores, bends = np.empty((len(p), self.count)), np.empty(len(p))
            for i, step in enumerate(np.diag(steps)):
                scores[i], bends[i] = self._across(centre, step, middle)
            used = steps.copy()
            if not self._adapt(np.sqrt(np.einsum("ij,ij->i", scores, scores) / self.count), p):
                break
        hessian = np.diag(bends)
        for i, j in combinations(range(len(p)), 2):
            both = self._across(centre, np.diag(used)[[i, j]].sum(axis=0), middle)[1]
            hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
        return centre, scores / used[:, None], hessian / np.outer(used, used)

    def _across(self, centre: Floats, step: Floats, middle: Floats) -> tuple[Floats, float]:
        """Return each event's first difference, and the cost's second difference."""
        up, down = self._values(centre + step) - middle, self._values(centre - step) - middle
        return (up - down) / 2, -float((up + down).sum())

    def _adapt(self, responses: Floats, p: Floats) -> bool:
        """Rescale the steps for the next time. Was any so far off that it has to be now?"""
        factors = np.clip(self.precision**0.25 / responses, 1e-3, 1e3)
        before = self._steps.copy()
        longest = np.minimum(0.01 * np.maximum(abs(p), 1), (self._upper - self._lower) / 4)
        wanted = before * np.where(np.isfinite(responses), factors, 1e-2)
        self._steps[:] = np.minimum(wanted, np.maximum(longest, before))
        return bool((abs(np.log10(self._steps / before)) > 1).any())
