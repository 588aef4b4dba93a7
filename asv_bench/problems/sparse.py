"""Large unconstrained problems with sparse Hessians, most of them under their CUTEst names."""

import numpy as np

from .problem import Problem, make_problem


def extended_rosenbrock(x):
    a, b = x.reshape(-1, 2).T
    valley = b - a**2
    g = np.column_stack([2 * (a - 1) - 400 * a * valley, 200 * valley])
    return np.sum(100 * valley**2 + (a - 1) ** 2), g.ravel()


def extended_powell(x):
    a, b, c, d = x.reshape(-1, 4).T
    p, q, r, s = a + 10 * b, c - d, b - 2 * c, a - d
    r3, s3 = r * r * r, s * s * s
    g = np.column_stack([2 * p + 40 * s3, 20 * p + 4 * r3, 10 * q - 8 * r3, -10 * q - 40 * s3])
    return p @ p + 5 * q @ q + r3 @ r + 10 * s3 @ s, g.ravel()


def tridia(x):
    r = 2 * x[1:] - x[:-1]
    weighted = np.arange(2, x.size + 1) * r
    g = np.append(2 * (x[0] - 1), 4 * weighted)
    g[:-1] -= 2 * weighted
    return (x[0] - 1) ** 2 + weighted @ r, g


def arwhead(x):
    head, last = x[:-1], x[-1]
    q = head**2 + last**2
    return np.sum(q**2 - 4 * head + 3), np.append(4 * q * head - 4, 4 * last * q.sum())


def dqrtic(x):
    r = x - np.arange(1, x.size + 1)
    cubes = r * r * r
    return cubes @ r, 4 * cubes


def engval1(x):
    q = x[:-1] ** 2 + x[1:] ** 2
    g = np.append(4 * q * x[:-1] - 4, 0)
    g[1:] += 4 * q * x[1:]
    return np.sum(q**2 - 4 * x[:-1] + 3), g


def liarwhd(x):
    r = x**2 - x[0]
    g = 16 * r * x + 2 * (x - 1)
    g[0] -= 8 * r.sum()
    return np.sum(4 * r**2 + (x - 1) ** 2), g


def power(x):
    weighted = np.arange(1, x.size + 1) * x
    total = weighted @ x
    return total**2, 4 * total * weighted


def broyden_tridiagonal(x):
    r = (3 - 2 * x) * x + 1 - np.append(0, x[:-1]) - 2 * np.append(x[1:], 0)
    return r @ r, 2 * ((3 - 4 * x) * r - np.append(r[1:], 0) - 2 * np.append(0, r[:-1]))


def membrane(side, load):
    """The energy of a uniformly loaded unit square with fixed edges, on side x side points."""
    force = load / (side + 1) ** 2

    def energy(x):
        u = np.pad(x.reshape(side, side), 1)
        neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        stress = 4 * x - neighbours.ravel()
        return x @ (stress / 2 - force), stress - force

    return energy


def sparse_problems() -> list[Problem]:
    """Problems of 500 to 5000 variables."""
    table = [
        (extended_rosenbrock, np.tile([-1.2, 1], 500), 0),
        (extended_powell, np.tile([3, -1, 0, 1], 250), 0),
        (tridia, np.ones(1000), 0),
        (arwhead, np.ones(5000), 0),
        (dqrtic, np.full(1000, 2), 0),
        (engval1, np.full(1000, 2), 1108.194718785),
        (liarwhd, np.full(5000, 4), 0),
        (power, np.ones(500), 0),
        (broyden_tridiagonal, -np.ones(1000), 0, 0.7125279095861),
    ]
    laplacian = make_problem("laplacian_2d", membrane(50, 10), np.zeros(2500), -1.755019090138)
    return [*(make_problem(fun.__name__, fun, *rest) for fun, *rest in table), laplacian]
