"""The RMSProp optimizer object."""

from __future__ import annotations  # Keeps `help` from spelling out Rates.

from fastada.optimizers.hyperparameters import Rates
from fastada.optimizers.optimizer import Optimizer
from fastada.rules.options import Schedule


class RMSProp(Optimizer):
    """RMSProp (Hinton, 2012), with the defaults of ``torch.optim.RMSprop``.

    Each step is::

        v = rho*v + (1 - rho)*g**2
        x = x - lr * g / (sqrt(v) + eps)

    Parameters
    ----------
    params : ndarray, or list or dict of them
        The arrays to update in place: float32, float64 or complex, of any shape.
    lr : float or callable, or list or dict of them
        The learning rate, or a schedule ``t -> lr`` with t from 1, or one for each array.
    rho : float or callable
        The decay of the running averages, in [0, 1), or a schedule ``t -> rho``.
        torch calls it ``alpha``.
    eps : float
        Positive. It keeps the divisor from zero.
    centered : bool
        Replace v with the gradient's running variance (Graves, arXiv:1308.0850).
        Unlike torch's, it cannot round below zero.
    momentum : float
        In [0, 1). The decay of a velocity that sums the steps before `lr` scales them.
    eps_in_sqrt : bool
        Divide by ``sqrt(v + eps)``, as optax and Keras do.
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
    >>> opt = RMSProp(x)
    >>> opt.step(2 * x)
    >>> x.round(4)
    array([ 0.9, -1.9])
    """

    __slots__ = ()

    def __init__(
        self,
        params: object,
        lr: Rates = 0.01,
        rho: float | Schedule = 0.99,
        eps: float = 1e-8,
        centered: bool = False,
        momentum: float = 0.0,
        *,
        eps_in_sqrt: bool = False,
        weight_decay: float = 0.0,
        maximize: bool = False,
        bounds: object = None,
    ) -> None:
        super().__init__(
            "rmsprop",
            params,
            bounds,
            lr=lr,
            rho=rho,
            eps=eps,
            centered=centered,
            momentum=momentum,
            eps_in_sqrt=eps_in_sqrt,
            weight_decay=weight_decay,
            maximize=maximize,
        )
