"""Data in host memory, as the user holds it, and clean pieces of it for the kernels."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Data = tuple[Floats, Floats, Floats, int, int]  # x, y, sigma, and a range of their points.

NO_SIGMA = np.ones(1)
_FLOAT64 = NO_SIGMA.dtype
_RUN = 16  # A sample takes neighbours, which cost little more to read than one point does.


class Points:
    """Arrays of any real type and layout, which are converted one piece at a time.

    Attributes
    ----------
    x, y, sigma
        Of shapes (k, size), (size,), and (size,) or (1,). An x of shape (size,) becomes one
        row, and `is_vector` says that the model takes it as it was.
    keep
        The points that count, or None for all.
    """

    def __init__(self, x: Any, y: Any, sigma: Any = NO_SIGMA, keep: Any = None) -> None:
        self.is_vector = x.ndim == 1
        self.x, self.y, self.sigma, self.keep = x[None] if self.is_vector else x, y, sigma, keep
        self.size = len(y)
        self.count = self.size if keep is None else int(np.count_nonzero(keep))
        self.is_clean = (
            keep is None
            and _is_clean(x)
            and _is_clean(y)
            and (sigma is NO_SIGMA or _is_clean(sigma))
        )

    def data(self, start: int, stop: int) -> Data:
        """Return a range of the points, copied only if it has to be."""
        if self.is_clean:
            return self.x, self.y, self.sigma, start, stop
        piece = self.take(slice(start, stop))
        return piece.x, piece.y, piece.sigma, 0, piece.size

    def take(self, index: Any) -> "Points":
        """Return the kept points among those at `index`, as clean arrays."""
        keep = None if self.keep is None else self.keep[index]

        def pick(array: Any) -> Floats:
            part = array[..., index]
            return clean(part if keep is None else part.compress(keep, axis=-1))

        sigma = clean(self.sigma) if len(self.sigma) == 1 else pick(self.sigma)
        return Points(pick(self.x), pick(self.y), sigma)

    def cleaned(self) -> "Points":
        """Return all the kept points, as clean arrays."""
        return self if self.is_clean else self._copy

    @cached_property
    def _copy(self) -> "Points":
        return self.take(slice(None))

    def sample(self, size: int) -> "Points":
        """Return about `size` points, spread over all. The same data give the same sample."""
        wanted, runs = size // _RUN, self.size // _RUN
        offsets = np.random.default_rng(0).integers(runs // wanted, size=wanted)
        chosen = np.arange(wanted) * runs // wanted + offsets

        def pick(array: Any) -> Any:
            if array.ndim == 2:
                return pick(array[0])[None] if len(array) == 1 else np.array([*map(pick, array)])
            table = array[: runs * _RUN].reshape(runs, _RUN)
            # `take` is much faster, but would first copy all of an array that is not contiguous.
            is_plain = table.flags.c_contiguous and table.flags.aligned
            return (table.take(chosen, axis=0) if is_plain else table[chosen]).ravel()

        sigma = self.sigma if len(self.sigma) == 1 else pick(self.sigma)
        keep = None if self.keep is None else pick(self.keep)
        return Points(pick(self.x), pick(self.y), sigma, keep).cleaned()

    def glimpse(self, size: int) -> Floats:
        """Return x at no more than `size` of the kept points."""
        if self.size <= size:
            return self.cleaned().x
        if self.keep is None:
            return clean(self.x[:, :: -(-self.size // size)])
        # The first kept point of each stretch, so that no pattern of gaps can hide them all.
        stride = -(-self.size // size)
        starts = np.arange(0, self.size - stride + 1, stride)
        offsets = self.keep[: len(starts) * stride].reshape(-1, stride).argmax(axis=1)
        return self.take(
            starts + offsets if self.keep[starts + offsets].any() else np.s_[-stride:]
        ).x

    def model_x(self) -> Floats:
        """Return x at all the kept points, in the shape that the model takes."""
        x = self.cleaned().x
        return x[0] if self.is_vector else x


def clean(array: Any) -> Floats:
    """Return `array` as the kernels need it: native, aligned, contiguous float64."""
    return array if _is_clean(array) else np.array(array, np.float64, order="C")


def is_finite(array: Any) -> bool:
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)  # `all` starts more slowly.


def _is_clean(array: Any) -> bool:
    return bool(array.dtype == _FLOAT64 and (flags := array.flags).c_contiguous and flags.aligned)
