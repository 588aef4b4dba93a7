"""Compare AdaGrad, RMSProp, centered RMSProp and AdaDelta in their textbook form.

    python docs/examples/experiment.py [--seed 0] [--output docs/images] [--quick]

It prints the tables of docs/experiment.md and draws its figures.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from scipy.special import log_softmax
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

import fastada
from fastada.schedules import InverseSqrt, OneMinusInverse

RULES = {
    "AdaGrad": fastada.AdaGrad,
    "RMSProp": fastada.RMSProp,
    "centered RMSProp": partial(fastada.RMSProp, centered=True),
    "AdaDelta": fastada.AdaDelta,
}
COLOURS = dict(zip(RULES, ["#0072b2", "#d55e00", "#009e73", "#cc79a7"], strict=True))


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")


def new_figure(rows, columns, **options):
    size = 3.6 * columns, 3.1 * rows
    return plt.subplots(rows, columns, figsize=size, dpi=90, layout="constrained", **options)


def save(figure, path):
    figure.canvas.draw()
    pixels = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    pixels.quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


# Paths on surfaces. Each function returns its value and gradient, and has a minimum of 0.


def valley(x, y):
    along, across = x + y, x - y
    return (along**2 + 25 * across**2) / 4, [(along + 25 * across) / 2, (along - 25 * across) / 2]


def rosenbrock(x, y):
    bend = y - x**2
    return (1 - x) ** 2 + 100 * bend**2, [2 * (x - 1) - 400 * x * bend, 200 * bend]


def saddle(x, y):
    return x**2 + (y**2 - 1) ** 2, [2 * x, 4 * y * (y**2 - 1)]


# The function, the start, the minimum, and the ranges to draw.
SURFACES = {
    "Diagonal valley": (valley, (-2, -0.5), (0, 0), (-2.3, 0.6), (-1.8, 0.6)),
    "Rosenbrock": (rosenbrock, (-1.2, 1), (1, 1), (-1.5, 1.3), (-0.3, 1.5)),
    "Saddle": (saddle, (-1.5, 1e-3), (0, 1), (-1.7, 0.4), (-0.3, 1.3)),
}


def descend(rule, surface, start, steps, **options):
    """Return the points that a rule visits, as columns."""
    x = np.array(start, float)
    optimizer, path = RULES[rule](x, **options), [start]
    for _ in range(steps):
        optimizer.step(np.array(surface(*x.tolist())[1]))
        path.append(x.tolist())
    return np.transpose(path)


def settled_value(surface, path):
    """Return the worst value over the last tenth of a path, so that no lucky step counts."""
    return surface(*path[:, -path.shape[1] // 10 :])[0].max()


def compare_on_surfaces(output, steps):
    figure, panels = new_figure(2, len(SURFACES))
    rates, rows = 10 ** np.arange(-3, 1.1, 0.5), []
    for (title, (surface, start, minimum, xs, ys)), (plan, fall) in zip(
        SURFACES.items(), panels.T, strict=True
    ):
        grid = np.meshgrid(np.linspace(*xs, 200), np.linspace(*ys, 200))
        plan.contour(*grid, np.log1p(100 * surface(*grid)[0]), 12, colors="0.85", linewidths=0.7)
        for rule, width in zip(RULES, [3.5, 3.0, 1.5, 1.0], strict=True):
            path = descend(rule, surface, start, steps)
            style = {"color": COLOURS[rule], "label": rule}
            plan.plot(*path, linewidth=width, marker="o", markevery=[-1], **style)
            fall.semilogy(np.maximum(surface(*path)[0], 1e-12), linewidth=0.8, **style)
            tuned = {
                lr: settled_value(surface, descend(rule, surface, start, steps, lr=lr))
                for lr in rates
            }
            best = min(tuned, key=tuned.get)
            values = settled_value(surface, path), tuned[best]
            cells = ["< 1e-12" if value < 1e-12 else f"{value:.1e}" for value in values]
            rows.append([title, rule, *cells, f"{best:.2g}"])
        plan.plot(*start, "ks", *minimum, "k+", markersize=7)
        plan.set(title=title, xlim=xs, ylim=ys)
        fall.set(xlabel="step", ylabel="value")
    figure.legend(*plan.get_legend_handles_labels(), loc="outside lower center", ncols=len(RULES))
    save(figure, output / "surfaces.png")
    header = ["Surface", "Rule", "Value with defaults", "Value with the best `lr`", "The best `lr`"]
    print_table("Surfaces", header, rows)


# A 64-32-10 network on handwritten digits. A seed sets the split, the weights and the batches.

PIXELS, LABELS = load_digits(return_X_y=True)
PIXELS, ONE_HOT = np.float32(PIXELS / 16), np.eye(10, dtype=np.float32)[LABELS]
TRAINING, BATCH = 1280, 32


def forward(params, rows):
    w1, b1, w2, b2 = params
    hidden = np.maximum(PIXELS[rows] @ w1 + b1, 0)
    return hidden, hidden @ w2 + b2


def gradient(params, rows):
    """Return the gradient of the mean cross-entropy of these rows."""
    hidden, scores = forward(params, rows)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    outer = (odds / odds.sum(axis=1, keepdims=True) - ONE_HOT[rows]) / len(rows)
    inner = outer @ params[2].T * (hidden > 0)
    return [PIXELS[rows].T @ inner, inner.sum(axis=0), hidden.T @ outer, outer.sum(axis=0)]


def score(params, rows):
    """Return the mean cross-entropy, and the percentage misread."""
    scores = forward(params, rows)[1]
    loss = -(log_softmax(scores, axis=1) * ONE_HOT[rows]).sum(axis=1).mean()
    return loss, 100 * np.mean(scores.argmax(axis=1) != LABELS[rows])


def train(rule, seed, epochs, **options):
    """Return the training loss and the test error after each epoch."""
    rng = np.random.default_rng(seed)
    training, test = np.split(rng.permutation(len(LABELS)), [TRAINING])
    params = []
    for inputs, outputs in (64, 32), (32, 10):
        weights = rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs))
        params += [np.float32(weights), np.zeros(outputs, np.float32)]
    optimizer, curves = RULES[rule](params, **options), []
    for _ in range(epochs):
        for rows in rng.permutation(training).reshape(-1, BATCH):
            optimizer.step(gradient(params, rows))
        curves.append((score(params, training)[0], score(params, test)[1]))
    return np.transpose(curves)


SWEEPS = {
    "lr": 10 ** np.arange(-4, 2.1, 0.5),
    "rho": np.array([0.1, 0.5, 0.9, 0.99, 0.999, 0.9999]),
    "eps": 10 ** np.arange(-12.0, 1, 2),
}


def compare_sensitivity(output, seeds, epochs):
    """Vary one option at a time from the defaults. Return each rule's best `lr`."""
    figure, panels = new_figure(1, len(SWEEPS), sharey=True)
    best, cells = {}, defaultdict(list)
    for panel, (option, values) in zip(panels, SWEEPS.items(), strict=True):
        for rule in RULES:
            if (rule, option) == ("AdaGrad", "rho"):
                cells[rule].append("-")
                continue
            runs = [[train(rule, s, epochs, **{option: v}) for s in seeds] for v in values]
            loss, error = np.median(np.array(runs)[..., -1], axis=1).T
            where = 1 / (1 - values) if option == "rho" else values
            panel.loglog(where, error, "o-", markersize=3, color=COLOURS[rule], label=rule)
            good = [
                f"{value:.2g}" if option == "lr" else f"{value:g}" for value in values[error < 5]
            ]
            cells[rule].append(f"{good[0]} to {good[-1]} ({len(good)})" if good else "none")
            if option == "lr":
                best[rule] = values[loss.argmin()]
        panel.axhline(5, color="0.6", linestyle=":")
        panel.set_xlabel("1 / (1 - rho)" if option == "rho" else option)
    ticks = [2, 5, 10, 20, 50, 100]
    panels[0].set(ylabel="test error, %", yticks=ticks, yticklabels=ticks)
    panels[0].tick_params(which="minor", labelleft=False)
    panels[1].legend(*panels[0].get_legend_handles_labels())
    save(figure, output / "sensitivity.png")
    header = ["Rule", *(f"`{option}` (of {len(values)})" for option, values in SWEEPS.items())]
    print_table("Values with under 5% test error", header, [[k, *v] for k, v in cells.items()])
    return best


