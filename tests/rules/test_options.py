"""Configuring a rule."""

import inspect

import numpy as np
import pytest

import fastada
from fastada.rules import RULES
from fastada.rules.element import LR
from fastada.rules.schedules import Cosine, InverseSqrt, OneMinusInverse


@pytest.mark.parametrize("method", RULES)
@pytest.mark.parametrize("name", ["lr", "eps", "weight_decay"])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "1", None, True, 1j, np.ones(2)])
def test_shared_options_must_be_finite_numbers(method, name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name} must be"):
        RULES[method](**{name: value})


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        ("adadelta", "rho", 1),
        ("adadelta", "eps", 0),
        ("adadelta", "numerator", "gradient"),
        ("adadelta", "maximize", "False"),
        ("rmsprop", "rho", -0.1),
        ("rmsprop", "momentum", 1),
        ("rmsprop", "centered", "yes"),
        ("adagrad", "decay", 1.1),
        ("adagrad", "lr_decay", -1),
        ("adagrad", "initial_accumulator_value", -1),
        ("adagrad", "rho", 0.9),
        ("adam", "momentum", 1),
        ("adam", "rho", InverseSqrt(0.5)),
        ("adam", "decoupled_weight_decay", 0.01),
    ],
)
def test_bad_options_are_named(method, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        RULES[method](**{name: value})


def test_numpy_scalars_are_numbers():
    rule = RULES["rmsprop"](lr=np.float32(0.5), rho=np.array(0.25), centered=np.True_)
    assert (rule.options["lr"], rule.options["rho"], rule.name) == (0.5, 0.25, "centered-rmsprop")


@pytest.mark.parametrize("name", ["AdaDelta", "RMSProp", "AdaGrad", "Adam"])
def test_objects_have_their_rules_options_and_defaults(name):
    signature = inspect.signature(getattr(fastada, name)).parameters
    defaults = {k: v.default for k, v in signature.items() if k not in ("params", "bounds")}
    assert defaults == dict(RULES[name.lower()]().options)


def test_coefficients_vary_only_with_a_schedule_decay_or_bias_correction():
    assert [name for name, configure in RULES.items() if configure().varies] == ["adam"]
    assert RULES["adagrad"](lr_decay=0.1).varies
    rule = RULES["adadelta"](lr=InverseSqrt(3))
    assert rule.varies
    assert rule.coefficients(9)[LR] == 1


@pytest.mark.parametrize(
    ("schedule", "value"), [(InverseSqrt, -1), (OneMinusInverse, 0), (OneMinusInverse, 1.5)]
)
def test_bad_schedules_are_refused(schedule, value):
    with pytest.raises(ValueError, match="must be"):
        schedule(value)


def test_the_cosine_schedule_falls_and_stays():
    rates = [Cosine(5, 4, final=1)(t) for t in range(1, 8)]
    assert rates == pytest.approx([5, 3 + 2**0.5, 3, 3 - 2**0.5, 1, 1, 1])


@pytest.mark.parametrize("arguments", [(-1, 9), (1, 0), (1, 2.5), (1, 9, -1)])
def test_a_bad_cosine_schedule_is_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        Cosine(*arguments)
