"""Bound-constrained problems. "hs" is Hock and Schittkowski's collection (1981)."""

import numpy as np

from .mgh import interior_grid, rosenbrock, wood
from .problem import Problem, complex_step, make_problem, sum_of_squares
from .sparse import membrane


def hs3(x):
    return x[1] + 1e-5 * (x[1] - x[0]) ** 2


def hs4(x):
    return (x[0] + 1) ** 3 / 3 + x[1]


def hs5(x):
    return np.sin(x[0] + x[1]) + (x[0] - x[1]) ** 2 - 1.5 * x[0] + 2.5 * x[1] + 1


def hs45(x):
    return 2 - x.prod() / 120


def hs110(x):
    return np.sum(np.log(x - 2) ** 2 + np.log(10 - x) ** 2) - x.prod() ** 0.2


def _analytic(value, x0, minimum, bounds):
    def value_and_gradient(x):
        return value(x), complex_step(value, x)

    return make_problem(value.__name__, value_and_gradient, x0, minimum, bounds=bounds)


def _torsion():
    """Elastic-plastic torsion: a membrane whose height is at most its distance to the edge."""
    side = 30
    t = interior_grid(side)
    to_end = np.minimum(t, 1 - t)
    limit = np.minimum.outer(to_end, to_end).ravel()
    return make_problem(
        "torsion", membrane(side, 5), limit, -0.4173967281052, bounds=(-limit, limit)
    )


def blurred_spikes():
    """The matrix and the noisy data of a deconvolution."""
    t = np.linspace(0, 1, 100)
    blur = np.exp(-(((t[:, None] - np.linspace(0, 1, 40)) / 0.04) ** 2))
    noise = 0.05 * np.sin(np.arange(t.size) ** 2)
    return blur, blur[:, [5, 17, 19, 32]] @ [1, 2, 0.5, 3] + noise


def _nnls():
    """Non-negative least squares, with most variables on their bound at the solution."""
    blur, data = blurred_spikes()

    def misfit(x):
        r = blur @ x - data
        return r @ r, 2 * r @ blur

    return make_problem("nnls", misfit, np.ones(blur.shape[1]), 0.1072811793962, bounds=(0, np.inf))


def bounded_problems() -> list[Problem]:
    """Problems with bounds, each started inside them."""
    inf = np.inf
    hs2_minima = 0.05042618789361, 4.941229317989
    return [
        sum_of_squares("hs1", rosenbrock, [-2, 1], 0, bounds=([-inf, -1.5], inf)),
        sum_of_squares("hs2", rosenbrock, [-2, 1], *hs2_minima, bounds=([-inf, 1.5], inf)),
        _analytic(hs3, [10, 1], 0, ([-inf, 0], inf)),
        _analytic(hs4, [1.125, 0.125], 8 / 3, ([1, 0], inf)),
        _analytic(hs5, [0, 0], -(3**0.5) / 2 - np.pi / 3, ([-1.5, -3], [4, 3])),
        sum_of_squares("hs38", wood, [-3, -1, -3, -1], 0, bounds=(-10, 10)),
        _analytic(hs45, np.full(5, 2), 1, (0, [1, 2, 3, 4, 5])),
        _analytic(hs110, np.full(10, 9), -45.77846970745, (2.001, 9.999)),
        _torsion(),
        _nnls(),
    ]
