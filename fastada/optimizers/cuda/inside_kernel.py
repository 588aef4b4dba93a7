"""A rule's step as a device function, for a user's own kernel and with their CUDA package."""

from typing import Any

from fastada.backends.linking import link
from fastada.rules import Rule
from fastada.rules.element import advance, unpack


def link_step(rule: Rule, cuda: Any) -> Any:
    return link(_step, cuda.jit(device=True), rule.bindings)


def _step(x: Any, g: Any, states: Any, vector: Any) -> bool:
    coefficients = unpack(vector)
    tiny = coefficients[3]
    infinity = tiny / (tiny - tiny)  # In the precision of x, which a constant would not be.
    all_stepped = True
    for i in range(len(x)):
        x[i], finite = advance(x[i], g[i], states, i, coefficients, -infinity, infinity)
        all_stepped = all_stepped and finite
    return all_stepped
