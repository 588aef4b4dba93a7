"""AdaDelta: Zeiler, arXiv:1212.5701, Algorithm 1."""

from math import sqrt

from fastada.rules.element import Floats
from fastada.rules.options import BELOW_ONE, POSITIVE, Schedule, choice, shared_options
from fastada.rules.rule import Options, Rule


def update(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Scale the gradient by RMS[update] / RMS[gradient], or by RMS[x] / RMS[gradient]."""
    v, u = state
    rho, one_minus_rho, eps, of_parameter = c[0], c[1], c[2], c[3]
    v = rho * v + one_minus_rho * (g * g)
    if of_parameter:
        u = rho * u + one_minus_rho * (x * x)
    step = g * sqrt(u + eps) / sqrt(v + eps)
    if not of_parameter:
        u = rho * u + one_minus_rho * (step * step)
    return step, (v, u)


def moments(g: float, step: float, state: Floats, c: Floats) -> tuple[float, float, Floats]:
    """Average the squares of a step chosen elsewhere, in place of the rule's own."""
    v, u = state
    rho, one_minus_rho = c[0], c[1]
    v = rho * v + one_minus_rho * (g * g)
    u = rho * u + one_minus_rho * (step * step)
    return u, v, (v, u)


def configure(
    *,
    lr: float | Schedule = 1.0,
    rho: float | Schedule = 0.9,
    eps: float = 1e-6,
    numerator: str = "update",
    weight_decay: float = 0.0,
    maximize: bool = False,
) -> Rule:
    """Check the options of `fastada.AdaDelta`, and describe the rule that they select."""
    options = shared_options(lr, weight_decay, maximize) | {
        "rho": BELOW_ONE.number_or_schedule("rho", rho),
        "eps": POSITIVE.number("eps", eps),
        "numerator": choice("numerator", numerator, ("update", "parameter")),
    }
    state = {"mean_square": 0.0, f"mean_square_{numerator}": 0.0}
    return Rule("adadelta", update, state, options, _derive, moments=moments)


def _derive(now: Options, t: int) -> Floats:
    rho, of_parameter = now["rho"], now["numerator"] == "parameter"
    return now["lr"], now["weight_decay"], rho, 1 - rho, now["eps"], of_parameter
