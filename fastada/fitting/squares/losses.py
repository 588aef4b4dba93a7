"""SciPy's losses on whole arrays, in the form that a user's own takes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastada.fitting.data.points import Floats

#: Takes z, the squared residuals, and returns rho(z) and its first two derivatives.
Rho = Callable[[Floats], ArrayLike]


def _soft_l1(z: Floats) -> ArrayLike:
    root = np.sqrt(1 + z)
    return [2 * z / (root + 1), 1 / root, -0.5 / (root * (1 + z))]


def _huber(z: Floats) -> ArrayLike:
    root, is_inside = np.sqrt(np.maximum(z, 1)), z <= 1
    return [np.where(is_inside, z, 2 * root - 1), 1 / root, np.where(is_inside, 0, -0.5 / root**3)]


def _cauchy(z: Floats) -> ArrayLike:
    slope = 1 / (1 + z)
    return [np.log1p(z), slope, -slope * slope]


def _arctan(z: Floats) -> ArrayLike:
    slope = 1 / (1 + z * z)
    return [np.arctan(z), slope, -2 * z * slope * slope]


RHOS: dict[str, Rho | None] = {
    "linear": None,
    "soft_l1": _soft_l1,
    "huber": _huber,
    "cauchy": _cauchy,
    "arctan": _arctan,
}


class Softening(NamedTuple):
    """For each residual r, its cost's slope over r, and its cost's curvature."""

    slope: Floats
    curvature: Floats


class ArrayLoss(NamedTuple):
    rho: Rho | None
    scale: float

    def __call__(self, residuals: Floats) -> tuple[float, Softening | None]:
        """Return the cost, which is infinite unless all the residuals are finite."""
        squares = float(residuals @ residuals)
        if self.rho is None or not np.isfinite(residuals).all():
            return 0.5 * squares if squares < np.inf else np.inf, None
        z = (residuals / self.scale) ** 2
        if (rho := np.asarray(self.rho(z), float)).shape != (3, len(z)):
            raise ValueError(f"loss must return an array of shape {(3, len(z))}, not {rho.shape}")
        cost = 0.5 * self.scale**2 * float(rho[0].sum())
        return cost if np.isfinite(cost) else np.inf, Softening(rho[1], rho[1] + 2 * z * rho[2])
