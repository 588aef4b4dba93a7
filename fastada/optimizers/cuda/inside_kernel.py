"""A rule's step as a device function, for a user's own kernel and with their CUDA package."""

from types import ModuleType

from fastada.backends.linking import Function, link
from fastada.inputs.arrays import Array
from fastada.rules import Rule
from fastada.rules.element import advance, unpack


def link_step(rule: Rule, cuda: ModuleType) -> Function:
    return link(_step, cuda.jit(device=True), rule.bindings)


def _step(x: Array, g: Array, states: Array, vector: Array) -> bool:
    coefficients = unpack(vector)
    tiny = coefficients[3]
    infinity = tiny / (tiny - tiny)  # In the precision of x, which a constant would not be.
    all_stepped = True
    for i in range(len(x)):
        x[i], finite = advance(x[i], g[i], states, i, coefficients, -infinity, infinity)
        all_stepped = all_stepped and finite
    return all_stepped
