"""Fit a trend and the seasons to the weekly CO2 record from Mauna Loa, 1958-2001.

Data: Keeling and Whorf (2004), as shipped with statsmodels.
"""

import numpy as np
from statsmodels.datasets import co2

import fastada

record = co2.load().data["co2"].dropna()
ppm = record.to_numpy()
years = (record.index - record.index[0].replace(month=1, day=1)).days.to_numpy() / 365.25
waves = np.array([wave(2 * np.pi * k * years) for k in (1, 2) for wave in (np.sin, np.cos)])


def model(x):
    """A baseline, an excess that grows exponentially, and two harmonics of the year."""
    baseline, excess, rate = x[:3]
    return baseline + excess * np.exp(rate * years) + x[3:] @ waves


def mean_square_error(x):
    return np.mean((model(x) - ppm) ** 2)


result = fastada.minimize(mean_square_error, [280, 30, 0.01, 0, 0, 0, 0], method="adadelta")

print(f"{result.message} ({len(ppm)} weeks, {result.nfev} evaluations)")
print(f"baseline          {result.x[0]:6.1f} ppm")
print(f"excess doubles in {np.log(2) / result.x[2]:6.1f} years")
print(f"seasonal swing    {np.ptp(result.x[3:] @ waves):6.1f} ppm")
print(f"residual          {np.sqrt(result.fun):6.2f} ppm (rms)")