def compare_on_digits(output, seeds, epochs, best):
    figure, panels = new_figure(2, 2, sharex=True, sharey="row")
    epoch, rows = np.arange(1, epochs + 1), []
    for column, title in zip(panels.T, ["Defaults", "Tuned lr"], strict=True):
        for rule in RULES:
            lr = RULES[rule](np.zeros(1)).lr if title == "Defaults" else best[rule]
            curves = np.stack([train(rule, seed, epochs, lr=lr) for seed in seeds], axis=1)
            for panel, runs in zip(column, curves, strict=True):
                low, middle, high = np.percentile(runs, [25, 50, 75], axis=0)
                panel.plot(epoch, middle, color=COLOURS[rule], label=rule)
                panel.fill_between(epoch, low, high, color=COLOURS[rule], alpha=0.2, linewidth=0)
            loss, error = curves[..., -1]
            spread = f"{error.mean():.2f} ± {error.std(ddof=1) / np.sqrt(len(error)):.2f}"
            rows.append([title, rule, f"{lr:.2g}", f"{np.median(loss):.2g}", spread])
        column[0].set(title=title, yscale="log")
        column[1].set(xlabel="epoch", ylim=(0, 15))
    panels[0, 0].set_ylabel("training loss")
    panels[1, 0].set_ylabel("test error, %")
    panels[1, 1].legend()
    save(figure, output / "digits.png")
    print_table("Digits", ["Options", "Rule", "`lr`", "Training loss", "Test error, %"], rows)


