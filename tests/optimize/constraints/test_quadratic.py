"""The subproblem's solver, against the conditions that define its answer."""

import numpy as np
import pytest
from scipy.optimize import linprog

from fastada.backends.python.kernels import kernel
from fastada.optimize.constraints import quadratic
from fastada.optimize.constraints.quadratic import LOWER, NORMS, UPPER, VECTORS

solve = kernel(quadratic.solve_quadratic, **quadratic.NUMPY_FORMS)


@pytest.mark.parametrize("seed", range(20))
def test_it_meets_the_first_order_conditions_or_rightly_finds_no_point(seed):
    rng, m, n = np.random.default_rng(seed), 9, 5
    z, g, a = rng.normal(size=(n, n)), 5 * rng.normal(size=n), rng.normal(size=(m, n))
    w = np.ones((len(VECTORS), m + n))
    w[LOWER] = rng.normal(-1.2, 1, m + n)
    w[UPPER] = w[LOWER] + rng.choice([0, 3, np.inf], m + n, p=[0.1, 0.45, 0.45])
    a[1], w[: NORMS + 1, 1] = 2 * a[0], 2 * w[: NORMS + 1, 0]  # A redundant row.
    rows, lower, upper = np.r_[a, np.eye(n)], w[LOWER].copy(), w[UPPER].copy()
    inverse, d, multipliers = z.T @ z, np.empty(n), np.empty(m + n)

    active = solve(z, g, a, 1e-13, (w, np.empty((n, n)), np.empty(n, int)), d, multipliers)
    sides = np.r_[-lower, upper.clip(max=1e9)]
    assert (active >= 0) == linprog(0 * g, np.r_[-rows, rows], sides, bounds=(None, None)).success
    np.testing.assert_allclose(z.T @ z, inverse, atol=1e-12)
    if active >= 0:
        levels = rows @ d
        assert (levels > lower - 1e-12).all() and (levels < upper + 1e-12).all()
        np.testing.assert_allclose(d, inverse @ (multipliers @ rows - g), atol=1e-9)
        np.testing.assert_allclose(levels[multipliers > 0], lower[multipliers > 0], atol=1e-12)
        np.testing.assert_allclose(levels[multipliers < 0], upper[multipliers < 0], atol=1e-12)
