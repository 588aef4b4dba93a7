"""What a result keeps of its fit, in order to find intervals and bands later."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri, stdtrit

from fastada.backends.tiers import Tier
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.search.descent import Descent
from fastada.fitting.search.host import Search
from fastada.inputs.kinds import is_lazy

#: The probability within one standard deviation of a normal distribution.
ONE_SIGMA = math.erf(math.sqrt(0.5))
MAX_COPIED = 2**22  # Numbers in an array.
CHANGED = "the model or its data have changed since the fit: fit again"


class Curve(NamedTuple):
    """What was fitted, for bands and plots. For a likelihood it is the density."""

    model: Model
    x: Any
    y: Any  # None for a likelihood.
    sigma: Any  # For a likelihood, the events' weights.
    is_unchanged: Callable[[], bool]
    jac: Model | None = None  # It returns a row for each point.
    #: The variance of a point whose sigma is 1, or None for counts.
    scatter: float | None = None
    may_trace: bool = True
    total: float = 1.0  # The factor from a density to events.


class Solution(NamedTuple):
    """A minimum of a cost. The arrays are those of the free parameters."""

    parameters: Parameters
    found: Descent
    covariance: Floats
    curve: Curve
    tier: Callable[[], Tier]
    search: Callable[[], Search]  # Returns a new one, in the current tier.
    #: Twice the rise in the cost over each standard error. None if the cost is not a likelihood.
    units: Floats | None
    #: The degrees of freedom of the errors. They are infinite unless the scatter was estimated.
    freedom: float = math.inf
    is_noisy: bool = False
    is_frozen: bool = False  # Whether the cost is a graph on copies, which nothing can change.

    def quantile(self, level: float) -> float:
        """Return the standard errors to either side that hold this probability."""
        if not 0 < level < 1:
            raise ValueError(f"level must be a probability, such as 0.95, not {level!r}")
        if self.freedom == math.inf:
            return float(-ndtri((1 - level) / 2))
        return float(-stdtrit(self.freedom, (1 - level) / 2)) if self.freedom > 0 else math.inf


def inverse_factor(found: Descent) -> tuple[Floats, Floats]:
    """Return rows A, with A'A a generalised inverse of the curvature; and its null vectors."""
    r = found.qr()[0]
    is_null = r.diagonal() == 0
    rows = solve_triangular(r + np.diag(is_null), np.eye(len(r)), check_finite=False).T
    return rows[~is_null], rows[is_null]


class Snapshot:
    """Copies of the user's arrays, which later edits cannot reach. Large ones are not copied."""

    is_complete = True

    def __call__(self, value: Any) -> Any:
        if value is None or np.isscalar(value):
            return value
        if type(value) in (list, tuple):
            return value[:] if value and np.isscalar(value[0]) else type(value)(map(self, value))
        if type(value) is dict:
            return {key: self(item) for key, item in value.items()}
        is_in_memory = isinstance(value, np.ndarray) or hasattr(value, "to_numpy")
        if is_in_memory and hasattr(value, "copy") and not is_lazy(value):
            if value.size <= MAX_COPIED:
                return value.copy()
        elif not hasattr(value, "shape"):
            return value  # An object of the user's, which only the model understands.
        self.is_complete = False
        return value
