"""The update rules: one file each, holding its scalar maths and its options."""

from collections.abc import Callable
from functools import partial

from fastada.rules import adadelta, adagrad, adam, rmsprop
from fastada.rules.rule import Rule

__all__ = ["RULES", "Rule"]

# From a method's name to the function that configures it from keyword options.
RULES: dict[str, Callable[..., Rule]] = {
    "adadelta": adadelta.configure,
    "rmsprop": rmsprop.configure,
    "centered-rmsprop": partial(rmsprop.configure, centered=True),
    "adagrad": adagrad.configure,
    "adam": adam.configure,
}
