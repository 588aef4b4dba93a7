"""Adam: Kingma and Ba, arXiv:1412.6980, Algorithm 1.

AMSGrad: Reddi, Kale and Kumar, ICLR 2018. Decoupled weight decay: Loshchilov and Hutter,
arXiv:1711.05101. The papers' beta1 is `momentum` here, and their beta2 is `rho`.
"""

from math import sqrt

from fastada.rules.element import Floats, select
from fastada.rules.options import BELOW_ONE, POSITIVE, Schedule, flag, shared_options
from fastada.rules.rule import Options, Rule


def plain(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Divide the gradient's mean by its root mean square."""
    v, m = _averages(g, state, c)
    return _step(x, v, m, c), (v, m)


def with_maximum(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Divide the gradient's mean by the largest root mean square so far."""
    v, m = _averages(g, state, c)
    v_max = select(v > state[2], v, state[2])
    return _step(x, v_max, m, c), (v, m, v_max)


def _averages(g: float, state: Floats, c: Floats) -> tuple[float, float]:
    v, m = state[0], state[1]
    rho, one_minus_rho, momentum, one_minus_momentum = c[0], c[1], c[2], c[3]
    return rho * v + one_minus_rho * (g * g), momentum * m + one_minus_momentum * g


def _step(x: float, v: float, m: float, c: Floats) -> float:
    unbias_mean, unbias_root, eps, decay = c[4], c[5], c[6], c[7]
    step = unbias_mean * m / (unbias_root * sqrt(v) + eps)
    return step + decay * x if decay else step


def configure(
    *,
    lr: float | Schedule = 0.001,
    momentum: float = 0.9,
    rho: float = 0.999,
    eps: float = 1e-8,
    amsgrad: bool = False,
    weight_decay: float = 0.0,
    decoupled_weight_decay: bool = False,
    maximize: bool = False,
) -> Rule:
    """Check the options of `fastada.Adam`, and describe the rule that they select."""
    options = shared_options(lr, weight_decay, maximize) | {
        "momentum": BELOW_ONE.number("momentum", momentum),
        "rho": BELOW_ONE.number("rho", rho),  # No schedule: the bias correction assumes none.
        "eps": POSITIVE.number("eps", eps),
        "amsgrad": flag("amsgrad", amsgrad),
        "decoupled_weight_decay": flag("decoupled_weight_decay", decoupled_weight_decay),
    }
    state = {"mean_square": 0.0, "mean": 0.0} | ({"max_mean_square": 0.0} if amsgrad else {})
    return Rule("adam", with_maximum if amsgrad else plain, state, options, _derive, uses_t=True)


def _derive(now: Options, t: int) -> Floats:
    rho, momentum, decay = now["rho"], now["momentum"], now["weight_decay"]
    coupled, decoupled = (0.0, decay) if now["decoupled_weight_decay"] else (decay, 0.0)
    mean, root = 1 / (1 - momentum**t), 1 / sqrt(1 - rho**t)  # The corrections for bias.
    lr, eps = now["lr"], now["eps"]
    return lr, coupled, rho, 1 - rho, momentum, 1 - momentum, mean, root, eps, decoupled
