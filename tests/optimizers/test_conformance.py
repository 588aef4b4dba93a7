"""Every rule, option and dtype against a naive reference, torch and optax."""

import numpy as np
import pytest

from fastada import AdaDelta, AdaGrad, Adam, RMSProp
from tests.optimizers import cases
from tests.optimizers.cases import CASES, DTYPES, assert_tracks, case_id, draw, reals, run

STEPS, SIZE = 300, 77  # Long enough for the vector loop and its scalar tail.


def problem(dtype):
    return draw(SIZE, dtype), draw((STEPS, SIZE), dtype, seed=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rule", "options"), CASES, ids=case_id)
def test_matches_the_reference(rule, options, dtype):
    x, grads = problem(dtype)
    assert_tracks(run(rule, options, x, grads), cases.reference(rule, options, x, grads))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rule", "options"), cases.TORCH_CASES, ids=case_id)
def test_matches_torch(rule, options, dtype):
    torch = pytest.importorskip("torch")
    x, grads = problem(dtype)
    theirs, renamed = cases.in_torch(rule, options)
    tensor = torch.tensor(x)
    optimizer = getattr(torch.optim, theirs)([tensor], **renamed)
    for g in grads:
        tensor.grad = torch.tensor(g)
        optimizer.step()
    assert_tracks(run(rule, options, x, grads), reals(tensor.numpy()))


OPTAX = [
    (AdaDelta, {}, "adadelta", {"learning_rate": 1.0}),
    *[
        (
            RMSProp,
            {"rho": 0.9, "eps_in_sqrt": True} | form,
            "rmsprop",
            {"learning_rate": 0.01} | form,
        )
        for form in ({}, {"centered": True}, {"momentum": 0.5}, {"centered": True, "momentum": 0.5})
    ],
    (
        AdaGrad,
        {"eps": 1e-7, "eps_in_sqrt": True, "initial_accumulator_value": 0.1},
        "adagrad",
        {"learning_rate": 0.01},
    ),
    (Adam, {}, "adam", {"learning_rate": 0.001}),
    (Adam, cases.DECOUPLED, "adamw", {"learning_rate": 0.001, "weight_decay": 0.3}),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rule", "options", "name", "their_options"), OPTAX, ids=case_id)
def test_matches_optax(rule, options, name, their_options, dtype):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    x, grads = problem(dtype)
    grads *= np.logspace(-6, 0, SIZE, dtype=dtype)  # Small ones show where eps is.
    optimizer = getattr(optax, name)(**their_options)

    def step(carry, g):
        updates, state = optimizer.update(g, carry[1], carry[0])
        return (carry[0] + updates, state), None

    with jax.enable_x64():
        (expected, _), _ = jax.lax.scan(step, (x, optimizer.init(x)), grads)
    assert_tracks(run(rule, options, x, grads), np.asarray(expected))


@pytest.mark.parametrize("scale", [1e-15, 1e-6, 1e6, 4e18])
@pytest.mark.parametrize("rule", [AdaDelta, RMSProp, AdaGrad, Adam])
def test_float32_steps_keep_their_digits_at_any_scale(rule, scale):
    x, grads = np.zeros(SIZE, "float32"), np.full((5, SIZE), scale, "float32")
    expected = cases.reference(rule, {}, x, grads)
    np.testing.assert_allclose(run(rule, {}, x, grads), expected, rtol=2e-6)
