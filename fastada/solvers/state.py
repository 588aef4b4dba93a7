"""What all parts of the solver share: a few scalars, and the rows of one work array."""

from typing import Annotated

import numpy as np

from fastada.rules.element import VECTOR_SIZE
from fastada.solvers.records import Floats

Work = Floats  # Of shape (FIRST_PAIR + 2 * memory, n).

EPS = float(np.finfo(np.float64).eps)
MAX_PAIRS = 32

TRIAL = 0  # The caller evaluates the objective here,
TRIAL_G = 1  # and writes the gradient here.
X = 2  # The answer so far, and its gradient.
G = 3
LOWER = 4
UPPER = 5
START = 6
SIZE = 7  # The typical length of each variable.
DIFFERENCE = 8  # The step of each central difference.
RULE_STATE = 9  # Three rows.
BEND = 12  # Half the curvature that the last central difference met.
DIRECTION = 13
FREE = 14  # 0 for a variable that is held at a bound, else 1.
RATE = 15  # The diagonal of the starting matrix, but for a factor.
RESIDUAL = 16  # Of the Newton equations,
NEWTON = 17  # and their solution so far.
ITERATE = 18  # The point that the rule's own steps have reached,
ITERATE_STATE = 19  # and their state, in three rows.
LATEST = 22  # The last such point evaluated, which X is only if it was the best.
FIRST_PAIR = 23  # Then a step and the change in gradient over it, for each pair.

# Schemes of finite differences. CORRECTED is forward, less the curvature in BEND.
FORWARD, CENTRAL, CORRECTED = range(3)


class Request:
    """What a control wants of the next evaluation, if gradients cost finite differences."""

    #: The gradient is worked out only if the value lies between these.
    floor: float
    ceiling: float
    scheme: int
    #: Whether the control takes its own differences, and so wants no gradient even at the start.
    values_only: bool


class Core:
    """The caller's settings, and how far the run has got."""

    tol: float
    #: SciPy's absolute tolerances, on the value, the gradient and x. Zero is none.
    fatol: float
    gtol: float
    xatol: float
    #: If the caller wants only a rough answer, the relative gain at which to stop without a check.
    rough_tol: float
    #: The first step of the finite differences, or zero to go by x.
    difference_step: float
    #: The relative rounding of the objective's type.
    precision: float
    #: -1 to maximize.
    sign: float
    weight_decay: float
    maxiter: int
    maxfun: int
    memory: int
    bounded: bool
    differencing: bool
    #: Whether to end with NOISY if the objective answers differently at one point.
    watch_noise: bool
    #: Whether to try that at the start, and to check along every axis, without a sign of trouble.
    thorough: bool
    coefficients: Annotated[Floats, VECTOR_SIZE]

    #: At X, and at the start.
    value: float
    first_value: float
    #: The error that has been measured in the values, or zero.
    noise: float
    nit: int
    nfev: int
    njev: int
    request: Request
