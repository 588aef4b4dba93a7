"""A rule for use inside a user's own compiled loop."""

from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from fastada.inputs.arrays import Array
from fastada.inputs.in_place import as_parameter
from fastada.inputs.options import read_rule
from fastada.optimizers.cpu.loops import UNIFORM, bindings, step_array
from fastada.optimizers.cuda.inside_kernel import link_step
from fastada.rules import RULES


class JitRule:
    """A rule whose step can be called from a ``numba.njit`` function.

    Parameters
    ----------
    method : {"adadelta", "rmsprop", "centered-rmsprop", "adagrad", "adam"}
        The rule, in any letter case.
    **options
        The options of the optimizer object for that rule, other than `bounds`.

    Attributes
    ----------
    step : compiled function
        ``step(x, g, state, coefficients, lower=-inf, upper=inf)`` updates the real 1-D
        array `x` and its `state` in place, on one thread, exactly as the object would.

    Examples
    --------
    >>> import numba, numpy as np
    >>> rule = JitRule("adagrad", lr=1.0)
    >>> step = rule.step
    >>> @numba.njit
    ... def descend(x, state, coefficients):
    ...     for _ in range(200):
    ...         step(x, 2 * (x - 3), state, coefficients)
    >>> x = np.zeros(2)
    >>> descend(x, rule.initial_state(x), rule.coefficients(x))
    >>> x.round(6)
    array([3., 3.])
    """

    def __init__(self, method: str, **options: object) -> None:
        from fastada.backends.cpu.compiler import kernel  # The objects may never need Numba.

        self._rule = rule = RULES[read_rule(method)](**options)
        self.step = kernel(step_array, STATE_COUNT=len(rule.state), **bindings(rule, UNIFORM))

    def device_step(self, cuda: ModuleType) -> Any:
        """Return the step as a device function, for one thread of a CUDA kernel to call.

        Parameters
        ----------
        cuda : module
            The kernel's own: ``numba_cuda_mlir.cuda`` or ``numba.cuda``.

        Returns
        -------
        device function
            ``step(x, g, state, coefficients)``. It checks no shapes, and returns False if
            it left an element as it was because its gradient or update is not finite.
        """
        return link_step(self._rule, cuda)

    def initial_state(self, x: NDArray[Any]) -> NDArray[Any]:
        """Return the state for `x` before any step.

        Parameters
        ----------
        x : ndarray
            The 1-D float32 or float64 array that `step` will update.

        Returns
        -------
        ndarray
            A row like `x` for each of the rule's states.
        """
        _check_vector(x)
        return self._rule.initial_state(x.size, x.dtype)

    def coefficients(self, x: NDArray[Any], t: int | None = None) -> NDArray[Any]:
        """Return the rule's options as `step` takes them.

        Parameters
        ----------
        x : ndarray
            The array that `step` will update, which sets the precision.
        t : int, optional
            The step's number, from 1. Required for Adam, a schedule or `lr_decay`.

        Returns
        -------
        ndarray
            A short vector. Other options of the same rule need no recompiling.
        """
        _check_vector(x)
        if t is None and self._rule.varies:
            raise ValueError("these coefficients change from step to step: pass t")
        if t is not None and t < 1:
            raise ValueError(f"t counts from 1, got {t}")
        return self._rule.coefficients(t or 1, x.dtype)


def _check_vector(x: Array) -> None:
    if as_parameter("x", x).ndim != 1 or x.dtype not in ("float32", "float64"):
        raise ValueError(f"x must be 1-D float32 or float64, got {x.ndim}-D {x.dtype}")
