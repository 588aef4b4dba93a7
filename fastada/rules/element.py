"""The whole update of one element, shared by every rule, back end and solver.

These are plain functions for a back end to compile, given `Rule.bindings`. They hold no
floating-point literal, which would promote float32 to float64.
"""

import math
from typing import Any

Floats = tuple[float, ...]
Coefficients = tuple[float, float, float, float, Floats]

# A coefficient vector is (lr, sign, weight_decay, tiny), then the rule's own, padded with zeros.
LR = 0
VECTOR_SIZE = 12


def unpack(v: Any) -> Coefficients:
    """Read a coefficient vector into registers. Call it once, outside the loop."""
    return v[0], v[1], v[2], v[3], (v[4], v[5], v[6], v[7], v[8], v[9], v[10], v[11])


def advance(
    x: float, g: float, states: Any, i: int, coefficients: Coefficients, lower: float, upper: float
) -> tuple[float, bool]:
    """Return the next value of `x` and True, and update its state, ``states[:, i]``.

    If the gradient's square, the step or the new state is not finite, return `x` and
    False, and leave the state as it was.
    """
    lr, sign, weight_decay, tiny, c = coefficients
    g = sign * g
    if weight_decay:
        g += weight_decay * x
    old = read_state(states, i)
    step, new = rule_update(x, g, old, c)
    step *= lr

    # `&` and unconditional stores leave no branch in the way of vectorising the caller's loop.
    finite = math.isfinite(g * g) & math.isfinite(step)
    for k in range(len(new)):
        finite &= math.isfinite(new[k])
    for k in range(len(new)):
        states[k, i] = _flush(new[k], tiny) if finite else old[k]
    return (_clip(x - step, lower, upper) if finite else x), finite


def rule_update(x: float, g: float, state: Floats, c: Floats) -> tuple[float, Floats]:
    """Stand in for a rule: return the step before `lr`, and the new state."""
    raise NotImplementedError("compile with Rule.bindings")


def rule_moments(g: float, step: float, state: Floats, c: Floats) -> tuple[float, float, Floats]:
    """Take in a gradient and a step that the solver chose; return the rule's rate.

    The rate is ``sqrt(top / bottom)``, and the result ``(top, bottom, new state)``. This
    form serves every rule that divides by the root of the first entry of its state.
    """
    _, state = rule_update(step, g, state, c)
    return 1.0, state[0], state


def read_state(states: Any, i: int) -> Floats:
    """Stand in for the one of `STATE_READERS` that fits the rule."""
    raise NotImplementedError("compile with Rule.bindings")


def _read_one(states: Any, i: int) -> Floats:
    return (states[0, i],)


def _read_two(states: Any, i: int) -> Floats:
    return states[0, i], states[1, i]


def _read_three(states: Any, i: int) -> Floats:
    return states[0, i], states[1, i], states[2, i]


# Compiled code cannot build a tuple in a loop.
STATE_READERS = {1: _read_one, 2: _read_two, 3: _read_three}


def _flush(value: float, tiny: float) -> float:
    # Under zero gradients an average would stay denormal, and slow, for good.
    return value - value if math.fabs(value) < tiny else value


def _clip(value: float, lower: float, upper: float) -> float:
    value = lower if value < lower else value
    return upper if value > upper else value
