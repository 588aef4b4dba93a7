"""The primitive operations: the scalar code of each, and its derivatives.

A rule takes the adjoint `g` (the output's derivative by this node), the node's value `v` and
its operands, and returns the adjoint's share for one operand. `@` is a product in which zero
wins, so a saturated tail or a branch not taken gives 0 rather than 0*inf.
"""

import math
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from fastada.tracing.elementwise.term import Term

Rule = Callable[..., Term]


class Operation(NamedTuple):
    code: str  # Operands are {0}, {1} and {2}; names come from `source.IMPORTS`.
    rules: tuple[Rule | None, ...]  # One for each operand; None where the derivative is zero.


def _unary(code: str, slope: Callable[[Term, Term], Term]) -> Operation:
    return Operation(code, (lambda g, v, a: g @ slope(v, a),))


def _erf_slope(a: Term) -> Term:
    return 2 / math.sqrt(math.pi) * (-(a * a)).apply("exp")


def _first_order_slope(v: Term, a: Term, zeroth: str, sign: int, scale: Term | int = 1) -> Term:
    """Return the slope of J1 (`sign` -1) or I1 (1), times the `scale` that they carry."""
    square = a * a
    series = 0.5 + square * (sign * 3 / 16 + 5 / 384 * square)
    return (square < 1e-4).where(series if scale == 1 else scale * series, a.apply(zeroth) - v / a)


def _i1e_slope(v: Term, a: Term) -> Term:
    return _first_order_slope(v, a, "i0e", 1, (-abs(a)).apply("exp")) - (a < 0).where(-v, v)


def _neighbours(name: str, below: float, above: float) -> Rule:
    """Return the slope of a Bessel function, from those of the orders on either side."""
    return lambda v, n, x: below * (n - 1).apply(name, x) + above * (n + 1).apply(name, x)


def _gamma_density(a: Term, x: Term) -> Term:
    return ((a - 1) @ x.apply("log") - x - a.apply("gammaln")).apply("exp")


def _scipys(name: str, slope: Callable[[Term, Term], Term]) -> dict[str, Operation]:
    return {name: _unary(f'real(from_scipy("{name}", ({{0}},)))', slope)}


def _of_order(name: str, slope: Rule) -> dict[str, Operation]:
    """The slope by the order has no closed form. A five-point difference gives it to 9 digits."""

    def by_order(g: Term, v: Term, n: Term, x: Term) -> Term:
        h = 5e-4 * (n / (1 + n).apply("sqrt") if name.startswith("gamma") else n.literal(1))
        near, far = ((n + k * h).apply(name, x) - (n - k * h).apply(name, x) for k in (1, 2))
        return g @ ((8 * near - far) / (12 * h))

    code = f'real(from_scipy("{name}", ({{0}}, {{1}})))'
    return {name: Operation(code, (by_order, lambda g, v, n, x: g @ slope(v, n, x)))}


def _faddeeva(order: int, slope: str | None) -> Operation:
    """The function is analytic, so its derivative by y is i times that by x."""

    def rule(turns: int) -> Rule | None:
        return (lambda g, v, x, y, m: g @ x.apply(slope, y, m + turns)) if slope else None

    return Operation(f"real(faddeeva({{0}}, {{1}}, {order}, {{2}}))", (rule(0), rule(1), None))


def _root(a: Term, b: Term) -> Term:
    return a.apply("sqrt") * b.apply("sqrt")


def _over_radius_squared(side: Term, a: Term, b: Term) -> Term:
    inverse = 1 / a.apply("hypot", b)
    return side @ inverse @ inverse


