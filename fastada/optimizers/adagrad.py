"""The AdaGrad optimizer object."""

from __future__ import annotations  # Keeps `help` from spelling out Rates.

from fastada.optimizers.hyperparameters import Rates
from fastada.optimizers.optimizer import Optimizer


class AdaGrad(Optimizer):
    """AdaGrad (Duchi, Hazan and Singer, 2011), with the defaults of ``torch.optim.Adagrad``.

    Each step is::

        s = decay*s + g**2
        x = x - lr / (1 + (t - 1)*lr_decay) * g / (sqrt(s) + eps)

    Parameters
    ----------
    params : ndarray, or list or dict of them
        The arrays to update in place: float32, float64 or complex, of any shape.
    lr : float or callable, or list or dict of them
        The learning rate, or a schedule ``t -> lr`` with t from 1, or one for each array.
    eps : float
        Positive. It keeps the divisor from zero.
    lr_decay : float
        How fast the learning rate falls.
    initial_accumulator_value : float
        The value of s before the first step.
    decay : float
        In [0, 1]. Below 1, old gradients are forgotten, as in RMSProp.
    eps_in_sqrt : bool
        Divide by ``sqrt(s + eps)``, as optax and Keras do.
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
    >>> opt = AdaGrad(x)
    >>> opt.step(2 * x)
    >>> x.round(4)
    array([ 0.99, -1.99])
    """

    __slots__ = ()

    def __init__(
        self,
        params: object,
        lr: Rates = 0.01,
        eps: float = 1e-10,
        lr_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        *,
        decay: float = 1.0,
        eps_in_sqrt: bool = False,
        weight_decay: float = 0.0,
        maximize: bool = False,
        bounds: object = None,
    ) -> None:
        super().__init__(
            "adagrad",
            params,
            bounds,
            lr=lr,
            eps=eps,
            lr_decay=lr_decay,
            initial_accumulator_value=initial_accumulator_value,
            decay=decay,
            eps_in_sqrt=eps_in_sqrt,
            weight_decay=weight_decay,
            maximize=maximize,
        )
