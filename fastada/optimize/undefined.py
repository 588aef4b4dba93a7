"""The exceptions by which an objective says that it has no value at a point."""

import math

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from fastada.solvers.machine import STARTING


def _domain_errors() -> tuple[str, ...]:
    """Return how `math` begins its messages, which depends on the version of Python."""
    messages = set()
    for function in (math.log, math.log1p, math.sqrt, math.acos, math.atanh, math.gamma, math.sin):
        try:
            function(-math.inf if function is math.sin else -2.0)
        except ValueError as error:
            messages.add(str(error).partition(", got")[0])
    return tuple(messages)


_DOMAIN_ERRORS = _domain_errors()
#: What code that indexes, casts or divides raises far outside the range that it was written for.
OUT_OF_RANGE = ArithmeticError, LookupError, ValueError


def counts_as_nan(error: Exception, runs: NDArray[np.void]) -> bool:
    """Whether an exception only shows that the solver's trial went too far. None does at x0."""
    return bool(runs["stage"][0] >= STARTING) and is_undefined(error)


def is_undefined(error: Exception) -> bool:
    if isinstance(error, OverflowError | LinAlgError):
        return True
    return type(error) is ValueError and str(error).startswith(_DOMAIN_ERRORS)
