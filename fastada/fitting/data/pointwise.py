"""Whether a function's value at a point depends on that point alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.inputs.masks import masked_as_nan

# From points along the last axis to their values, along the last axis.
OfPoints = Callable[[Floats], Any]

_TOLERANCE = 1e-9


def is_pointwise(function: OfPoints, x: Floats, company: Floats | None = None) -> bool:
    """Whether every point has the same value among other neighbours.

    Every other point is taken, in reverse, which changes any sum, length or convolution. They go
    in the midst of `company`, whose values must not change either. So a statistic such as a
    minimum or a median has to be the same for all the `x` that pass with one company.
    """
    company = x[..., :0] if company is None else company
    middle = (company.shape[-1] + 1) // 2
    values = _values(function, x)
    others = _values(function, company) if middle else values[:, :0]

    def mixed(own: Floats, around: Floats, parity: int) -> Floats:
        hand = own[..., parity::2][..., ::-1]
        return np.concatenate([around[..., :middle], hand, around[..., middle:]], axis=-1)

    return all(
        _agree(_values(function, mixed(x, company, parity)), mixed(values, others, parity))
        for parity in range(min(x.shape[-1], 2))
    )


def is_same_in_pieces(function: OfPoints, pieces: Sequence[Floats]) -> bool:
    """Whether the values on each piece are those on all the pieces together."""
    whole = _values(function, np.concatenate(pieces, axis=-1))
    return _agree(np.hstack([_values(function, piece) for piece in pieces]), whole)


def _values(function: OfPoints, x: Floats) -> Floats:
    """Return a column for each point. The function may overwrite `x`, or reuse its result."""
    with np.errstate(all="ignore"):
        values = masked_as_nan(function(x.copy())).astype(np.float64)
    columns = values.reshape(-1, x.shape[-1]) if values.size > 1 else values.reshape(1, 1)
    return np.broadcast_to(columns, (len(columns), x.shape[-1]))


def _agree(actual: Floats, expected: Floats) -> bool:
    if actual.shape != expected.shape:
        return False
    for got, row in zip(actual, expected, strict=True):
        if not np.array_equal(got, row):
            # Where terms cancel, rounding is relative to the usual size, not to the result.
            sizes = np.abs(row[np.isfinite(row) & (row != 0)])
            slack = _TOLERANCE * np.median(sizes) if sizes.size else 0.0
            if not np.allclose(got, row, _TOLERANCE, slack, equal_nan=True):
                return False
    return True
