"""The step controls: what to bind into `machine.advance` for each, and how each is set up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastada.solvers.anneal import anneal, offer_average
from fastada.solvers.fixed import fixed
from fastada.solvers.secant import secant
from fastada.solvers.state import LATEST, X


@dataclass(frozen=True, eq=False)
class Control:
    """A way to take steps from a rule."""

    bindings: Mapping[str, Any]
    #: Starting values for fields of the run's record.
    fields: Mapping[str, Any]
    #: The rule's options that this control prefers to the published ones.
    rule_defaults: Mapping[str, float]
    #: The row and the field that hold the latest iterate and its value.
    latest: tuple[int, str] = (X, "value")


CONTROLS = {
    "secant": Control(
        {"control": secant},
        {"tol": 1e-9, "maxiter": 15_000, "may_search": True},
        # Rates that follow each step closely are noisy, which costs a well-scaled problem dearly.
        {"rho": 0.995},
    ),
    "anneal": Control(
        {"control": anneal, "offer_answer": offer_average},
        {"tol": 1e-2, "maxiter": 200_000, "reserve": 1, "central": True, "tracks_noise": True},
        # A rate that follows each gradient closely would bias the average under skewed noise.
        {"rho": 0.999},
    ),
    "fixed": Control(
        {"control": fixed}, {"tol": 1e-9, "maxiter": 15_000}, {}, latest=(LATEST, "latest")
    ),
}
