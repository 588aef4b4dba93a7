"""Problems of Hock and Schittkowski, "Test Examples for Nonlinear Programming Codes" (1981).

Each function returns the objective, the equalities, and the inequalities, which must be at least 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import cos, exp, inf, log, pi, sin, sqrt
from scipy.optimize import Bounds

ROOT2 = sqrt(2)


class Program(NamedTuple):
    formulas: Callable[..., tuple]
    x0: np.ndarray
    #: The published minimum, then any other strict local minima.
    minima: tuple[float, ...]
    lower: np.ndarray
    upper: np.ndarray

    def arguments(self, seed: int | None = None) -> tuple[dict[str, Any], np.ndarray]:
        """Return those of `minimize`, and the variables' units.

        With a seed, each variable, each constraint and the objective has a random unit, from 1e-6
        to 1e6.
        """
        rng, (_, *rows) = np.random.default_rng(seed), self.formulas(*self.x0)
        sizes = len(self.x0), 1, *map(len, rows)
        decades = 0 if seed is None else 6
        units, *factors = (10 ** rng.uniform(-decades, decades, n) for n in sizes)

        def part(k):
            return lambda x: factors[k] * np.array(self.formulas(*(x * units))[k])

        kinds = (1, "eq"), (2, "ineq")
        return {
            "fun": lambda x: factors[0][0] * self.formulas(*(x * units))[0],
            "x0": self.x0 / units,
            "bounds": Bounds(self.lower / units, self.upper / units),
            "constraints": [{"type": kind, "fun": part(k)} for k, kind in kinds if rows[k - 1]],
        }, units

    def solved(self, x: np.ndarray) -> bool:
        """Whether x is feasible to 1e-6, and its value within 1e-5 * max(1, |f|) of a minimum."""
        f, equal, above = self.formulas(*x)
        violations = [*np.abs(equal), *np.negative(above), *(self.lower - x), *(x - self.upper)]
        is_low = any(abs(f - least) <= 1e-5 * max(1, abs(least)) for least in self.minima)
        return bool(is_low and max(violations) <= 1e-6)


PROGRAMS: dict[str, Program] = {}


def program(x0, *minima, lower=-inf, upper=inf):
    def register(formulas):
        sides = (np.full(len(x0), side, float) for side in (lower, upper))
        PROGRAMS[formulas.__name__] = Program(formulas, np.array(x0, float), minima, *sides)

    return register


@program([-1.2, 1], 0)
def hs6(a, b):
    return (1 - a) ** 2, [10 * (b - a**2)], []


@program([2, 2], -sqrt(3))
def hs7(a, b):
    return log(1 + a**2) - b, [(1 + a**2) ** 2 + b**2 - 4], []


@program([2, 1], -1)
def hs8(a, b):
    return -1.0, [a**2 + b**2 - 25, a * b - 9], []


@program([0, 0], -0.5)
def hs9(a, b):
    return sin(pi * a / 12) * cos(pi * b / 16), [4 * a - 3 * b], []


@program([-10, 10], -1)
def hs10(a, b):
    return a - b, [], [-3 * a**2 + 2 * a * b - b**2 + 1]


@program([4.9, 0.1], -8.498464223)
def hs11(a, b):
    return (a - 5) ** 2 + b**2 - 25, [], [b - a**2]


@program([0, 0], -30)
def hs12(a, b):
    return a**2 / 2 + b**2 - a * b - 7 * a - 7 * b, [], [25 - 4 * a**2 - b**2]


@program([-2, -2], 1, lower=0)
def hs13(a, b):
    return (a - 2) ** 2 + b**2, [], [(1 - a) ** 3 - b]


@program([2, 2], 9 - 2.875 * sqrt(7))
def hs14(a, b):
    return (a - 2) ** 2 + (b - 1) ** 2, [a - 2 * b + 1], [1 - a**2 / 4 - b**2]


@program([-2, 1], 306.5, 360.379767, upper=[0.5, inf])
def hs15(a, b):
    return 100 * (b - a**2) ** 2 + (1 - a) ** 2, [], [a * b - 1, a + b**2]


@program([-2, 1], 0.25, 23.14466094, lower=[-0.5, -inf], upper=[0.5, 1])
def hs16(a, b):
    return 100 * (b - a**2) ** 2 + (1 - a) ** 2, [], [a + b**2, a**2 + b]


@program([2, 2], 5, lower=[2, 0], upper=50)
def hs18(a, b):
    return 0.01 * a**2 + b**2, [], [a * b - 25, a**2 + b**2 - 25]


@program([20.1, 5.84], -6961.81381, lower=[13, 0], upper=100)
def hs19(a, b):
    rings = [(a - 5) ** 2 + (b - 5) ** 2 - 100, 82.81 - (b - 5) ** 2 - (a - 6) ** 2]
    return (a - 10) ** 3 + (b - 20) ** 3, [], rings


@program([-1, -1], -99.96, lower=[2, -50], upper=50)
def hs21(a, b):
    return 0.01 * a**2 + b**2 - 100, [], [10 * a - b - 10]


@program([3, 1], 2, lower=-50, upper=50)
def hs23(a, b):
    above = [a + b - 1, a**2 + b**2 - 1, 9 * a**2 + b**2 - 9, a**2 - b, b**2 - a]
    return a**2 + b**2, [], above


@program([1, 0.5], -1, lower=0)
def hs24(a, b):
    s = sqrt(3)
    return ((a - 3) ** 2 - 9) * b**3 / (27 * s), [], [a / s - b, a + s * b, 6 - a - s * b]


@program([-2.6, 2, 2], 0)
def hs26(a, b, c):
    return (a - b) ** 2 + (b - c) ** 4, [(1 + b**2) * a + c**4 - 3], []


@program([2, 2, 2], 0.04)
def hs27(a, b, c):
    return 0.01 * (a - 1) ** 2 + (b - a**2) ** 2, [a + c**2 + 1], []


@program([-4, 1, 1], 0)
def hs28(a, b, c):
    return (a + b) ** 2 + (b + c) ** 2, [a + 2 * b + 3 * c - 1], []


@program([1, 1, 1], -16 * ROOT2)
def hs29(a, b, c):
    return -a * b * c, [], [48 - a**2 - 2 * b**2 - 4 * c**2]


@program([0.1, 0.7, 0.2], 1, lower=0)
def hs32(a, b, c):
    return (a + 3 * b + c) ** 2 + 4 * (a - b) ** 2, [1 - a - b - c], [6 * b + 4 * c - a**3 - 3]


@program([0, 0, 3], ROOT2 - 6, lower=0, upper=[inf, inf, 5])
def hs33(a, b, c):
    return (a - 1) * (a - 2) * (a - 3) + c, [], [c**2 - a**2 - b**2, a**2 + b**2 + c**2 - 4]


@program([0, 1.05, 2.9], -log(log(10)), lower=0, upper=[100, 100, 10])
def hs34(a, b, c):
    return -a, [], [b - exp(a), c - exp(b)]


@program([0.5] * 3, 1 / 9, lower=0)
def hs35(a, b, c):
    f = 9 - 8 * a - 6 * b - 4 * c + 2 * a**2 + 2 * b**2 + c**2 + 2 * a * b + 2 * a * c
    return f, [], [3 - a - b - 2 * c]


@program([10] * 3, -3456, lower=0, upper=42)
def hs37(a, b, c):
    return -a * b * c, [], [72 - a - 2 * b - 2 * c, a + 2 * b + 2 * c]


@program([2] * 4, -1)
def hs39(a, b, c, d):
    return -a, [b - a**3 - c**2, a**2 - b - d**2], []


@program([0.8] * 4, -0.25)
def hs40(a, b, c, d):
    return -a * b * c * d, [a**3 + b**2 - 1, a**2 * d - c, d**2 - b], []


@program([0] * 4, -44)
def hs43(a, b, c, d):
    above = [
        8 - a**2 - b**2 - c**2 - d**2 - a + b - c + d,
        10 - a**2 - 2 * b**2 - c**2 - 2 * d**2 + a + d,
        5 - 2 * a**2 - b**2 - c**2 - 2 * a + b + d,
    ]
    return a**2 + b**2 + 2 * c**2 + d**2 - 5 * a - 5 * b - 21 * c + 7 * d, [], above


@program([0] * 4, -15, -13, lower=0)
def hs44(a, b, c, d):
    above = [8 - a - 2 * b, 12 - 4 * a - b, 12 - 3 * a - 4 * b]
    above += [8 - 2 * c - d, 8 - c - 2 * d, 5 - c - d]
    return a - b - c - a * c + a * d + b * c - b * d, [], above


@program([ROOT2 / 2, 1.75, 0.5, 2, 2], 0)
def hs46(a, b, c, d, e):
    f = (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return f, [a**2 * d + sin(d - e) - 1, b + c**4 * d**2 - 2], []


@program([10, 7, 2, -3, 0.8], 0)
def hs49(a, b, c, d, e):
    f = (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return f, [a + b + c + 4 * d - 7, c + 5 * e - 6], []


@program([2] * 5, 176 / 43, lower=-10, upper=10)
def hs53(a, b, c, d, e):
    f = (a - b) ** 2 + (b + c - 2) ** 2 + (d - 1) ** 2 + (e - 1) ** 2
    return f, [a + 3 * b, c + d - 2 * e, b - e], []


@program([1, 2, 0, 0, 0, 2], 19 / 3, 20 / 3, lower=0, upper=[1, inf, inf, 1, inf, inf])
def hs55(a, b, c, d, e, f):
    equal = [a + 2 * b + 5 * e - 6, a + b + c - 3, d + e + f - 2, a + d - 1, b + e - 2, c + f - 2]
    return a + 2 * b + 4 * e + exp(a * d), equal, []


@program([1, 1, 1, *[np.arcsin(sqrt(1 / 4.2))] * 3, np.arcsin(sqrt(5 / 7.2))], -3.456)
def hs56(a, b, c, d, e, f, g):
    equal = [a - 4.2 * sin(d) ** 2, b - 4.2 * sin(e) ** 2, c - 4.2 * sin(f) ** 2]
    return -a * b * c, [*equal, a + 2 * b + 2 * c - 7.2 * sin(g) ** 2], []


@program([2] * 3, 0.03256820025, lower=-10, upper=10)
def hs60(a, b, c):
    return (a - 1) ** 2 + (a - b) ** 2 + (b - c) ** 4, [a * (1 + b**2) + c**4 - 4 - 3 * ROOT2], []


@program([0] * 3, -143.6461422, -81.919)
def hs61(a, b, c):
    f = 4 * a**2 + 2 * b**2 + 2 * c**2 - 33 * a + 16 * b - 24 * c
    return f, [3 * a - 2 * b**2 - 7, 4 * a - c**2 - 11], []


@program([0.7, 0.2, 0.1], -26272.51448, lower=0, upper=1)
def hs62(a, b, c):
    f = 255 * log((a + b + c + 0.03) / (0.09 * a + b + c + 0.03))
    f += 280 * log((b + c + 0.03) / (0.07 * b + c + 0.03))
    f += 290 * log((c + 0.03) / (0.13 * c + 0.03))
    return -32.174 * f, [a + b + c - 1], []


@program([2] * 3, 961.7151721, lower=0)
def hs63(a, b, c):
    f = 1000 - a**2 - 2 * b**2 - c**2 - a * b - a * c
    return f, [8 * a + 14 * b + 7 * c - 56, a**2 + b**2 + c**2 - 25], []


@program([1] * 3, 6299.842428, lower=1e-5)
def hs64(a, b, c):
    f = 5 * a + 50000 / a + 20 * b + 72000 / b + 10 * c + 144000 / c
    return f, [], [1 - 4 / a - 32 / b - 120 / c]


@program([-5, 5, 0], 0.9535288567, lower=[-4.5, -4.5, -5], upper=[4.5, 4.5, 5])
def hs65(a, b, c):
    return (a - b) ** 2 + (a + b - 10) ** 2 / 9 + (c - 5) ** 2, [], [48 - a**2 - b**2 - c**2]


@program([1, 5, 5, 1], 17.0140173, lower=1, upper=5)
def hs71(a, b, c, d):
    return a * d * (a + b + c) + c, [a**2 + b**2 + c**2 + d**2 - 40], [a * b * c * d - 25]


@program([1] * 4, 727.67936, lower=1e-3, upper=[4e5, 3e5, 2e5, 1e5])
def hs72(a, b, c, d):
    above = [
        0.0401 - 4 / a - 2.25 / b - 1 / c - 0.25 / d,
        0.010085 - 0.16 / a - 0.36 / b - 0.64 / c - 0.64 / d,
    ]
    return 1 + a + b + c + d, [], above


@program([1] * 4, 29.894378, lower=0)
def hs73(a, b, c, d):
    spread = sqrt(0.28 * a**2 + 0.19 * b**2 + 20.5 * c**2 + 0.62 * d**2)
    above = [
        2.3 * a + 5.6 * b + 11.1 * c + 1.3 * d - 5,
        12 * a + 11.9 * b + 41.8 * c + 52.1 * d - 21 - 1.645 * spread,
    ]
    return 24.55 * a + 26.75 * b + 39 * c + 40.5 * d, [a + b + c + d - 1], above


@program([0] * 4, 5126.4981, lower=[0, 0, -0.55, -0.55], upper=[1200, 1200, 0.55, 0.55])
def hs74(a, b, c, d):
    equal = [
        1000 * sin(-c - 0.25) + 1000 * sin(-d - 0.25) + 894.8 - a,
        1000 * sin(c - 0.25) + 1000 * sin(c - d - 0.25) + 894.8 - b,
        1000 * sin(d - 0.25) + 1000 * sin(d - c - 0.25) + 1294.8,
    ]
    return 3 * a + 1e-6 * a**3 + 2 * b + 2e-6 / 3 * b**3, equal, [d - c + 0.55, c - d + 0.55]


@program([0.5] * 4, -4.681818181, lower=0)
def hs76(a, b, c, d):
    f = a**2 + b**2 / 2 + c**2 + d**2 / 2 - a * c + c * d - a - 3 * b + c - d
    return f, [], [5 - a - 2 * b - c - d, 4 - 3 * a - b - 2 * c + d, b + 4 * c - 1.5]


@program([2] * 5, 0.24150513)
def hs77(a, b, c, d, e):
    f = (a - 1) ** 2 + (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return f, [a**2 * d + sin(d - e) - 2 * ROOT2, b + c**4 * d**2 - 8 - ROOT2], []


def _sphere_and_cubics(a, b, c, d, e):
    return [a**2 + b**2 + c**2 + d**2 + e**2 - 10, b * c - 5 * d * e, a**3 + b**3 + 1]


@program([-2, 1.5, 2, -1, -1], -2.91970041)
def hs78(a, b, c, d, e):
    return a * b * c * d * e, _sphere_and_cubics(a, b, c, d, e), []


@program([2] * 5, 0.0787768209)
def hs79(a, b, c, d, e):
    f = (a - 1) ** 2 + (a - b) ** 2 + (b - c) ** 2 + (c - d) ** 4 + (d - e) ** 4
    return f, [a + b**2 + c**3 - 2 - 3 * ROOT2, b - c**2 + d + 2 - 2 * ROOT2, a * e - 2], []


_BOX = np.array([2.3, 2.3, 3.2, 3.2, 3.2])


@program([-2, 2, 2, -1, -1], 0.0539498478, lower=-_BOX, upper=_BOX)
def hs81(a, b, c, d, e):
    f = exp(a * b * c * d * e) - (a**3 + b**3 + 1) ** 2 / 2
    return f, _sphere_and_cubics(a, b, c, d, e), []


@program([78, 33, 27, 27, 27], -30665.53867, lower=[78, 33, 27, 27, 27], upper=[102, *[45] * 4])
def hs83(a, b, c, d, e):
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    f = 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return f, [], [u, 92 - u, v - 90, 110 - v, w - 20, 25 - w]


@program([5.54, 4.4, 12.02, 11.82, 0.702, 0.852], 135.075961, lower=0)
def hs93(a, b, c, d, e, f):
    u, v = a * d * (a + b + c), b * c * (a + 1.57 * b + d)
    above = [0.001 * a * b * c * d * e * f - 2.07, 1 - 0.00062 * u * e**2 - 0.00058 * v * f**2]
    return 0.0204 * u + 0.0187 * v + 0.0607 * u * e**2 + 0.0437 * v * f**2, [], above


@program([1, 2, 0, 4, 0, 1, 1], 680.6300573)
def hs100(a, b, c, d, e, f, g):
    value = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6
    above = [
        127 - 2 * a**2 - 3 * b**4 - c - 4 * d**2 - 5 * e,
        282 - 7 * a - 3 * b - 10 * c**2 - d + e,
        196 - 23 * a - b**2 - 6 * f**2 + 8 * g,
        -4 * a**2 - b**2 + 3 * a * b - 2 * c**2 - 5 * f + 11 * g,
    ]
    return value + 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g, [], above


@program([6, 3, 0.4, 0.2, 6, 6, 1, 0.5], 3.9511634396, lower=0.1, upper=10)
def hs104(a, b, c, d, e, f, g, h):
    value = 0.4 * (a / g) ** 0.67 + 0.4 * (b / h) ** 0.67 + 10 - a - b
    above = [
        1 - 0.0588 * e * g - 0.1 * a,
        1 - 0.0588 * f * h - 0.1 * a - 0.1 * b,
        1 - 4 * c / e - 2 / (c**0.71 * e) - 0.0588 * g / c**1.3,
        1 - 4 * d / f - 2 / (d**0.71 * f) - 0.0588 * h / d**1.3,
    ]
    return value, [], [*above, value - 1, 4.2 - value]


# The book's value, 7049.330923, is not quite the least.
@program(
    [5000, 5000, 5000, 200, 350, 150, 225, 425],
    7049.248021,
    lower=[100, 1000, 1000, *[10] * 5],
    upper=[*[1e4] * 3, *[1000] * 5],
)
def hs106(a, b, c, d, e, f, g, h):
    above = [
        1 - 0.0025 * (d + f),
        1 - 0.0025 * (e + g - d),
        1 - 0.01 * (h - e),
        a * f - 833.33252 * d - 100 * a + 83333.333,
        b * g - 1250 * e - b * d + 1250 * d,
        c * h - 1250000 - c * e + 2500 * e,
    ]
    return a + b + c, [], above


@program([1] * 9, -sqrt(3) / 2, -0.6749814, lower=[*[-inf] * 8, 0])
def hs108(a, b, c, d, e, f, g, h, i):
    sides = [(c, d), (i, 0), (e, f), (a, b - i), (a - e, b - f), (a - g, b - h)]
    sides += [(c - e, d - f), (c - g, d - h), (g, h - i)]
    areas = [a * d - b * c, c * i, -e * i, e * h - f * g]
    return -sum(areas) / 2, [], [*(1 - u**2 - v**2 for u, v in sides), *areas]


_ENERGIES = -6.089, -17.164, -34.054, -5.914, -24.721, -14.986, -24.1, -10.708, -26.662, -22.179


def _equilibrium(x):
    total, (a, b, c, d, e, f, g, h, i, j) = sum(x), x
    energy = sum(xk * (ck + log(xk / total)) for xk, ck in zip(x, _ENERGIES, strict=True))
    return (
        energy,
        [a + 2 * b + 2 * c + f + j - 2, d + 2 * e + f + g - 1, c + g + h + 2 * i + j - 1],
        [],
    )


@program([-2.3] * 10, -47.76109086, lower=-100, upper=100)
def hs111(*x):
    return _equilibrium([exp(xk) for xk in x])


@program([0.1] * 10, -47.76109086, lower=1e-6)
def hs112(*x):
    return _equilibrium(x)


@program([2, 3, 5, 5, 1, 2, 7, 3, 6, 10], 24.3062091)
def hs113(a, b, c, d, e, f, g, h, i, j):
    value = a**2 + b**2 + a * b - 14 * a - 16 * b + (c - 10) ** 2 + 4 * (d - 5) ** 2 + (e - 3) ** 2
    value += 2 * (f - 1) ** 2 + 5 * g**2 + 7 * (h - 11) ** 2 + 2 * (i - 10) ** 2 + (j - 7) ** 2 + 45
    above = [
        105 - 4 * a - 5 * b + 3 * g - 9 * h,
        -10 * a + 8 * b + 17 * g - 2 * h,
        8 * a - 2 * b - 5 * i + 2 * j + 12,
        -3 * (a - 2) ** 2 - 4 * (b - 3) ** 2 - 2 * c**2 + 7 * d + 120,
        -5 * a**2 - 8 * b - (c - 6) ** 2 + 2 * d + 40,
        -((a - 8) ** 2) / 2 - 2 * (b - 4) ** 2 - 3 * e**2 + f + 30,
        -(a**2) - 2 * (b - 2) ** 2 + 2 * a * b - 14 * e + 6 * f,
        3 * a - 6 * b - 12 * (i - 8) ** 2 + 7 * j,
    ]
    return value, [], above


@program(
    [1745, 12000, 110, 3048, 1974, 89.2, 92.8, 8, 3.6, 145],
    -1768.80696,
    lower=[*[1e-5] * 5, 85, 90, 3, 1.2, 145],
    upper=[2000, 16000, 120, 5000, 2000, 93, 95, 12, 4, 162],
)
def hs114(a, b, c, d, e, f, g, h, i, j):
    fitted = [
        (35.82 - 0.222 * j, i, 0.9),
        (3 * g - 133, j, 0.99),
        (1.12 * a + 0.13167 * a * h - 0.00667 * a * h**2, d, 0.99),
        (57.425 + 1.098 * h - 0.038 * h**2 + 0.325 * f, g, 0.99),
    ]
    above = [side for y, x, share in fitted for side in (y - share * x, x / share - y)]
    equal = [1.22 * d - a - e, 98000 * c / (d * i + 1000 * c) - f, (b + e) / a - h]
    return 5.04 * a + 0.035 * b + 10 * c + 3.36 * e - 0.063 * d * g, equal, above


@program(
    [0.5, 0.8, 0.9, 0.1, 0.14, 0.5, 489, 80, 650, 450, 150, 150, 150],
    97.5875096,
    97.5910347,
    lower=[0.1, 0.1, 0.1, 1e-4, 0.1, 0.1, 0.1, 0.1, 500, 0.1, 1, 1e-4, 1e-4],
    upper=[1, 1, 1, 0.1, 0.9, 0.9, 1000, 1000, 1000, 500, 150, 150, 150],
)
def hs116(a, b, c, d, e, f, g, h, i, j, k, m, n):
    above = [c - b, b - a, 1 - 0.002 * g + 0.002 * h, k + m + n - 50, 250 - k - m - n]
    for area, flow, inlet, outlet in (n, j, c, f), (k, h, a, d), (m, i, b, e):
        above.append(area - 1.262626 * flow + 1.231059 * inlet * flow)
        above.append(outlet - 0.03475 * inlet - 0.975 * inlet * outlet + 0.00975 * inlet**2)
    above += [
        e * g - a * h - d * g + d * h,
        1 - 0.002 * (b * i + e * h - a * h - f * i) - e - f,
        b * i - c * j - f * i - 500 * b + 500 * f + b * j,
        b - 0.9 - 0.002 * (b * j - c * j),
    ]
    return k + m + n, [], above


@program(
    [20, 55, 15, *[20, 60, 20] * 4],
    664.82045,
    lower=[8, 43, 3, *[0] * 12],
    upper=[21, 57, 16, *[90, 120, 60] * 4],
)
def hs118(*x):
    costs, ramps = [(2.3, 1e-4), (1.7, 1e-4), (2.2, 1.5e-4)] * 5, [13, 14, 13] * 4
    changes = [x[k + 3] - x[k] + 7 for k in range(12)]
    above = [*changes, *(ramp - change for ramp, change in zip(ramps, changes, strict=True))]
    above += [sum(x[3 * k : 3 * k + 3]) - need for k, need in enumerate([60, 50, 70, 85, 100])]
    return sum(p * xk + q * xk**2 for xk, (p, q) in zip(x, costs, strict=True)), [], above
