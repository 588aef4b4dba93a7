"""Stacks of series, and a comparison with `curve_fit` on each."""

import warnings
from array import array

import numpy as np

from asv_bench.problems.curves import CURVES, gaussian
from fastada import curve_fit

PEAK, SPOT = CURVES["gaussian"], CURVES["2-D spot"]
X, Y = PEAK.stack(6, 40)
P0 = np.array(PEAK.truth, float)
_rng = np.random.default_rng(1)
_OWN = _rng.uniform(0.9, 1.1, (6, 4))
_JITTER = _rng.normal(0, 0.01, Y.shape)
_PINNED = np.where(np.arange(24).reshape(6, 4) % 5 == 0, 0, 9)
_XY, _SPOTS = SPOT.stack(6, 40)
_GAPPY = np.where(_rng.random(Y.shape) < 0.1, np.nan, Y)

# The arguments that all fits share, and those with a row for each.
SHARED = {"f": gaussian, "xdata": X, "p0": P0}
CASES = {
    "plain": ({}, {}),
    "own x, start and sigma": (
        {"absolute_sigma": True},
        {"xdata": X + _JITTER, "p0": P0 * _OWN, "sigma": 0.1 + abs(_JITTER)},
    ),
    "fixed and bounded": (
        {"fixed": ["base"], "bounds": (0, [9, 1.2, 9, 9]), "sigma": np.linspace(1, 2, 40)},
        {"p0": P0 * _OWN * [1, 0.9, 1, 1]},
    ),
    "own bounds, some equal": ({}, {"bounds": (P0 - _PINNED, P0 + _PINNED)}),
    "counts": ({"loss": "poisson"}, {"ydata": _rng.poisson(9 * abs(Y)).astype("u2")}),
    "robust": ({"loss": "soft_l1", "f_scale": 0.2}, {"ydata": Y + (abs(_JITTER) > 0.02)}),
    "robust, far below the noise": ({"loss": "huber", "f_scale": 0.005}, {}),
    "omitted": ({"nan_policy": "omit"}, {"ydata": _GAPPY, "sigma": 0.1 + abs(_JITTER)}),
    "masked": ({}, {"ydata": np.ma.masked_invalid(_GAPPY)}),
    "two variables": ({"f": SPOT.model, "xdata": _XY, "p0": SPOT.truth}, {"ydata": _SPOTS}),
    "own two variables": (
        {"f": SPOT.model, "p0": SPOT.truth, "method": "rmsprop"},
        {"ydata": _SPOTS, "xdata": _XY + _JITTER[:, None]},
    ),
    "redundant": ({"f": lambda x, a, b, c: (a + b) * x + c, "p0": [1, 2, 3]}, {}),
    "no derivative at p0": ({"f": lambda x, a, b: np.sqrt(a) + b * x, "p0": [0, 1]}, {}),
    "not traceable": (
        {"f": lambda x, *p: gaussian(x - x.mean(), *array("d", p))},
        {"p0": P0 * _OWN},
    ),
}


def arguments(case, row=None):
    """Return the keywords of `curve_fit_many`, or of `curve_fit` for one row."""
    shared, own = CASES[case]
    own = {"ydata": Y} | own
    if row is not None:
        own = {k: tuple(s[row] for s in v) if k == "bounds" else v[row] for k, v in own.items()}
    return SHARED | shared | own


def assert_agrees_with_curve_fit(case, x, stderr, cov, tolerance=2e-3):
    for row in range(len(x)):
        with warnings.catch_warnings(action="ignore"):
            popt, pcov = curve_fit(**arguments(case, row))
        errors = np.sqrt(pcov.diagonal())
        assert np.all(abs(x[row] - popt) <= tolerance * errors + 1e-7 * abs(popt))
        np.testing.assert_allclose(stderr[row], errors, 5 * tolerance)
        known = np.isfinite(errors)
        difference = cov[row][known][:, known] - pcov[known][:, known]
        assert np.all(abs(difference) <= 10 * tolerance * np.outer(errors[known], errors[known]))


def troubled():
    """Return ydata and p0 in which each odd row cannot be fitted, a mask, and those statuses."""
    y, p0, mask = np.repeat(Y, 2, axis=0), np.tile(P0, (12, 1)), np.arange(12) != 1
    y[3], y[5, 7], y[7, 3:], p0[9, 2], p0[11, 0] = 2.0, np.inf, np.nan, 0.0, np.nan
    p0[9, 1] = X[0]
    return y, p0, mask, [10, 13, 12, 11, 8, 8]


FAINT = np.array([40, 3, 3, 1.2, 0.02])


def spot(xy, height, u, v, width, base):
    return height * np.exp(-((xy[0] - u) ** 2 + (xy[1] - v) ** 2) / (2 * width**2)) + base


def faint_spots(count):
    """Counts on so faint a background that half the fits end with a corner's mean at zero."""
    xy = np.mgrid[:7.0, :7.0].reshape(2, -1)
    return xy, np.random.default_rng(0).poisson(spot(xy, *FAINT), (count, 49))
