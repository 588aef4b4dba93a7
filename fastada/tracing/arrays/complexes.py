"""The stand-in for complex numbers: a pair of real ones."""

from operator import mul
from typing import Any

import numpy as np
from scipy import special

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import as_array, is_single
from fastada.tracing.arrays.base import (
    BILINEAR,
    COMPLEX,
    CONTENTS,
    HANDLERS,
    LINEAR,
    NUMBERS,
    PROXY,
    TRACED,
    StandIn,
    by_rule,
    call,
    contents,
    refuse,
)
from fastada.tracing.arrays.elementwise import apply, broadcast_shapes, store
from fastada.tracing.elementwise.proxy import apply_formula
from fastada.tracing.elementwise.special import BERNOULLI

#: A real and an imaginary part. The latter is None for a real number, which saves its products.
Pair = tuple[Any, Any]


class Complex(StandIn):
    __slots__ = ("imag", "real")
    dtype = np.dtype(complex)

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray if self.shape else np.complex128

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return shape_of(self.real)

    def __getitem__(self, key: Any) -> "Complex":
        return Complex(self.real[key], self.imag[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        real, imag = _both(value)
        # The second part may be a view of what the first overwrites.
        imag = imag if is_single(imag) else call(np.copy, imag)
        self.real[key], self.imag[key] = real, imag

    def __bool__(self) -> bool:
        return bool((self.real != 0) | (self.imag != 0))

    def as_real_array(self) -> None:
        refuse("gives complex numbers to a function that is traced only for real ones")


CONTENTS[Complex] = TRACED | COMPLEX


def shape_of(value: Any) -> tuple[int, ...]:
    if type(value) in NUMBERS:
        return ()
    return value.shape if hasattr(value, "shape") else call(np.asarray, value).shape


def join(real: Any, imag: Any) -> Complex:
    """Return a new complex number or array, whose parts are its own."""
    if contents((real, imag)) & PROXY:
        return Complex(+real, +imag)
    shape, other = shape_of(real), shape_of(imag)
    if shape != other:
        shape = broadcast_shapes(shape, other)
    return Complex(_own(real, shape), _own(imag, shape)) if shape else Complex(real, imag)


def _own(part: Any, shape: tuple[int, ...]) -> Any:
    array = as_array(part)
    is_ready = array.shape == shape and array.kind == "f"
    return array.copy() if is_ready else apply("add", array, np.zeros(shape))


def split(value: Any) -> Pair:
    if not contents((value,)) & COMPLEX:
        return value, None
    if type(value) is list or type(value) is tuple:
        return tuple(map(list, zip(*map(_both, value), strict=True)))  # type: ignore[return-value]
    return value.real, value.imag


def _both(value: Any) -> Pair:
    real, imag = split(value)
    return real, np.zeros(shape_of(real)) if imag is None else imag


def _sum(a: Any, b: Any, sign: int = 1) -> Any:
    if b is None:
        return a
    return (b if sign > 0 else -b) if a is None else a + b if sign > 0 else a - b


def _product(multiply: Function, u: Pair, v: Pair) -> Complex:
    (rr, ri), (ir, ii) = (
        [None if a is None or b is None else multiply(a, b) for b in v] for a in u
    )
    return join(_sum(rr, ii, -1), _sum(ri, ir))


def _divide(u: Pair, v: Pair) -> Complex:
    if v[1] is None:
        return join(call(np.divide, u[0], v[0]), call(np.divide, u[1], v[0]))
    size = call(np.hypot, *v)
    return _product(mul, u, (v[0] / size / size, -v[1] / size / size))


def _polar(size: Any, angle: Any) -> Complex:
    return join(size * call(np.cos, angle), size * call(np.sin, angle))


def _log(z: Pair) -> Complex:
    imag = 0.0 if z[1] is None else z[1]
    return join(call(np.log, call(np.hypot, z[0], imag)), call(np.arctan2, imag, z[0]))


def _power(z: Pair, exponent: Pair) -> Any:
    n = exponent[0]
    if exponent[1] is None and type(n) in NUMBERS and float(n).is_integer() and 0 < abs(n) < 100:
        result = base = join(*z)
        for bit in f"{abs(int(n)):b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result if n > 0 else 1 / result
    return call(np.exp, _product(mul, split(_log(z)), exponent))


def _mixed(z: Pair, first: tuple[Any, Any], second: tuple[Any, Any], sign: int = 1) -> Complex:
    real, imag = (call(f, z[0]) * call(g, z[1]) for f, g in (first, second))
    return join(real, sign * imag)


def _tanh(z: Pair) -> Complex:
    real, imag = call(np.tanh, z[0]), call(np.tan, z[1])
    return _divide((real, imag), (1.0, real * imag))


def _loggamma(z: Pair) -> Complex:
    """Stirling's series, ten steps up the recurrence. Left of the imaginary axis it is NaN."""
    start = join(call(np.where, z[0] < 0, np.nan, z[0]), z[1])
    far, series = start + 10, 0.0
    inverse = 1 / (far * far)
    for k in range(len(BERNOULLI), 0, -1):
        series = series * inverse + BERNOULLI[k - 1] / (2 * k * (2 * k - 1))
    total = (far - 0.5) * call(np.log, far) - far + 0.5 * np.log(2 * np.pi) + series / far
    return total - sum(call(np.log, start + k) for k in range(10))


def _faddeeva(z: Pair) -> Complex:
    applied = apply_formula if contents(z) & PROXY else apply
    return join(applied("wofz_real", *z), applied("wofz_imag", *z))


FORMULAS: dict[object, Function] = {
    np.add: lambda u, v: join(u[0] + v[0], _sum(u[1], v[1])),
    np.subtract: lambda u, v: join(u[0] - v[0], _sum(u[1], v[1], -1)),
    np.multiply: lambda u, v: _product(mul, u, v),
    np.divide: _divide,
    np.power: _power,
    np.reciprocal: lambda z: _divide((1.0, None), z),
    np.square: lambda z: _product(mul, z, z),
    np.negative: lambda z: join(-z[0], -z[1]),
    np.positive: lambda z: join(*z),
    np.conjugate: lambda z: join(z[0], -z[1]),
    np.absolute: lambda z: call(np.hypot, *z),
    np.exp: lambda z: _polar(call(np.exp, z[0]), z[1]),
    np.log: _log,
    np.log10: lambda z: _log(z) / np.log(10),
    np.sqrt: lambda z: _polar(call(np.hypot, *z) ** 0.5, 0.5 * call(np.arctan2, z[1], z[0])),
    np.sin: lambda z: _mixed(z, (np.sin, np.cosh), (np.cos, np.sinh)),
    np.cos: lambda z: _mixed(z, (np.cos, np.cosh), (np.sin, np.sinh), -1),
    np.sinh: lambda z: _mixed(z, (np.sinh, np.cos), (np.cosh, np.sin)),
    np.cosh: lambda z: _mixed(z, (np.cosh, np.cos), (np.sinh, np.sin)),
    np.tanh: _tanh,
    np.tan: lambda z: -1j * _tanh((-z[1], z[0])),
    special.loggamma: _loggamma,
    special.wofz: _faddeeva,
    np.isnan: lambda z: call(np.isnan, z[0]) | call(np.isnan, z[1]),
    np.isinf: lambda z: call(np.isinf, z[0]) | call(np.isinf, z[1]),
    np.isfinite: lambda z: call(np.isfinite, z[0]) & call(np.isfinite, z[1]),
}


def _apply(function: Function, args: tuple, options: dict[str, Any]) -> Any:
    if function in FORMULAS and options.keys() <= {"out"}:
        operands = [call(np.array, a) if isinstance(a, list | tuple) else a for a in args]
        return store(FORMULAS[function](*map(split, operands)), options.get("out"))
    if function in LINEAR and not contents((*args[1:], *options.values())) & COMPLEX:
        results = [call(function, part, *args[1:], **options) for part in _both(args[0])]
        if isinstance(results[0], list | tuple):
            return list(map(Complex, *results))
        return Complex(*results) if all(contents((r,)) for r in results) else join(*results)
    if function in BILINEAR:
        factors = split(args[0]), split(args[1])
        return _product(lambda a, b: call(function, a, b, *args[2:], **options), *factors)
    if function is np.where:
        parts = zip(_both(args[1]), _both(args[2]), strict=True)
        return join(*(call(np.where, args[0], a, b) for a, b in parts))
    return by_rule(function, args, options)


HANDLERS[COMPLEX] = _apply
