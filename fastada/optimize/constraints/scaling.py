"""Typical sizes of the variables and of the functions, so that no test depends on their units."""

import math
from typing import NamedTuple

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.constraints.problem import Point, Problem, first_row
from fastada.optimize.constraints.reading import Matrix
from fastada.tracing.nearby import inside, step_from

#: Near zero, x says nothing of its units. So a size falls at most to this share of its first,
#: and a constraint's spread at most to this share of where the others' fall would leave it.
_SHRINKAGE, _UNEVEN_SHRINKAGE = 1e-5, 0.01
_PROBE = 0.01  # The step that shows curvature, as a share of the sizes.
_MOST_CURVED = 100.0  # The most curvature over the sizes, against a row's terms.
_MOST_FITTED, _MOST_FITS = 100, 4  # The variables that are probed alone, and the probes of each.


class Scales(NamedTuple):
    sizes: FloatArray
    #: How much each row changes over a step of length 1, in units of the sizes.
    spreads: FloatArray
    #: The first-order part of that, to which the row's rounding is relative.
    slopes: FloatArray


def guess_sizes(problem: Problem) -> FloatArray:
    x, (lower, upper) = problem.start.x, problem.bounds
    return np.where(x, abs(x), np.minimum(upper - lower, 1.0) + (lower == upper))


def first_scales(problem: Problem) -> Scales | None:
    """Return those at the start, or None if a slope there is not finite.

    A variable's size is its own or, if that is more, the change at which it matters to some row.
    """
    point, (lower, upper), guesses = problem.start, problem.bounds, guess_sizes(problem)
    jacobian = problem.jacobian(point, guesses)
    if not math.isfinite(jacobian.sum()):
        return None
    terms, reach = _reach(problem, point, squares := jacobian * jacobian)
    is_known = (reach < np.inf) & (lower < upper)
    sizes = np.maximum(abs(point.x), np.where(is_known, np.minimum(reach, upper - lower), guesses))
    scales = _measure(problem, point, jacobian, squares, sizes)

    # Where a slope vanishes or all but does, only the curvature shows the reach.
    is_curved = ((scales.spreads - scales.slopes > _MOST_CURVED * terms) & (terms > 0.0)).any()
    unsure = ((sizes > abs(point.x)) & (lower < upper) & (is_curved | ~is_known)).nonzero()[0]
    if not len(unsure):
        return scales
    if len(unsure) > _MOST_FITTED:
        sizes = np.minimum(sizes, guesses)
    else:
        sizes[unsure] = [
            _fit_size(problem, jacobian, terms, i, sizes[i], is_known[i]) for i in unsure.tolist()
        ]
    return _measure(problem, point, jacobian, squares, np.maximum(sizes, abs(point.x)))


def later_scales(problem: Problem, point: Point, earlier: Scales, first: Scales) -> Scales:
    """Sizes grow only with x."""
    jacobian = problem.jacobian(point, earlier.sizes)
    _, reach = _reach(problem, point, squares := jacobian * jacobian)
    sizes = np.maximum(np.fmin(reach, earlier.sizes), _SHRINKAGE * first.sizes)
    scales = _measure(problem, point, jacobian, squares, np.maximum(sizes, abs(point.x)))
    spreads, firsts = scales.spreads[1:], first.spreads[1:]
    kept = min((spreads / firsts).max(initial=0.0), 1.0)
    np.maximum(spreads, _UNEVEN_SHRINKAGE * kept * firsts, out=spreads)
    return scales


def pulls(problem: Problem, point: Point, scales: Scales) -> FloatArray:
    """Return for each row the objective's spread in that row's variables alone."""
    sizes, spread = scales.sizes, scales.spreads[0]
    jacobian = problem.jacobian(point, sizes)
    beside = problem.at(inside(point.x, step_from(sizes, _PROBE), problem.bounds), is_probe=True)
    gradient = there = first_row(jacobian)
    if math.isfinite(beside.values.sum()):
        there = problem.objective_gradient(beside, sizes)
    pattern, curvatures = (jacobian != 0.0).astype(float), (there - gradient) * sizes / _PROBE
    counts = pattern.sum(axis=1)
    own = np.sqrt(pattern @ (gradient * sizes) ** 2) + np.sqrt(pattern @ curvatures**2 / counts)
    return np.where(own < np.inf, np.maximum(own, spread * (counts / len(sizes)) ** 2), spread)


def _reach(problem: Problem, point: Point, squares: Matrix) -> tuple[FloatArray, FloatArray]:
    """Return the size of each row's terms, and the change in each variable that would match one."""
    x, values = point
    distances = np.minimum(abs(values - problem.lower), abs(values - problem.upper))
    distances[0] = values[0]
    terms = squares @ (x * x) + distances * distances
    return np.sqrt(terms), (np.where(terms > 0.0, 1.0 / terms, 0.0) @ squares) ** -0.5


def _measure(
    problem: Problem, point: Point, jacobian: Matrix, squares: Matrix, sizes: FloatArray
) -> Scales:
    slopes = np.sqrt(squares @ (sizes * sizes))
    curvatures = _curvatures(problem, point, jacobian, step := step_from(sizes, _PROBE))
    if (is_odd := curvatures > _MOST_CURVED / _PROBE * (slopes + abs(point.values))).any():
        # A jump, such as a penalty of 1e10, is no curvature. Over a shorter step it grows or goes.
        again = _curvatures(problem, point, jacobian, -_PROBE * step) / _PROBE**2
        least = np.where(again > curvatures / _PROBE, 0.0, np.fmin(curvatures, again))
        curvatures = np.where(is_odd, least, curvatures)
    spreads = slopes + np.where(curvatures < np.inf, curvatures, 0.0) / len(sizes)
    if not spreads.all():
        spreads = np.where(spreads, spreads, abs(point.values) + (point.values == 0.0))
    return Scales(sizes, spreads, slopes)


def _curvatures(problem: Problem, point: Point, jacobian: Matrix, step: FloatArray) -> FloatArray:
    """Return each row's second-order change over ``step / _PROBE``."""
    (x, values), beside = point, inside(point.x, step, problem.bounds)
    return (
        abs(problem.at(beside, is_probe=True).values - values - jacobian @ (beside - x)) / _PROBE**2
    )


def _fit_size(
    problem: Problem, jacobian: Matrix, terms: FloatArray, i: int, size: float, is_known: bool
) -> float:
    """Return the change in variable i whose second order would match some row's terms."""
    (lower, upper), step = problem.bounds, np.zeros(len(problem.start.x))
    first, most = size, size if is_known else upper[i] - lower[i]
    for _ in range(_MOST_FITS):
        step[i] = _PROBE * size
        ratios = _curvatures(problem, problem.start, jacobian, step) / terms
        excess = np.nan_to_num(ratios[terms > 0.0].max(initial=0.0), nan=np.inf)
        size, before = min(size * np.clip(excess**-0.5, 1e-4, 1e4), most), size
        if 0.1 < size / before < 10.0:
            return size
    return size if excess else first
