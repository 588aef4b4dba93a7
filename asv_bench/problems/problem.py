"""The form that every problem takes, and two ways to build one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

TOLERANCE = 1e-6
COMPLEX_STEP = 1e-40


@dataclass(frozen=True, eq=False)
class Problem:
    """A smooth objective, where to start, and the values that count as a solution."""

    name: str
    #: Maps x to the value and its exact gradient, without floating-point warnings.
    fun: Objective
    x0: np.ndarray
    #: The global minimum, then any strict local minima. Never a saddle or an asymptote.
    minima: tuple[float, ...]
    #: Lower and upper bounds, infinite where a variable has none.
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    #: The absolute error allowed, where the default rule of `solved` does not suit.
    tolerance: float | None = None
    #: For a sum of squares, the function of x whose squares are summed.
    residuals: Callable[[np.ndarray], np.ndarray] | None = None

    def solved(self, f: float) -> bool:
        """Whether f is at most 1e-6 * max(|fmin|, min(1, f0 - fmin)) above one of the minima."""
        return any(f - fmin <= self._allowed_error(fmin) for fmin in self.minima)

    def _allowed_error(self, fmin):
        if self.tolerance is not None:
            return self.tolerance
        f0 = self.fun(self.x0)[0]
        return TOLERANCE * max(abs(fmin), min(1.0, f0 - fmin))


def make_problem(name, value_and_gradient, x0, *minima, bounds=None, **fields) -> Problem:
    """Build a problem with read-only arrays, broadcast bounds and a start inside them."""

    def fun(x):
        with np.errstate(all="ignore"):
            f, g = value_and_gradient(np.asarray(x, dtype=float))
        return float(f), np.asarray(g, dtype=float)

    x0 = np.array(x0, dtype=float)
    if bounds is not None:
        bounds = tuple(_read_only(np.full(x0.shape, side, dtype=float)) for side in bounds)
        x0 = x0.clip(*bounds)
    return Problem(name, fun, _read_only(x0), tuple(map(float, minima)), bounds, **fields)


def sum_of_squares(name, residuals, x0, *minima, **fields) -> Problem:
    """Build the problem of minimizing the sum of residuals(x)**2."""

    def value_and_gradient(x):
        r = residuals(x)
        return r @ r, 2 * complex_step(residuals, x) @ r

    return make_problem(name, value_and_gradient, x0, *minima, residuals=residuals, **fields)


def complex_step(function, x):
    """Derivatives of an analytic function, exact to rounding: one row for each variable."""
    points = x + 1j * COMPLEX_STEP * np.eye(x.size)
    return np.array([function(point) for point in points]).imag / COMPLEX_STEP


def _read_only(array):
    array.flags.writeable = False
    return array
