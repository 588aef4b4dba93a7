"""The options that several entry points share. Those of a rule are in `rules.options`."""

import math

from fastada.rules import RULES
from fastada.rules.options import NON_NEGATIVE

DEFAULT_RULE = "adadelta"
UNLIMITED = 2**62


def read_rule(method: object, defaults: tuple[str, ...] = ()) -> str:
    """Return the name of a rule. None, and the names in `defaults`, stand for the default."""
    # `fastada.methods.adadelta` names a method as well as "adadelta" does.
    name = getattr(method, "rule_name", method)
    name = name.lower() if isinstance(name, str) else name
    if name is None or name in defaults:
        return DEFAULT_RULE
    if not isinstance(name, str) or name not in RULES:
        raise ValueError(f"method must be one of {(*RULES, *defaults)}, got {method!r}")
    return name


def read_limit(name: str, value: object, least: int) -> int:
    """As in SciPy, a limit need not be whole: the run stops once its count has reached it."""
    if value != math.inf:
        value = math.ceil(NON_NEGATIVE.number(name, value))
    return whole_number(name, value, least)


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return a count as an int. 1e4 is one, and so is infinity, if there is no `most`."""
    if most is None and value == math.inf:
        return UNLIMITED
    number = NON_NEGATIVE.number(name, value)
    if number % 1 or not least <= number <= (most or math.inf):
        span = f"from {least} to {most}" if most else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {span}, got {value!r}")
    return min(int(number), UNLIMITED)
