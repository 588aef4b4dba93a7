"""Integrate a shape over its support, by adaptive Clenshaw-Curtis quadrature of its logarithm.

A rule that misses a narrow peak would reward a fit for it. So each parameter, which may be a
peak's place, is a node; and a panel is split until its nodes see as much as the events in it do.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from fastada.fitting.data.points import Floats
from fastada.numerics.scalars import EPS

_DEGREE = 32
_POINTS = np.cos(np.linspace(np.pi, 0, _DEGREE + 1))
_COEFFICIENTS = np.linalg.inv(chebvander(_POINTS, _DEGREE))  # From values to a Chebyshev series.
_NODES = (_POINTS + 1) / 2
_WEIGHTS = 1 / (1 - np.arange(0, _DEGREE + 1, 2) ** 2) @ _COEFFICIENTS[::2]
_TAIL = _COEFFICIENTS[-4:].T.copy()  # The last coefficients estimate the error.
_SPLIT = np.linspace(0, 1, 5)

MAX_PROBES = 2**12
_TOLERANCE = 1e-11  # For each panel, as a fraction of the integral.
_UNSEEN = 0.05  # By how much a probe's logarithm may exceed those of the nodes beside it.
_FIRST_PANELS, _MAX_PANELS, _MAX_ROUNDS = 12, 20_000, 60
# Beyond the events, panels grow or shrink by this ratio: a few times, or else as far as floats go.
_RATIO, _REACHES = 16.0, (12, 250)
# What the outermost panel may hold: at first, and then lest the integral be taken to diverge.
_REMAINDERS = 1e-10, 1e-5


class Rule(NamedTuple):
    """The logarithm of the integral; and nodes, each with its share of it."""

    log_integral: float
    nodes: Floats
    shares: Floats


_FAILED = Rule(math.nan, np.zeros(1), np.ones(1))


class Quadrature:
    """Integrals between `lower` and `upper`, of shapes that are to describe these events."""

    def __init__(self, events: Floats, lower: float, upper: float) -> None:
        events = np.sort(events)
        self._lower, self._upper = lower, upper
        self._probes = events[
            np.linspace(0, len(events) - 1, min(len(events), MAX_PROBES), dtype=int)
        ]
        inside = np.unique(self._probes[(lower < self._probes) & (self._probes < upper)])
        if not len(inside):
            inside = np.array([lower / 2 + upper / 2 if upper - lower < math.inf else 0.0])
            inside = inside.clip(
                lower + min(upper - lower, 2) / 2, upper - min(upper - lower, 2) / 2
            )
        self._core = np.unique(
            inside[np.linspace(0, len(inside) - 1, _FIRST_PANELS + 1, dtype=int)]
        )
        self._meshes: dict[int, Floats] = {}

    def __call__(self, log_shape: Callable[[Floats], Floats], parameters: Floats) -> Rule:
        """Where `log_shape` is NaN there is no density. An integral that diverges is NaN."""
        heights = np.array(log_shape(self._probes))
        for reach, remainder in zip(_REACHES, _REMAINDERS, strict=True):
            if reach not in self._meshes:
                self._meshes[reach] = self._mesh(reach)
            edges = self._meshes[reach]
            places = parameters[(edges[0] < parameters) & (parameters < edges[-1])]
            rule = _adapt(log_shape, np.union1d(edges, places), self._probes, heights)
            if rule.shares[(rule.nodes < edges[1]) | (rule.nodes > edges[-2])].sum() < remainder:
                return rule
        return _FAILED

    def _mesh(self, reach: int) -> Floats:
        """Return the panels' edges. They avoid the support's ends, where a shape may diverge."""
        core, powers = self._core, _RATIO ** np.arange(reach)
        span, sides = (core[-1] - core[0] or abs(core[0]) or 1.0) / 4, [core]
        for start, end in (core[0], self._lower), (core[-1], self._upper):
            room, sign = abs(end - start), math.copysign(1.0, end - start)
            away = span * (powers if room == math.inf else _RATIO ** np.arange(_REACHES[-1]))
            sides.append(start + sign * away[away < min(room / 2, 1e300)])
            if room < math.inf:
                gaps = np.maximum(room / 2 / powers, np.spacing(abs(end)) if end else 1e-300)
                sides.append(end - sign * gaps)
        return np.unique(np.concatenate(sides))


def _adapt(
    log_shape: Callable[[Floats], Floats], edges: Floats, probes: Floats, heights: Floats
) -> Rule:
    """Split every panel that is not yet accurate, and keep the nodes of the others."""
    starts, ends = edges[:-1], edges[1:]
    nodes, masses, log_done = list[Floats](), list[Floats](), -math.inf
    for _ in range(_MAX_ROUNDS):
        widths = ends - starts
        x = starts[:, None] + widths[:, None] * _NODES
        # Each panel sees only its own side of a jump at its edge.
        x[:, 0], x[:, -1] = np.nextafter(starts, ends), np.nextafter(ends, starts)
        logs = np.fmax(log_shape(x.ravel()), -math.inf).reshape(x.shape)
        tops, log_widths = logs.max(axis=1), np.log(widths)
        after = np.searchsorted(x.ravel(), probes).clip(1, x.size - 1)
        panels = after // len(_NODES)
        is_within = (starts[panels] <= probes) & (probes <= ends[panels])
        is_unseen = is_within & (
            heights > np.maximum(logs.take(after - 1), logs.take(after)) + _UNSEEN
        )
        hidden = (heights + log_widths[panels])[is_unseen]
        # Masses are in units of the greatest, so that none overflows.
        unit = max(np.max(tops + log_widths), log_done, hidden.max(initial=-math.inf))
        if not math.isfinite(unit):
            break
        values = np.exp(logs + (log_widths - unit)[:, None])
        total = (values @ _WEIGHTS).sum() + math.exp(log_done - unit)
        # Rounding x, or a large logarithm, moves the values by more than splitting can cure.
        rounding = np.maximum(abs(starts), abs(ends)) / widths * np.ptp(values, axis=1)
        rounding += np.abs(tops.clip(-1e300)) * values.max(axis=1)
        is_open = abs(values @ _TAIL).sum(axis=1) > _TOLERANCE * total + 8 * EPS * rounding
        is_open[panels[is_unseen][np.exp(hidden - unit) > _TOLERANCE * total]] = True
        probes, heights = probes[is_within], heights[is_within]
        done = values[~is_open] * _WEIGHTS
        nodes.append(x[~is_open].ravel())
        masses.append(np.log(done.ravel()) + unit)
        log_done = float(np.logaddexp(log_done, np.log(done.sum()) + unit))
        if not is_open.any():
            shares = np.exp(np.concatenate(masses) - log_done)
            counts = shares > EPS * _TOLERANCE
            if not counts.any():
                break
            return Rule(log_done, np.concatenate(nodes)[counts], shares[counts] / shares.sum())
        cuts = starts[is_open, None] + widths[is_open, None] * _SPLIT
        cuts[:, -1] = ends[is_open]
        has_width = (cuts[:, :-1] < cuts[:, 1:]).ravel()
        starts, ends = cuts[:, :-1].ravel()[has_width], cuts[:, 1:].ravel()[has_width]
        if len(starts) > _MAX_PANELS:
            break
    return _FAILED
