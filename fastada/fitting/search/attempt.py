"""One attempt at a fit, and the operations that the search is written in.

The search is plain functions, so that one text serves a single fit in Python and a batch in a
kernel. It reaches the model and the data only through the functions up to `replace`. They call
the methods of a `Fit`; a kernel binds functions of its own in their place.
"""

import math
from typing import NamedTuple, Protocol

from fastada.backends.linking import marked
from fastada.fitting.errors.covariance import invert_curvature
from fastada.numerics.scalars import clip, real
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    LOWER,
    NONE_HELD,
    SPARE,
    SPREAD,
    START,
    TRIAL,
    UPPER,
    Reals,
    Run,
    Runs,
    Work,
    X,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED

WEAK = SPARE  # After `appraise`, 1 for a parameter that is weakly identified.
_HELD_TOLERANCE = 1e-3  # In standard errors.

# A fall in the cost of less than this many variances, 0.01 standard errors, is no progress.
_PROGRESS = 5e-5
_NO_EFFECT = 1e-8  # In variances.
_LOST = 3.0**2  # A parameter is lost within three standard errors of zero.
_RUNAWAY, _VANISHING = 100.0, 1e-20  # Factors on a parameter's size.

# The rows of a workspace's notes: the fit's start; the lowest point probed; in the first column,
# the cost there; then rows that any probe may use.
ORIGIN, LOWEST, _LOWEST_COST, SCRATCH = range(4)


class Attempt(NamedTuple):
    """The state of one descent."""

    runs: Runs
    w: Work


class Workspace(NamedTuple):
    best: Attempt
    other: Attempt  # For trials, with the same bounds.
    notes: Reals  # Of shape (restarts.NOTE_ROWS, n).


#: Two more attempts, and notes. They may hold anything.
Spare = tuple[Attempt, Attempt, Reals]


class Fit(Protocol):
    """A model with its data and its loss, and the evaluations that it may still spend."""

    points: int
    loss: int
    scale: float

    @property
    def budget(self) -> int: ...

    def find_minimum(self, best: Attempt, spare: Spare) -> int: ...

    def descend(self, attempt: Attempt, relative: bool, held: int, most: int) -> int: ...

    def value_at(self, x: Reals) -> float: ...

    def core_at(self, attempt: Attempt) -> float: ...

    def refactorise(self, attempt: Attempt, scale: float) -> None: ...

    def set_covariance(self, best: Attempt, steady: Attempt) -> None: ...

    def under(self, scale: float) -> "Fit": ...


def find_minimum(fit: Fit, best: Attempt, spare: Spare) -> int:
    """Descend from TRIAL, `try_again` if need be, and return the status."""
    return fit.find_minimum(best, spare)


def descend(fit: Fit, attempt: Attempt, relative: bool, held: int, most: int) -> int:
    """Run the control from TRIAL, `appraise` where it ends, and return its status.

    The parameter `held` keeps its value. `most` limits the evaluations; zero means `patience`.
    """
    return fit.descend(attempt, relative, held, most)


def value_at(fit: Fit, attempt: Attempt) -> float:
    """Return the cost at TRIAL."""
    return fit.value_at(attempt.w[TRIAL])


def core_at(fit: Fit, attempt: Attempt) -> float:
    """Sum a robust loss at the attempt's answer, and return its `core_points`."""
    return fit.core_at(attempt)


def refactorise(fit: Fit, attempt: Attempt, scale: float) -> None:
    """Give the attempt the curvature of a loss with this scale, which must have no slope."""
    fit.refactorise(attempt, scale)


def set_covariance(fit: Fit, best: Attempt, steady: Attempt) -> None:
    """Call `find_covariance`. A robust loss must have been summed last at `steady`."""
    fit.set_covariance(best, steady)


def under(fit: Fit, scale: float) -> Fit:
    """Return the same fit with another scale for its loss, and with a budget of its own."""
    return fit.under(scale)


def budget(fit: Fit) -> int:
    """Return the evaluations that descents may still spend."""
    return fit.budget


def replace(attempt: Attempt, other: Attempt) -> None:
    attempt.runs[0], attempt.w[:] = other.runs[0], other.w


def patience(size: int) -> int:
    """Return the evaluations after which a descent is taken to be crawling along a valley."""
    return 40 * (size + 1)


