"""The NumPy and SciPy functions that a model may call, as formulas in primitive operations."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fastada.tracing.elementwise.operations import OPERATIONS
from fastada.tracing.elementwise.term import Term

Formula = Callable[..., Term]
_ROOT_HALF = math.sqrt(0.5)
_IMAGINARY_PART = 3  # See `special.faddeeva`.
_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7, -1, -1)]
# Powers that are much cheaper as products. Any other exponent is a run-time input.
SPELLED_OUT_POWERS = frozenset([-0.5, 0.5, *range(-4, 9)])


def spelled_out_power(a: Term, exponent: float) -> Term:
    if exponent < 0:
        return 1 / spelled_out_power(a, -exponent)
    if exponent == 0.5:
        return a.apply("sqrt")
    if exponent <= 1:
        return a if exponent else a.literal(1)
    even = spelled_out_power(a, exponent // 2).apply("square")
    return even * a if exponent % 2 else even


def polyval(coefficients: Sequence[Any], x: Term) -> Term:
    total = x.literal(0)
    for degree, coefficient in enumerate(coefficients):
        total = (total * x if degree else total) + coefficient
    return total


def _primitive(name: str) -> Formula:
    return lambda a, *others: a.apply(name, *others)


def _maximum(a: Term, b: Term) -> Term:
    return a.seam(b).where(b, b.equals(b).where(a, b))


def _minimum(a: Term, b: Term) -> Term:
    return b.seam(a).where(b, b.equals(b).where(a, b))


def _sign(a: Term) -> Term:
    return (a > 0).where(1, (a < 0).where(-1, a.apply("floor")))


def _floor_divide(a: Term, b: Term) -> Term:
    """1 // 0.1 is 9, though 1 / 0.1 rounds to 10. Dekker's halves of b give exact products."""
    whole, spread = (a / b).apply("floor"), (2**27 + 1) * b
    high = spread - (spread - b)
    return whole - (((a - whole * high) - whole * (b - high)) / b < 0)


def _sinc(a: Term) -> Term:
    # Near zero the derivative of the quotient is lost to cancellation.
    y = math.pi * a
    return abs(y).seam(0.5).where(polyval(_SINC_SERIES, y * y), y.apply("sin") / y)


def _cbrt(a: Term) -> Term:
    root = abs(a).apply("power", 1 / 3)
    return a.seam(0).where(-root, root)


def _logaddexp(a: Term, b: Term) -> Term:
    high, low = a.seam(b).where(b, a), a.seam(b).where(a, b)
    gap = low.equals(-math.inf).where(low, low - high)
    return high + gap.apply("exp").apply("log1p")


def _expit(a: Term) -> Term:
    small = (-abs(a)).apply("exp")
    return a.seam(0).where(small, 1) / (1 + small)


def _ndtr(a: Term) -> Term:
    return 0.5 * (a * -_ROOT_HALF).apply("erfc")


def _log_ndtr(a: Term) -> Term:
    left = (0.5 * (a * -_ROOT_HALF).apply("erfcx")).apply("log") - 0.5 * a * a
    return a.seam(0).where(left, (-_ndtr(-a)).apply("log1p"))


def _xlog(x: Term, y: Term, logarithm: Term) -> Term:
    return (x.equals(0) * y.equals(y)).where(x @ logarithm, x * logarithm)


def _betaln(a: Term, b: Term) -> Term:
    return a.apply("gammaln") + b.apply("gammaln") - (a + b).apply("gammaln")


def _trunc(a: Term) -> Term:
    return (a < 0).where(-(-a).apply("floor"), a.apply("floor"))


def _rel_entr(a: Term, b: Term) -> Term:
    return ((a < 0) + (b < 0)).where(math.inf, a @ (a / b).apply("log"))


def _boxcox(logarithm: Term, power: Term) -> Term:
    # Near zero the derivative of the quotient is lost to cancellation.
    y = power * logarithm
    series = logarithm * polyval([1 / 120, 1 / 24, 1 / 6, 1 / 2, 1], y)
    return abs(y).seam(2e-3).where(series, y.apply("expm1") / power)


def _voigt_profile(x: Term, sigma: Term, gamma: Term) -> Term:
    scale = _ROOT_HALF / sigma
    voigt = (x * scale).apply("faddeeva", gamma * scale, 0) * (scale / math.sqrt(math.pi))
    lorentz = gamma / math.pi / (x * x + gamma * gamma)
    return (gamma < 0).where(math.nan, sigma.equals(0).where(lorentz, voigt))


