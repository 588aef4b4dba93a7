"""The AdaDelta optimizer object."""

from __future__ import annotations  # Keeps `help` from spelling out Rates.

from fastada.optimizers.hyperparameters import Rates
from fastada.optimizers.optimizer import Optimizer
from fastada.rules.options import Schedule


class AdaDelta(Optimizer):
    """AdaDelta (Zeiler, arXiv:1212.5701), with the defaults of ``torch.optim.Adadelta``.

    Each step is::

        v = rho*v + (1 - rho)*g**2
        d = g * sqrt(u + eps) / sqrt(v + eps)
        u = rho*u + (1 - rho)*d**2
        x = x - lr*d

    Parameters
    ----------
    params : ndarray, or list or dict of them
        The arrays to update in place: float32, float64 or complex, of any shape.
    lr : float or callable, or list or dict of them
        The learning rate, or a schedule ``t -> lr`` with t from 1, or one for each array.
    rho : float or callable
        The decay of the running averages, in [0, 1), or a schedule ``t -> rho``.
    eps : float
        Positive. It sets the size of the first steps.
    numerator : {"update", "parameter"}
        With "parameter", u averages ``x**2``, taking in the current x before d is found.
        That is a relative step, not Zeiler's, and it needs a small `lr`.
    weight_decay : float
        Add ``weight_decay * x`` to the gradient.
    maximize : bool
        Step uphill.
    bounds : tuple, or list or dict of them, optional
        ``(lower, upper)`` to clip to after each step, or one such tuple for each array.
        A side is a number, an array that broadcasts to the parameter, or None.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.array([1.0, -2.0])
    >>> opt = AdaDelta(x)
    >>> opt.step(2 * x)
    >>> x.round(4)
    array([ 0.9968, -1.9968])
    """

    __slots__ = ()

    def __init__(
        self,
        params: object,
        lr: Rates = 1.0,
        rho: float | Schedule = 0.9,
        eps: float = 1e-6,
        *,
        numerator: str = "update",
        weight_decay: float = 0.0,
        maximize: bool = False,
        bounds: object = None,
    ) -> None:
        super().__init__(
            "adadelta",
            params,
            bounds,
            lr=lr,
            rho=rho,
            eps=eps,
            numerator=numerator,
            weight_decay=weight_decay,
            maximize=maximize,
        )
