"""A convex quadratic program, by the dual active-set method of Goldfarb and Idnani (1983).

    minimize g'd + d'Bd / 2, with lower <= A d <= upper, and bounds on d

It starts at the unconstrained minimum and adds the most violated constraint, dropping any whose
multiplier would change sign. So it needs no feasible start, and leaves redundant constraints out.

B is given by a factor Z, with ``Z'Z = inv(B)``. The method rotates Z so that ``Z N`` is an upper
triangle R, where the columns of N are the normals of the q active constraints. The first q rows of
Z then move off those constraints, and the rest along them.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastada.backends.linking import Function, marked
from fastada.inputs.arrays import FloatArray
from fastada.numerics.scalars import EPS

Indices = NDArray[np.int64]
#: The vectors; R; the active constraints.
Space = tuple[FloatArray, FloatArray, Indices]
#: The vectors of a work array, each with room for all the constraints and bounds. The caller fills
#: the first three. A norm is that of the constraint's normal, in variables of their typical sizes.
LOWER, UPPER, NORMS, LEVELS, NORMAL, IMAGE, DUAL_STEP, DUALS, SIGNS, SPARE = VECTORS = range(10)
_ROUNDING = 32 * EPS
_DEPENDENT = 1e-12  # The share of a normal that rounding leaves outside the span of the others.


def solve_quadratic(
    z: FloatArray,
    g: FloatArray,
    a: FloatArray,
    resolution: float,
    space: Space,
    d: FloatArray,
    multipliers: FloatArray,
) -> int:
    """Find the step and its multipliers, those of the bounds last. Return q, or -1 if it fails.

    A multiplier is positive at a lower limit. `resolution` is the relative error of A.
    """
    w, r, active = space
    n, q, furthest = len(d), 0, 0.0
    fill(len(multipliers), multipliers, 0.0)
    fill(n, d, 0.0)
    multiply(z, g, w[IMAGE])
    add_rows(z, w[IMAGE], -1.0, d)
    for _ in range(10 * len(multipliers)):
        length = longest(d, w[NORMS, len(a) :])
        furthest = max(furthest, length)
        p = _most_violated(a, d, w, active, q, _ROUNDING * (1.0 + furthest) + resolution * length)
        if p < 0:
            correct(z, space, q, d)  # A long way here leaves its rounding in d.
            for j in range(q):
                multipliers[active[j]] = w[SIGNS, j] * w[DUALS, j]
            return q
        q = _add(z, a, w, r, active, q, p, d)
        if q < 0:
            break
    return -1


def longest(d: FloatArray, sizes: FloatArray) -> float:
    """Return the largest element of d, in units of the sizes."""
    length = 0.0
    for i in range(len(d)):
        length = max(abs(d[i]) / sizes[i], length)
    return length


def _most_violated(
    a: FloatArray, d: FloatArray, w: FloatArray, active: Indices, q: int, slack: float
) -> int:
    multiply(a, d, w[LEVELS])
    copy(len(d), d, w[LEVELS, len(a) :])
    _violations(len(a) + len(d), w)
    for j in range(q):
        w[SPARE, active[j]] = 0.0
    worst = -1
    for p in range(len(a) + len(d)):
        if w[SPARE, p] > slack:
            worst, slack = p, w[SPARE, p]
    return worst


@marked(elementwise=True)
def _violations(count: int, w: FloatArray) -> None:
    for p in range(count):
        excess = np.maximum(w[LOWER, p] - w[LEVELS, p], w[LEVELS, p] - w[UPPER, p])
        w[SPARE, p] = excess / w[NORMS, p]


def _add(
    z: FloatArray,
    a: FloatArray,
    w: FloatArray,
    r: FloatArray,
    active: Indices,
    q: int,
    p: int,
    d: FloatArray,
) -> int:
    """Make constraint p active. Return how many then are, or -1 if they contradict it."""
    n, normal, image, duals, shift = len(d), w[NORMAL], w[IMAGE], w[DUALS], w[DUAL_STEP]
    sign = 1.0 if w[LEVELS, p] < w[LOWER, p] else -1.0
    violation, dual = sign * (w[LOWER if sign > 0.0 else UPPER, p] - w[LEVELS, p]), 0.0
    fill(n, normal, 0.0)
    if p < len(a):
        add(n, sign, a[p], normal)
    else:
        normal[p - len(a)] = sign
    while True:
        multiply(z, normal, image)
        for j in range(q - 1, -1, -1):
            shift[j] = (image[j] - dot(q - j - 1, r[j, j + 1 :], shift[j + 1 :])) / r[j, j]
        free = dot(n - q, image[q:], image[q:])
        is_independent = free > _DEPENDENT**2 * dot(n, image, image)
        length, blocking = violation / free if is_independent else math.inf, -1
        for j in range(q):
            is_inequality = w[LOWER, active[j]] < w[UPPER, active[j]]
            if is_inequality and shift[j] > 0.0 and duals[j] < length * shift[j]:
                length, blocking = duals[j] / shift[j], j
        if not length < math.inf:
            return -1
        if is_independent:
            add_rows(z[q:], image[q:], length, d)
            violation -= length * free
        add(q, -length, shift, duals)
        dual += length
        if blocking < 0:
            break
        _drop(z, w, r, active, q, blocking)
        q -= 1

    # Householder's reflection leaves one element of the normal's image below the triangle.
    diagonal = -math.copysign(math.sqrt(free), image[q])
    image[q] -= diagonal
    fill(n, w[SPARE], 0.0)
    add_rows(z[q:], image[q:], 1.0 / (diagonal * image[q]), w[SPARE])
    add_outer(z[q:], image[q:], w[SPARE])
    for j in range(q):
        r[j, q] = image[j]
    r[q, q], active[q], duals[q], w[SIGNS, q] = diagonal, p, dual, sign
    return q + 1


def _drop(z: FloatArray, w: FloatArray, r: FloatArray, active: Indices, q: int, k: int) -> None:
    """Remove column k of R, and restore the triangle by Givens's rotations."""
    for j in range(q):
        first = max(k, j - 1)
        copy(q - 1 - first, r[j, first + 1 :], r[j, first:])
    for j in range(k, q - 1):
        active[j], w[DUALS, j], w[SIGNS, j] = active[j + 1], w[DUALS, j + 1], w[SIGNS, j + 1]
        norm = math.hypot(r[j, j], r[j + 1, j])
        cos, sin = r[j, j] / norm, r[j + 1, j] / norm
        _rotate(q - 1 - j, cos, sin, r[j, j:], r[j + 1, j:])
        _rotate(len(z), cos, sin, z[j], z[j + 1])