OPERATIONS = {
    "add": Operation("{0} + {1}", (lambda g, v, a, b: g, lambda g, v, a, b: g)),
    "subtract": Operation("{0} - {1}", (lambda g, v, a, b: g, lambda g, v, a, b: -g)),
    "multiply": Operation("{0} * {1}", (lambda g, v, a, b: g @ b, lambda g, v, a, b: g @ a)),
    "chain": Operation("chain({0}, {1})", (lambda g, v, a, b: g @ b, lambda g, v, a, b: g @ a)),
    "divide": Operation(
        "{0} / {1}", (lambda g, v, a, b: g @ (1 / b), lambda g, v, a, b: g @ v @ -(1 / b))
    ),
    "negative": Operation("-{0}", (lambda g, v, a: -g,)),
    "square": _unary("{0} * {0}", lambda v, a: a + a),
    "sqrt": _unary("math.sqrt({0})", lambda v, a: 0.5 / v),
    "exp": _unary("exp({0})", lambda v, a: v),
    "select": Operation(
        "select({0}, {1}, {2})",
        (None, lambda g, v, c, a, b: c.where(g, 0), lambda g, v, c, a, b: c.where(0, g)),
    ),
    "less": Operation("indicator({0} < {1})", (None, None)),
    "less_equal": Operation("indicator({0} <= {1})", (None, None)),
    # The same as "less", in a formula whose two branches are known to meet.
    "seam": Operation("indicator({0} < {1})", (None, None)),
    "equal": Operation("indicator({0} == {1})", (None, None)),
    # The slope at zero is 1, so that a parameter which starts there can leave.
    "absolute": Operation("abs({0})", (lambda g, v, a: (a < 0).where(-g, g),)),
    "log": _unary("log({0})", lambda v, a: 1 / a),
    "power": Operation(
        "pow({0}, {1})",
        (
            lambda g, v, a, b: g @ (b @ a.apply("power", b - 1)),
            lambda g, v, a, b: g @ v @ a.apply("log"),
        ),
    ),
    "sin": _unary("sin({0})", lambda v, a: a.apply("cos")),
    "cos": _unary("cos({0})", lambda v, a: -a.apply("sin")),
    "tan": _unary("tan({0})", lambda v, a: 1 + v * v),
    "expm1": _unary("expm1({0})", lambda v, a: a.apply("exp")),
    "log1p": _unary("log1p({0})", lambda v, a: 1 / (1 + a)),
    "arcsin": _unary("asin({0})", lambda v, a: 1 / _root(1 - a, 1 + a)),
    "arccos": _unary("acos({0})", lambda v, a: -1 / _root(1 - a, 1 + a)),
    "arctan": _unary("atan({0})", lambda v, a: 1 / (1 + a * a)),
    "sinh": _unary("sinh({0})", lambda v, a: a.apply("cosh")),
    "cosh": _unary("cosh({0})", lambda v, a: a.apply("sinh")),
    "tanh": _unary("tanh({0})", lambda v, a: a.apply("sech_squared")),
    "sech_squared": _unary("sech_squared({0})", lambda v, a: -2 * v * a.apply("tanh")),
    "arcsinh": _unary("asinh({0})", lambda v, a: 1 / a.apply("hypot", 1)),
    "arccosh": _unary("acosh({0})", lambda v, a: 1 / _root(a - 1, a + 1)),
    "arctanh": _unary("atanh({0})", lambda v, a: 1 / ((1 - a) * (1 + a))),
    "arctan2": Operation(
        "math.atan2({0}, {1})",
        (
            lambda g, v, a, b: g @ _over_radius_squared(b, a, b),
            lambda g, v, a, b: -(g @ _over_radius_squared(a, a, b)),
        ),
    ),
    "hypot": Operation(
        "math.hypot({0}, {1})",
        (lambda g, v, a, b: g @ (a @ (1 / v)), lambda g, v, a, b: g @ (b @ (1 / v))),
    ),
    "floor": Operation("round_down({0})", (None,)),
    "erf": _unary("erf({0})", lambda v, a: _erf_slope(a)),
    "erfc": _unary("erfc({0})", lambda v, a: -_erf_slope(a)),
    "gamma": _unary("math.gamma({0})", lambda v, a: v * a.apply("polygamma", 0)),
    "gammaln": _unary("math.lgamma({0})", lambda v, a: a.apply("polygamma", 0)),
    "polygamma": Operation(
        "real(polygamma({0}, {1}))", (lambda g, v, a, n: g @ a.apply("polygamma", n + 1), None)
    ),
    # The interpreter compiles the rest only when a model needs one.
    "erfcx": _unary("real(erfcx({0}))", lambda v, a: a.apply("erfcx_slope", v)),
    "erfcx_slope": Operation(
        "real(erfcx_slope({0}, {1}))", (lambda g, v, a, b: g @ (2 * (b + a * v)), None)
    ),
    "j0": _unary("real(j0({0}))", lambda v, a: -a.apply("j1")),
    "j1": _unary("real(j1({0}))", lambda v, a: _first_order_slope(v, a, "j0", -1)),
    "lambertw": Operation(
        "real(lambertw({0}, {1}))", (lambda g, v, a, k: g @ ((-v).apply("exp") / (1 + v)), None)
    ),
    "faddeeva": _faddeeva(0, "faddeeva_slope"),
    "faddeeva_slope": _faddeeva(1, "faddeeva_bend"),
    "faddeeva_bend": _faddeeva(2, None),
}
#: These call SciPy's compiled code, so a GPU cannot run them.
FROM_SCIPY = {
    **_scipys("i0", lambda v, a: a.apply("i1")),
    **_scipys("i1", lambda v, a: _first_order_slope(v, a, "i0", 1)),
    **_scipys("i0e", lambda v, a: a.apply("i1e") - (a < 0).where(-v, v)),
    **_scipys("i1e", _i1e_slope),
    **_scipys("k0", lambda v, a: -a.apply("k1")),
    **_scipys("k1", lambda v, a: -a.apply("k0") - v / a),
    **_scipys("exp1", lambda v, a: -(-a).apply("exp") / a),
    **_scipys("erfinv", lambda v, a: 1 / _erf_slope(v)),
    **_scipys("ndtri", lambda v, a: math.sqrt(2 * math.pi) * (0.5 * v * v).apply("exp")),
    **_of_order("jv", _neighbours("jv", 0.5, -0.5)),
    **_of_order("iv", _neighbours("iv", 0.5, 0.5)),
    **_of_order("kv", lambda v, n, x: -(abs(n) - 1).apply("kv", x) - abs(n) / x * v),
    **_of_order("gammainc", lambda v, a, x: _gamma_density(a, x)),
    **_of_order("gammaincc", lambda v, a, x: -_gamma_density(a, x)),
    **_of_order("gammaincinv", lambda v, a, p: 1 / _gamma_density(a, v)),
}
OPERATIONS |= FROM_SCIPY
#: The numbers of the operations that every interpreter has compiled.
COMMON = {name: code for code, name in enumerate(takewhile("erfcx".__ne__, OPERATIONS))}
