"""Models of imaging and spectroscopy that are not elementwise as written."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import interpolate, special


class ArrayModel(NamedTuple):
    model: Callable[..., Any]
    x: Any
    truth: list[float]
    noise: float

    @property
    def p0(self) -> np.ndarray:
        return 1.1 * np.array(self.truth)

    def stack(self, count: int, seed: int = 0) -> np.ndarray:
        rng = np.random.default_rng(seed)
        kinds = self.truth * rng.uniform(0.9, 1.1, (16, len(self.truth)))
        clean = np.array([self.model(self.x, *p) for p in kinds])[np.arange(count) % 16]
        return clean + rng.normal(0, self.noise, clean.shape)


T = np.linspace(0, 10, 128)
RESPONSE = np.exp(-(((T - 1) / 0.3) ** 2)) / 6
TEMPLATE = np.exp(-((T - 5) ** 2)) + 0.5 * np.exp(-(((T - 7) / 0.5) ** 2))
SPLINE = interpolate.CubicSpline(T, TEMPLATE)
_G = np.random.default_rng(0).normal(size=(64, 3))
_G /= np.linalg.norm(_G, axis=1, keepdims=True)
DESIGN = np.c_[_G**2, 2 * _G * np.roll(_G, 1, 1)] * np.resize([0.0, 1.0, 1.0, 2.0], (64, 1))


def lifetime(t, height, tau, background):
    return np.convolve(height * np.exp(-t / tau), RESPONSE)[: len(t)] + background


def lifetime_by_fft(t, height, tau, background):
    spectrum = np.fft.rfft(height * np.exp(-t / tau)) * np.fft.rfft(RESPONSE)
    return np.fft.irfft(spectrum) + background


def tensor(b, s0, *d):
    return s0 * np.exp(-b @ np.array(d))


def spot(xy, height, x0, y0, width, offset):
    x, y = xy
    r2 = (x - float(x0)) ** 2 + (y - float(y0)) ** 2
    return (height * np.exp(-r2 / (2 * width**2)) + offset).ravel()


def hinge(x, x0, y0, left, right):
    pieces = [lambda x: y0 + left * (x - x0), lambda x: y0 + right * (x - x0)]
    return np.piecewise(x, [x < x0], pieces)


def recovery(t, height, k, base):
    if k <= 0:
        return np.full(len(t), 1e10)
    y, after = np.zeros(len(t)), t > 1
    y[after] = height * (1 - np.exp(-k * (t[after] - t[after].min())))
    return np.nan_to_num(y + base)


def template(t, height, shift, base):
    return height * np.interp(t - shift, T, TEMPLATE) + base


def spline(t, height, shift, base):
    return height * SPLINE(t - shift) + base


def uptake(t, inflow, outflow):
    return inflow * np.exp(-outflow * t) * np.cumsum(TEMPLATE * np.exp(outflow * t)) * t[1]


def impedance(omega, series, parallel, capacity):
    z = series + parallel / (1 + 1j * omega[: len(omega) // 2] * parallel * capacity)
    return np.hstack([z.real, z.imag])


def voigt(x, area, centre, sigma, gamma):
    z = (x - centre + 1j * gamma) / (sigma * np.sqrt(2))
    return area * special.wofz(z).real / (sigma * np.sqrt(2 * np.pi))


_TENSOR = [100, 1.0, 0.5, 0.4, 0.1, 0.05, 0.2]
MODELS = {
    "lifetime": ArrayModel(lifetime, T, [100, 2, 3], 1),
    "lifetime by FFT": ArrayModel(lifetime_by_fft, T, [100, 2, 3], 1),
    "diffusion tensor": ArrayModel(tensor, DESIGN, _TENSOR, 1),
    "tensor from a DataFrame": ArrayModel(tensor, pd.DataFrame(DESIGN), _TENSOR, 1),
    "spot on a meshgrid": ArrayModel(spot, np.meshgrid(T[:99:9], T[:99:9]), [9, 4, 3, 1.2, 1], 0.2),
    "piecewise hinge": ArrayModel(hinge, T, [4, 2, 0.3, -1], 0.1),
    "masked recovery": ArrayModel(recovery, T, [3, 0.6, 1], 0.1),
    "interpolated template": ArrayModel(template, T, [3, 0.4, 1], 0.05),
    "spline template": ArrayModel(spline, T, [3, 0.4, 1], 0.05),
    "running sum": ArrayModel(uptake, T, [2, 0.3], 0.05),
    "impedance": ArrayModel(impedance, np.tile(np.logspace(-2, 2, 40), 2), [1, 10, 0.1], 0.05),
    "Voigt by wofz": ArrayModel(voigt, T, [5, 5, 0.6, 0.4], 0.02),
}
