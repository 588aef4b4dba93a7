"""The quadratic model of the cost, kept as triangular factors.

A factor is n + 1 rows of the work array: a unit lower triangle L with the pivots d on its
diagonal, then a row t. The model of a step s is ``sum(d * (L's + t)**2) / 2``, so it is the
R and Q'r of the Jacobian's QR factorisation, without square roots.

Sums of products lose twice the digits that QR does. When that matters, the caller is asked
to sum again over derivatives made orthogonal by the factor found so far, the basis. This is
iterated Cholesky QR: as accurate as Householder's, yet every pass is a plain sum.
"""

import math

from fastada.backends.linking import marked
from fastada.numerics.cholesky import eliminate, explained
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import (
    ACTIVE,
    DAMPING,
    DIAGONAL,
    FACTOR,
    GRADIENT,
    SPARE,
    SPREAD,
    STEP,
    G,
    Reals,
    Run,
    Work,
    basis_at,
    copy_at,
    curvature_at,
    variables,
)


def factorise(run: Run, w: Work, sums: Reals) -> bool:
    """Set FACTOR, DIAGONAL and G from what was told. Did the pivots keep enough digits?"""
    n, zero = variables(w), real(0)
    enough, accurate, needed = math.sqrt(run.precision), True, False
    for i in range(n):
        _eliminate(w, sums, curvature_at(n, i, 0), i)
        given = sums[curvature_at(n, i, i)]
        pivot, diagonal = given - explained(w, copy_at(n), 0, i), given
        _leave_basis(w, i, run.reorthogonalised != 0)
        if run.reorthogonalised:
            diagonal = explained(w, FACTOR, 0, i) + max(pivot, zero)
        lost = run.resolution * run.resolution * diagonal
        accurate &= pivot >= enough * given or given <= lost
        needed |= pivot < enough * diagonal
        pivot = pivot if pivot > max(lost, real(100) * run.precision * given) else zero
        w[FACTOR + i, i] = w[copy_at(n) + i, i] = pivot
        w[DIAGONAL, i], w[SPREAD, i] = diagonal, zero
    _eliminate(w, sums, GRADIENT, n)
    _leave_basis(w, n, False)
    for i in range(n):
        slope = w[FACTOR + i, i] * w[FACTOR + n, i]
        for k in range(i):
            slope += w[FACTOR + i, k] * w[FACTOR + k, k] * w[FACTOR + n, k]
        w[G, i] = slope
    run.reorthogonalised = run.may_reorthogonalise != 0 and (needed or not accurate)
    if run.reorthogonalised:
        _copy_rows(w, FACTOR, basis_at(n), n)
    return accurate or run.may_reorthogonalise == 0


@marked(inline=True)
def _eliminate(w: Work, sums: Reals, first: int, i: int) -> None:
    """Find row i of the factor of what was told. A zero pivot takes no part."""
    f = copy_at(variables(w))
    for j in range(i):
        w[f + i, j] = sums[first + j]
    eliminate(w, f, 0, i)


@marked(inline=True)
def _leave_basis(w: Work, i: int, reorthogonalised: bool) -> None:
    f, basis = copy_at(variables(w)), basis_at(variables(w))
    for j in range(i):
        entry = w[f + i, j]
        if reorthogonalised:
            entry += w[basis + i, j]
            for k in range(j + 1, i):
                entry += w[basis + i, k] * w[f + k, j]
        w[FACTOR + i, j] = entry


@marked(inline=True)
def _copy_rows(w: Work, source: int, target: int, count: int) -> None:
    for i in range(count):
        for j in range(variables(w)):
            w[target + i, j] = w[source + i, j]


def damp(run: Run, w: Work, damping: float) -> None:
    """Copy the model, add `damping` over the rate to its diagonal, and fix what is ACTIVE."""
    n = variables(w)
    _copy_rows(w, FACTOR, copy_at(n), n + 1)
    for i in range(n - 1, -1, -1):
        if w[ACTIVE, i]:
            pin(run, w, i, real(0))
        elif damping:
            _add_square(w, i, damping * w[DAMPING, i], real(0))


@marked(inline=True)
def pin(run: Run, w: Work, i: int, step: float) -> None:
    """Make the copy insist on this step for variable i."""
    stiffness = max(w[DIAGONAL, i], w[copy_at(variables(w)) + i, i])
    _add_square(w, i, stiffness / (run.precision * run.precision), step)


def _add_square(w: Work, i: int, weight: float, centre: float) -> None:
    """Add ``weight * (s[i] - centre)**2 / 2`` to the copy, by rotations without roots."""
    n, zero = variables(w), real(0)
    f, last = copy_at(n), -centre
    for j in range(n):
        w[SPARE, j] = real(1) if j == i else zero
    for k in range(i, n):
        entry = w[SPARE, k]
        added = weight * entry * entry
        if added > zero:
            pivot = w[f + k, k] + added
            kept, taken = w[f + k, k] / pivot, weight * entry / pivot
            w[f + k, k], weight = pivot, weight * kept
            for j in range(k + 1, n):
                old, new = w[f + j, k], w[SPARE, j]
                w[f + j, k], w[SPARE, j] = kept * old + taken * new, new - entry * old
            old = w[f + n, k]
            w[f + n, k], last = kept * old + taken * last, last - entry * old


def solve_step(w: Work) -> tuple[float, float]:
    """Set STEP to the copy's minimum; return its length under DAMPING, and the copy's fall."""
    n = variables(w)
    f, square, fall = copy_at(n), real(0), real(0)
    for i in range(n - 1, -1, -1):
        step = -w[f + n, i]
        fall += w[f + i, i] * step * step
        for j in range(i + 1, n):
            step -= w[f + j, i] * w[STEP, j]
        w[STEP, i] = step
        square += w[DAMPING, i] * step * step
    return math.sqrt(square), real(0.5) * fall


def shortening(w: Work) -> float:
    """Return how fast half the step's squared length falls as the damping rises."""
    n = variables(w)
    f, total = copy_at(n), real(0)
    for i in range(n):
        entry = w[DAMPING, i] * w[STEP, i]
        for k in range(i):
            entry -= w[f + i, k] * w[SPARE, k]
        w[SPARE, i] = entry
        total += entry / w[f + i, i] * entry if w[f + i, i] > real(0) else real(0)
    return total


def predict(w: Work) -> tuple[float, float]:
    """Return the model's slope along STEP, and its fall over that step."""
    n = variables(w)
    slope = bend = real(0)
    for i in range(n):
        along = w[STEP, i]
        for j in range(i + 1, n):
            along += w[FACTOR + j, i] * w[STEP, j]
        slope += w[FACTOR + i, i] * along * w[FACTOR + n, i]
        bend += w[FACTOR + i, i] * along * along
    return slope, -slope - real(0.5) * bend
