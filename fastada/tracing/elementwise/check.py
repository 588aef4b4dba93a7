"""Compare a trace with its model: type tests, caught errors and chance all get past proxies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.interpreter import Floats

_TOLERANCE, _TINY = 1e-9, 1e-300


def require_agreement(
    model: Callable[..., Any], traced: Callable[[Floats], Floats], x: Floats, parameters: Floats
) -> None:
    """Raise `Untraceable` unless the two agree at `parameters` and at a point nearby."""
    # A start at zero or one can hide a whole term, and equal parameters can hide a mix-up.
    nearby = [(p or 1) * 0.01 / (n + 2) + p for n, p in enumerate(parameters.tolist())]
    with np.errstate(all="ignore"):
        require_agreement_at(model, traced, x, [parameters, np.array(nearby)])


def require_agreement_at(
    model: Callable[..., Any], traced: Callable[[Floats], Floats], x: Floats, points: list[Floats]
) -> None:
    """Raise `Untraceable` unless the two agree at each of these sets of parameters."""
    for point in points:
        if not _agree(_call(model, x, point), traced(point)[0]):
            raise Untraceable("the model gives other values on real arrays than when traced")


def _call(model: Callable[..., Any], x: Floats, parameters: Floats) -> Any:
    try:
        values = np.asarray(model(x.copy(), *parameters))
    except Exception as error:
        raise Untraceable(f"the model raised {type(error).__name__} on real arrays") from error
    if values.dtype.kind not in "biuf" or values.shape not in ((), (1,), x.shape[-1:]):
        raise Untraceable("the model does not return one real number for each point")
    return values


def _agree(expected: Floats, actual: Floats) -> bool:
    relative = (expected - actual) / (actual + _TINY)
    if relative.dot(relative) < _TOLERANCE**2:
        return True  # The usual case, at a fraction of the cost of the test below.
    # Where terms cancel, rounding is relative to the model's usual size, not to the result.
    sizes = np.sort(np.abs(actual[np.isfinite(actual) & (actual != 0)]))
    slack = _TOLERANCE * sizes[len(sizes) // 2] if len(sizes) else 0
    close = np.abs(expected - actual) <= _TOLERANCE * np.abs(actual) + max(slack, _TINY)
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    return bool(((close & np.isfinite(actual)) | same).all())
