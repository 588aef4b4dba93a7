"""A likelihood's term for each event: weighted, normalised over a support, or extended.

The term is ``w * (log f - log Z)``, for a shape f whose integral is Z. An extended fit expects N
events, and subtracts N from the sum: a share of it from each term.
"""

import copy
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.losses import LOG_DENSITY
from fastada.fitting.objectives.models import TracedModel
from fastada.fitting.objectives.objective import Loss, Objective, Runs
from fastada.fitting.objectives.quadrature import Quadrature
from fastada.fitting.objectives.remote import RemotePoints
from fastada.fitting.objectives.sums import second_at
from fastada.inputs.masks import masked_as_nan
from fastada.solvers.levenberg.state import GRADIENT, TRIAL, VALUE, Work, equations_size
from fastada.tracing import Trace, Untraceable
from fastada.tracing.elementwise.graph import Expression, Graph
from fastada.tracing.elementwise.jumps import jumping
from fastada.tracing.elementwise.term import Term
from fastada.tracing.sandbox.objects import Adapted

_LOSS = Loss(LOG_DENSITY)
_NO_PAIR = "with extended=True, logpdf must return (expected count, log-intensity at each event)"
_ROUNDING = 1e-14
_triangle = cache(np.tril_indices)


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
        self._density, self._parameters = density, parameters
        terms = zip(density.terms(is_called=False), (2, 1), strict=False)
        self._terms = [TracedModel(term, points, parameters, order) for term, order in terms]
        self.may_kink = self._terms[0].trace.expression.has_branches()
        self._checked = self._terms
        if density.support:
            x = points.glimpse(256)[0]
            shape = TracedModel(density.shape, Points(x, x), parameters, 0)
            free = tuple(parameters.free.tolist())
            if jumping(shape.trace, free, x[None], parameters.start):
                raise Untraceable("a jump in the shape moves, and with it the integral")
            self._shape, self._checked = shape.trace, [*self._terms, shape]

    def objective(self) -> Objective:
        if self._density.support:
            moments = lru_cache(1)(partial(_moments, self._density, self._shape, self._parameters))
            parts = [_normalised(term, self._density, moments) for term in self._terms]
        else:
            parts = [term.objective(_LOSS) for term in self._terms]
        return joined(parts)

    def confirm(self, parameters: Floats, nearby: bool) -> None:
        for model in self._checked:
            model.confirm(parameters, nearby)


def _moments(density: Density, shape: Trace, parameters: Parameters, *free: float) -> Floats:
    """Return log Z, its gradient and its Hessian, as expectations of the shape's derivatives."""
    assert density.quadrature
    p, n = parameters.with_free(np.array(free)), len(free)
    rule = density.quadrature(lambda x: shape.evaluator(x)(p)[0], p)
    outputs = shape.differentiated(parameters.free.tolist(), 2).evaluator(rule.nodes)(p)
    moments = outputs @ rule.shares
    scores = outputs[1 : n + 1] - moments[1 : n + 1, None]
    moments[0] = rule.log_integral
    moments[n + 1 :] += (scores * rule.shares @ scores.T)[_triangle(n)]
    return moments


def _normalised(term: TracedModel, density: Density, moments: Callable[..., Floats]) -> Objective:
    """Give the graph a further constant for each output, to be subtracted from it."""
    trace, term = term.trace, copy.copy(term)
    first, weights = len(trace.constants), trace.rows - 1 if density.is_weighted else None
    constants = np.append(trace.constants, np.zeros(len(trace.expression.outputs)))
    term.trace = Trace(_shifted(trace.expression, first, weights), constants, *trace[2:])
    return Normalised(term.objective(_LOSS), constants[first:], moments, density.scale)


@lru_cache(maxsize=256)
def _shifted(expression: Expression, first: int, weights: int | None) -> Expression:
    graph, outputs = Graph(expression.nodes), []
    for slot, output in enumerate(expression.outputs, first):
        shift = Term(graph, graph.add(("constant", slot)))
        shift = shift if weights is None else shift * Term(graph, graph.add(("row", weights)))
        outputs.append((Term(graph, output) - shift).position)
    return graph.finish(outputs)


class Normalised(Objective):
    """Sets the `shifts` of a graph to log Z and its derivatives, before each pass."""

    precision = 1e-14

    def __init__(
        self, inner: Objective, shifts: Floats, moments: Callable[..., Floats], scale: float
    ) -> None:
        self._inner, self._shifts, self._moments, self._scale = inner, shifts, moments, scale
        self.count = inner.count

    def sums(self, runs: Runs, w: Work) -> Floats:
        shifts, n = self._shifts, w.shape[1]
        shifts[:] = self._scale * self._moments(*w[TRIAL].tolist())[: len(shifts)]
        sums, (rows, columns) = self._inner.sums(runs, w), _triangle(n)
        products, hessian = sums[GRADIENT + n : equations_size(n)], sums[second_at(n, 0, 0) :]
        # A factor on the shape cancels, and what rounding leaves would pass for information.
        effect = (products + abs(hessian) if len(hessian) else products)[rows == columns]
        is_idle = effect < _ROUNDING * self.count * (shifts[1 : n + 1] / self._scale) ** 2
        if is_idle.any():
            pairs = is_idle[rows] | is_idle[columns]
            sums[GRADIENT : GRADIENT + n][is_idle] = products[pairs] = 0.0
            hessian[pairs[: len(hessian)]] = 0.0
        return sums

    def samples(self) -> list[Objective]:
        settings = self._shifts, self._moments, self._scale
        return [Normalised(sample, *settings) for sample in self._inner.samples()]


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
