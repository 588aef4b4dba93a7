"""Normalise a traced shape: the derivatives of log Z are expectations of the shape's own."""

import copy
from functools import cache, lru_cache

import numpy as np

from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.losses import LOG_DENSITY
from fastada.fitting.objectives.models import TracedModel
from fastada.fitting.objectives.objective import Loss, Objective, Runs
from fastada.fitting.objectives.quadrature import Quadrature
from fastada.fitting.objectives.sums import second_at
from fastada.solvers.levenberg.state import GRADIENT, TRIAL, Work, equations_size
from fastada.tracing import Trace, Untraceable
from fastada.tracing.elementwise.graph import Expression, Graph
from fastada.tracing.elementwise.jumps import jumping
from fastada.tracing.elementwise.term import Term

_ROUNDING, _LEAST_SCORE = 1e-14, 1e-100
_MOST_EMPHASIS = 100.0
# Scores so many times those of the events may hold this share of the information.
_WILD, _WILD_SHARE = 1e3, 1e-3
_MOVING_EDGE = "the shape has a jump or an end that moves, and with it the integral"
_triangle = cache(np.tril_indices)


class Normaliser:
    """The integral of a shape that describes events such as `x`. Raises `Untraceable`."""

    def __init__(
        self, shape: Model, x: Floats, quadrature: Quadrature, parameters: Parameters
    ) -> None:
        self._x, self._quadrature, self._parameters = x, quadrature, parameters
        self._shape = TracedModel(shape, Points(x, x), parameters, 0)
        trace, free = self._shape.trace, tuple(parameters.free.tolist())
        # A fall to zero density shows as a jump only in the exponential.
        graph = Graph(trace.expression.nodes)
        density = graph.finish([graph.add(("exp", trace.expression.outputs[0]))])
        for form in trace, trace._replace(expression=density):
            if jumping(form, free, x[None], parameters.start):
                raise Untraceable(_MOVING_EDGE)
        self._first, self._second = (trace.differentiated(free, order) for order in (1, 2))
        self._latest: tuple[list[float], Floats, bool] = [], np.empty(0), True
        self._require_regular(parameters.start)

    def confirm(self, parameters: Floats, nearby: bool) -> None:
        self._shape.confirm(parameters, nearby)
        self._require_regular(parameters)

    def moments(self, free: Floats) -> tuple[Floats, bool]:
        """Return log Z, its gradient and its Hessian; and whether those can be trusted."""
        latest = self._latest
        if latest[0] != free.tolist():
            latest = self._latest = (
                free.tolist(),
                *self._integrate(self._parameters.with_free(free)),
            )
        return latest[1:]

    def _require_regular(self, parameters: Floats) -> None:
        if not self.moments(parameters[self._parameters.free])[1]:
            raise Untraceable(_MOVING_EDGE)

    def _integrate(self, p: Floats) -> tuple[Floats, bool]:
        n, x = len(self._parameters.free), self._x
        scores = abs(self._first.evaluator(np.append(x, p.clip(x.min(), x.max())))(p)[1:])
        units = np.max(scores, axis=1, where=scores < np.inf, initial=_LEAST_SCORE, keepdims=True)

        def emphasis(outputs: Floats) -> Floats:
            """The nodes must resolve the scores too, as for a peak that has no height yet."""
            squares = np.nansum((outputs[1 : n + 1] / units) ** 2, axis=0)
            return 1 + 1 / (1 / squares + 1 / _MOST_EMPHASIS)

        def log_integrand(x: Floats) -> Floats:
            outputs = self._first.evaluator(x)(p)
            return outputs[0] + np.log(emphasis(outputs))

        rule = self._quadrature(log_integrand, p)
        outputs = self._second.evaluator(rule.nodes)(p)
        shares = rule.shares / emphasis(outputs)
        total = shares.sum()
        moments = outputs @ shares / total
        scores = outputs[1 : n + 1] - moments[1 : n + 1, None]
        weighted = scores * shares / total
        information = weighted @ scores.T
        moments[0] = rule.log_integral + np.log(total)
        moments[n + 1 :] += information[_triangle(n)]
        # Where the density ends at a place that moves, the scores diverge.
        wild = np.sum(weighted * scores, axis=1, where=abs(scores) > _WILD * units)
        return moments, not np.any(wild > _WILD_SHARE * information.diagonal())


def normalised(
    term: TracedModel, normaliser: Normaliser, scale: float, is_weighted: bool
) -> Objective:
    """Give the graph a further constant for each output, to be subtracted from it."""
    trace, term = term.trace, copy.copy(term)
    first, weights = len(trace.constants), trace.rows - 1 if is_weighted else None
    constants = np.append(trace.constants, np.zeros(len(trace.expression.outputs)))
    term.trace = Trace(_shifted(trace.expression, first, weights), constants, *trace[2:])
    return Normalised(term.objective(Loss(LOG_DENSITY)), constants[first:], normaliser, scale)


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
        self, inner: Objective, shifts: Floats, normaliser: Normaliser, scale: float
    ) -> None:
        self._inner, self._shifts, self._normaliser, self._scale = inner, shifts, normaliser, scale
        self.count = inner.count

    def sums(self, runs: Runs, w: Work) -> Floats:
        shifts, n = self._shifts, w.shape[1]
        shifts[:] = self._scale * self._normaliser.moments(w[TRIAL])[0][: len(shifts)]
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
        settings = self._shifts, self._normaliser, self._scale
        return [Normalised(sample, *settings) for sample in self._inner.samples()]
