"""A graph as plain scalar functions, ready to be linked into any back end's kernels."""

from functools import lru_cache
from typing import Any

import numpy as np

from fastada.backends.entries import Signature
from fastada.backends.linking import Function
from fastada.tracing.elementwise.graph import Expression, Untraceable
from fastada.tracing.elementwise.interpreter import link_scipy
from fastada.tracing.elementwise.source import model_source
from fastada.tracing.elementwise.store import load

# Compiling takes seconds at this size, and Numba allows no tuple longer than this.
MAX_COMPILED_NODES = 1000


class ScalarCode:
    """Two functions that compute a graph's outputs in one precision.

    `prologue(parameters, constants)` returns a tuple of all that is the same at every point.
    `point(that_tuple, x, i)` returns the tuple of outputs at `x[:, i]`. Both convert what they
    read, so the arrays may have any real type.

    Attributes
    ----------
    bindings : dict
        For `link`. They replace the globals `prologue`, `point` and `real` (the scalar type).
    """

    def __init__(self, expression: Expression, real: type) -> None:
        module = load(model_source(expression))
        self.bindings = {"prologue": module.prologue, "point": module.point, "real": real}
        self._entry = module.entry

    def cpu_kernel(self, function: Function, **bindings: Any) -> Any:
        """Like `kernel`, with this code and the vectorised elementary functions bound.

        Arguments must be positional.
        """
        from fastada.backends.cpu.compiler import kernel  # Small fits need no Numba.
        from fastada.backends.cpu.elementary import VECTORISED

        link_scipy()
        is_double = self.bindings["real"] is np.float64
        elementary = VECTORISED if is_double else {"from_scipy": VECTORISED["from_scipy"]}
        return kernel(self._entry, body=function, **(elementary | self.bindings | bindings))

    def cpu_address(self, function: Function, signature: Signature) -> int:
        """Compile or load `cpu_kernel(function)`, for `call_at`."""
        from numba import types

        from fastada.backends.cpu.entries import entry_of, numba_type

        arguments = types.StarArgTuple([*map(numba_type, signature)])
        return entry_of(self.cpu_kernel(function), (arguments,)).address


@lru_cache(maxsize=256)
def scalar_code(expression: Expression, dtype: np.dtype) -> ScalarCode:
    real = dtype.type
    if real not in (np.float32, np.float64):
        raise ValueError(f"models are computed in float32 or float64, not {dtype}")
    if max(len(expression.nodes), len(expression.outputs)) > MAX_COMPILED_NODES:
        raise Untraceable(f"the model is too large to compile: over {MAX_COMPILED_NODES} steps")
    return ScalarCode(expression, real)
