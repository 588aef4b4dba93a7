"""Turn a stack of images, taken as a signal fades, into a map of its decay rate.

python docs/examples/decay_map.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastada


def decay(t, amplitude, rate, background):
    return amplitude * np.exp(-rate * t) + background


# A simulated disc with a graded rate and two inclusions, in 16-bit frames.
rng = np.random.default_rng(0)
t = np.linspace(0, 5, 24)
v, u = np.ogrid[-1:1:160j, -1:1:160j]
true_rate = 1 + 0.3 * u + 0.9 * (np.hypot(u + 0.35, v + 0.2) < 0.22)
true_rate -= 0.55 * ((abs(u - 0.35) < 0.15) & (abs(v - 0.2) < 0.3))
amplitude = 900 * (np.hypot(u, v) < 0.92) * (1 - 0.6 * v)
frames = rng.normal(decay(t[:, None, None], amplitude, true_rate, 200), 25).astype(np.uint16)

# Time goes last, which costs no copy. The mask skips the pixels with no signal.
series, has_signal = np.moveaxis(frames, 0, -1), frames[0] > 350
result = fastada.curve_fit_many(decay, t, series, p0=[800, 1, 200], mask=has_signal)
rate, error = result.x[..., 1], result.stderr[..., 1]

print(result.message)
covered = np.mean((abs(rate - true_rate) < error)[result.success])
print(f"{covered:.0%} of the rates are within one standard error of the truth")

figure, panels = plt.subplots(1, 3, figsize=(9, 2.6), layout="constrained")
maps = {"First frame": frames[0], "Decay rate": rate, "Its standard error": error}
for axes, (title, image) in zip(panels, maps.items(), strict=True):
    low, high = np.nanpercentile(image, [0.5, 99.5])
    figure.colorbar(axes.imshow(image, vmin=low, vmax=high))
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "decay_map.png", dpi=80)
