"""AdaGrad: Duchi, Hazan and Singer, JMLR 12 (2011), in its diagonal form."""

from math import sqrt

from fastada.rules.element import Floats
from fastada.rules.options import (
    NON_NEGATIVE,
    POSITIVE,
    UP_TO_ONE,
    Schedule,
    flag,
    shared_options,
    split_eps,
)
from fastada.rules.rule import Options, Rule


def update(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Divide the gradient by the root of the sum of its squares."""
    (s,) = state
    decay, eps_inside, eps_outside = c[0], c[1], c[2]
    s = decay * s + g * g
    return g / (sqrt(s + eps_inside) + eps_outside), (s,)


def configure(
    *,
    lr: float | Schedule = 0.01,
    eps: float = 1e-10,
    lr_decay: float = 0.0,
    initial_accumulator_value: float = 0.0,
    decay: float = 1.0,
    eps_in_sqrt: bool = False,
    weight_decay: float = 0.0,
    maximize: bool = False,
) -> Rule:
    """Check the options of `fastada.AdaGrad`, and describe the rule that they select."""
    initial = NON_NEGATIVE.number("initial_accumulator_value", initial_accumulator_value)
    options = shared_options(lr, weight_decay, maximize) | {
        "eps": POSITIVE.number("eps", eps),
        "lr_decay": NON_NEGATIVE.number("lr_decay", lr_decay),
        "initial_accumulator_value": initial,
        "decay": UP_TO_ONE.number("decay", decay),
        "eps_in_sqrt": flag("eps_in_sqrt", eps_in_sqrt),
    }
    state = {"sum_square": initial}
    return Rule("adagrad", update, state, options, _derive, uses_t=bool(lr_decay > 0))


def _derive(now: Options, t: int) -> Floats:
    lr = now["lr"] / (1 + (t - 1) * now["lr_decay"])
    return lr, now["weight_decay"], now["decay"], *split_eps(now["eps"], now["eps_in_sqrt"])
