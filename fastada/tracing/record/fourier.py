"""The fast Fourier transform inside a replay, by Pease's method with mixed radices.

Every pass reads its operands in the same long runs, so its loops vectorise. A pass of radix p
takes x[j + q n/p], for q below p, to y[p j + r]. That leaves the results in digit-reversed order.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fastada.tracing.elementwise.interpreter import Floats, copy
from fastada.tracing.record.loops import clear, unsigned

LARGEST_RADIX = 61  # A pass costs in proportion to its radix.
SPARE = 3


def radices(size: int) -> list[int] | None:
    """Return the prime factors, unless one is too large."""
    found = []
    for radix in range(2, LARGEST_RADIX + 1):
        while size % radix == 0:
            found.append(radix)
            size //= radix
        if size == 1:
            return found or None
    return None


@lru_cache(maxsize=16)
def plan(size: int, is_inverse: bool) -> Floats:
    """Return the exponent's sign and the place of each result; then for each pass its radix,
    its roots of unity, and its twiddle factors for each r from 1."""
    factors, sign, stride = radices(size) or [], 1 if is_inverse else -1, 1
    parts: list[ArrayLike] = [[sign], np.arange(size).reshape(factors).T.ravel()]
    for radix in factors:
        turns = np.arange(1, radix)[:, None] * (np.arange(size // radix) // stride * stride / size)
        parts.append([radix])
        for angles in 2 * np.pi * sign * np.arange(radix) / radix, *(2 * np.pi * sign * turns):
            parts += np.cos(angles), np.sin(angles)
        stride *= radix
    return np.concatenate(parts)


def fourier(z: Floats, size: int, table: Floats, sign: float, spare: Floats) -> None:
    """Transform the real and then the imaginary parts in place. A `sign` of -1 conjugates that.

    `spare` holds `SPARE` times `size` numbers. Were it part of `z`, the passes would not vectorise.
    """
    at, done, swap = 1 + size, 1, size if sign < 0 else 0  # To swap the parts is to conjugate.
    given, made = (z[swap:], z[size - swap :]), (spare[swap:], spare[size - swap :])
    while done < size:
        radix = int(table[at])
        roots, twiddles = table[at + 1 :], table[at + 1 + 2 * radix :]
        if done > 1:
            copy(2 * size, spare, z)
        if radix == 2:
            _butterflies(given, made, size // 2, twiddles)
        else:
            _pass(given, made, size // radix, radix, roots, twiddles, spare[2 * size :])
        at, done = at + 1 + 2 * radix + 2 * (size - size // radix), done * radix
    for k in range(size):
        place = int(table[unsigned(1 + k)])
        z[k], z[unsigned(size + k)] = spare[unsigned(place)], spare[unsigned(size + place)]


Parts = tuple[Floats, Floats]


def _butterflies(x: Parts, y: Parts, half: int, twiddles: Floats) -> None:
    (a, b), (real, imag), sines = x, y, twiddles[half:]
    c, d = a[half:], b[half:]
    for j in range(half):  # With both parts in one loop, its test for aliases would fail.
        turned = (a[j] - c[j]) * twiddles[j] - (b[j] - d[j]) * sines[j]
        real[2 * j], real[2 * j + 1] = a[j] + c[j], turned
    for j in range(half):
        turned = (a[j] - c[j]) * sines[j] + (b[j] - d[j]) * twiddles[j]
        imag[2 * j], imag[2 * j + 1] = b[j] + d[j], turned


def _pass(
    x: Parts, y: Parts, run: int, radix: int, roots: Floats, twiddles: Floats, sums: Floats
) -> None:
    u, v = sums, sums[run:]
    for r in range(radix):
        clear(2 * run, sums)
        for q in range(radix):
            a, b, power = x[0][q * run :], x[1][q * run :], q * r % radix
            cos, sin = roots[power], roots[radix + power]
            for j in range(run):
                u[j] += a[j] * cos - b[j] * sin
                v[j] += a[j] * sin + b[j] * cos
        own = twiddles[2 * run * max(r - 1, 0) :]
        for j in range(run):
            cos, sin = (own[j], own[unsigned(run + j)]) if r else (1.0, 0.0)
            place = unsigned(radix * j + r)
            y[0][place], y[1][place] = u[j] * cos - v[j] * sin, u[j] * sin + v[j] * cos


def by_numpy(z: Floats, size: int, table: Floats, sign: float, spare: Floats) -> None:
    given = z[:size] + 1j * z[size : 2 * size]
    result = np.fft.fft(given) if sign * table[0] < 0 else np.fft.ifft(given, norm="forward")
    z[:size], z[size : 2 * size] = result.real, result.imag
