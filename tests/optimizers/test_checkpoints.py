"""Saving and resuming."""

import copy
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from fastada import AdaDelta, AdaGrad, RMSProp, schedules
from tests.optimizers.cases import CASES, case_id, draw, run, snapshot


def stepped(rule=AdaDelta, params=None, **options):
    params = [draw(2), draw(3)] if params is None else params
    optimizer = rule(params, **options)
    optimizer.step([np.ones_like(x) for x in params])
    return optimizer


@pytest.mark.parametrize(("rule", "options"), CASES, ids=case_id)
def test_a_resumed_run_is_bit_identical(rule, options, tmp_path):
    x, grads = draw((3, 4), "complex64"), draw((10, 3, 4), "complex64", seed=1)
    expected = run(rule, options, x, grads)
    first = rule(x, **options)
    for g in grads[:5]:
        first.step(g)
    first.save(tmp_path / "state.npz")

    x = np.asfortranarray(x)
    form = {k: options[k] for k in ("centered", "momentum", "numerator", "amsgrad") if k in options}
    second = rule(x, **form)
    second.load(tmp_path / "state.npz")
    for g in grads[5:]:
        second.step(g)
    assert_array_equal(x, expected)


def test_dicts_match_by_key_with_their_rates(tmp_path):
    rates = {"w": schedules.InverseSqrt(0.1), ("b", 0): schedules.Cosine(0.5, 20)}
    first = AdaDelta({"w": draw(2), ("b", 0): draw(3)}, lr=rates)
    first.step(first.params)
    first.save(tmp_path / "state")
    second = AdaDelta({("b", 0): draw(3), "w": draw(2)})
    second.load(tmp_path / "state")
    assert_equal(second.state_dict(), first.state_dict())
    assert second.lr == rates


@pytest.mark.parametrize("lr", [lambda t: 1 / t, [0.1, lambda t: 1 / t]])
def test_a_custom_schedule_must_be_given_again(lr, tmp_path):
    first = stepped(lr=lr)
    first.save(tmp_path / "state")
    with pytest.raises(ValueError, match="custom schedule"):
        stepped().load(tmp_path / "state")
    second = AdaDelta(copy.deepcopy(first.params), lr=lr)
    second.load(tmp_path / "state")
    for optimizer in (first, second):
        optimizer.step(optimizer.params)
    assert_equal(snapshot(second), snapshot(first))


def test_state_dicts_share_no_memory_with_optimizers():
    source, target = stepped(), stepped()
    state = source.state_dict()
    kept = copy.deepcopy(state)
    target.load_state_dict(state)
    for optimizer in (source, target):
        optimizer.step(optimizer.params)
    assert_equal(state, kept)


def spoil(*path, value):
    state = inner = stepped().state_dict()
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return state


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: stepped(AdaGrad).state_dict(), "for adagrad, not adadelta"),
        (lambda: stepped(numerator="parameter").state_dict(), "mean_square_parameter"),
        (lambda: stepped(params=[draw(2), draw(4)]).state_dict(), r"shape \(4,\), not \(3,\)"),
        (lambda: stepped(params=[draw(2), draw(3, "f4")]).state_dict(), "dtype float32"),
        (lambda: stepped(params=[draw(2)]).state_dict(), r"missing \['params\[1\]'\]"),
        (lambda: spoil("version", value=2), "version 2"),
        (lambda: spoil("step", value=-1), "step"),
        (lambda: spoil("options", "rho", value=2.0), "rho"),
        (lambda: spoil("options", "numerator", value="parameter"), "do not match"),
        (lambda: spoil("options", "lr", value={"schedule": "eval"}), "unknown schedule"),
        (lambda: spoil("state", "params[1]", "mean_square", value=np.full(3, np.nan)), "finite"),
        (dict, "not a fastada checkpoint"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(make, message):
    optimizer = stepped(rho=0.5)
    before = snapshot(optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(make())
    assert_equal(snapshot(optimizer), before)


def test_damaged_and_foreign_files_are_refused(tmp_path):
    optimizer = stepped()
    optimizer.save(tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-30])
    (tmp_path / "empty").touch()
    np.savez(tmp_path / "other.npz", x=np.ones(2))
    for name in ("cut", "empty", "other.npz"):
        with pytest.raises(ValueError, match="damaged or is not a fastada checkpoint"):
            optimizer.load(tmp_path / name)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space")

    path = tmp_path / "state.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        stepped().save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_steps_its_own_parameters(clone):
    first = stepped(RMSProp, centered=True, lr=schedules.InverseSqrt(1), bounds=(-1, 1))
    before = snapshot(first)
    params, second = clone((first.params, first))
    second.step(params)
    assert_equal(snapshot(first), before)
    first.step(first.params)
    assert_equal((params, second.state_dict()), snapshot(first))


def test_a_version_1_file_still_opens():
    """Never write this file again: it stands for those that users have saved."""
    params = {"w": np.zeros((1, 2), "float32"), "b": np.zeros(1)}
    optimizer = RMSProp(params, centered=True, momentum=0.1)
    optimizer.load(Path(__file__).parent / "data" / "checkpoint_v1.npz")
    assert optimizer.t == 1
    assert optimizer.lr == {"w": schedules.InverseSqrt(0.5), "b": 0.25}
    assert optimizer.options["rho"] == schedules.OneMinusInverse(0.5)
    assert optimizer.options["momentum"] == 0.9
    expected = {
        "params['w']": {"variance": [[1, 4]], "mean": [[1, -2]], "velocity": [[1, -4 / 3]]},
        "params['b']": {"variance": [9], "mean": [3], "velocity": [1.5]},
    }
    for label, states in optimizer.state_dict()["state"].items():
        for name, state in states.items():
            np.testing.assert_allclose(state, expected[label][name], rtol=1e-7)
