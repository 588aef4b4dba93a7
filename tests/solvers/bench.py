"""A work bench on which one part of the solver runs alone, as plain Python."""

import numpy as np

from fastada.backends.host import link_on_host
from fastada.backends.linking import link
from fastada.optimize.kernels import as_machine
from fastada.optimize.settings import Settings
from fastada.solvers.lbfgs.matrix import reset_matrix
from fastada.solvers.state import (
    FIRST_PAIR,
    FREE,
    LOWER,
    SIZE,
    START,
    TRIAL,
    TRIAL_G,
    UPPER,
    G,
    X,
)

SETTINGS = Settings("adadelta", {})


def _unchanged(function):
    return function


def plain(function, **bindings):
    """Return `function` with the rule bound, and with arithmetic that does not raise."""
    bindings = SETTINGS.rule("secant").bindings | bindings
    return link_on_host(function, lambda op, bound: link(op, _unchanged, bound), bindings)


class Bench:
    """A record and a work array, standing at `x` on an objective that gives its gradient."""

    def __init__(self, fun, x, exact=True, bounds=None):
        x = np.atleast_1d(np.array(x, float))
        runs = SETTINGS.new_run("secant", x.size, bounds is not None, exact or None)
        self.fun, self.run, self.exact, self.evaluations = fun, as_machine(runs), exact, 0
        self.w = w = np.zeros((FIRST_PAIR + 2 * self.run.memory, x.size))
        w[LOWER], w[UPPER] = bounds or (-np.inf, np.inf)
        w[TRIAL] = w[X] = w[START] = x
        w[SIZE] = w[FREE] = 1.0
        self.run.value, w[G] = fun(x)
        self.run.first_value = self.run.value + 1.0
        reset_matrix(self.run.matrix, w)

    def evaluate(self):
        self.evaluations += 1
        assert self.evaluations < 2000
        assert np.all((self.w[LOWER] <= self.w[TRIAL]) & (self.w[TRIAL] <= self.w[UPPER]))
        value, gradient = self.fun(self.w[TRIAL].copy())
        self.w[TRIAL_G] = gradient if self.exact else np.nan
        return np.float64(value if np.isfinite(value) else np.inf)


def quadratic(size, condition, seed=0):
    """Return a bowl with its minimum of 1 at ones, and its Hessian."""
    basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))[0]
    hessian = basis * np.geomspace(1, condition, size) @ basis.T
    return lambda x: (1 + (x - 1) @ hessian @ (x - 1) / 2, hessian @ (x - 1)), hessian
