"""The inner loops of a replay. `NUMPY_FORMS` take their places where nothing is compiled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.linking import Function, marked
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.elementwise.scalar import chain
from fastada.tracing.record.steps import LISTED, WALK_WORDS

Words = NDArray[np.int32]
#: An array, and the offset and strides of a matrix in it.
Strided = tuple[Floats, int, int, int]
unsigned = np.uint64  # A signed index is checked for counting from the end, which is slow.


def gather(source: Floats, details: Words, walk: int, first: int, count: int, out: Floats) -> None:
    """Copy the elements from number `first` of the walk at `details[walk]`."""
    offset, columns, across = details[walk + 1], details[walk + 2], details[walk + 4]
    if details[walk] == LISTED:
        listed = details[offset + first :]
        for i in range(count):
            out[i] = source[unsigned(listed[i])]
        return
    row, column = divmod(first, columns) if first >= columns else (0, first)
    done = 0
    while done < count:
        run = min(columns - column, count - done)
        start = offset + row * details[walk + 3] + column * across
        if across == 1:
            for i in range(run):
                out[unsigned(done + i)] = source[unsigned(start + i)]
        else:
            for i in range(run):
                out[unsigned(done + i)] = source[unsigned(start + i * across)]
        done, row, column = done + run, row + 1, 0


def scatter(sums: Floats, details: Words, walk: int, first: int, count: int, terms: Floats) -> None:
    """Add `terms` to the elements that `gather` would read."""
    offset, columns, across = details[walk + 1], details[walk + 2], details[walk + 4]
    if details[walk] == LISTED:
        listed = details[offset + first :]
        for i in range(count):
            sums[unsigned(listed[i])] += terms[i]
        return
    row, column = divmod(first, columns) if first >= columns else (0, first)
    done = 0
    while done < count:
        run = min(columns - column, count - done)
        start = offset + row * details[walk + 3] + column * across
        if across == 1:
            for i in range(run):
                sums[unsigned(start + i)] += terms[unsigned(done + i)]
        elif across == 0:
            sums[start] += total(terms[done:], run)
        else:
            for i in range(run):
                sums[unsigned(start + i * across)] += terms[unsigned(done + i)]
        done, row, column = done + run, row + 1, 0


@marked(reorder_sums=True, inline=True)
def total(terms: Floats, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += terms[i]
    return result


@marked(inline=True)
def has_nonzero(values: Floats, count: int) -> bool:
    found = False
    for i in range(count):  # It vectorises, which an early return would not.
        found |= values[i] != 0.0
    return found


def links(a: Floats, a_varies: bool, b: Floats, b_varies: bool, count: int, out: Floats) -> None:
    """Multiply links of the chain rule. A factor that does not vary is its first element."""
    first_a, first_b = a[0], b[0]
    for i in range(count):
        out[i] = chain(a[i] if a_varies else first_a, b[i] if b_varies else first_b)


def add_links(
    a: Floats, a_varies: bool, b: Floats, b_varies: bool, count: int, out: Floats
) -> None:
    first_a, first_b = a[0], b[0]
    for i in range(count):
        out[i] += chain(a[i] if a_varies else first_a, b[i] if b_varies else first_b)


@marked(elementwise=True)
def clear(count: int, target: Floats) -> None:
    for i in range(count):
        target[i] = 0.0


@marked(reorder_sums=True)
def add_product(m: int, k: int, n: int, left: Strided, right: Strided, result: Strided) -> None:
    """Add the product of an m by k and a k by n matrix, along whichever axis is contiguous."""
    a, a_at, a_down, a_across = left
    b, b_at, b_down, b_across = right
    c, c_at, c_down, c_across = result
    if m == 1 and a_across == b_down == b_across == c_across == 1:
        _add_correlation(k, n, a[a_at:], b[b_at:], c[c_at:])
        return
    if n > 1 and b_across == 1 and c_across == 1:
        for i in range(m):
            row, at = c[c_at + i * c_down :], a_at + i * a_down
            for p in range(0, k - 3, 4):  # Four rows at once, for a quarter of the stores.
                f, g = a[at + p * a_across], a[at + (p + 1) * a_across]
                h, e = a[at + (p + 2) * a_across], a[at + (p + 3) * a_across]
                q, r = b[b_at + p * b_down :], b[b_at + (p + 1) * b_down :]
                s, t = b[b_at + (p + 2) * b_down :], b[b_at + (p + 3) * b_down :]
                for j in range(n):
                    row[j] += f * q[j] + g * r[j] + h * s[j] + e * t[j]
            for p in range(k - k % 4, k):
                factor, other = a[at + p * a_across], b[b_at + p * b_down :]
                for j in range(n):
                    row[j] += factor * other[j]
        return
    done = m - m % 4 if a_across == b_down == 1 else 0
    for i in range(0, done, 4):  # Four rows at once, to share their loads and their loop.
        at = a_at + i * a_down
        q, r, s, t = a[at:], a[at + a_down :], a[at + 2 * a_down :], a[at + 3 * a_down :]
        for j in range(n):
            other, at, f, g, h, e = (
                b[b_at + j * b_across :],
                c_at + j * c_across,
                0.0,
                0.0,
                0.0,
                0.0,
            )
            for p in range(k):
                f, g = f + q[p] * other[p], g + r[p] * other[p]
                h, e = h + s[p] * other[p], e + t[p] * other[p]
            c[at + i * c_down] += f
            c[at + (i + 1) * c_down] += g
            c[at + (i + 2) * c_down] += h
            c[at + (i + 3) * c_down] += e
    for i in range(done, m):
        for j in range(n):
            x, y, dot = a_at + i * a_down, b_at + j * b_across, 0.0
            if a_across == 1 and b_down == 1:
                for p in range(k):
                    dot += a[unsigned(x + p)] * b[unsigned(y + p)]
            else:
                for p in range(k):
                    dot += a[unsigned(x + p * a_across)] * b[unsigned(y + p * b_down)]
            c[c_at + i * c_down + j * c_across] += dot


@marked(reorder_sums=True)
def _add_correlation(k: int, n: int, weights: Floats, signal: Floats, out: Floats) -> None:
    """Eight weights at once, and only where they meet more than the zeros at the signal's ends."""
    low, high = 0, k + n - 1
    while low + 8 <= high and not has_nonzero(signal[low:], 8):
        low += 8
    while low + 8 <= high and not has_nonzero(signal[high - 8 :], 8):
        high -= 8
    for p in range(0, k - 7, 8):
        first = max(low - p - 7, 0) // 8 * 8  # Whole vectors are faster than their remnants.
        w, s, row = weights[p:], signal[p + first :], out[first:]
        a, b, c, d, e, f, g, h = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
        for j in range(min((high - p + 7) // 8 * 8, n) - first):
            early = a * s[j] + b * s[j + 1] + c * s[j + 2] + d * s[j + 3]
            row[j] += early + e * s[j + 4] + f * s[j + 5] + g * s[j + 6] + h * s[j + 7]
    for p in range(k - k % 8, k):
        weight, s = weights[p], signal[p:]
        for j in range(n):
            out[j] += weight * s[j]


def addresses_of(details: Words, walk: int, first: int, count: int) -> Any:
    source, offset, columns, down, across = details[walk : walk + WALK_WORDS].tolist()
    if source == LISTED:
        return details[offset + first : offset + first + count]
    if across == 1 and first + count <= columns:
        return slice(offset + first, offset + first + count)
    row, column = np.divmod(np.arange(first, first + count), columns)
    return offset + row * down + column * across


def _gather(source: Floats, details: Words, walk: int, first: int, count: int, out: Floats) -> None:
    out[:count] = source[addresses_of(details, walk, first, count)]


def _scatter(sums: Floats, details: Words, walk: int, first: int, count: int, t: Floats) -> None:
    np.add.at(sums, addresses_of(details, walk, first, count), t[:count])


def _links(a: Floats, a_varies: bool, b: Floats, b_varies: bool, count: int, out: Floats) -> None:
    a, b = a[: count if a_varies else 1], b[: count if b_varies else 1]
    out[:count] = np.where((a == 0) | (b == 0), 0.0, a * b)


def _add_links(a: Floats, a_varies: bool, b: Floats, b_varies: bool, n: int, out: Floats) -> None:
    _links(a, a_varies, b, b_varies, n, terms := np.empty(n))
    out[:n] += terms


def _view(matrix: Strided, rows: int, columns: int) -> Floats:
    array, at, down, across = matrix
    return np.ndarray((rows, columns), np.float64, array, 8 * int(at), (8 * down, 8 * across))


def _add_product(m: int, k: int, n: int, left: Strided, right: Strided, result: Strided) -> None:
    array, at, down, across = result
    places = at + down * np.arange(m)[:, None] + across * np.arange(n)
    np.add.at(array, places, _view(left, m, k) @ _view(right, k, n))


NUMPY_FORMS: dict[str, Function] = {
    "gather": _gather,
    "scatter": _scatter,
    "links": _links,
    "has_nonzero": lambda values, count: values[:count].any(),
    "add_links": _add_links,
    "add_product": _add_product,
    "total": lambda terms, count: terms[:count].sum(),
}
