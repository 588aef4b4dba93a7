"""Differences, interpolation, convolution and Fourier transforms."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import ZERO, as_array, contiguous, fresh, from_addresses
from fastada.tracing.arrays.base import BILINEAR, COMPLEX, RULES, call, contents, rule
from fastada.tracing.arrays.complexes import Complex, join, shape_of
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.primitives.calls import step
from fastada.tracing.primitives.moving import combine, reshape
from fastada.tracing.record import program, steps
from fastada.tracing.record.fourier import SPARE, plan, radices
from fastada.tracing.record.record import CURRENT
from fastada.tracing.record.regions import DATA
from fastada.tracing.record.steps import PRODUCT, SEARCH, VALUES

_MOST_PRODUCTS = 200_000  # Past this, NumPy's convolution repays the return to Python.
_LONGEST_COMPILED = 2048  # And past this, its FFT does.


def _along(a: Any, axis: int, part: Any) -> Any:
    return a[(slice(None),) * (axis % a.ndim) + (part,)]


def _padded(a: Any, axis: int, before: int, after: int) -> Any:
    """Add zeros, in a fraction of the time that `np.pad` takes."""
    if not (before or after):
        return a
    if type(a) is Complex:
        return Complex(*(_padded(part, axis, before, after) for part in (a.real, a.imag)))
    a, shape = as_array(a), list(a.shape)
    if a.whole and a.ndim == 1 and a.buffer.values is not None:  # No replay need copy it.
        return as_array(np.concatenate([np.zeros(before), a.buffer.values, np.zeros(after)]))
    shape[axis] += before + after
    addresses = np.full(shape, ZERO, np.int32)
    _along(addresses, axis, slice(before, shape[axis] - after))[...] = a.addresses
    return from_addresses(a.record, addresses, a.buffer.level, a.kind)


@rule(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = call(np.asarray, a)
    if prepend is not None or append is not None:
        edge = _along(a, axis, slice(1)).shape
        parts = [part for part in (prepend, a, append) if part is not None]
        parts = [part if shape_of(part) else call(np.broadcast_to, part, edge) for part in parts]
        a = call(np.concatenate, parts, axis)
    for _ in range(n):
        a = _along(a, axis, slice(1, None)) - _along(a, axis, slice(-1))
    return a


@rule(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = call(np.asarray, y)
    if x is not None:
        x = call(np.asarray, x)
        dx = call(np.diff, x, axis=axis if x.ndim > 1 else 0)
        if x.ndim == 1:
            dx = dx.reshape((-1,) + (1,) * (y.ndim - 1 - axis % y.ndim))
    return (dx * (_along(y, axis, slice(1, None)) + _along(y, axis, slice(-1))) / 2).sum(axis)


@rule(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = as_array(a), as_array(v)
    if not a.size:
        return np.zeros(v.shape, int)
    record, places = a.record, contiguous(v)
    details, out = (contiguous(a), a.size, side == "right"), record.allocate(v.size)
    record.add(SEARCH, out, record.describe(details), v.size, places)
    return fresh(record, out, v.shape, DATA, "i")


@rule(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (call(np.asarray, a) for a in (x, xp, fp))
    piece = call(np.searchsorted, xp[1:-1], x, "right")
    slopes = call(np.diff, fp) / call(np.diff, xp)
    start, height, slope = (call(np.take, a, piece) for a in (xp, fp, slopes))
    inside = call(
        np.where, x < xp[0], fp[0] if left is None else left, height + slope * (x - start)
    )
    return call(np.where, x > xp[-1], fp[-1] if right is None else right, inside)


def _correlation(signal: Floats, weights: Floats) -> tuple:
    def pull_back(g: Floats) -> tuple:
        return np.convolve(g, weights), np.correlate(signal, g, "valid")

    return np.correlate(signal, weights, "valid"), pull_back


@rule(np.convolve, kind=BILINEAR)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    short, long = sorted((reshape(a, -1), reshape(v, -1)), key=len)
    k = len(short)
    ends = {"full": (k - 1, k - 1), "same": (k // 2, (k - 1) // 2), "valid": (0, 0)}[mode]
    signal, weights = _padded(long, 0, *ends), short[::-1]
    m, record = len(signal) - k + 1, long.record
    if m * k > _MOST_PRODUCTS and not record.prefers_kernel:
        return step(_correlation, signal, weights, shapes=[(m,)], structure=program.MULTILINEAR)
    # The windows of the signal are the rows of a matrix whose strides are both 1.
    windows = VALUES, contiguous(signal), 1, 1, signal.buffer.level > DATA
    column = VALUES, contiguous(weights), 1, 0, weights.buffer.level > DATA
    out = record.allocate(m)
    record.add(PRODUCT, out, record.describe((m, k, 1, *windows, *column)))
    return fresh(record, out, (m,), max(signal.buffer.level, weights.buffer.level))


@rule(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if shape_of(a) < shape_of(v):
        return _correlate(v, a, mode)[::-1].conj()
    return call(np.convolve, a, call(np.conj, v)[::-1], mode)


def _fourier(
    axes: tuple[int, ...], inverse: bool, real: Floats, imag: Floats | None = None
) -> tuple:
    def transform(z: Any, backward: bool) -> tuple[Floats, Floats]:
        w = np.fft.ifftn(z, None, axes, "forward") if backward else np.fft.fftn(z, None, axes)
        return w.real, w.imag

    def pull_back(g: Floats, h: Floats) -> tuple:
        return transform(g + 1j * h, not inverse)[: 1 if imag is None else 2]

    return *transform(real if imag is None else real + 1j * imag, inverse), pull_back


def _compiled(parts: tuple[Any, ...], axis: int, inverse: bool) -> tuple[Any, Any]:
    """Return the real and imaginary parts of the transforms along an axis, a step for each."""
    both, axis = [*parts, np.zeros(shape_of(parts[0]))][:2], axis % parts[0].ndim
    rows = combine(lambda addresses: np.stack([a.swapaxes(axis, -1) for a in addresses], -2), both)
    record, size, start = rows.record, rows.shape[-1], contiguous(rows)
    table, out = record.block(plan(size, inverse)), record.allocate(rows.size)
    record.scratch = max(record.scratch, SPARE * size // steps.BLOCK + 1)
    for at in range(0, rows.size, 2 * size):
        record.add(steps.FOURIER, out + at, start + at, size, table)
    made = fresh(record, out, rows.shape, rows.buffer.level)
    real, imag = (made.addresses[..., k, :].swapaxes(axis, -1) for k in (0, 1))
    return made.derived(real), made.derived(imag)


def _resized(a: Any, axis: int, length: int) -> Any:
    extra = length - a.shape[axis]
    return _padded(a, axis, 0, extra) if extra >= 0 else _along(a, axis, slice(length))


def _transform(inverse: bool, is_real: bool, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    a = call(np.asarray, a)
    axes = tuple(range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes)
    last = axes[-1]
    if s is None:
        s = [a.shape[axis] for axis in axes]
        s[-1] = 2 * s[-1] - 2 if inverse and is_real else s[-1]
    if inverse and is_real:
        # The real part counts each frequency and its mirror image once.
        k = np.arange(s[-1] // 2 + 1)
        weights = 2.0 - (k == 0) - (2 * k == s[-1])
        a = _resized(a, last, len(k)) * weights.reshape((-1,) + (1,) * (a.ndim - 1 - last % a.ndim))
    for axis, length in zip(axes, s, strict=True):
        a = _resized(a, axis, length)
    parts: tuple[Any, ...] = (a.real, a.imag) if contents((a,)) & COMPLEX else (a,)
    is_short = a.size <= _LONGEST_COMPILED or CURRENT.get().prefers_kernel
    if is_short and all(map(radices, s)):
        for axis in axes:
            parts = _compiled(parts, axis, inverse)
        real, imag = parts
    else:
        real, imag = step(
            partial(_fourier, axes, inverse), *parts, shapes=[a.shape] * 2, structure=program.LINEAR
        )
    result = real if inverse and is_real else join(real, imag)
    if is_real and not inverse:
        result = _along(result, last, slice(s[-1] // 2 + 1))
    power = 0.5 if norm == "ortho" else float(inverse != (norm == "forward"))
    return result / prod(s) ** power if power else result


def _fourier_rules(prefix: str) -> dict[str, Function]:
    transform = partial(_transform, "i" in prefix, "r" in prefix)

    def one(a: Any, n: Any = None, axis: int = -1, norm: Any = None, **_: Any) -> Any:
        return transform(a, None if n is None else [n], [axis], norm)

    def two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, **_: Any) -> Any:
        return transform(a, s, axes, norm)

    def any_number(a: Any, s: Any = None, axes: Any = None, norm: Any = None, **_: Any) -> Any:
        return transform(a, s, axes, norm)

    return {f"{prefix}fft": one, f"{prefix}fft2": two, f"{prefix}fftn": any_number}


#: By name, as `scipy.fft` has the same functions and is slow to import.
FOURIER = {name: f for p in ("", "i", "r", "ir") for name, f in _fourier_rules(p).items()}
RULES.update({getattr(np.fft, name): function for name, function in FOURIER.items()})