@marked(inline=True)
def prepare(run: Run, relative: bool, held: int, most: int) -> None:
    """Give a new record the options of `descend`."""
    run.relative, run.held, run.maxfun = 1 if relative else 0, held, most
    if held != NONE_HELD:
        run.tol = real(_HELD_TOLERANCE)


def appraise(run: Run, w: Work, inverse: Reals) -> None:
    """Invert the curvature, and set SPREAD and WEAK."""
    invert_curvature(run, w, inverse)
    for i in range(variables(w)):
        w[SPREAD, i] = inverse[i, i]
        # A parameter that has come to zero from elsewhere is no less determined for that.
        start = abs(w[START, i]) if w[START, i] else real(1)
        size = max(abs(w[X, i]), start)
        has_no_effect = w[DIAGONAL, i] * size * size < real(_NO_EFFECT) * run.variance
        if has_no_effect or _is_far_and_unknown(run, w, i, start):
            w[WEAK, i] = real(1)


def is_clear(status: int, w: Work) -> bool:
    """Is this a minimum at which the data determine every parameter?"""
    clear = status == CONVERGED
    for i in range(variables(w)):
        clear &= w[WEAK, i] == real(0)
    return clear


@marked(inline=True)
def is_settled(status: int, attempt: Attempt) -> bool:
    """Is it clear, and in a model with no jump beyond which the cost could be lower?"""
    return is_clear(status, attempt.w) and attempt.runs[0].edges == 0


def is_idle(run: Run, w: Work, i: int) -> bool:
    """Is this a weak parameter that has no slope, rather than one shared with others?"""
    effect = w[DIAGONAL, i] * size_of(w, i) * size_of(w, i)
    return w[WEAK, i] != real(0) and effect <= real(_NO_EFFECT) * run.variance


def is_lost(run: Run, w: Work, i: int) -> bool:
    return real(_LOST) * w[SPREAD, i] * run.variance > w[X, i] * w[X, i]


def has_run_away(space: Workspace, i: int) -> bool:
    return _is_far_and_unknown(space.best.runs[0], space.best.w, i, first_size(space, i))


def _is_far_and_unknown(run: Run, w: Work, i: int, start: float) -> bool:
    """Is this parameter far from the size of its start, and made up for by the others?"""
    size, far = abs(w[X, i]), real(_RUNAWAY)
    is_far = size > far * start or size < real(_VANISHING) * start
    matters = w[DIAGONAL, i] * size * size > run.variance
    return is_far and matters and math.sqrt(w[SPREAD, i] * run.variance) > far * size


def first_size(space: Workspace, i: int) -> float:
    return abs(space.notes[ORIGIN, i]) if space.notes[ORIGIN, i] else real(1)


def size_of(w: Work, i: int) -> float:
    return abs(w[X, i]) if w[X, i] else real(1)


def is_better(status: int, best: Attempt, second: int, other: Attempt) -> bool:
    """Prefer a clear minimum to a failure, and otherwise the lower cost."""
    if second == BAD_START:
        return False
    if status != CONVERGED and is_clear(second, other.w):
        return True
    run = best.runs[0]
    slack = real(_PROGRESS) * (run.variance if second == CONVERGED else -run.variance)
    return other.runs[0].value < run.value + slack


def margin(run: Run) -> float:
    """Return the least change in the cost that means something."""
    return max(real(_PROGRESS) * run.variance, run.noise)


def place(w: Work, i: int, target: float) -> None:
    w[TRIAL, i] = clip(target, w[LOWER, i], w[UPPER, i])


def cost_at(fit: Fit, attempt: Attempt) -> float:
    value = value_at(fit, attempt)
    return value if math.isfinite(value) else real(math.inf)


def probe(fit: Fit, space: Workspace) -> float:
    """Return the cost at the other attempt's trial, and note the point if it is the lowest."""
    value = cost_at(fit, space.other)
    if value < lowest_cost(space):
        copy_row(space.other.w, TRIAL, space.notes, LOWEST)
        space.notes[_LOWEST_COST, 0] = value
    return value


@marked(inline=True)
def lowest_cost(space: Workspace) -> float:
    return space.notes[_LOWEST_COST, 0]


@marked(inline=True)
def forget_probes(space: Workspace) -> None:
    space.notes[_LOWEST_COST, 0] = real(math.inf)


@marked(inline=True)
def copy_row(source: Reals, row: int, target: Reals, target_row: int) -> None:
    for i in range(variables(source)):
        target[target_row, i] = source[row, i]
