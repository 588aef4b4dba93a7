"""Special functions whose calls need more than a formula."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from fastada.tracing.arrays.base import RULES, Unknown, call
from fastada.tracing.arrays.complexes import Complex, join, shape_of
from fastada.tracing.arrays.elementwise import apply
from fastada.tracing.primitives.calls import step
from fastada.tracing.record import program


def _complex_lambertw(branch: int, x: np.ndarray) -> tuple:
    w = special.lambertw(x, branch)
    slope = np.exp(-w) / (1 + w)
    parts = np.array([slope.real, slope.imag])
    return np.array([w.real, w.imag]), lambda g: (g * parts,)


def _lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    if isinstance(z, Complex) or not isinstance(k, int) or tol > 1e-8:
        return Unknown("calls lambertw in a form that is not traced")
    z = call(np.asarray, z)
    if k in (0, -1) and call(np.all, (z >= -1 / math.e) & (z < (0 if k else math.inf))):
        return join(apply("lambertw", z, k), 0.0)
    twice = call(np.broadcast_to, z, (2, *shape_of(z)))  # Each part then has an operand of its own.
    parts = step(
        lambda x: _complex_lambertw(k, x[0]),
        twice,
        shapes=[twice.shape],
        structure=program.DIAGONAL,
    )
    return Complex(parts[0], parts[1])


RULES[special.lambertw] = _lambertw
RULES[np.i0] = partial(apply, "i0")
