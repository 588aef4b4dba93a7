"""What one descent remembers: scalars in a record, and vectors in the rows of a work array."""

from functools import cache
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastada.backends.linking import Function, marked
from fastada.rules.element import VECTOR_SIZE

Reals = NDArray[np.floating]
Work = Reals  # Of shape (work_rows(n), n), for n variables.
Runs = NDArray[np.void]  # An array of one `Run`.
NONE_HELD = -1


class Run(Protocol):
    """The fields of `fit_record`. All but the settings start at zero; a flag is 0 or 1."""

    # Settings.
    tol: float  # In standard errors.
    freedom: float  # The variance is 2 value/freedom, or `max_variance` if that is less.
    max_variance: float
    precision: float  # The relative error of the model's values,
    resolution: float  # and of its derivatives.
    # The best point so far.
    value: float
    note: float  # The caller's. If negative, the model is about to leave its domain here.
    variance: float
    ceiling: float  # Above this cost a trial is refused, and needs no derivatives.
    noise: float  # How far rounding may move the cost.
    decrement: float  # The predicted decrease of a full Gauss-Newton step.
    # The step under trial.
    radius: float
    length: float
    slope: float
    predicted: float
    coefficients: Reals  # Of the rule.
    maxfun: int
    nfev: int
    nit: int
    passes: int  # Passes spent on reorthogonalising at this point.
    pressed: int  # Successive steps that a bound has cut short.
    crawls: int  # Successive steps that gained next to nothing.
    held: int  # A setting: the variable that keeps its value, or NONE_HELD.
    relative: int  # A setting: measure steps against x, and not by curvature.
    may_reorthogonalise: int  # A setting: the caller honours `reorthogonalised`.
    reorthogonalised: int  # The sums are wanted in the orthogonal basis.
    damped: int
    edges: int  # Kept for the caller.


def fit_record(dtype: DTypeLike) -> np.dtype[np.void]:
    """Return the type of a `Run` whose reals are of `dtype`."""
    types = {float: dtype, int: np.int32, Reals: (dtype, VECTOR_SIZE)}
    return np.dtype([(name, types[kind]) for name, kind in Run.__annotations__.items()], align=True)


TRIAL = 0  # The caller evaluates the model here.
X = 1  # The best point so far,
G = 2  # and the cost's gradient there.
LOWER = 3
UPPER = 4
START = 5
SIZE = 6  # The typical length of each variable.
DAMPING = 7  # One over the rule's rate.
RULE_STATE = 8  # Three rows.
STEP = 11
DIAGONAL = 12  # Of the curvature matrix.
ACTIVE = 13  # 1 for a variable that the step may not move freely, else 0.
SPARE = 14
SPREAD = 15  # For the caller: the inverse curvature's diagonal. Each new model zeroes it.
FACTOR = 16  # The quadratic model at X, then a copy to change, then the basis.

# The vector that the control is told: the value; the squared length of the model's values,
# which sets their rounding; a note about this point (see `Run`); the
# gradient; then the curvature's lower triangle, row by row.
VALUE, MAGNITUDE, NOTE, GRADIENT = range(4)


@marked(inline=True)
def variables(w: Work) -> int:
    """Return the number of variables. Bind `constant_variables`, and the loops unroll."""
    return w.shape[1]


@cache
def constant_variables(n: int) -> Function:
    """Return a replacement for `variables` that the compiler can see through."""

    @marked(inline=True)
    def constant(w: Work) -> int:
        return n

    return constant


@marked(inline=True)
def equations_size(n: int) -> int:
    return GRADIENT + n + n * (n + 1) // 2


@marked(inline=True)
def curvature_at(n: int, i: int, j: int) -> int:
    return GRADIENT + n + i * (i + 1) // 2 + j


@marked(inline=True)
def copy_at(n: int) -> int:
    return FACTOR + n + 1


@marked(inline=True)
def basis_at(n: int) -> int:
    return FACTOR + 2 * (n + 1)


def work_rows(n: int) -> int:
    return basis_at(n) + n
