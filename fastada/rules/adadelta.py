"""AdaDelta: Zeiler, arXiv:1212.5701, Algorithm 1."""

from math import copysign, sqrt

from fastada.rules.element import Floats
from fastada.rules.options import BELOW_ONE, POSITIVE, Schedule, choice, shared_options
from fastada.rules.rule import Options, Rule


def zeiler(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Scale the gradient by RMS[update] / RMS[gradient]."""
    v, u = state
    rho, one_minus_rho, eps = c[0], c[1], c[2]
    v = rho * v + one_minus_rho * (g * g)
    step_squared = _step_squared(g, v, u, eps)
    u = rho * u + one_minus_rho * step_squared
    return copysign(sqrt(step_squared), g), (v, u)


def relative(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Scale the gradient by RMS[x] / RMS[gradient]."""
    v, u = state
    rho, one_minus_rho, eps = c[0], c[1], c[2]
    v = rho * v + one_minus_rho * (g * g)
    u = rho * u + one_minus_rho * (x * x)
    return copysign(sqrt(_step_squared(g, v, u, eps)), g), (v, u)


def _step_squared(g: float, v: float, u: float, eps: float) -> float:
    # The square of g * sqrt(u + eps) / sqrt(v + eps), which saves a root: most of the cost.
    # Dividing g^2 first keeps a huge v from underflowing the quotient.
    return g * g / (v + eps) * (u + eps)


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
    update = zeiler if numerator == "update" else relative
    return Rule("adadelta", update, state, options, _derive, moments=moments)


def _derive(now: Options, t: int) -> Floats:
    rho = now["rho"]
    return now["lr"], now["weight_decay"], rho, 1 - rho, now["eps"]
