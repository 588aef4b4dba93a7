"""What a search needs of a model and a sample of its data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.search.descent import Descent
from fastada.fitting.starts.draws import Dice
from fastada.fitting.starts.formula import Formula
from fastada.fitting.starts.guard import distances
from fastada.fitting.starts.sample import Abscissae, Indices

_RIDGE = 1e-13  # Relative to each column's own length.
_VISIBLE, _LINEARITY = 1e-3, 1e-6  # A change and a bend, relative to the model's values.
_TRIALS, _PROOFS = 24, 4  # Draws, and the straight segments that show a parameter to be linear.


class Landscape(ABC):
    """`p` has a row for each free parameter, and a column for each draw."""

    #: The size of the model's values.
    level = 1.0

    def __init__(self, x: Abscissae, parameters: Parameters, formula: Formula | None) -> None:
        self.x, self.parameters, self.formula = x, parameters, formula
        self.start = parameters.start[parameters.free]
        self.may_repeat = not formula or formula.is_periodic

    @cached_property
    def bounds(self) -> Floats:
        """A row of two for each parameter."""
        bounds = np.empty((len(self.start), 2))
        bounds[:, 0], bounds[:, 1] = self.parameters.lower, self.parameters.upper
        return bounds

    @cached_property
    def linear(self) -> list[int]:
        """The positions of the parameters that `costs` solves for."""
        if self.formula:
            return self.formula.linear
        dice = Dice(np.random.default_rng(0), _TRIALS, self.x, self.signal(None), self.level)
        draws = dice.blind(self.bounds)
        return linear_by_trial(self.values, draws[:, self._outwards(draws)])

    @cached_property
    def nonlinear(self) -> list[int]:
        return [i for i in range(len(self.start)) if i not in self.linear]

    @cached_property
    def patience(self) -> int:
        """How many rounds in a row may gain nothing."""
        return 2 + 2 * len(self.nonlinear)

    @abstractmethod
    def call(self, free: Floats) -> Floats:
        """Return the user's model at all the points."""

    @abstractmethod
    def costs(self, p: Floats, points: Indices) -> Floats:
        """Set the linear parameters of each draw to their best, and return its cost."""

    @abstractmethod
    def signal(self, free: Floats | None) -> Floats:
        """Return what these parameters, or none at all, leave unexplained at each point."""

    @abstractmethod
    def descend(self, start: Floats, most: int) -> Descent:
        """Descend for at most so many evaluations, to a coarse tolerance."""

    @abstractmethod
    def score(self, found: Descent) -> float:
        """Return a negative log-likelihood, with a penalty on an answer that is in doubt."""

    @abstractmethod
    def is_explained(self, free: Floats) -> bool:
        """Does this answer leave nothing for a better one to explain?"""

    def is_poor(self, free: Floats) -> bool:
        """Does it miss so much that the model cannot have been meant to?"""
        return False

    def values(self, free: Floats) -> Floats:
        """Return the model at all the points, or NaN if it refuses these parameters."""
        values = np.full(self.x.size, math.nan)
        with suppress(Exception):
            values[:] = self.call(free)
        return values

    def _outwards(self, p: Floats) -> Indices:
        """Order draws as a `Guarded` model needs them."""
        return abs(distances(p.T, self.start)).max(axis=1).argsort(kind="stable")

    def basis(self, p: Floats, points: Indices) -> Floats:
        """Return the model without its linear parameters, and then the factor of each."""
        if self.formula:
            return self.formula.basis(self.x.x[:, points], p)
        basis = np.empty((1 + len(self.linear), p.shape[1], len(points)))
        low, high = self.bounds[self.linear].T  # The model is never called outside them.
        origin, far = np.clip(0.0, low, high), self.level
        steps = np.where(
            high > origin, np.minimum(far, high - origin), -np.minimum(far, high - low)
        )
        for k in self._outwards(p).tolist():
            free = p[:, k].copy()
            free[self.linear] = origin
            basis[0, k] = self.values(free)[points]
            for row, i in enumerate(self.linear):
                free[i] += steps[row]
                basis[row + 1, k], free[i] = self.values(free)[points], origin[row]
        basis[1:] = (basis[1:] - basis[0]) / steps[:, None, None]
        basis[0] -= np.tensordot(origin, basis[1:], 1)
        return basis

    def project(self, p: Floats, points: Indices, y: Floats, weights: Floats) -> Floats:
        """Fit the linear parameters of each draw to `y`, and return the weighted residuals.

        This is variable projection (Golub and Pereyra, 1973), with the result clipped to bounds.
        """
        basis = self.basis(p, points)
        basis[0] -= y
        basis *= weights
        if not self.linear:
            return basis[0]
        products = np.einsum("idm,jdm->dij", basis[1:], basis)
        lengths = np.sqrt(products[:, :, 1:].diagonal(0, 1, 2))
        scales = np.where(lengths > 0, 1 / lengths, 0.0)
        products *= scales[:, :, None]
        products[~np.isfinite(products)] = 0.0
        gram = products[:, :, 1:] * scales[:, None] + _RIDGE * np.eye(len(self.linear))
        gram[~np.isfinite(lengths).all(axis=1)] = np.eye(len(self.linear))
        best = -np.linalg.solve(gram, products[:, :, :1])[..., 0] * scales
        p[self.linear] = np.clip(best, *self.bounds[self.linear].T).T
        factors = np.ones(p.shape)
        if self.formula and self.formula.scaled:
            factors[self.formula.scaled] = p[self.formula.factor]
            best /= factors[self.linear].T
            p[self.linear] = np.clip(best, *self.bounds[self.linear].T).T
        return basis[0] + np.einsum("id,idm->dm", (p * factors)[self.linear], basis[1:])


def linear_by_trial(values: Callable[[Floats], Floats], draws: Floats) -> list[int]:
    """Return parameters in which a model is linear, all at once, on segments between `draws`.

    Where a model is flat it is linear in anything, so only segments that change it count.
    """
    chosen: list[int] = []
    usable = [(free, at) for free in draws.T if np.isfinite(at := values(free)).all()]
    for i in range(len(draws)):
        verdicts = (_is_straight(values, *a, b[0], [*chosen, i]) for a, b in pairwise(usable))
        seen = list(islice((verdict for verdict in verdicts if verdict is not None), _PROOFS))
        if seen and all(seen):
            chosen.append(i)
    return chosen


def _is_straight(
    values: Callable[[Floats], Floats], free: Floats, at: Floats, other: Floats, moved: list[int]
) -> bool | None:
    """Return None if the last of the parameters that are moved has no effect to speak of."""
    end = free.copy()
    end[moved[-1]] = other[moved[-1]]
    if not abs(values(end) - at).max() > _VISIBLE * abs(at).max():
        return None
    end[moved] = other[moved]
    far, between = values(end), values(free + 0.375 * (end - free))
    bend = abs(between - at - 0.375 * (far - at)).max()
    return bool(bend <= _LINEARITY * max(abs(at).max(), abs(far).max()))
