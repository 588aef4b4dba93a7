"""Special functions that SciPy computes in each replay, as they have no compiled form here."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import as_array
from fastada.tracing.arrays.base import RULES, Unknown, call, contents
from fastada.tracing.arrays.complexes import Complex, shape_of
from fastada.tracing.primitives.calls import step
from fastada.tracing.record import program
from fastada.tracing.record.regions import ACTIVE


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


# Each slope is by the last argument, and is given the value and then the arguments.
_SLOPES: dict[Function, Function] = {
    special.ndtri: lambda v, x: np.sqrt(2 * np.pi) * np.exp(0.5 * v * v),
    special.erfinv: lambda v, x: 0.5 * np.sqrt(np.pi) * np.exp(v * v),
    special.i0: lambda v, x: special.i1(x),
    np.i0: lambda v, x: special.i1(x),
    special.i0e: lambda v, x: special.i1e(x) - np.sign(x) * v,
    special.i1: lambda v, x: special.ivp(1, x),
    special.k0: lambda v, x: -special.k1(x),
    special.k1: lambda v, x: special.kvp(1, x),
    special.exp1: lambda v, x: -np.exp(-x) / x,
    special.jv: lambda v, n, x: special.jvp(n, x),
    special.iv: lambda v, n, x: special.ivp(n, x),
    special.kv: lambda v, n, x: special.kvp(n, x),
    special.gammainc: lambda v, a, x: _gamma_density(a, x),
    special.gammaincc: lambda v, a, x: -_gamma_density(a, x),
}


def _with_slope(function: Function, *args: np.ndarray) -> tuple:
    value = function(*args)
    return value, lambda g: (*[None] * (len(args) - 1), g * _SLOPES[function](value, *args))


def _apply(function: Function, *args: Any) -> Any:
    if any(contents((a,)) and as_array(a).buffer.level == ACTIVE for a in args[:-1]):
        return Unknown(f"gives {function.__name__} a variable as its order, which is not traced")
    shape = np.broadcast_shapes(*map(shape_of, args))
    last = args[-1] if shape_of(args[-1]) == shape else call(np.broadcast_to, args[-1], shape)
    return step(
        partial(_with_slope, function), *args[:-1], last, shapes=[shape], structure=program.DIAGONAL
    )


def _lambert_part(part: Function, branch: int, x: np.ndarray) -> tuple:
    w = special.lambertw(x, branch)
    return part(w), lambda g: (g * part(np.exp(-w) / (1 + w)),)


def _lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    if isinstance(z, Complex) or not isinstance(k, int) or tol > 1e-8:
        return Unknown("calls lambertw in a form that is not traced")
    real, imaginary = (
        step(partial(_lambert_part, part, k), z, shapes=[shape_of(z)], structure=program.DIAGONAL)
        for part in (np.real, np.imag)
    )
    return Complex(real, imaginary)


RULES[special.lambertw] = _lambertw
RULES.update({function: partial(_apply, function) for function in _SLOPES})
