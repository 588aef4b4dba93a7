"""Sums of squares from More, Garbow and Hillstrom, ACM TOMS 7 (1981), at their usual starts.

Meyer, Kowalik-Osborne and Osborne 1 are in the NIST family, as MGH10, MGH09 and MGH17.
"""

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from .problem import Problem, sum_of_squares

# fmt: off
BARD_Y = (
    0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39, 0.37, 0.58, 0.73, 0.96, 1.34, 2.10, 4.39,
)
GAUSSIAN_Y = (
    0.0009, 0.0044, 0.0175, 0.0540, 0.1295, 0.2420, 0.3521, 0.3989,
    0.3521, 0.2420, 0.1295, 0.0540, 0.0175, 0.0044, 0.0009,
)
OSBORNE_2_Y = (
    1.366, 1.191, 1.112, 1.013, 0.991, 0.885, 0.831, 0.847, 0.786, 0.725, 0.746, 0.679, 0.608,
    0.655, 0.616, 0.606, 0.602, 0.626, 0.651, 0.724, 0.649, 0.649, 0.694, 0.644, 0.624, 0.661,
    0.612, 0.558, 0.533, 0.495, 0.500, 0.423, 0.395, 0.375, 0.372, 0.391, 0.396, 0.405, 0.428,
    0.429, 0.523, 0.562, 0.607, 0.653, 0.672, 0.708, 0.633, 0.668, 0.645, 0.632, 0.591, 0.559,
    0.597, 0.625, 0.739, 0.710, 0.729, 0.720, 0.636, 0.581, 0.428, 0.292, 0.162, 0.098, 0.054,
)
# fmt: on
OSBORNE_2_START = (1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5)


def one_to(n):
    return np.arange(1.0, n + 1)


def interior_grid(n):
    return one_to(n) / (n + 1)


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def freudenstein_roth(x):
    a, b = x
    return np.array([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b])


def powell_badly_scaled(x):
    return np.array([1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001])


def brown_badly_scaled(x):
    return np.array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


def beale(x):
    return np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** np.arange(1, 4))


def jennrich_sampson(x):
    i = one_to(10)
    return 2 + 2 * i - np.exp(i * x[0]) - np.exp(i * x[1])


def helical_valley(x):
    turns = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    radius = np.sqrt(x[0] ** 2 + x[1] ** 2)
    return np.array([10 * (x[2] - 10 * turns), 10 * (radius - 1), x[2]])


def bard(x):
    u = one_to(15)
    v = 16 - u
    return BARD_Y - (x[0] + u / (v * x[1] + np.minimum(u, v) * x[2]))


def gaussian(x):
    t = (8 - one_to(15)) / 2
    return x[0] * np.exp(-x[1] * (t - x[2]) ** 2 / 2) - GAUSSIAN_Y


def gulf(x):
    t = one_to(99) / 100
    offset = 25 + (-50 * np.log(t)) ** (2 / 3) - x[1]
    distance = offset * np.sign(offset.real)  # abs() would drop the complex step
    return np.exp(-(distance ** x[2]) / x[0]) - t


def box_3d(x):
    t = one_to(10) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


