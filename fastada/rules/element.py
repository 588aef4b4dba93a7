"""The whole update of one element, shared by every rule, back end and solver.

These are plain functions for a back end to compile, given `Rule.bindings`. They hold no
floating-point literal, which would promote float32 to float64.
"""

import math
from typing import Any

Floats = tuple[float, ...]
Coefficients = tuple[float, float, float, float, Floats]

# A coefficient vector is (lr, sign, weight_decay, tiny), then the rule's own, padded with zeros.
LR, WEIGHT_DECAY = 0, 2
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
    step, new, check = propose(x, g, read_state(states, i), coefficients)
    finite, tiny = not math.isnan(check), coefficients[3]
    write_state(states, i, new, finite, tiny)
    moved = x - select(finite, step, tiny - tiny)  # Not a choice of `x`: see `_kept_or_new`.
    return select(finite, clip(moved, lower, upper), moved), finite


def propose(
    x: float, g: float, state: Floats, coefficients: Coefficients
) -> tuple[float, Floats, float]:
    """Return the step, the new state, and a number that is NaN if `advance` must refuse them."""
    lr, sign, weight_decay, _, c = coefficients
    g = sign * g
    if weight_decay:
        g += weight_decay * x
    step, new = rule_update(x, g, state, c)
    step *= lr

    # One test for all: zero times a finite number is zero, and times any other is NaN.
    zero = g * g - g * g
    for k in range(len(new)):
        zero *= new[k]
    return step, new, zero * step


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
    """Stand in for the reader in `STATE_ACCESS` that fits the rule."""
    raise NotImplementedError("compile with Rule.bindings")


def write_state(states: Any, i: int, new: Floats, accept: bool, tiny: float) -> None:
    """Stand in for the writer in `STATE_ACCESS` that fits the rule."""
    raise NotImplementedError("compile with Rule.bindings")


def _read_one(states: Any, i: int) -> Floats:
    return (states[0, i],)


def _read_two(states: Any, i: int) -> Floats:
    return states[0, i], states[1, i]


def _read_three(states: Any, i: int) -> Floats:
    return states[0, i], states[1, i], states[2, i]


def _write_one(states: Any, i: int, new: Floats, accept: bool, tiny: float) -> None:
    states[0, i] = _kept_or_new(states[0, i], new[0], accept, tiny)


def _write_two(states: Any, i: int, new: Floats, accept: bool, tiny: float) -> None:
    _write_one(states, i, new, accept, tiny)
    states[1, i] = _kept_or_new(states[1, i], new[1], accept, tiny)


def _write_three(states: Any, i: int, new: Floats, accept: bool, tiny: float) -> None:
    _write_two(states, i, new, accept, tiny)
    states[2, i] = _kept_or_new(states[2, i], new[2], accept, tiny)


# By the number of states. Compiled code cannot build a tuple in a loop, and a loop over
# the stores makes LLVM suspect that the rows overlap, so that it falls back to scalar code.
STATE_ACCESS = {
    1: {"read_state": _read_one, "write_state": _write_one},
    2: {"read_state": _read_two, "write_state": _write_two},
    3: {"read_state": _read_three, "write_state": _write_three},
}


def select(condition: bool, if_true: float, if_false: float) -> float:
    """Choose without a branch. Rules must, since a back end may give them SIMD vectors."""
    return if_true if condition else if_false


def _kept_or_new(old: float, new: float, accept: bool, tiny: float) -> float:
    # The choice must not come last. LLVM would make it and the store into a masked store,
    # which with AVX2 takes AMD's processors longer than all the rest of a step.
    zero = tiny - tiny
    value, least = select(accept, new, old), select(accept, tiny, zero)
    # Under zero gradients an average would stay denormal, and slow, for good.
    return select(math.fabs(value) < least, zero, value)


def clip(value: float, lower: float, upper: float) -> float:
    """Return the nearest number within the bounds."""
    value = select(value < lower, lower, value)
    return select(value > upper, upper, value)
