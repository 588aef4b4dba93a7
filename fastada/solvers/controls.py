"""The step controls: what to bind into `machine.advance` for each, and its defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fastada.solvers.fixed import advance_fixed
from fastada.solvers.secant import advance_secant
from fastada.solvers.stochastic.anneal import advance_anneal, begin_average, continue_average


@dataclass(frozen=True, eq=False)
class Control:
    """A way to take steps from a rule."""

    bindings: Mapping[str, Callable[..., int]]
    tol: float
    maxiter: int
    #: The rule's options that this control prefers to the published ones.
    rule_defaults: Mapping[str, float] = field(default_factory=dict)


CONTROLS = {
    # Rates that follow each step closely are noisy, which costs a well-scaled problem dearly.
    "secant": Control({"control": advance_secant}, 1e-9, 15_000, {"rho": 0.995}),
    # A rate that follows each gradient closely would bias the average under skewed noise.
    "anneal": Control(
        {
            "control": advance_anneal,
            "begin_wind_up": begin_average,
            "continue_wind_up": continue_average,
        },
        1e-2,
        200_000,
        {"rho": 0.999},
    ),
    "fixed": Control({"control": advance_fixed}, 1e-9, 15_000),
}