# RMSProp on sum(x^2 / (1 + x^2)), which is smooth and not convex, with bounded gradients.

SCHEDULES = {
    "lr/sqrt(t), rho = 1 - 1/t": {"lr": InverseSqrt(0.3), "rho": OneMinusInverse(1.0)},
    "lr/sqrt(t), rho = 0.9": {"lr": InverseSqrt(0.3), "rho": 0.9},
    "lr = 0.03, rho = 0.9": {"lr": 0.03, "rho": 0.9},
}
# Both have mean 0 and variance 1. The second is a rare large push against a steady small one.
NOISES = {
    "Gaussian noise": lambda rng, shape: rng.standard_normal(shape),
    "Skewed noise": lambda rng, shape: ((rng.random(shape) < 0.1) - 0.1) / 0.3,
}


def squared_gradients(noise, options, seed, steps):
    """Return the true gradient's squared norm at each step, averaged over independent runs."""
    rng, runs, size = np.random.default_rng(seed), 32, 10
    x = rng.uniform(-2, 2, runs * size)
    optimizer, squares = fastada.RMSProp(x, **options), np.empty(steps)
    for t in range(steps):
        g = 2 * x / (1 + x * x) ** 2
        squares[t] = g @ g / runs
        optimizer.step(g + noise(rng, x.shape))
    return squares


def compare_with_the_bound(output, seed, steps):
    figure, panels = new_figure(1, len(NOISES), sharey=True)
    t = np.unique(np.geomspace(10, steps, 100).astype(int))
    bound, late, rows = np.log(t) / np.sqrt(t), t >= steps / 10, []
    for panel, (title, noise) in zip(panels, NOISES.items(), strict=True):
        for label, options in SCHEDULES.items():
            mean = squared_gradients(noise, options, seed, steps).cumsum()[t - 1] / t
            panel.loglog(t, mean, label=label)
            rows.append([title, f"`{label}`", f"{mean[-1]:.2g}", slope(t[late], mean[late])])
        panel.loglog(t, bound, "k--", label="log t / sqrt t")
        panel.set(title=title, xlabel="step t")
    rows.append(["", "`log t / sqrt t`", f"{bound[-1]:.2g}", slope(t[late], bound[late])])
    panels[0].set_ylabel("mean squared gradient up to t")
    panels[0].legend(fontsize="small")
    save(figure, output / "schedules.png")
    print_table("Schedules", ["Noise", "RMSProp with", "At the end", "Slope, last decade"], rows)


def slope(x, y):
    return f"{np.polyfit(np.log(x), np.log(y), 1)[0]:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figures")
    parser.add_argument("--quick", action="store_true", help="only show that everything runs")
    arguments = parser.parse_args()
    output, seed = arguments.output, arguments.seed
    output.mkdir(parents=True, exist_ok=True)
    epochs, steps, noisy_steps = (1, 50, 200) if arguments.quick else (20, 3000, 100_000)
    seeds = np.random.SeedSequence(seed).spawn(13)
    plt.switch_backend("agg")
    with threadpool_limits(1):  # Threads only slow such small products.
        compare_on_surfaces(output, steps)
        best = compare_sensitivity(output, seeds[:3], epochs)
        compare_on_digits(output, seeds[3:], epochs, best)
        compare_with_the_bound(output, seed, noisy_steps)


if __name__ == "__main__":
    main()
