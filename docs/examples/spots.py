"""Locate faint spots to a fraction of a pixel, as in single-molecule microscopy.

python docs/examples/spots.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastada


def spot(xy, photons, u, v, width, background):
    x, y = xy
    shape = np.exp(-((x - u) ** 2 + (y - v) ** 2) / (2 * width**2))
    return photons / (2 * np.pi * width**2) * shape + background


# Simulated cut-outs of 9 by 9 pixels, around emitters on two rings less than a pixel apart.
rng, count = np.random.default_rng(0), 20_000
xy = np.mgrid[-4:5, -4:5][::-1].reshape(2, -1)
angle, radius = rng.uniform(0, 2 * np.pi, count), rng.choice([0.4, 0.9], count)
true_u, true_v = radius * np.cos(angle), radius * np.sin(angle)
counts = rng.poisson(spot(xy, 400, true_u[:, None], true_v[:, None], 1.2, 2))

# Each cut-out is one series, and starts from its own total.
p0 = np.tile([0, 0, 0, 1.5, 1], (count, 1))
p0[:, 0] = counts.sum(axis=1)
lower = [0, -4, -4, 0.3, 0]
result = fastada.curve_fit_many(spot, xy, counts, p0, bounds=(lower, np.inf), loss="poisson")
pulls = (result.x[:, 1] - true_u) / result.stderr[:, 1]

print(result.message)
print(f"precision {np.median(result.stderr[:, 1]):.3f} pixels; spread of pulls {pulls.std():.2f}")

figure, (one, found, check) = plt.subplots(1, 3, figsize=(9, 2.9), layout="constrained")
figure.colorbar(one.imshow(counts[0].reshape(9, 9), origin="lower", extent=[-4.5, 4.5] * 2))
one.plot(*result.x[0, 1:3], "r+", markersize=12)
one.set(title="One spot, and its fitted centre", xlabel="pixels")
found.hist2d(*result.x[:, 1:3].T, bins=60, range=[(-1.3, 1.3)] * 2)
found.set(title="All the centres", xlabel="pixels", aspect=1)
edges = check.hist(pulls, np.linspace(-4, 4, 41), density=True, color="silver")[1]
check.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), label="N(0, 1)")
check.set(title="Errors in u", xlabel="standard errors", yticks=[])
check.legend(frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "spots.png", dpi=80)
