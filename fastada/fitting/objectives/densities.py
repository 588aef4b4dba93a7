"""A likelihood's term for each event: weighted, normalised over a support, or extended.

The term is ``w * (log f - log Z)``, for a shape f whose integral is Z. An extended fit expects N
events, and subtracts N from the sum: a share of it from each term.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.losses import LOG_DENSITY
from fastada.fitting.objectives.models import TracedModel
from fastada.fitting.objectives.normaliser import Normaliser, normalised
from fastada.fitting.objectives.objective import Loss, Objective, Runs
from fastada.fitting.objectives.quadrature import Quadrature
from fastada.fitting.objectives.remote import RemotePoints
from fastada.inputs.masks import masked_as_nan
from fastada.solvers.levenberg.state import GRADIENT, VALUE, Work, equations_size
from fastada.tracing.elementwise.model import MAX_CHECKED_POINTS
from fastada.tracing.sandbox.objects import Adapted

_NO_PAIR = "with extended=True, logpdf must return (expected count, log-intensity at each event)"


class Density(NamedTuple):
    """The user's function, and how to make terms of it. Any weights are the data's last row."""

    logpdf: Model
    is_extended: bool = False
    support: tuple[float, float] | None = None
    is_weighted: bool = False
    is_vector: bool = True  # Whether `logpdf` takes the data as one row.
    # These are known once the events have been read.
    total: float = 1.0  # Of the weights.
    scale: float = 1.0  # On the weights, so that their sum is the effective number of events.
    quadrature: Quadrature | None = None

    @property
    def shape(self) -> Model:
        """``log f``, a function of x and the parameters."""
        return Adapted(_second, self.logpdf) if self.is_extended else self.logpdf

    def x_of(self, rows: Any) -> Any:
        return rows if not self.is_weighted else rows[0] if self.is_vector else rows[:-1]

    def terms(self, is_called: bool) -> list[Model]:
        """Return the terms of the cost; and if those have the count's share, the terms without.

        A traced term leaves `log Z` to `Normalised`.
        """
        if not (self.is_extended or self.is_weighted or is_called):
            return [self.logpdf]
        form = self if is_called else self._replace(quadrature=None)
        shares = [1 / self.total, 0.0] if self.is_extended else [0.0]
        return [Adapted(partial(_term, form, share), self.logpdf) for share in shares]

    def curve(self) -> Model:
        """Return the density, or in an extended fit the intensity."""
        return Adapted(partial(_curve, self._replace(is_weighted=False)), self.logpdf)

    def log_integral(self, parameters: tuple[float, ...]) -> float:
        assert self.quadrature
        shape = self.shape

        def log_shape(x: Floats) -> Floats:
            values = masked_as_nan(shape(x.copy(), *parameters))
            if values.size not in (1, len(x)):
                raise ValueError(
                    "with a support, logpdf must return a value for each x it is given"
                )
            return np.broadcast_to(values.astype(float).ravel(), x.shape)

        with np.errstate(all="ignore"):
            return self.quadrature(log_shape, np.array(parameters, float)).log_integral


def _pair(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ValueError(_NO_PAIR)
    if type(result[0]) is np.ndarray and result[0].size != 1:
        raise ValueError(f"{_NO_PAIR}, but the count has shape {result[0].shape}")
    return result[0], _unmasked(result[1])


def _unmasked(values: Any) -> Any:
    return masked_as_nan(values) if type(values) in (list, np.ma.MaskedArray) else values


def _second(logpdf: Model, x: Any, *parameters: Any) -> Any:
    return _pair(logpdf(x, *parameters))[1]


def _term(form: Density, share: float, logpdf: Model, rows: Any, *parameters: Any) -> Any:
    value = logpdf(form.x_of(rows), *parameters)
    if form.is_extended:
        count, value = _pair(value)
        value = value + np.log(count) if form.support else value
        value = value - share * count if share else value
    elif type(value) is tuple and len(value) == 2 and np.shape(value[0]) != np.shape(value[1]):
        raise ValueError("logpdf returned a pair: for (count, log-intensity), set extended=True")
    if form.quadrature:
        value = _unmasked(value) - form.log_integral(parameters)
    if not form.is_weighted:
        return value
    return np.where(rows[-1] == 0, 0.0, form.scale * rows[-1] * _unmasked(value))


def _curve(form: Density, logpdf: Model, x: Any, *parameters: Any) -> Any:
    values = np.exp(_term(form, 0.0, logpdf, x, *parameters))
    if not form.support:
        return values
    x = np.asarray(x)
    return np.where((x < form.support[0]) | (x > form.support[1]), 0.0, values)


class TracedDensity:
    """The graphs of a density's terms. Raises `Untraceable`."""

    def __init__(
        self, density: Density, points: Points | RemotePoints, parameters: Parameters
    ) -> None:
        terms = zip(density.terms(is_called=False), (2, 1), strict=False)
        self._terms = [TracedModel(term, points, parameters, order) for term, order in terms]
        self.may_kink = self._terms[0].trace.expression.has_branches()
        self._weighting, self._normaliser = (density.scale, density.is_weighted), None
        if density.quadrature:
            x = points.glimpse(MAX_CHECKED_POINTS)[0]
            self._normaliser = Normaliser(density.shape, x, density.quadrature, parameters)

    def objective(self) -> Objective:
        if normaliser := self._normaliser:
            return joined([normalised(term, normaliser, *self._weighting) for term in self._terms])
        return joined([term.objective(Loss(LOG_DENSITY)) for term in self._terms])

    def confirm(self, parameters: Floats, nearby: bool) -> None:
        for term in self._terms:
            term.confirm(parameters, nearby)
        if self._normaliser:
            self._normaliser.confirm(parameters, nearby)


def joined(parts: list[Objective]) -> Objective:
    """Return one objective from those of a density's `terms`."""
    return Extended(*parts) if len(parts) == 2 else parts[0]


class Extended(Objective):
    """The cost, with the scores' products of the intensity alone.

    The number of events varies too, so those are what estimate the variance of the gradient.
    """

    def __init__(self, cost: Objective, intensity: Objective) -> None:
        self._cost, self._intensity, self.count = cost, intensity, cost.count
        self.precision, self.edges, self.may_be_noisy = (
            cost.precision,
            cost.edges,
            cost.may_be_noisy,
        )

    @property
    def tolerance(self) -> float:
        return self._cost.tolerance

    def sums(self, runs: Runs, w: Work) -> Floats:
        return self._joined(runs, w, lambda part, runs: part.sums(runs, w))

    def wide_sums(self, runs: Runs, w: Work, steps: Floats) -> Floats:
        return self._joined(runs, w, lambda part, runs: part.wide_sums(runs, w, steps))

    def over_points(self, function: Callable[[CalledModel], Floats]) -> Floats:
        return self._cost.over_points(function)

    def samples(self) -> list[Objective]:
        return list(map(Extended, self._cost.samples(), self._intensity.samples()))

    def _joined(self, runs: Runs, w: Work, sums_of: Callable[[Objective, Runs], Floats]) -> Floats:
        sums, n = sums_of(self._cost, runs), w.shape[1]
        if sums[VALUE] <= runs[0].ceiling:
            unlimited, products = runs.copy(), np.s_[GRADIENT + n : equations_size(n)]
            unlimited["ceiling"] = np.inf
            sums[products] = sums_of(self._intensity, unlimited)[products]
        return sums
