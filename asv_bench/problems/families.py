"""Families of curves in random units, to fit with no start.

Each maps a generator and the units to parameters. A fit is right if its sum of squares is no
more than a hundredth of a variance above that of SciPy's fit from the true parameters.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt
from scipy import optimize, special

from .curves import decay, double_decay, erf_edge, gaussian, oscillation, tanh_step, voigt


class Units:
    """Random parameters for x from `origin` to `origin + span`, and y of about `height`."""

    def __init__(self, rng: np.random.Generator, origin: float, span: float, size: int) -> None:
        self.rng, self.origin, self.span, self.size = rng, origin, span, size
        self.height = 10 ** rng.uniform(-9, 9)

    def n(self, low, high):
        """A number."""
        return self.rng.uniform(low, high)

    def y(self, low=0.5, high=2.0):
        return self.height * self.n(low, high)

    def at(self, low=0.2, high=0.8):
        return self.origin + self.span * self.n(low, high)

    def length(self, low, high):
        """A share of the span, but no less than the gap between points."""
        return self.span * max(exp(self.n(log(low), log(high))), 1 / self.size)

    def frequency(self, fewest=1.0):
        """Up to 60 cycles, with at least four points in each."""
        return exp(self.n(log(fewest), log(max(min(self.size / 4, 60), fewest)))) / self.span


class Family(NamedTuple):
    model: Callable[..., np.ndarray]
    truth: Callable[[Units], tuple[float, ...]]
    #: Where x starts: "offset" (up to 1000 spans from zero), "late" (1 to 8), "positive" (0.02 to
    #: 0.3) or "zero". With "log", it covers four decades.
    grid: str = "offset"


def lorentzian(x, a, centre, width, base):
    return a * width**2 / ((x - centre) ** 2 + width**2) + base


def two_gaussians(x, a, u, s, b, v, t, base):
    return gaussian(x, a, u, s, base) + gaussian(x, b, v, t, 0)


def _peak(u):
    return u.y(), u.at(), u.length(0.01, 0.2), u.y(-1, 1)


def _edge(u):
    return u.y() * u.rng.choice([-1, 1]), u.at(0.3, 0.7), u.length(0.02, 0.15), u.y(-1, 1)


def _pair(u):
    first = u.y(), u.at(0.15, 0.4), u.length(0.02, 0.08)
    return *first, u.y(), u.at(0.55, 0.85), u.length(0.02, 0.08), u.y(-1, 1)


#: The search was developed on these.
FAMILIES = {
    "decay": Family(decay, lambda u: (u.y(), 1 / u.length(0.03, 1), u.y(-1, 1)), "zero"),
    "lifetime": Family(
        lambda x, a, tau, c: (a - c) * exp(-x / tau) + c,
        lambda u: (u.y(2, 4), u.length(0.05, 1), u.y(0, 1)),
        "positive",
    ),
    "growth": Family(
        lambda x, a, b: a * exp(b * x), lambda u: (u.y(), u.n(1, 6) / u.span), "positive"
    ),
    "double decay": Family(
        double_decay,
        lambda u: (u.y(), 1 / u.length(0.02, 0.06), u.y(), 1 / u.length(0.25, 0.5), u.y(0, 1)),
        "zero",
    ),
    "stretched": Family(
        lambda x, a, tau, beta: a * exp(-((x / tau) ** beta)),
        lambda u: (u.y(), u.length(0.1, 0.6), u.n(0.4, 2.5)),
        "positive",
    ),
    "recovery": Family(
        lambda x, a, k: a * (1 - exp(-k * x)), lambda u: (u.y(), 1 / u.length(0.05, 1)), "zero"
    ),
    "gaussian": Family(gaussian, _peak),
    "normal area": Family(
        lambda x, area, mean, sd: (
            area / (sd * sqrt(2 * pi)) * exp(-((x - mean) ** 2) / (2 * sd**2))
        ),
        lambda u: (u.y() * u.span, u.at(), u.length(0.01, 0.2)),
    ),
    "lorentzian": Family(lorentzian, _peak),
    "dip": Family(
        lambda x, level, depth, at, width: level * (1 - depth / (1 + ((x - at) / width) ** 2)),
        lambda u: (u.y(), u.n(0.1, 0.9), u.at(), u.length(0.01, 0.15)),
    ),
    "peak on a slope": Family(
        lambda x, a, m, s, c, k: gaussian(x, a, m, s, c) + k * x,
        lambda u: (u.y(), u.at(), u.length(0.02, 0.1), u.y(), u.y(-2, 2) / u.span),
    ),
    "voigt": Family(
        voigt,
        lambda u: (u.y() * u.span, u.at(), u.length(0.02, 0.08), u.length(0.02, 0.08), u.y(0, 1)),
    ),
    "log-normal": Family(
        lambda x, a, mu, s: a / x * exp(-((log(x) - mu) ** 2) / (2 * s**2)),
        lambda u: (u.y() * u.span, log(u.at(0.2, 0.5)), u.n(0.2, 0.7)),
        "positive",
    ),
    "two gaussians": Family(two_gaussians, _pair),
    "two lorentzians": Family(
        lambda x, a, u, g, b, v, h, c: lorentzian(x, a, u, g, c) + lorentzian(x, b, v, h, 0), _pair
    ),
    "three gaussians": Family(
        lambda x, a, u, s, b, v, t, c, w, r: (
            two_gaussians(x, a, u, s, b, v, t, 0) + gaussian(x, c, w, r, 0)
        ),
        lambda u: sum(
            ((u.y(), u.at(k, k + 0.15), u.length(0.02, 0.06)) for k in (0.1, 0.4, 0.7)), ()
        ),
    ),
    "logistic": Family(
        lambda x, a, k, at, c: a / (1 + exp(-k * (x - at))) + c,
        lambda u: (u.y(), 1 / u.length(0.02, 0.15), u.at(0.3, 0.7), u.y(-1, 1)),
    ),
    "tanh": Family(tanh_step, _edge),
    "erf": Family(erf_edge, _edge),
    "gompertz": Family(
        lambda x, a, b, c: a * exp(-b * exp(-c * x)),
        lambda u: (u.y(), u.n(2, 20), u.n(4, 12) / u.span),
        "zero",
    ),
    "power law": Family(
        lambda x, a, b, c: a * x**b + c,
        lambda u: (u.y() / u.span ** (b := u.n(0.3, 3) * u.rng.choice([-1, 1])), b, u.y(0, 1)),
        "positive",
    ),
    "cut-off power": Family(
        lambda x, a, b, cut: a * x**b * exp(-x / cut),
        lambda u: (u.y() / u.span ** (b := u.n(0.5, 3)), b, u.length(0.08, 0.3)),
        "positive",
    ),
    "sine": Family(
        lambda x, a, w, phase, c: a * sin(w * x + phase) + c,
        lambda u: (u.y(), 2 * pi * u.frequency(), u.n(-3, 3), u.y(-1, 1)),
    ),
    "period": Family(
        lambda x, a, period, t0: a * cos(2 * pi * (x - t0) / period),
        lambda u: (u.y(), 1 / u.frequency(), u.at()),
    ),
    "ring-down": Family(
        oscillation,
        lambda u: (u.y(), u.n(1, 5) / u.span, 2 * pi * u.frequency(2), u.n(-3, 3), u.y(-1, 1)),
        "zero",
    ),
    "two sines": Family(
        lambda x, a, f, p, b, g, q: a * sin(2 * pi * f * x + p) + b * sin(2 * pi * g * x + q),
        lambda u: (u.y(), f := u.frequency(3), u.n(-3, 3), u.y(), f * u.n(0.3, 0.7), u.n(-3, 3)),
        "zero",
    ),
    "hinge": Family(
        lambda x, at, level, k1, k2: level + np.where(x < at, k1, k2) * (x - at),
        lambda u: (u.at(0.3, 0.7), u.y(), u.y(-1, 0.5) / u.span, u.y(1.5, 4) / u.span),
    ),
    "threshold": Family(
        lambda x, k, at, c: k * np.maximum(x - at, 0) + c,
        lambda u: (u.y() / u.span, u.at(0.2, 0.7), u.y(-1, 1)),
    ),
    "dose-response": Family(
        lambda x, low, high, ec50, n: low + (high - low) / (1 + (ec50 / x) ** n),
        lambda u: (u.y(0, 0.3), u.y(1, 2), u.span * 10 ** u.n(-3, -1), u.n(0.6, 3)),
        "log",
    ),
    "hill": Family(
        lambda x, top, k, n: top * x**n / (k**n + x**n),
        lambda u: (u.y(), u.at(0.15, 0.5), u.n(1, 4)),
        "positive",
    ),
    "michaelis": Family(
        lambda x, v, k: v * x / (k + x), lambda u: (u.y(), u.length(0.03, 1)), "zero"
    ),
    "arrhenius": Family(
        lambda x, a, e: a * exp(-e / (8.314 * x)),
        lambda u: (u.y(), 8.314 * u.span * u.n(1, 8)),
        "positive",
    ),
    "step": Family(lambda x, a, at, c: a * (x > at) + c, lambda u: (u.y(), u.at(), u.y(-1, 1))),
    "onset": Family(
        lambda x, a, at, tau, c: np.where(x > at, a * (1 - exp(-(x - at) / tau)), 0) + c,
        lambda u: (u.y(), u.at(0.1, 0.5), u.length(0.05, 0.3), u.y(-1, 1)),
    ),
    "shifted decay": Family(
        lambda x, at, tau, c: exp(-(x - at) / tau) + c,
        lambda u: (u.origin + (tau := u.length(0.05, 0.5)) * log(u.y()), tau, u.y(0, 1)),
    ),
    "late decay": Family(
        decay,
        lambda u: (u.y() * exp((k := u.n(2, 8) / u.span) * u.origin), k, u.y(0, 1)),
        "late",
    ),
    "log-linear": Family(
        lambda x, a, b, c: exp(a + b * x + c * x * x),
        lambda u: (log(u.y()), u.n(2, 8) / u.span, -u.n(4, 10) / u.span**2),
        "zero",
    ),
    "odds": Family(
        lambda x, a, b, c: a / (1 + exp(b + c * x)),
        lambda u: (u.y(), (k := 1 / u.length(0.03, 0.2)) * u.at(), -k),
    ),
    "critical": Family(
        lambda x, a, tc, beta: a * (tc - x) ** beta,
        lambda u: (u.y() / u.span ** (b := u.n(0.2, 0.6)), u.at(1.01, 1.3), b),
    ),
    "rational": Family(
        lambda x, a, b, c, d: (a + b * x) / (1 + c * x + d * x * x),
        lambda u: (u.y(), u.y(2, 9) / u.span, u.n(0, 3) / u.span, u.n(5, 30) / u.span**2),
        "zero",
    ),
    "resonance": Family(
        lambda x, a, f, q: a / sqrt(1 + q**2 * (x / f - f / x) ** 2),
        lambda u: (u.y(), f := u.at(0.3, 0.7), f / u.length(0.02, 0.3)),
        "positive",
    ),
    "fano": Family(
        lambda x, a, q, at, g, c: a * (q * g + x - at) ** 2 / (g**2 + (x - at) ** 2) + c,
        lambda u: (u.y(), u.n(-3, 3), u.at(), u.length(0.01, 0.1), u.y()),
    ),
    "sinc": Family(
        lambda x, a, at, w: a * np.sinc((x - at) / w) ** 2,
        lambda u: (u.y(), u.at(), 2 * u.length(0.02, 0.15)),
    ),
    "chirp": Family(
        lambda x, a, f, k: a * sin(2 * pi * (f + k * x) * x),
        lambda u: (u.y(), f := u.frequency(2) / 2, f * u.n(0.1, 0.5) / u.span),
        "zero",
    ),
    "wave packet": Family(
        lambda x, a, at, s, w, p: gaussian(x, a, at, s, 0) * cos(w * (x - at) + p),
        lambda u: (u.y(), u.at(0.3, 0.7), u.length(0.08, 0.2), 2 * pi * u.frequency(4), u.n(-3, 3)),
    ),
    "tailed peak": Family(
        lambda x, a, m, s, k: (
            a
            * exp(k * (m - x) + (k * s) ** 2 / 2)
            * special.erfc((m + k * s * s - x) / (s * sqrt(2)))
        ),
        lambda u: (u.y(), u.at(0.2, 0.4), u.length(0.02, 0.06), 1 / u.length(0.06, 0.2)),
    ),
    "broken power": Family(
        lambda x, a, at, p, q: a * (x / at) ** np.where(x < at, p, q),
        lambda u: (u.y(), u.span * 10 ** u.n(-3, -1), u.n(0.3, 1.5), -u.n(0.3, 1.5)),
        "log",
    ),
    "blended peaks": Family(
        two_gaussians,
        lambda u: (
            u.y(),
            m := u.at(0.3, 0.5),
            s := u.length(0.02, 0.1),
            u.y(0.2, 0.6),
            m + s * u.n(2, 3.5),
            s * u.n(0.6, 1.2),
            u.y(-1, 1),
        ),
    ),
}


def _pseudo_voigt(x, a, at, w, eta, c):
    u = (x - at) / w
    return a * (eta / (1 + u * u) + (1 - eta) * exp(-log(2) * u * u)) + c


def _skewed(x, a, at, s, alpha):
    return gaussian(x, a, at, s, 0) * (1 + special.erf(alpha * (x - at) / (s * sqrt(2))))


def _split(x, a, at, gap, w, c):
    return c - lorentzian(x, a, at - gap / 2, w, 0) - lorentzian(x, a, at + gap / 2, w, 0)


def _window(x, a, on, off, w, c):
    return a * (special.expit((x - on) / w) - special.expit((x - off) / w)) + c


def _rise(x, a, at, rise, fall):
    since = np.maximum(x - at, 0)
    return a * (1 - exp(-since / rise)) * exp(-since / fall)


#: These were written after the search was finished, and it was not tuned on them.
HELD_OUT = {
    "pseudo-voigt": Family(
        _pseudo_voigt, lambda u: (u.y(), u.at(), u.length(0.02, 0.15), u.n(0.1, 0.9), u.y(-1, 1))
    ),
    "skewed peak": Family(
        _skewed, lambda u: (u.y(), u.at(0.25, 0.5), u.length(0.06, 0.2), u.n(1.5, 5))
    ),
    "split dips": Family(
        _split,
        lambda u: (u.y(), u.at(0.4, 0.6), u.length(0.15, 0.5), u.length(0.01, 0.05), u.y(4, 9)),
    ),
    "moffat": Family(
        lambda x, a, at, w, b, c: a * (1 + ((x - at) / w) ** 2) ** -b + c,
        lambda u: (u.y(), u.at(), u.length(0.03, 0.15), u.n(1, 3), u.y(0, 1)),
    ),
    "soliton": Family(
        lambda x, a, at, k: a / np.cosh(k * (x - at)) ** 2,
        lambda u: (u.y(), u.at(), 1 / u.length(0.01, 0.2)),
    ),
    "dispersive": Family(
        lambda x, a, at, w, c: a * (x - at) / (w**2 + (x - at) ** 2) ** 2 + c,
        lambda u: (u.y() * (w := u.length(0.02, 0.15)) ** 3, u.at(), w, u.y(-1, 1)),
    ),
    "window": Family(
        _window,
        lambda u: (u.y(), u.at(0.15, 0.4), u.at(0.6, 0.85), u.length(0.01, 0.05) / 2, u.y(-1, 1)),
    ),
    "pulse": Family(
        _rise, lambda u: (u.y(), u.at(0.1, 0.3), u.length(0.02, 0.06), u.length(0.15, 0.4))
    ),
    "planck": Family(
        lambda x, a, t: a / x**5 / np.expm1(0.014388 / (x * t)),
        lambda u: (u.y() * u.span**5, 0.0029 / u.at(0.1, 0.5)),
        "positive",
    ),
    "diode": Family(
        lambda x, a, n: a * np.expm1(x / (0.02585 * n)),
        lambda u: (u.y(), u.span / 0.02585 / u.n(3, 15)),
        "zero",
    ),
    "bateman": Family(
        lambda x, d, ka, ke: d * ka / (ka - ke) * (exp(-ke * x) - exp(-ka * x)),
        lambda u: (u.y(), 1 / u.length(0.02, 0.1), u.n(1.5, 4) / u.span),
        "zero",
    ),
    "richards": Family(
        lambda x, a, k, at, v: a / (1 + v * exp(-k * (x - at))) ** (1 / v),
        lambda u: (u.y(), 1 / u.length(0.04, 0.12), u.at(0.3, 0.6), u.n(0.4, 3)),
    ),
    "log-dose": Family(
        lambda x, low, high, mid, n: low + (high - low) / (1 + 10 ** ((mid - np.log10(x)) * n)),
        lambda u: (u.y(0, 0.3), u.y(1, 2), np.log10(u.span) + u.n(-3, -1), u.n(0.6, 2.5)),
        "log",
    ),
    "inhibition": Family(
        lambda x, v, km, ki: v * x / (km + x + x * x / ki),
        lambda u: (u.y(), u.span * 10 ** u.n(-3.2, -2.2), u.span * 10 ** u.n(-1.6, -0.7)),
        "log",
    ),
    "correlation": Family(
        lambda x, g, tau, c: g / (1 + x / tau) / sqrt(1 + x / (25 * tau)) + c,
        lambda u: (u.y(), u.span * 10 ** u.n(-3, -1), u.y()),
        "log",
    ),
    "shear": Family(
        lambda x, a, t, n: a * (1 + (t * x) ** 2) ** ((n - 1) / 2),
        lambda u: (u.y(), 10 ** u.n(1, 3) / u.span, u.n(0.2, 0.7)),
        "log",
    ),
    "vogel": Family(
        lambda x, a, b, t0: a + b / (x - t0),
        lambda u: (u.y(-2, 2), u.y() * u.span, u.at(-0.6, -0.1)),
    ),
    "langevin": Family(
        lambda x, m, k: m * (1 / np.tanh(k * x) - 1 / (k * x)),
        lambda u: (u.y(), u.n(3, 30) / u.span),
        "positive",
    ),
    "rabi": Family(
        lambda x, a, f, t, c: a * sin(pi * f * x) ** 2 * exp(-((x / t) ** 2)) + c,
        lambda u: (u.y(), u.frequency(2), u.length(0.4, 1.5), u.y(0, 1)),
        "zero",
    ),
    "drifting sine": Family(
        lambda x, a, period, p, k, c: a * sin(2 * pi * x / period + p) + k * x + c,
        lambda u: (u.y(), 1 / u.frequency(2), u.n(-3, 3), u.y(-9, 9) / u.span, u.y()),
    ),
    "rectified": Family(
        lambda x, a, w, p: a * abs(sin(w * x + p)),
        lambda u: (u.y(), pi * u.frequency(), u.n(0, 3)),
        "zero",
    ),
    "bessel": Family(
        lambda x, a, k, c: a * special.j0(k * x) + c,
        lambda u: (u.y(), 2 * pi * u.frequency(), u.y(-1, 1)),
        "zero",
    ),
    "edge and peak": Family(
        lambda x, h, e, w, a, m, s: (
            h * (np.arctan((x - e) / w) / pi + 0.5) + gaussian(x, a, m, s, 0)
        ),
        lambda u: (
            u.y(),
            u.at(0.2, 0.4),
            u.length(0.01, 0.05),
            u.y(),
            u.at(0.55, 0.85),
            u.length(0.02, 0.06),
        ),
    ),
    "vee": Family(
        lambda x, k, at, c: k * abs(x - at) + c, lambda u: (u.y() / u.span, u.at(), u.y(-1, 1))
    ),
}


class Case(NamedTuple):
    model: Callable[..., np.ndarray]
    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray

    def cost(self, parameters) -> float:
        return float(np.sum((self.model(self.x, *parameters) - self.y) ** 2))

    def is_right(self, parameters) -> bool:
        with warnings.catch_warnings(action="ignore"):
            least = self.cost(self.truth)
            with suppress(RuntimeError):
                least = min(least, self.cost(optimize.curve_fit(*self)[0]))
            return self.cost(parameters) <= least * (1 + 0.01 / (len(self.x) - len(self.truth)))


def case(family: Family, seed: int, size: int | None = None) -> Case:
    """Draw units from 1e-9 to 1e9, noise of 0.3% to 5%, and by default 8 to 10,000 points."""
    rng = np.random.default_rng([seed, *family.model.__code__.co_varnames[-1].encode()])
    count, span = family.model.__code__.co_argcount - 1, 10 ** rng.uniform(-9, 9)
    size = size or max(round(8 * 1250 ** rng.random() ** 1.5), 3 * count - 4)
    offset = rng.choice([0, -0.5, rng.uniform(-3, 3), 10 ** rng.uniform(0, 3)])
    origin = span * {"offset": offset, "positive": rng.uniform(0.02, 0.3)}.get(family.grid, 0)
    origin = span * rng.uniform(1, 8) if family.grid == "late" else origin
    steps = np.linspace(0, 1, size)
    if rng.random() < 0.25:
        steps = np.sort(abs(steps + rng.uniform(-0.5, 0.5, size) / size))
    x = origin + span * (1e4 ** (steps - 1) if family.grid == "log" else steps)
    truth = np.array(family.truth(Units(rng, origin, span, size)))
    with np.errstate(all="ignore"):
        curve = family.model(x, *truth)
    return Case(
        family.model, x, rng.normal(curve, np.ptp(curve) * 10 ** rng.uniform(-2.5, -1.3)), truth
    )
