"""Further problems, most under their CUTEst names."""

import numpy as np

from .problem import Problem, complex_step, make_problem


def cube(x):
    return (x[0] - 1) ** 2 + 100 * (x[1] - x[0] ** 3) ** 2


def denschnb(x):
    return (x[0] - 2) ** 2 * (1 + x[1] ** 2) + (x[1] + 1) ** 2


def denschnf(x):
    a, b = x
    return (2 * (a + b) ** 2 + (a - b) ** 2 - 8) ** 2 + (5 * a**2 + (b - 3) ** 2 - 9) ** 2


def cliff(x):
    return (0.01 * x[0] - 0.03) ** 2 - x[0] + x[1] + np.exp(20 * (x[0] - x[1]))


def sineval(x):
    return 1e3 * (x[1] - np.sin(x[0])) ** 2 + x[0] ** 2 / 4


def zangwil2(x):
    a, b = x
    return (16 * a**2 + 16 * b**2 - 8 * a * b - 56 * a - 256 * b + 991) / 15


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def branin(x):
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def zakharov(x):
    total = 0.5 * np.arange(1, x.size + 1) @ x
    return x @ x + total**2 + total**4


def trid(x):
    return np.sum((x - 1) ** 2) - x[1:] @ x[:-1]


def dixon3dq(x):
    return (x[0] - 1) ** 2 + np.sum((x[1:-1] - x[2:]) ** 2) + (x[-1] - 1) ** 2


def hilbert(x):
    k = np.arange(x.size)
    return (x - 1) @ (1 / (k[:, None] + k + 1)) @ (x - 1) / 2


def raydan1(x):
    return np.arange(1, x.size + 1) @ (np.exp(x) - x) / 10


def hager(x):
    return np.sum(np.exp(x) - np.sqrt(np.arange(1, x.size + 1)) * x)


def genrose(x):
    return 1 + np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[1:] - 1) ** 2)


def nondquar(x):
    return np.sum((x[:-2] + x[1:-1] + x[-1]) ** 4) + (x[0] - x[1]) ** 2 + (x[-2] - x[-1]) ** 2


def dqdrtic(x):
    return np.sum(x[:-2] ** 2 + 100 * x[1:-1] ** 2 + 100 * x[2:] ** 2)


def dixmaane(x):
    m, share = x.size // 3, np.arange(1, x.size + 1) / x.size
    coupling = x[: 2 * m] ** 2 @ x[m:] ** 4 + (share[:m] * x[:m]) @ x[2 * m :]
    return 1 + share @ x**2 + coupling / 8


def entropy(x):
    return x @ (np.log(x) - np.linspace(-3, 1, x.size))


def further_problems() -> list[Problem]:
    """Problems of 2 to 100 variables, whose minima are known in closed form."""
    roots = np.sqrt(np.arange(1, 26))
    table = [
        (cube, [-1.2, 1], 0),
        (denschnb, [1, 1], 0),
        (denschnf, [2, 0], 0),
        (cliff, [0, -1], (1 + np.log(20)) / 20),
        (sineval, [4.712389, -1], 0),
        (zangwil2, [3, 8], -18.2),
        (himmelblau, [0, 0], 0),
        (branin, [2, 5], 5 / (4 * np.pi)),
        (zakharov, np.ones(8), 0),
        (trid, np.zeros(10), -210),
        (dixon3dq, -np.ones(20), 0),
        (hilbert, np.full(6, -3), 0),
        (raydan1, np.ones(50), 127.5),
        (hager, np.ones(25), np.sum(roots * (1 - np.log(roots)))),
        (genrose, np.arange(1, 41) / 41, 1),
        (nondquar, np.tile([1, -1], 6), 0),
        (dqdrtic, np.full(100, 3), 0),
        (dixmaane, np.full(90, 2), 1),
    ]

    def build(value, x0, minimum, **fields):
        def value_and_gradient(x):
            return value(x), complex_step(value, x)

        return make_problem(value.__name__, value_and_gradient, x0, minimum, **fields)

    least = -np.exp(np.linspace(-3, 1, 15) - 1).sum()
    bounded = build(entropy, np.ones(15), least, bounds=(1e-12, np.inf))
    return [*(build(*row) for row in table), bounded]
