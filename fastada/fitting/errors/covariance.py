"""The covariance of a fit, from the factors that the control leaves, as plain functions."""

import math

from fastada.backends.linking import marked
from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.objectives.sums import BENDS, SLOPES, WEIGHTS
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    FACTOR,
    SPARE,
    SPREAD,
    Reals,
    Run,
    Runs,
    Work,
    X,
    copy_at,
    equations_size,
    variables,
)


def invert_curvature(run: Run, w: Work, out: Reals) -> int:
    """Write the inverse curvature to the n by n `out`, and return the curvature's rank.

    A variable that can move without changing the fit gets an infinite variance and zero
    covariances. The others' entries do not depend on how that freedom is used.
    """
    n, zero = variables(w), real(0)
    inverse, rank = copy_at(n), 0
    _invert_triangle(w)
    for i in range(n):
        w[SPARE, i] = _is_undetermined(run, w, i)
        rank += w[FACTOR + i, i] > zero
    for i in range(n):
        for j in range(i + 1):
            total = zero
            for k in range(i, n):
                pivot = w[FACTOR + k, k]
                total += w[inverse + k, i] / pivot * w[inverse + k, j] if pivot > zero else zero
            if w[SPARE, i] or w[SPARE, j]:
                total = real(math.inf) if i == j else zero
            out[i, j] = out[j, i] = total
    return rank


@marked(inline=True)
def _invert_triangle(w: Work) -> None:
    inverse = copy_at(variables(w))
    for i in range(variables(w)):
        w[inverse + i, i] = real(1)
        for j in range(i):
            entry = real(0)
            for k in range(j, i):
                entry -= w[FACTOR + i, k] * w[inverse + k, j]
            w[inverse + i, j] = entry


@marked(inline=True)
def _is_undetermined(run: Run, w: Work, i: int) -> bool:
    """Does variable i take part in a null vector, a row of the inverse with a zero pivot?"""
    n, found = variables(w), not w[FACTOR + i, i] or w[SPREAD, i] == math.inf
    for k in range(i + 1, n):
        share = w[copy_at(n) + k, i]
        if not w[FACTOR + k, k]:
            found |= share * w[DIAGONAL, i] * share > run.resolution * w[DIAGONAL, k]
    return found


def find_covariance(
    answer: Work, runs: Runs, w: Work, sums: Reals, loss: int, count: int, out: Reals
) -> None:
    """Scale the inverse curvature at `w`, and add the distance from there to the answer."""
    run, n = runs[0], variables(w)
    rank, scale = invert_curvature(run, w, out), real(1)
    if loss > POISSON:
        scale = robust_variance(w, sums, real(count), rank)
    elif run.max_variance == math.inf:
        scale = residual_variance(run.value, real(count), rank)
    for i in range(n):
        shift = w[X, i] - answer[X, i]
        counts = shift != real(0) and out[i, i] < math.inf
        w[SPARE, i] = allowance(shift, out[i, i] * scale) if counts else real(0)
    for i in range(n):
        for j in range(n):
            entry = out[i, j] * scale + w[SPARE, i] * w[SPARE, j]
            out[i, j] = real(math.inf) if max(out[i, j], scale) == math.inf else entry


@marked(inline=True)
def residual_variance(value: float, points: float, rank: int) -> float:
    """Return the reduced chi-square, which scales the covariance of a least-squares fit."""
    return real(2) * value / (points - real(rank)) if points > real(rank) else real(math.inf)


def core_points(w: Work, sums: Reals) -> float:
    """Sum a robust loss's curvature, which in effect counts the points that it leaves alone.

    A fit can pass through one point for each variable, and those say nothing of the noise.
    """
    return sums[equations_size(variables(w)) + BENDS] - real(variables(w))


def robust_variance(w: Work, sums: Reals, points: float, rank: int) -> float:
    """Return the same for a robust loss: Huber's variance of an M-estimate."""
    first, freedom = equations_size(variables(w)), points - real(rank)
    bend, weight = (sums[first + BENDS] - real(rank)) / freedom, sums[first + WEIGHTS] / points
    slopes = residual_variance(real(0.5) * sums[first + SLOPES], points, rank)
    return slopes * weight / (bend * bend) if min(bend, freedom) > real(0) else real(math.inf)


@marked(inline=True)
def allowance(shift: float, variance: float) -> float:
    """Return what to add in quadrature to the error of an estimate that is `shift` from the answer.

    The interval around the answer then holds the truth 68 times in 100. With the shift itself,
    a long one would give only 50.
    """
    error = math.sqrt(variance)
    reach = abs(shift) + real(0.475) * error  # The 68th centile of a normal distribution.
    return math.copysign(math.sqrt(max(shift * shift, reach * reach - variance)), shift)
