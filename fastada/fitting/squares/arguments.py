"""Check the arguments of `least_squares`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from fastada.fitting.data.points import Floats
from fastada.fitting.squares.dense import USUAL_TOLERANCE
from fastada.fitting.squares.losses import RHOS, ArrayLoss, Rho
from fastada.inputs.arrays import as_numbers
from fastada.inputs.bounds import FORM_OF_SIDES, UNBOUNDED, read_sides, sides_of
from fastada.numerics.scalars import EPS
from fastada.rules.options import NON_NEGATIVE, POSITIVE, choice


def read_start(x0: ArrayLike, bounds: object) -> tuple[Floats, Floats, Floats]:
    """Return the start, and the lower and upper bounds."""
    start = np.atleast_1d(as_numbers("x0", x0))
    if start.dtype.kind == "c":
        raise ValueError("x0 must be real")
    if start.ndim > 1 or not start.size:
        raise ValueError(f"x0 must be a number or a vector that is not empty, not {start.shape}")
    if not np.isfinite(start := start.astype(float)).all():
        raise ValueError(f"x0 must be finite, got {start}")
    lower, upper = np.empty((2, len(start)))
    if bounds is UNBOUNDED:
        lower[:], upper[:] = UNBOUNDED
        return start, lower, upper
    lower[:], upper[:] = read_sides("bounds", sides_of(bounds), start.shape)
    if not (lower < upper).all():
        raise ValueError(f"Each lower bound must be less than its upper bound: {FORM_OF_SIDES}")
    if (is_outside := (start < lower) | (start > upper)).any():
        i = is_outside.argmax()
        raise ValueError(
            f"Initial guess is outside of provided bounds: x0[{i}] = {start[i]} is not in "
            f"[{lower[i]}, {upper[i]}]"
        )
    return start, lower, upper


def read_loss(loss: str | Rho, f_scale: float) -> ArrayLoss:
    rho = loss if callable(loss) else RHOS[choice("loss", loss, tuple(RHOS))]
    return ArrayLoss(rho, POSITIVE.number("f_scale", f_scale))


def read_tolerance(ftol: float | None, xtol: float | None, gtol: float | None) -> float:
    """Return the relative fall in the cost that is not worth a step. Any of them may lower it."""
    given = {"ftol": ftol, "xtol": xtol, "gtol": gtol}
    numbers = [NON_NEGATIVE.number(name, value or 0.0) for name, value in given.items()]
    if max(numbers) < EPS:
        raise ValueError(f"At least one of the tolerances must exceed machine epsilon ({EPS:.2e})")
    tighter = [number for number in numbers[1:] if 0 < number < USUAL_TOLERANCE]
    return max(min([numbers[0], *tighter]), EPS**2)


def check_x_scale(x_scale: ArrayLike | str | None, size: int) -> None:
    if x_scale is None or (isinstance(x_scale, str) and x_scale == "jac"):
        return
    scale = np.asarray(x_scale)
    if scale.dtype.kind not in "iuf" or not np.all((scale > 0) & (scale < math.inf)):
        raise ValueError(f"x_scale must be 'jac' or positive numbers, got {x_scale!r}")
    if scale.shape not in ((), (size,)):
        raise ValueError(f"x_scale has shape {scale.shape}, but x0 has {size} elements")


def read_pattern(jac_sparsity: Any, shape: tuple[int, int]) -> csr_array:
    """Return the pattern with a row for each variable."""
    matrix = jac_sparsity if issparse(jac_sparsity) else np.atleast_2d(jac_sparsity)
    if matrix.shape != shape:
        raise ValueError(f"jac_sparsity must have shape {shape}, not {matrix.shape}")
    return csr_array((csr_array(matrix) != 0).T)
