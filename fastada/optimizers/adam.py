"""The Adam optimizer object."""

from __future__ import annotations  # Keeps `help` from spelling out Rates.

from fastada.optimizers.hyperparameters import Rates
from fastada.optimizers.optimizer import Optimizer


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2014), with the defaults of ``torch.optim.Adam``.

    Step t is::

        m = momentum*m + (1 - momentum)*g
        v = rho*v + (1 - rho)*g**2
        x = x - lr * m/(1 - momentum**t) / (sqrt(v/(1 - rho**t)) + eps)

    Parameters
    ----------
    params : ndarray, or list or dict of them
        The arrays to update in place: float32, float64 or complex, of any shape.
    lr : float or callable, or list or dict of them
        The learning rate, or a schedule ``t -> lr`` with t from 1, or one for each array.
    momentum, rho : float
        The decays of the two running averages, in [0, 1). torch calls the pair ``betas``.
    eps : float
        Positive. It keeps the divisor from zero.
    amsgrad : bool
        Divide by the largest v so far (Reddi, Kale and Kumar, 2018).
    weight_decay : float
        Add ``weight_decay * x`` to the gradient.
    decoupled_weight_decay : bool
        Subtract ``lr * weight_decay * x`` from x instead. This is AdamW.
    maximize : bool
        Step uphill.
    bounds : tuple, or list or dict of them, optional
        ``(lower, upper)`` to clip to after each step, or one such tuple for each array.
        A side is a number, an array that broadcasts to the parameter, or None.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.array([1.0, -2.0])
    >>> opt = Adam(x, lr=0.1)
    >>> opt.step(2 * x)
    >>> x.round(4)
    array([ 0.9, -1.9])
    """

    __slots__ = ()

    def __init__(
        self,
        params: object,
        lr: Rates = 0.001,
        momentum: float = 0.9,
        rho: float = 0.999,
        eps: float = 1e-8,
        *,
        amsgrad: bool = False,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        maximize: bool = False,
        bounds: object = None,
    ) -> None:
        super().__init__(
            "adam",
            params,
            bounds,
            lr=lr,
            momentum=momentum,
            rho=rho,
            eps=eps,
            amsgrad=amsgrad,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
        )
