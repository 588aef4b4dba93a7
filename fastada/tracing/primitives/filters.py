"""SciPy's linear filters of images, as sums of correlations along the last axis."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.base import COMPLEX, Unknown, call, contents
from fastada.tracing.arrays.complexes import shape_of
from fastada.tracing.record.record import CURRENT, LARGE

#: NumPy's names for SciPy's ways to extend an array.
_PADDING = {
    **{"reflect": "symmetric", "symm": "symmetric", "mirror": "reflect", "nearest": "edge"},
    **{"wrap": "wrap", "grid-wrap": "wrap", "constant": "constant", "fill": "constant"},
}


def _correlated(image: Any, weights: Any, ends: Sequence[Any], mode: str, fill: Any) -> Any:
    """Pad by `ends`, and return the weighted sum over each whole window."""
    if mode not in _PADDING or contents((weights,)) & COMPLEX:
        return Unknown("calls a filter with options that are not traced")
    # A fit takes a filter for each parameter either way, and a large one is faster in SciPy.
    if not (record := CURRENT.get()).may_call and prod(shape_of(image)) >= LARGE:
        record.is_hopeless = True
        record.refuse("filters an image so large that differences are faster")
    image = call(np.pad, image, ends, _PADDING[mode], constant_values=fill)
    # In the flattened image, each row of the weights meets one run. Some windows straddle rows.
    places = np.arange(image.size).reshape(image.shape)
    corners = places[tuple(slice(n) for n in np.subtract(image.shape, weights.shape) + 1)]
    flat, length = image.ravel(), corners.item(-1) + weights.shape[-1]
    terms = (
        call(np.convolve, flat[places[(*row, 0)] :][:length], weights[row][::-1], "valid")
        for row in np.ndindex(weights.shape[:-1])
    )
    return reduce(add, terms)[corners]


def _filter(sign: int, input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    """Correlate, or with a `sign` of -1 convolve."""
    weights = call(np.flip, weights) if sign < 0 else call(np.asarray, weights)
    ends = [(k // 2, (k - 1) // 2)[::sign] for k in weights.shape]
    return _correlated(input, weights, ends, mode, cval)


def _correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    """SciPy's other filters along an axis, the Gaussian among them, call this one."""
    if output is not None:
        return Unknown("gives a filter its output, which is not traced")
    rows, k = call(np.swapaxes, input, axis, -1), len(weights)
    ends = [(0, 0)] * (rows.ndim - 1) + [(k // 2 + origin, (k - 1) // 2 - origin)]
    weights = call(np.reshape, weights, (1,) * (rows.ndim - 1) + (k,))
    return _correlated(rows, weights, ends, mode, cval).swapaxes(axis, -1)


def _gaussian(along: Function, input: Any, sigma: Any, **options: Any) -> Any:
    axes = len(shape_of(input))
    for axis, width in enumerate(sigma if shape_of(sigma) else [sigma] * axes):
        input = along(input, width, axis, **options) if width > 0 else input
    return input


def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    if mode == "valid" and np.less(shape_of(in1), shape_of(in2)).any():
        in1, in2 = in2, in1
    ends = [
        {"full": (k - 1, k - 1), "same": (k // 2, (k - 1) // 2), "valid": (0, 0)}[mode]
        for k in shape_of(in2)
    ]
    return _correlated(in1, call(np.flip, in2), ends, boundary, fillvalue)


def find_filter(module: str, name: str, convert: Function) -> Function | None:
    """Return the rule for a function of SciPy's, by name, as its modules are slow to import."""
    if module.startswith("scipy.ndimage") and name == "gaussian_filter":
        from scipy.ndimage import gaussian_filter1d

        return partial(_gaussian, convert(gaussian_filter1d))
    return _RULES.get((".".join(module.split(".")[:2]), name))


_RULES: dict[tuple[str, str], Function] = {
    ("scipy.ndimage", "correlate1d"): _correlate1d,
    ("scipy.ndimage", "correlate"): partial(_filter, 1),
    ("scipy.ndimage", "convolve"): partial(_filter, -1),
    ("scipy.signal", "convolve2d"): _convolve2d,
}