# By the name of the ufunc. A primitive that has such a name means the same as that ufunc.
FORMULAS: dict[str, Formula] = {name: _primitive(name) for name in OPERATIONS} | {
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "fabs": operator.abs,
    "reciprocal": lambda a: 1 / a,
    "float_power": _primitive("power"),
    "cbrt": _cbrt,
    "exp2": lambda a: a.literal(2).apply("power", a),
    "exp10": lambda a: a.literal(10).apply("power", a),
    "log2": lambda a: a.apply("log") / math.log(2),
    "log10": lambda a: a.apply("log") / math.log(10),
    "logaddexp": _logaddexp,
    "deg2rad": lambda a: a * (math.pi / 180),
    "radians": lambda a: a * (math.pi / 180),
    "rad2deg": lambda a: a * (180 / math.pi),
    "degrees": lambda a: a * (180 / math.pi),
    "sinc": _sinc,
    "ceil": lambda a: -(-a).apply("floor"),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - b * _floor_divide(a, b),
    "sign": _sign,
    "heaviside": lambda a, at_zero: a.equals(0).where(at_zero, 0.5 + 0.5 * _sign(a)),
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": lambda a, b: a.seam(b).where(b, a.equals(a).where(a, b)),
    "fmin": lambda a, b: b.seam(a).where(b, a.equals(a).where(a, b)),
    "clip": lambda a, low, high: _minimum(_maximum(a, low), high),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": lambda a, b: a.equals(b).equals(0),
    "isnan": lambda a: a.equals(a).equals(0),
    "isfinite": lambda a: abs(a) < math.inf,
    "logical_not": lambda a: a.equals(0),
    "logical_and": lambda a, b: a.where(b.where(1, 0), 0),
    "logical_or": lambda a, b: a.where(1, b.where(1, 0)),
    "logical_xor": lambda a, b: a.equals(0).equals(b.where(1, 0)),
    "expit": _expit,
    "log_expit": lambda a: -_logaddexp(a.literal(0), -a),
    "logit": lambda a: (a / (1 - a)).apply("log"),
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "xlogy": lambda x, y: _xlog(x, y, y.apply("log")),
    "xlog1py": lambda x, y: _xlog(x, y, y.apply("log1p")),
    "loggamma": lambda a: a.seam(0).where(math.nan, a.apply("gammaln")),
    "psi": lambda a: a.apply("polygamma", 0),
    "betaln": _betaln,
    "beta": lambda a, b: _betaln(a, b).apply("exp"),
    "dawsn": lambda a: a.apply("faddeeva", 0, _IMAGINARY_PART) * (math.sqrt(math.pi) / 2),
    "wofz_real": lambda x, y: x.apply("faddeeva", y, 0),
    "wofz_imag": lambda x, y: x.apply("faddeeva", y, _IMAGINARY_PART),
    "voigt_profile": _voigt_profile,
    "isinf": lambda a: abs(a).equals(math.inf),
    "trunc": _trunc,
    "fmod": lambda a, b: a - b * _trunc(a / b),
    "copysign": lambda a, b: (b + 1 / b < 0).where(-abs(a), abs(a)),
    "poch": lambda a, m: ((a + m).apply("gammaln") - a.apply("gammaln")).apply("exp"),
    "cosm1": lambda a: -2 * (0.5 * a).apply("sin").apply("square"),
    "exprel": lambda a: _boxcox(a.literal(1), a),
    "rgamma": lambda a: 1 / a.apply("gamma"),
    "entr": lambda a: (a < 0).where(-math.inf, -_xlog(a, a, a.apply("log"))),
    "rel_entr": _rel_entr,
    "kl_div": lambda a, b: _rel_entr(a, b) - a + b,
    "huber": lambda d, r: abs(r).seam(d).where(0.5 * r * r, d * (abs(r) - 0.5 * d)),
    "pseudo_huber": lambda d, r: r * r / (1 + (r / d).apply("hypot", 1)),
    "boxcox": lambda a, power: _boxcox(a.apply("log"), power),
    "boxcox1p": lambda a, power: _boxcox(a.apply("log1p"), power),
}
FORMULAS |= {f"bitwise_{name}": FORMULAS[f"logical_{name}"] for name in ("and", "or", "xor")}
FORMULAS["invert"] = FORMULAS["logical_not"]
