"""Objectives as scientists write them, at any size. Each builder returns a `Task`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, ndimage, optimize, special, stats

from .sparse import extended_rosenbrock


class Task(NamedTuple):
    fun: Callable[[np.ndarray], Any]
    x0: np.ndarray
    #: True if `fun` returns its gradient too.
    jac: bool | None = True
    bounds: optimize.Bounds | None = None


def bowl(size: int, rng: np.random.Generator) -> Task:
    centre = rng.normal(size=size)
    return Task(lambda x: np.sum(np.cosh(x - centre)), np.zeros(size), jac=None)


def gamma_regression(size: int, rng: np.random.Generator) -> Task:
    a = rng.normal(size=(1000, size - 1))
    y = rng.gamma(3.0, np.exp(a @ rng.normal(size=size - 1) / size) / 3.0)

    def fun(x):
        shape = np.exp(x[0])
        return -stats.gamma.logpdf(y, shape, scale=np.exp(a @ x[1:]) / shape).sum()

    return Task(fun, np.zeros(size), jac=None)


def gaussian_process(size: int, rng: np.random.Generator) -> Task:
    points = rng.uniform(-2, 2, (80, size - 2))
    y = np.sin(points @ rng.normal(size=size - 2) / size**0.5) + rng.normal(0, 0.1, 80)
    gaps = (points[:, None] - points) ** 2

    def fun(x):
        kernel = np.exp(x[0] - gaps @ np.exp(x[2:])) + np.exp(x[1]) * np.eye(80)
        root = linalg.cholesky(kernel, lower=True)
        return 0.5 * y @ linalg.cho_solve((root, True), y) + np.log(root.diagonal()).sum()

    return Task(fun, np.full(size, -2.0), jac=None, bounds=optimize.Bounds(-8.0, 4.0))


def softmax(size: int, rng: np.random.Generator) -> Task:
    a = ndimage.gaussian_filter1d(rng.normal(size=(2000, size // 5)), 1.0)
    labels = np.eye(5)[
        np.argmax(a @ rng.normal(size=(size // 5, 5)) + rng.gumbel(size=(2000, 5)), 1)
    ]

    def fun(x):
        log_p = special.log_softmax(a @ x.reshape(-1, 5), axis=1)
        return 0.5 * x @ x - np.vdot(labels, log_p), x + (a.T @ (np.exp(log_p) - labels)).ravel()

    return Task(fun, np.zeros(size))


def deblurring(size: int, rng: np.random.Generator) -> Task:
    """A non-negative image under a smoothed total variation."""
    side = round(size**0.5)
    truth = ndimage.gaussian_filter(rng.normal(size=(side, side)), 3.0) > 0.02
    seen = ndimage.gaussian_filter(1.0 * truth, 1.5) + rng.normal(0, 0.02, truth.shape)

    def fun(x):
        image = x.reshape(side, side)
        misfit = ndimage.gaussian_filter(image, 1.5) - seen
        value, gradient = 0.5 * np.vdot(misfit, misfit), ndimage.gaussian_filter(misfit, 1.5)
        for axis in (0, 1):
            edges = np.diff(image, axis=axis)
            lengths = np.sqrt(edges**2 + 1e-3)
            value += 0.003 * lengths.sum()
            gradient -= 0.003 * np.diff(edges / lengths, axis=axis, prepend=0, append=0)
        return value, gradient.ravel()

    return Task(fun, seen.clip(0).ravel(), bounds=optimize.Bounds(0.0, np.inf))


def crystal(size: int, rng: np.random.Generator) -> Task:
    """Lennard-Jones atoms, shaken from their places in a close-packed ball."""
    grid = np.indices((12, 12, 12)).reshape(3, -1).T - 6
    sites = grid[grid.sum(axis=1) % 2 == 0] * 0.78
    sites = sites[np.argsort(np.sum(sites**2, axis=1), kind="stable")[: size // 3]]

    def fun(x):
        at = x.reshape(-1, 3)
        squares = np.sum((at[:, None] - at) ** 2, axis=2) + np.diag(np.full(len(at), np.inf))
        sixth = 1.0 / (squares * squares * squares)
        pull = 24.0 * sixth * (1.0 - 2.0 * sixth) / squares
        return 2.0 * np.sum(sixth * (sixth - 1.0)), (pull.sum(1)[:, None] * at - pull @ at).ravel()

    return Task(fun, (sites + rng.normal(0, 0.04, sites.shape)).ravel())


def completion(size: int, rng: np.random.Generator) -> Task:
    """A noisy matrix of rank 4, of which 40% is known."""
    side = size // 8
    left, right = rng.normal(size=(2, side, 4))
    known = rng.random((side, side)) < 0.4
    seen = left @ right.T + rng.normal(0, 0.1, known.shape)

    def fun(x):
        u, v = x.reshape(2, side, 4)
        misfit = known * (u @ v.T - seen)
        gradient = np.append(misfit @ v, misfit.T @ u) + 0.5 * x
        return 0.5 * np.vdot(misfit, misfit) + 0.25 * x @ x, gradient

    return Task(fun, rng.normal(0, 0.3, 8 * side))


def valleys(size: int, rng: np.random.Generator) -> Task:
    """Independent Rosenbrock valleys, each from a start of its own."""
    return Task(extended_rosenbrock, np.tile([-1.2, 1.0], size // 2) + rng.normal(0, 0.1, size))


#: Each builder, with its smaller size.
TASKS = {
    bowl: 3,
    gamma_regression: 4,
    gaussian_process: 3,
    softmax: 75,
    deblurring: 4000,
    crystal: 57,
    completion: 320,
    valleys: 3000,
}
