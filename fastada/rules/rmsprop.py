"""RMSProp: Hinton's lecture 6 (2012). The centered form: Graves, arXiv:1308.0850."""

from math import sqrt

from fastada.rules.element import Floats
from fastada.rules.options import BELOW_ONE, POSITIVE, Schedule, flag, shared_options, split_eps
from fastada.rules.rule import Options, Rule


def plain(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Divide the gradient by its root mean square."""
    (v,) = state
    rho, one_minus_rho, eps_inside, eps_outside = c[0], c[1], c[2], c[3]
    v = rho * v + one_minus_rho * (g * g)
    return g / (sqrt(v + eps_inside) + eps_outside), (v,)


def centered(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Divide the gradient by its standard deviation."""
    q, m = state
    rho, one_minus_rho, eps_inside, eps_outside = c[0], c[1], c[2], c[3]
    # q is Graves's v - m^2, by a recurrence that cannot round below zero.
    q = rho * (q + one_minus_rho * ((g - m) * (g - m)))
    m = rho * m + one_minus_rho * g
    return g / (sqrt(q + eps_inside) + eps_outside), (q, m)


def plain_momentum(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Accumulate the steps of `plain` in a velocity."""
    v, velocity = state
    momentum = c[4]
    step, (v,) = plain(x, g, (v,), c)
    velocity = momentum * velocity + step
    return velocity, (v, velocity)


def centered_momentum(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Accumulate the steps of `centered` in a velocity."""
    q, m, velocity = state
    momentum = c[4]
    step, (q, m) = centered(x, g, (q, m), c)
    velocity = momentum * velocity + step
    return velocity, (q, m, velocity)


# By (centered, momentum). Separate functions, so that no form pays for state it does not use.
_FORMS = {
    (False, False): (plain, ("mean_square",)),
    (False, True): (plain_momentum, ("mean_square", "velocity")),
    (True, False): (centered, ("variance", "mean")),
    (True, True): (centered_momentum, ("variance", "mean", "velocity")),
}


def configure(
    *,
    lr: float | Schedule = 0.01,
    rho: float | Schedule = 0.99,
    eps: float = 1e-8,
    centered: bool = False,
    momentum: float = 0.0,
    eps_in_sqrt: bool = False,
    weight_decay: float = 0.0,
    maximize: bool = False,
) -> Rule:
    """Check the options of `fastada.RMSProp`, and describe the rule that they select."""
    options = shared_options(lr, weight_decay, maximize) | {
        "rho": BELOW_ONE.number_or_schedule("rho", rho),
        "eps": POSITIVE.number("eps", eps),
        "centered": flag("centered", centered),
        "momentum": BELOW_ONE.number("momentum", momentum),
        "eps_in_sqrt": flag("eps_in_sqrt", eps_in_sqrt),
    }
    update, state = _FORMS[bool(centered), bool(momentum > 0)]
    name = "centered-rmsprop" if centered else "rmsprop"
    return Rule(name, update, dict.fromkeys(state, 0.0), options, _derive)


def _derive(now: Options, t: int) -> Floats:
    rho, (inside, outside) = now["rho"], split_eps(now["eps"], now["eps_in_sqrt"])
    return now["lr"], now["weight_decay"], rho, 1 - rho, inside, outside, now["momentum"]
