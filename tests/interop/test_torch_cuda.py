"""The drop-in optimizers on CUDA tensors."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

import fastada
from tests.optimizers.cases import assert_tracks, draw, reals, reference

torch = pytest.importorskip("torch")


@pytest.fixture
def tensors(tensors, gpu, monkeypatch):
    """Imitate also how torch wraps the memory behind a CUDA array interface."""

    def as_tensor(view, device):
        exposed = SimpleNamespace(__array_interface__=view.__cuda_array_interface__, owner=view)
        return torch.from_numpy(np.asarray(exposed))

    if gpu.driver:
        monkeypatch.setattr(torch, "as_tensor", as_tensor)
    return tensors


def test_steps_states_and_a_reload_match_the_reference(tensors):
    start, grads = draw((2, 3, 4)), draw((6, 2, 3, 4), seed=1)
    x = tensors.new(start.transpose(1, 2, 0).copy()).permute(2, 0, 1).requires_grad_()
    optimizer, resident = fastada.torch.Adam([x], lr=0.1), [tensors.new(g) for g in grads]
    for t, g in enumerate(resident):
        x.grad = g
        optimizer.step()
        if t == 2:
            mean = tensors.host(optimizer.state[x]["exp_avg"])
            assert_tracks(mean, reals(0.1 * (0.81 * grads[0] + 0.9 * grads[1] + grads[2])))
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert_tracks(tensors.host(x), reference(fastada.Adam, {"lr": 0.1}, start, grads))
    assert optimizer.state[x]["step"] == 6
