"""The drop-in optimizers beside torch's own, under all that torch lets a user do."""

import copy
import doctest
import gc
import io
import os
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import fastada
from fastada.optimizers import tensors as layouts
from tests.optimizers import cases

torch = pytest.importorskip("torch")

FORMS = [
    ("Adadelta", {}),
    ("RMSprop", {}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adam", {"amsgrad": True}),
    ("AdamW", {}),
]
every_form = pytest.mark.parametrize(("name", "options"), FORMS, ids=str)


def tensors(dtype="float64"):
    """Parameters as models hold them: channels last, a scalar, an empty one, a strided view."""
    shapes = [(4, 3, 2, 2), (70,), (), (0, 3), (5, 6)]
    made = [torch.tensor(cases.draw(shape, dtype)) for shape in shapes]
    made[0], made[4] = made[0].to(memory_format=torch.channels_last), made[4][:, ::2]
    return [tensor.requires_grad_() for tensor in made]


def parameters(optimizer):
    return [p for group in optimizer.param_groups for p in group["params"]]


def train(optimizer, steps, present=lambda t, k: True):
    for t in steps:
        for k, p in enumerate(parameters(optimizer)):
            g = torch.randn(p.shape, dtype=p.dtype, generator=torch.manual_seed(10 * t + k))
            p.grad = g if present(t, k) else None
        optimizer.step()
    return optimizer


def assert_agrees(scenario, name):
    """Run `scenario` with each library's class. Compare the parameters and the state dicts."""
    ours, theirs = (scenario(getattr(library, name)) for library in (fastada.torch, torch.optim))
    state, expected = ours.state_dict()["state"], theirs.state_dict()["state"]
    for entry in state.values():
        entry.pop("variance", None)
    tolerance = 100 * torch.finfo(parameters(ours)[0].dtype).eps
    for pair in (parameters(ours), parameters(theirs)), (state, expected):
        torch.testing.assert_close(*pair, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("rule", "options"), cases.TORCH_CASES, ids=cases.case_id)
def test_every_option(rule, options, dtype):
    name, options = cases.in_torch(rule, options)
    assert_agrees(lambda make: train(make(tensors(dtype), **options), range(8)), name)


@every_form
def test_groups_and_gradients_that_come_and_go(name, options):
    present = np.random.default_rng(0).random((40, 5)) < [1, 0.9, 0.5, 0.5, 0.1]

    def scenario(make):
        a, b, c, d, e = tensors()
        optimizer = make([{"params": [a, b, c]}, {"params": d, "lr": 0.3}], **options)
        train(optimizer, range(10), lambda t, k: present[t, k])
        optimizer.add_param_group({"params": e, "weight_decay": 0.2, "maximize": True})
        return train(optimizer, range(10, 40), lambda t, k: present[t, k])

    assert_agrees(scenario, name)


def test_state_stays_in_place_once_the_pattern_of_gradients_is_known():
    optimizer = train(fastada.torch.Adam(tensors()), range(1))
    train(optimizer, range(2), lambda t, k: (t + k) % 2)
    before = [entry["exp_avg"] for entry in optimizer.state.values()]
    train(train(optimizer, range(6), lambda t, k: (t + k) % 2), range(2))
    assert all(a is b["exp_avg"] for a, b in zip(before, optimizer.state.values(), strict=True))


@pytest.mark.parametrize("name", ["Adam", "RMSprop"])
@pytest.mark.parametrize("lr", [0.01, torch.tensor(0.01, dtype=torch.float64)])
def test_a_scheduler_that_sets_rate_and_momentum(name, lr):
    def scenario(make):
        optimizer = make(tensors(), lr=copy.copy(lr))
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
        for t in range(19):
            train(optimizer, [t])
            scheduler.step()
        return optimizer

    assert_agrees(scenario, name)


@every_form
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_state_dicts_load_in_both_directions(name, options, dtype):
    def scenario(make):
        params, saved = tensors(dtype), None
        for k, each in enumerate([make, getattr(torch.optim, name)] * 2 + [make]):
            optimizer = each(params, **options)
            if saved:
                optimizer.load_state_dict(saved)
            saved = through_a_file(train(optimizer, range(3 * k, 3 * k + 3)).state_dict())
        return optimizer

    assert_agrees(scenario, name)


def through_a_file(state_dict):
    file = io.BytesIO()
    torch.save(state_dict, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@every_form
def test_a_copy_and_a_reloaded_checkpoint_resume_exactly(name, options):
    optimizer = train(getattr(fastada.torch, name)(tensors("float32"), **options), range(5))
    copied, rewound = copy.deepcopy(optimizer), copy.deepcopy(optimizer)
    train(rewound, range(3)).load_state_dict(through_a_file(optimizer.state_dict()))
    for p, source in zip(parameters(rewound), parameters(optimizer), strict=True):
        p.data.copy_(source)
    expected = parameters(train(optimizer, range(5, 9)))
    for other in copied, rewound:
        torch.testing.assert_close(parameters(train(other, range(5, 9))), expected, rtol=0, atol=0)


EDITS = {
    "new data": lambda o, p: setattr(p, "data", p.data + 1),
    "transposed data": lambda o, p: setattr(p, "data", p.data.transpose(2, 3)),
    "shared memory": lambda o, p: p.share_memory_(),
    "state in place": lambda o, p: o.state[p]["exp_avg"].zero_(),
    "new state": lambda o, p: o.state[p].update(exp_avg=torch.ones_like(p)),
    "count in place": lambda o, p: o.state[p]["step"].fill_(50),
    "no state": lambda o, p: o.state.clear(),
    "options": lambda o, p: o.param_groups[0].update(eps=0.1, maximize=True),
    "regrouped": lambda o, p: o.add_param_group({"params": o.param_groups[0]["params"].pop()}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edits_between_steps_take_effect(edit):
    def scenario(make):
        optimizer = train(make(tensors()), range(3))
        EDITS[edit](optimizer, parameters(optimizer)[0])
        return train(optimizer, range(3, 6))

    assert_agrees(scenario, "Adam")


ODD_GRADIENTS = {
    "transposed": lambda p, g: g.T,
    "conjugate": lambda p, g: g.conj(),
    "expanded": lambda p, g: g[0].expand(p.shape),
    "the parameter": lambda p, g: p.detach(),
    "unaligned": lambda p, g: torch.frombuffer(
        bytearray(b"." + g.numpy().tobytes()), dtype=g.dtype, offset=1
    ).view(p.shape),
}


@pytest.fixture(params=["torch's", "missing", "other arguments", "lax"])
def guards(request, monkeypatch):
    """The private `TensorGuards`, as it is and as a later torch might have it."""
    torch.optim.Adam([torch.ones(1)])  # Its first use imports modules that need the real one.
    changed = {
        "other arguments": lambda tensors: None,
        "lax": lambda *_, **__: SimpleNamespace(check=lambda *_: True),
    }
    if request.param == "missing":
        monkeypatch.delattr(torch._C._dynamo.guards, "TensorGuards")
    elif request.param in changed:
        monkeypatch.setattr(torch._C._dynamo.guards, "TensorGuards", changed[request.param])
    layouts._guards_work.cache_clear()
    yield
    layouts._guards_work.cache_clear()


@pytest.mark.parametrize("odd", ODD_GRADIENTS)
def test_a_gradient_unlike_the_earlier_ones_is_read_as_it_is(odd, guards):
    a, b, *grads = torch.tensor(cases.draw((8, 5, 5), "complex128"))
    arrays = [a.numpy().copy(), b.numpy().copy()]
    optimizer, expected = fastada.torch.Adam([a, b]), fastada.Adam(arrays)
    for t, g in enumerate(grads):
        a.grad, b.grad = g.clone(), ODD_GRADIENTS[odd](a, g) if t in (2, 3) else g
        expected.step([p.grad.numpy(force=True).copy() for p in (a, b)])
        optimizer.step()
    np.testing.assert_array_equal([a, b], arrays)


def test_the_quick_check_is_used_where_torch_has_it():
    assert layouts._guards_work() == hasattr(torch._C._dynamo.guards, "TensorGuards")


def tied(how):
    a, b, c = (torch.tensor(cases.draw(12, "float64", seed=k)) for k in range(3))
    return {
        "the same memory": [a, c, a.detach()],
        "transposed": [a.view(3, 4), c, a.view(3, 4).T],
        "a chain": [a[6:], b, a[:4], a[3:7]],
        "interleaved": [a[::2], a[1::2]],
        "listed twice": [a, b, a, c, b, a],
    }[how]


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize("name", ["Adadelta", "Adagrad", "AdamW"])
@pytest.mark.parametrize(
    "how", ["the same memory", "transposed", "a chain", "interleaved", "listed twice"]
)
def test_tied_parameters_step_one_after_another(how, name):
    present = np.random.default_rng(0).random((12, 6)) < 0.8
    present[:3] = True

    def scenario(make):  # Weight decay makes the order matter.
        optimizer = make(tied(how), lr=0.1, weight_decay=0.5)
        return train(optimizer, range(12), lambda t, k: present[t, k])

    assert_agrees(scenario, name)


LATER_TIES = {
    "to an earlier one": lambda o, a, b: setattr(b, "data", a.data),
    "to a later one": lambda o, a, b: setattr(a, "data", b.data),
    "listed again": lambda o, a, b: o.param_groups[0]["params"].append(a),
    "in another group": lambda o, a, b: o.add_param_group({"params": a.detach(), "lr": 0.3}),
}


@pytest.mark.parametrize("tie", LATER_TIES)
def test_parameters_may_be_tied_between_steps(tie):
    def scenario(make):
        a, b, _ = tied("the same memory")
        optimizer = train(make([a, b], lr=0.1, weight_decay=0.5), range(1))
        train(optimizer, range(4), lambda t, k: (t + k) % 2)  # Each has a pass of its own.
        LATER_TIES[tie](optimizer, a, b)
        train(optimizer, range(4, 6), lambda t, k: (t + k) % 2)
        return train(optimizer, range(6, 9))

    assert_agrees(scenario, "Adam")


@every_form
def test_a_schedule_may_round_to_below_zero(name, options):
    def scenario(make):
        optimizer = make(tensors(), **options)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, 0.0, 10)
        for t in range(12):
            train(optimizer, [t])
            scheduler.step()
        group = optimizer.param_groups[0]
        for lr in -4e-20, np.float64(-0.25), torch.tensor(-0.5, dtype=torch.float64):
            group.update(lr=lr, weight_decay=-1e-3, betas=(-1e-17, 0.9), momentum=-1e-17)
            train(optimizer, range(2))
        return optimizer

    assert_agrees(scenario, name)


@pytest.mark.parametrize(("option", "value"), [("lr", np.nan), ("lr", -np.inf), ("eps", -1.0)])
def test_an_option_that_would_spoil_every_element_is_refused(option, value):
    optimizer = train(fastada.torch.Adam(tensors()), range(1))
    optimizer.param_groups[0][option] = value
    with pytest.raises(ValueError, match=f"{option} must be"):
        train(optimizer, range(1))


def test_storage_may_be_freed_and_filled_again_between_steps():
    def scenario(make):
        optimizer = train(make(tensors()), range(2))
        for _ in range(3):
            for tensor in (t.detach() for p in parameters(optimizer)[:3] for t in (p, p.grad)):
                kept, size = tensor.clone(), tensor.untyped_storage().nbytes()
                tensor.untyped_storage().resize_(0)
                tensor.untyped_storage().resize_(size)
                tensor.copy_(kept)
            optimizer.step()
        return optimizer

    assert_agrees(scenario, "Adam")


@pytest.mark.parametrize(("which", "size"), [("data", 0), ("data", 8), ("grad", 0)])
def test_storage_that_is_too_small_is_refused(which, size):
    p = torch.ones(1000)
    optimizer = train(fastada.torch.Adam([p]), range(2))
    getattr(p, which).untyped_storage().resize_(size)
    with pytest.raises(RuntimeError, match=f"resized to {size}"):
        optimizer.step()


def test_precisions_may_mix_in_a_group():
    def scenario(make):
        return train(make(tensors("float32") + tensors("complex128")), range(4))

    assert_agrees(scenario, "Adadelta")


ON_TORCHS_THREADS = """
import multiprocessing, threading, numpy as np, pytest, torch, fastada.torch
x, g = np.random.default_rng(0).standard_normal((2, 200_003))
p = torch.tensor(x)
p.grad = torch.from_numpy(g)
optimizer, counts = fastada.torch.Adadelta([p]), [1, 2, 3, 7] * 5
for count in counts:
    torch.set_num_threads(count)
    optimizer.step()
assert threading.active_count() == 1

def step(_):
    optimizer.step()
    return p.numpy()

with multiprocessing.get_context("fork").Pool(1) as pool:
    [in_child] = pool.map_async(step, [0]).get(timeout=100)
expected = fastada.AdaDelta(x)
for _ in range(len(counts) + 1):
    expected.step(g)
assert (in_child == x).all() and (step(0) == x).all()
g[[150_000, 200_000]] = np.nan
with pytest.raises(FloatingPointError, match="150000"):
    optimizer.step()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and GNU's OpenMP")
def test_torchs_threads_give_the_same_bits_and_a_forked_child_does_not_wait_for_them():
    environment = os.environ | {"NUMBA_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-c", ON_TORCHS_THREADS], env=environment, check=True)


AROUND_A_FORK = """
import multiprocessing, sys, torch, fastada
def train():
    tensors = [torch.zeros(20_000) for _ in range(8)]
    for tensor in tensors:
        tensor.grad = tensor + 1
    fastada.torch.Adadelta(tensors).step()
def compute():
    torch.ones(1_000_000).exp()
first, second = (globals()[name] for name in sys.argv[1:])
first()
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(second).get(timeout=100)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("order", [("train", "compute"), ("compute", "train")])
def test_a_fork_that_torch_alone_would_survive_does_not_hang(order):
    environment = os.environ | {"NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", AROUND_A_FORK, *order], env=environment, check=True)


def test_a_replaced_parameter_is_released():
    optimizer = train(fastada.torch.Adam(tensors()[:2]), range(2))
    old = weakref.ref(parameters(optimizer)[0])
    del optimizer.state[old()]
    optimizer.param_groups[0]["params"][0] = torch.ones(3, requires_grad=True)
    train(optimizer, range(1))
    gc.collect()
    assert old() is None


@pytest.mark.parametrize("name", ["Adam", "Adagrad"])
def test_a_model_trains_through_a_closure_and_a_gradient_scaler(name):
    def scenario(make):
        torch.manual_seed(0)
        model, x = torch.nn.Linear(5, 3).double(), torch.randn(20, 5, dtype=torch.float64)
        ours = {"fused": True} if issubclass(make, getattr(fastada.torch, name)) else {}
        optimizer = make(model.named_parameters(), eps=0.1, **ours)
        scaler = torch.amp.GradScaler("cpu")

        def closure(scale=lambda loss: loss):
            optimizer.zero_grad()
            scale(loss := model(x).square().mean()).backward()
            return loss

        with torch.no_grad():
            assert optimizer.step(closure) > model(x).square().mean()
        for factor in 1.0, np.inf, 1.0:
            closure(lambda loss, factor=factor: scaler.scale(factor * loss))
            scaler.step(optimizer)
            scaler.update()
        return optimizer

    assert_agrees(scenario, name)


def test_autograd_notices_the_step_and_hooks_run_once():
    x, calls = torch.ones(3, requires_grad=True), []
    address, stale = x.data_ptr(), x.square().sum()
    fastada.torch.Adam([x])
    optimizer = fastada.torch.AdamW([x])
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    train(optimizer, range(1))
    assert (x.data_ptr(), calls) == (address, [1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_a_bad_gradient_is_named_after_all_else_has_stepped():
    a, b = torch.zeros(2), torch.zeros(2)
    a.grad, b.grad = torch.tensor([1.0, np.nan]), torch.ones(2)
    optimizer = fastada.torch.Adagrad([{"params": [("a", a)]}, {"params": [("b", b)]}], lr=1.0)
    with pytest.raises(FloatingPointError, match=r"params\['a'\] at index \(1,\)"):
        optimizer.step()
    assert (a.tolist(), b.tolist(), optimizer.state[a]["step"]) == ([-1, 0], [-1, -1], 1)


@pytest.mark.parametrize(
    ("p", "g", "message"),
    [
        (torch.ones(2).bfloat16(), None, "has dtype torch.bfloat16"),
        (torch.ones(2, device="meta"), None, "is on meta"),
        (torch.ones(2).to_sparse(), None, "is sparse"),
        (torch.ones(2, dtype=torch.complex64).conj(), None, "is a lazy conjugate"),
        (torch.ones(2), torch.ones(2).to_sparse(), "is sparse"),
    ],
)
def test_an_unsupported_tensor_is_refused_before_any_steps(p, g, message):
    good = torch.zeros(2)
    good.grad, p.grad = torch.ones(2), p.clone() if g is None else g
    with pytest.raises(NotImplementedError, match=rf"params\[1\] {message}"):
        fastada.torch.Adam([{"params": good}, {"params": p}]).step()
    assert not good.any()


def test_unsupported_options_and_unfit_states_are_refused():
    for name in "capturable", "differentiable":
        with pytest.raises(NotImplementedError, match=name):
            fastada.torch.Adadelta(tensors(), **{name: True})
    with pytest.raises(NotImplementedError, match="share_memory"):
        fastada.torch.Adagrad(tensors()).share_memory()
    with pytest.raises(ValueError, match="eps must be positive"):
        train(fastada.torch.Adam(tensors(), eps=0), range(1))
    optimizer = fastada.torch.Adam([torch.ones(3)])
    optimizer.load_state_dict(train(torch.optim.Adam([torch.ones(1)]), range(1)).state_dict())
    with pytest.raises(ValueError, match=r"has shape \(1,\), not \(3,\)"):
        train(optimizer, range(1))


def test_importing_fastada_leaves_optional_packages_alone():
    check = "import sys, fastada; assert not {'torch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_docstrings():
    results = doctest.testmod(sys.modules[fastada.torch.Adam.__module__])
    assert results.attempted
    assert not results.failed


def test_state_soon_stops_moving_when_gradients_come_and_go():
    params = [torch.zeros(2, requires_grad=True) for _ in range(60)]
    optimizer, places = fastada.torch.Adam(params), []
    for present in np.random.default_rng(0).random((40, 60)) < 0.7:
        for p, has_gradient in zip(params, present, strict=True):
            p.grad = torch.ones(2) if has_gradient else None
        optimizer.step()
        places.append([optimizer.state[p].get("exp_avg") for p in params])
    assert all(early is late for early, late in zip(places[25], places[-1], strict=True))