def powell_singular(x):
    a, b, c, d = x
    return np.array([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def wood(x):
    a, b, c, d = x
    valleys = [10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c]
    return np.array([*valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5])


def brown_dennis(x):
    t = one_to(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def biggs_exp6(x):
    t = one_to(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y


def osborne_2(x):
    t = np.arange(65) / 10
    peaks = np.exp(-((t[:, None] - x[8:]) ** 2) * x[5:8]) @ x[1:4]
    return OSBORNE_2_Y - (x[0] * np.exp(-t * x[4]) + peaks)


def watson(x):
    powers = polynomial.polyvander(one_to(29) / 29, x.size - 1)
    slope = powers[:, :-1] @ (one_to(x.size - 1) * x[1:])
    return np.append(slope - (powers @ x) ** 2 - 1, [x[0], x[1] - x[0] ** 2 - 1])


def penalty_1(x):
    return np.append(1e-5**0.5 * (x - 1), x @ x - 0.25)


def penalty_2(x):
    i = one_to(x.size)
    growth = np.exp(x / 10)
    misfit = growth - np.exp(i / 10)
    weak = 1e-5**0.5 * np.append(misfit[1:] + misfit[:-1], growth[1:] - np.exp(-0.1))
    return np.append(weak, [x[0] - 0.2, i[::-1] @ x**2 - 1])


def variably_dimensioned(x):
    total = one_to(x.size) @ (x - 1)
    return np.append(x - 1, [total, total**2])


def trigonometric(x):
    return x.size - np.cos(x).sum() + one_to(x.size) * (1 - np.cos(x)) - np.sin(x)


def brown_almost_linear(x):
    return np.append(x[:-1] + x.sum() - (x.size + 1), x.prod() - 1)


def boundary_value(x):
    t = interior_grid(x.size)
    return t[0] ** 2 * (x + t + 1) ** 3 / 2 - np.diff(x, 2, prepend=0, append=0)


def integral_equation(x):
    t = interior_grid(x.size)
    kernel = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))
    return x + t[0] / 2 * kernel @ (x + t + 1) ** 3


def broyden_banded(x):
    band = np.tri(x.size, k=1) - np.tri(x.size, k=-6) - np.eye(x.size)
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


def linear_full_rank(x):
    return np.append(x, np.zeros(x.size)) - x.mean() - 1


def linear_rank_1(x):
    return one_to(2 * x.size) * (one_to(x.size) @ x) - 1


def chebyquad(x):
    integrals = [0 if k % 2 else 1 / (1 - k**2) for k in range(1, x.size + 1)]
    return chebyshev.chebvander(2 * x - 1, x.size)[:, 1:].mean(axis=0) - integrals


def mgh_problems() -> list[Problem]:
    """Small, dense, unconstrained problems."""
    t = interior_grid(10)
    table = [
        (rosenbrock, [-1.2, 1], 0),
        (freudenstein_roth, [0.5, -2], 0, 48.98425367924),
        (powell_badly_scaled, [0, 1], 0),
        (brown_badly_scaled, [1, 1], 0),
        (beale, [1, 1], 0),
        (jennrich_sampson, [0.3, 0.4], 124.3621823556),
        (helical_valley, [-1, 0, 0], 0),
        (bard, [1, 1, 1], 8.214877306579e-3),
        (gaussian, [0.4, 1, 0], 1.127932769619e-8),
        (gulf, [5, 2.5, 0.15], 0),
        (box_3d, [0, 10, 20], 0),
        (powell_singular, [3, -1, 0, 1], 0),
        (wood, [-3, -1, -3, -1], 0),
        (brown_dennis, [25, 5, -5, -1], 85822.20162636),
        (biggs_exp6, [1, 2, 1, 1, 1, 1], 0),  # the often quoted 5.65565e-3 is a saddle
        (osborne_2, OSBORNE_2_START, 4.013773629355e-2),
        (watson, np.zeros(9), 1.399760138095e-6),
        (penalty_1, one_to(10), 7.087651467090e-5),
        (penalty_2, np.full(10, 0.5), 2.936605374567e-4),
        (variably_dimensioned, 1 - one_to(10) / 10, 0),
        (trigonometric, np.full(10, 0.1), 0, 2.795056121878e-5),
        (brown_almost_linear, np.full(10, 0.5), 0),
        (boundary_value, t * (t - 1), 0),
        (integral_equation, t * (t - 1), 0),
        (broyden_banded, -np.ones(10), 0),
        (linear_full_rank, np.ones(10), 10),
        (linear_rank_1, np.ones(10), 190 / 41),
        (chebyquad, interior_grid(8), 3.516873725678e-3),
    ]
    return [sum_of_squares(residuals.__name__, residuals, *rest) for residuals, *rest in table]