def correct(z: FloatArray, space: Space, q: int, d: FloatArray) -> None:
    """Add to d the least step that takes the active constraints to their limits."""
    w, r, active = space
    errors = w[SPARE]
    for j in range(q):
        p, sign = active[j], w[SIGNS, j]
        errors[j] = sign * (w[LOWER if sign > 0.0 else UPPER, p] - w[LEVELS, p])
    for j in range(q):
        errors[j] /= r[j, j]
        add(q - j - 1, -errors[j], r[j, j + 1 :], errors[j + 1 :])
    add_rows(z[:q], errors, 1.0, d)


@marked(elementwise=True)
def _rotate(count: int, cos: float, sin: float, u: FloatArray, v: FloatArray) -> None:
    for i in range(count):
        u[i], v[i] = cos * u[i] + sin * v[i], cos * v[i] - sin * u[i]


@marked(elementwise=True)
def fill(count: int, target: FloatArray, value: float) -> None:
    for i in range(count):
        target[i] = value


@marked(elementwise=True)
def copy(count: int, source: FloatArray, target: FloatArray) -> None:
    for i in range(count):
        target[i] = source[i]


@marked(elementwise=True)
def add(count: int, factor: float, source: FloatArray, target: FloatArray) -> None:
    for i in range(count):
        target[i] += factor * source[i]


@marked(elementwise=True, reorder_sums=True)
def dot(count: int, u: FloatArray, v: FloatArray) -> float:
    total = 0.0
    for i in range(count):
        total += u[i] * v[i]
    return total


def multiply(matrix: FloatArray, v: FloatArray, out: FloatArray) -> None:
    for k in range(len(matrix)):
        out[k] = dot(matrix.shape[1], matrix[k], v)


def add_rows(matrix: FloatArray, weights: FloatArray, factor: float, out: FloatArray) -> None:
    for k in range(len(matrix)):
        add(matrix.shape[1], factor * weights[k], matrix[k], out)


def add_outer(matrix: FloatArray, u: FloatArray, v: FloatArray) -> None:
    for k in range(len(matrix)):
        add(matrix.shape[1], u[k], v, matrix[k])


def _multiply(matrix: FloatArray, v: FloatArray, out: FloatArray) -> None:
    out[: len(matrix)] = matrix @ v[: matrix.shape[1]]


def _add_rows(matrix: FloatArray, weights: FloatArray, factor: float, out: FloatArray) -> None:
    out[: matrix.shape[1]] += factor * (weights[: len(matrix)] @ matrix)


def _add_outer(matrix: FloatArray, u: FloatArray, v: FloatArray) -> None:
    matrix += np.outer(u[: len(matrix)], v[: matrix.shape[1]])


#: These take the loops' places where nothing is compiled.
NUMPY_FORMS: dict[str, Function] = {
    "multiply": _multiply,
    "add_rows": _add_rows,
    "add_outer": _add_outer,
}
