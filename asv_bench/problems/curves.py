"""Models that people fit, each with a true answer, a range of x and a level of noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special


def gaussian(x, height, centre, width, base):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + base


def two_lorentzians(x, a, u, g, b, v, h, base, slope):
    return a / (1 + ((x - u) / g) ** 2) + b / (1 + ((x - v) / h) ** 2) + base + slope * x


def decay(x, a, k, base):
    return a * np.exp(-k * x) + base


def double_decay(x, a, k, b, q, base):
    return a * np.exp(-k * x) + b * np.exp(-q * x) + base


def power_law(x, a, index, cutoff, base):
    return a * x**index * np.exp(-x / cutoff) + base


def oscillation(x, a, decay, frequency, phase, base):
    return a * np.exp(-decay * x) * np.sin(frequency * x + phase) + base


def spot(xy, height, u, v, across, down, base):
    x, y = xy
    return height * np.exp(-0.5 * (((x - u) / across) ** 2 + ((y - v) / down) ** 2)) + base


def tanh_step(x, a, centre, width, base):
    return a * np.tanh((x - centre) / width) + base


def erf_edge(x, a, centre, width, base):
    return a * special.erf((x - centre) / width) + base


class Curve(NamedTuple):
    model: Callable[..., np.ndarray]
    truth: tuple[float, ...]
    span: tuple[float, float]
    noise: float
    rows: int = 1

    def data(self, size: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        x = np.linspace(*self.span, size)
        x = x if self.rows == 1 else rng.uniform(*self.span, (self.rows, size))
        return x, self.model(x, *self.truth) + rng.normal(0, self.noise, size)

    def stack(self, fits: int, size: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return x, and series whose parameters are each up to a fifth from `truth`."""
        x, rng = self.data(size, seed)[0], np.random.default_rng(seed + 1)
        parameters = self.truth * rng.uniform(0.8, 1.2, (fits, len(self.truth)))
        return x, self.model(x, *parameters.T[..., None]) + rng.normal(0, self.noise, (fits, size))

    def start(self, error: float = 0.15, seed: int = 0) -> np.ndarray:
        """Return the truth, with each parameter wrong by a factor of up to exp(error)."""
        factors = np.exp(np.random.default_rng(seed).uniform(-error, error, len(self.truth)))
        return self.truth * factors


CURVES = {
    "gaussian": Curve(gaussian, (3, 1.2, 0.8, 0.5), (-5, 5), 0.1),
    "two lorentzians": Curve(two_lorentzians, (4, -2, 0.7, 2.5, 1.5, 1, 1, 0.1), (-6, 6), 0.1),
    "double decay": Curve(double_decay, (5, 2.5, 2, 0.35, 0.3), (0, 12), 0.02),
    "power law": Curve(power_law, (4, -0.7, 6, 0.4), (0.2, 20), 0.05),
    "oscillation": Curve(oscillation, (2, 0.3, 3, 0.7, 0.4), (0, 8), 0.1),
    "2-D spot": Curve(spot, (5, 0.6, -0.9, 1.5, 2, 1), (-4, 4), 0.1, rows=2),
    "tanh step": Curve(tanh_step, (2, 1, 0.9, 0.5), (-4, 6), 0.1),
    "erf edge": Curve(erf_edge, (2, 1, 1.4, 0.5), (-4, 6), 0.1),
}


def peaks(x, *p):
    return sum(gaussian(x, *p[k : k + 3], 0) for k in range(0, len(p), 3))


def voigt(x, a, centre, sigma, gamma, base):
    return a * special.voigt_profile(x - centre, sigma, gamma) + base


_TEN_PEAKS = np.c_[np.linspace(2, 4, 10), np.linspace(-9, 9.5, 10), np.linspace(0.5, 0.7, 10)]
#: Few and many parameters, and special functions.
MORE_CURVES = {
    "one rate": Curve(lambda x, k: np.exp(-k * x), (2,), (0, 2), 0.02),
    "line": Curve(lambda x, a, b: a * x + b, (2, 1), (0, 1), 0.1),
    "polynomial of 10": Curve(lambda x, *p: np.polyval(p, x), tuple(range(1, 11)), (-1, 1), 0.1),
    "10 peaks of 3": Curve(peaks, tuple(_TEN_PEAKS.ravel()), (-11, 11), 0.05),
    "voigt": Curve(voigt, (8, 0.5, 0.6, 0.4, 0.2), (-6, 6), 0.02),
    "bessel": Curve(lambda x, a, k: a * special.j0(k * x), (2, 1.1), (0, 9), 0.02),
    "erfcx": Curve(lambda x, a, k: a * special.erfcx(k * np.sqrt(x)), (3, 0.8), (0, 9), 0.02),
    "arctan": Curve(lambda x, a, c, w: a * np.arctan((x - c) / w), (2, 1, 0.9), (-4, 6), 0.1),
}


def gaussian_jacobian(x, height, centre, width, base):
    u = (x - centre) / width
    bell = np.exp(-0.5 * u * u)
    slope = height * bell * u / width
    return np.array([bell, slope, slope * u, np.ones(len(x))]).T


def z_peak(mass, fraction, centre, width, slope):
    """The log-density of a Breit-Wigner peak over a falling background, from 60 to 120."""
    half = width / 2
    inside = np.arctan((120 - centre) / half) - np.arctan((60 - centre) / half)
    peak = half / ((mass - centre) ** 2 + half**2) / inside
    background = slope * np.exp(-slope * (mass - 60)) / -np.expm1(-60 * slope)
    return np.log(fraction * peak + (1 - fraction) * background)


def z_yields(mass, signal, background, centre, width, slope):
    count = signal + background
    return count, np.log(count) + z_peak(mass, signal / count, centre, width, slope)


def z_shape(mass, ratio, centre, width, slope):
    peak = 1 / ((mass - centre) ** 2 + width**2 / 4)
    return np.log(peak + ratio * np.exp(-slope * (mass - 60)))


def z_peak_events(size: int, seed: int = 0) -> np.ndarray:
    """Draw from `z_peak` with the parameters 0.85, 91, 4 and 0.04."""
    rng = np.random.default_rng(seed)
    peak = 91 + 2 * np.tan(rng.uniform(np.arctan(-31 / 2), np.arctan(29 / 2), size))
    background = 60 - np.log1p(rng.random(size) * np.expm1(-2.4)) / 0.04
    return np.where(rng.random(size) < 0.85, peak, background)


Z_START = (0.7, 90.0, 5.0, 0.02)
Z_BOUNDS = ((0, 60, 0.1, 1e-4), (1, 120, 30, 1))


def log_normal(x, mean, width):
    return -0.5 * ((x - mean) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))


def log_weibull(x, shape, scale):
    return np.log(shape / scale) + (shape - 1) * np.log(x / scale) - (x / scale) ** shape


class Density(NamedTuple):
    logpdf: Callable[..., np.ndarray]
    draw: Callable[[int], np.ndarray]
    start: tuple[float, ...]
    bounds: tuple[tuple[float, ...], tuple[float, ...]]


DENSITIES = {
    "Z peak": Density(z_peak, z_peak_events, Z_START, Z_BOUNDS),
    "normal": Density(
        log_normal,
        lambda size: np.random.default_rng(0).normal(1, 2, size),
        (0.5, 1.5),
        ((-np.inf, 0.01), (np.inf, np.inf)),
    ),
    "Weibull": Density(
        log_weibull,
        lambda size: 2 * np.random.default_rng(0).weibull(1.5, size),
        (1.2, 1.5),
        ((0.01, 0.01), (np.inf, np.inf)),
    ),
}
