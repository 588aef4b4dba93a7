"""The arguments of `curve_fit_many`, as they were given."""

from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from fastada.fitting.data.parameters import Model


class Arguments(NamedTuple):
    f: Model
    # Each of these may be an array of any library.
    xdata: Any
    ydata: Any
    p0: Any
    sigma: Any
    bounds: Any
    mask: Any

    absolute_sigma: bool
    fixed: object
    shared: object
    nan_policy: str | None
    loss: str
    f_scale: float
    method: object
    maxfev: int | None
    ftol: float | None
    covariance: bool
    dtype: DTypeLike
    device: str | None
    progress: bool
    dim: object
