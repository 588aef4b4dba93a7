"""The optimizer objects on device arrays."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from fastada import AdaDelta, AdaGrad, Adam, JitRule, RMSProp
from fastada.schedules import InverseSqrt
from tests.optimizers.cases import BASIC, CASES, DTYPES, assert_tracks, case_id, draw, reference


@pytest.mark.parametrize(("rule", "options"), CASES, ids=case_id)
def test_every_dtype_matches_the_reference(gpu, rule, options):
    starts = [draw(3, dtype) for dtype in DTYPES]
    grads = [draw((4, 3), dtype, seed=1) for dtype in DTYPES]
    params, resident = list(map(gpu.array, starts)), list(map(gpu.array, grads))
    optimizer = rule(params, **options)
    for t in range(4):
        optimizer.step([g[t] for g in resident])
    for x, start, g in zip(params, starts, grads, strict=True):
        assert_tracks(gpu.host(x), reference(rule, options, start, g))


def test_any_layout_with_bounds_and_rates(gpu):
    from fastada.optimizers.cuda.loops import TILE

    base, long, g = draw((4, 6)), draw(2 * TILE + 3), draw((4, 6), seed=1).round()
    floor = draw((6, 4), seed=2) - 1
    whole = gpu.array(base)
    params = {"gaps": whole[::-1, ::2], "f": gpu.array(base).T, "long": gpu.array(long)}
    params |= {"none": gpu.array(np.empty((0, 2))), "z": gpu.array(np.array(1j))}
    bounds = dict.fromkeys(params) | {"f": (gpu.array(floor), None), "long": (-1, 1)}
    rates = dict(zip(params, [1.0, 2.0, 3.0, 4.0, 5.0], strict=True))
    grads = {"gaps": g[:, :3].astype("f4"), "f": g.T.copy(), "long": -long}
    grads |= {"none": np.empty((0, 2)), "z": np.array(2.0)}
    AdaDelta(params, lr=rates, bounds=bounds).step({k: gpu.array(v) for k, v in grads.items()})

    def expected(name, x, *box):
        return reference(AdaDelta, {"lr": rates[name]}, x, [grads[name].astype(x.dtype)], *box)

    assert_tracks(gpu.host(params["gaps"]), expected("gaps", base[::-1, ::2]))
    assert_array_equal(gpu.host(whole)[:, 1::2], base[:, 1::2])
    assert_tracks(gpu.host(params["f"]), expected("f", base.T, floor))
    assert_tracks(gpu.host(params["long"]), expected("long", long, -1, 1))
    assert_tracks(gpu.host(params["z"]), expected("z", np.array(1j)))


def test_a_gradient_may_be_another_parameter(gpu):
    a, b = draw(5), draw(5, seed=1)
    params = [gpu.array(a), gpu.array(b)]
    AdaGrad(params, lr=1.0, eps=1.0).step(params[::-1])
    assert_tracks(gpu.host(params[1]), reference(AdaGrad, {"lr": 1.0, "eps": 1.0}, b, [a]))


def test_a_list_is_one_launch_and_no_wait(gpu, driver):
    params, grads = ([gpu.array(draw(2, seed=k)) for k in range(300)] for _ in range(2))
    optimizer = AdaDelta(params)
    optimizer.step(grads)
    before = driver.launches, driver.waits
    optimizer.step(grads)
    assert (driver.launches, driver.waits) == (before[0] + 1, before[1])
    last = draw(2, seed=299)
    assert_tracks(gpu.host(params[-1]), reference(AdaDelta, {}, last, [last] * 2))


def test_a_step_is_in_the_order_of_the_callers_stream(gpu):
    start, g = draw(5), draw(5, seed=1)
    x, slot, source, after = map(gpu.array, (start, 0 * g, g, 0 * g))
    optimizer = AdaDelta(x)
    with gpu.stream():
        gpu.assign(slot, source)
        optimizer.step(slot)
        gpu.assign(after, x)
        assert_tracks(gpu.host(after), reference(AdaDelta, {}, start, [g]))


def test_a_gradient_on_another_stream_is_waited_for_and_protected(gpu):
    start, g = draw(5), draw(5, seed=1)
    x, slot, source, zeros = map(gpu.array, (start, 0 * g, g, 0 * g))
    optimizer, side = AdaDelta(x), gpu.stream()
    with side:
        gpu.assign(slot, source)
        bound = SimpleNamespace(__cuda_array_interface__=slot.__cuda_array_interface__)
    optimizer.step(bound)
    with side:
        gpu.assign(slot, zeros)
        gpu.host(slot)
    assert_tracks(gpu.host(x), reference(AdaDelta, {}, start, [g]))


@pytest.fixture
def short_ring(gpu, monkeypatch):
    from fastada.optimizers.cuda import graphs

    monkeypatch.setattr(graphs, "RING", 4)
    return graphs


@pytest.mark.parametrize("lr", [0.5, InverseSqrt(0.5)])
def test_a_graph_replays_steps_and_schedules(gpu, short_ring, lr):
    start, g = draw(5), draw((2, 5), seed=1)
    x, grads = gpu.array(start), gpu.array(g)
    optimizer = AdaDelta(x, lr=lr)
    with gpu.stream():
        optimizer.step(grads[0])
        replay = gpu.capture(lambda: optimizer.step(grads[1]))
        for t in (1, 4):
            assert optimizer.t == t
            replay(), optimizer.step(grads[0]), replay()
        optimizer.lr = 2.0
        replay()
    assert optimizer.state_dict()["step"] == 8

    def rate(t):
        return 2.0 if t == 8 else lr(t) if callable(lr) else lr

    steps = g[[0, 1, 0, 1, 1, 0, 1, 1]]
    assert_tracks(gpu.host(x), reference(AdaDelta, {"lr": rate}, start, steps))


@pytest.mark.parametrize("rates", [(0.5, 0.25), ([0.5, 1.0], 0.1), (0.5, [0.0, 0.3])])
@pytest.mark.parametrize(("rule", "options"), [(Adam, {}), (AdaGrad, {"lr_decay": 0.5})])
def test_a_new_rate_after_a_capture_works_out_no_rows(
    gpu, short_ring, monkeypatch, rule, options, rates
):
    starts, gradients = [draw(3, "f4"), draw(3)], [draw(3, "f4", seed=1), draw(3, seed=2)]
    params, grads = list(map(gpu.array, starts)), list(map(gpu.array, gradients))
    optimizer = rule(params, lr=rates[0], **options)
    with gpu.stream():
        replay = gpu.capture(lambda: optimizer.step(grads))
        replay()
        assert optimizer.t == 1
        with monkeypatch.context() as patch:
            patch.setattr(short_ring.Clock, "start", None)
            optimizer.lr = rates[1]
        replay(), replay()
        optimizer.lr = InverseSqrt(1.0)
        replay()
        gpu.finish()
    for k, x in enumerate(params):
        first, second = (np.broadcast_to(rate, 2)[k] for rate in rates)
        lr = [None, first, second, second, 0.5].__getitem__
        expected = reference(rule, options | {"lr": lr}, starts[k], [gradients[k]] * 4)
        assert_tracks(gpu.host(x), expected)


def test_a_capture_that_would_miss_the_step_is_refused(gpu, tensors):
    start, g = draw(5), draw(5, seed=1)
    array, tensor = gpu.array(start), tensors.new(start)
    on_array, on_tensor = AdaDelta(array), AdaDelta(tensor)
    of_array, of_tensor = gpu.array(g), tensors.new(g)

    def refused(optimizer, gradient):
        with pytest.raises(RuntimeError, match="would miss this step"):
            optimizer.step(gradient)

    tensors.capture(lambda: refused(on_array, of_array))
    tensors.capture(lambda: refused(on_tensor, of_array))
    with gpu.stream():
        gpu.capture(lambda: refused(on_tensor, of_tensor))
    assert on_array.t == on_tensor.t == 0
    replay = tensors.capture(lambda: on_tensor.step(of_tensor))
    replay(), replay()
    assert_tracks(tensors.host(tensor), reference(AdaDelta, {}, start, [g, g]))


def test_a_capture_by_cupy_would_miss_an_array_with_its_own_stream(gpu):
    x, g = gpu.array(draw(5)), gpu.array(draw(5, seed=1))
    bound = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__, shape=x.shape)
    optimizer = AdaDelta(bound)
    with gpu.stream(), pytest.raises(RuntimeError, match="would miss this step"):
        gpu.capture(lambda: optimizer.step(g))


def test_state_comes_from_cupys_pool_when_the_driver_has_nothing_left(gpu, driver, monkeypatch):
    monkeypatch.setattr(driver, "capacity", 0)
    start, g = draw((5, 2)), draw(5, "f4", seed=1)
    x = gpu.array(start)[:, 0]
    with gpu.stream():
        optimizer = AdaDelta(x)
    optimizer.step(gpu.array(g))
    assert_tracks(gpu.host(x), reference(AdaDelta, {}, start[:, 0], [g.astype("f8")]))


def test_state_comes_from_torchs_pool(gpu, driver, tensors, monkeypatch):
    monkeypatch.setattr(driver, "capacity", 0)
    before = gpu.pooled
    AdaDelta(tensors.new(draw(1000)))
    assert tensors.pooled >= 2 * 8000 and gpu.pooled == before


def test_replays_wait_for_a_schedule_until_it_fails(gpu, short_ring, monkeypatch):
    monkeypatch.setattr(short_ring, "PATIENCE", 2**32 if gpu.driver else short_ring.PATIENCE)
    rates, start, g = [0.1 * k for k in range(11)], draw(5), draw(5, seed=1)
    x, gradient = gpu.array(start), gpu.array(g)
    optimizer = AdaDelta(x, lr=rates.__getitem__)
    with gpu.stream():
        replay = gpu.capture(lambda: optimizer.step(gradient))
        for _ in range(12):
            replay()
    with pytest.raises(RuntimeError, match="took no step") as error:
        optimizer.state_dict()
    assert isinstance(error.value.__cause__, IndexError) and optimizer.t == 10
    assert_tracks(gpu.host(x), reference(AdaDelta, {"lr": rates.__getitem__}, start, [g] * 10))


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e20])
@pytest.mark.parametrize("notice", ["step", "state_dict"])
def test_a_non_finite_gradient_is_skipped_and_reported_later(gpu, bad, notice):
    start, g = draw((2, 3), "f4"), draw((2, 3), "f4", seed=1)
    expected = reference(AdaDelta, {}, start, [g])
    clean, g[1, 0], expected[1, 0] = gpu.array(g), bad, start[1, 0]
    x = gpu.array(np.asfortranarray(start))
    optimizer = AdaDelta(x)
    with pytest.raises(FloatingPointError, match=r"params at index \(1, 0\)"):
        try:
            optimizer.step(gpu.array(g))
        finally:
            assert_tracks(gpu.host(x), expected)
        optimizer.step(clean) if notice == "step" else optimizer.state_dict()
    assert np.isfinite(optimizer.state_dict()["state"]["params"]["mean_square"]).all()


def test_checkpoints_move_between_cpu_and_gpu(gpu, tmp_path):
    start, grads = draw((2, 3), "c8"), draw((3, 2, 3), "c8", seed=1)
    options, host = {"lr": InverseSqrt(1.0)}, start.copy()
    on_cpu = AdaDelta(host, **options)
    on_cpu.step(grads[0])
    x = gpu.array(np.asfortranarray(host))
    on_gpu = AdaDelta(x)
    on_gpu.load_state_dict(on_cpu.state_dict())
    assert_equal(on_gpu.state_dict(), on_cpu.state_dict())
    on_gpu.step(gpu.array(grads[1]))
    on_gpu.save(tmp_path / "state")
    on_cpu.load(tmp_path / "state")
    host[...] = gpu.host(x)
    on_cpu.step(grads[2])
    assert_tracks(host, reference(AdaDelta, options, start, grads))


def test_bad_arrays_are_named(gpu):
    x, host = gpu.array(np.zeros(4)), np.zeros(4)
    with pytest.raises(ValueError, match=r"params\[0\] is on a GPU but params\[1\] is not"):
        AdaDelta([x, host])
    with pytest.raises(ValueError, match="overlap"):
        AdaDelta([x[:3], x[2:]])
    with pytest.raises(TypeError, match="float32, float64"):
        AdaDelta(gpu.array([1]))
    with pytest.raises(TypeError, match="gradient of params is on a GPU"):
        AdaDelta(host).step(x)
    optimizer = AdaDelta(x)
    with pytest.raises(TypeError, match="must be on cuda:0, got ndarray in host memory"):
        optimizer.step(host)
    with pytest.raises(ValueError, match=r"must have shape \(4,\)"):
        optimizer.step(x[1:])
    assert optimizer.t == 0


def test_two_gpus_do_not_mix(gpu, driver):
    near, far = gpu.array([1.0]), gpu.array([1.0], ordinal=1)
    with pytest.raises(ValueError, match="is on cuda:1, but must be on cuda:0"):
        AdaDelta([near, far])
    with pytest.raises(ValueError, match="is on cuda:0, but must be on cuda:1"):
        AdaDelta(far).step(near)


def test_elements_past_two_to_the_31(gpu, monkeypatch):
    from tests.emulation import PACKAGE

    size, tail = 2**31 + 5, np.arange(1, 4, dtype="f4")
    if gpu.driver and not PACKAGE:
        pytest.skip("only compiled code has 32-bit integers")
    x, g = gpu.zeros(size, "f4"), gpu.zeros(size, "f4")
    gpu.assign(g[-3:], gpu.array(tail))
    if gpu.driver:  # Touching every page would take 26 GB.
        monkeypatch.setattr(gpu.driver, "last_blocks", 1)
        monkeypatch.setattr("fastada.optimizers.cuda.stepper.fill", lambda *arguments: None)
    RMSProp(x).step(g)
    assert_tracks(gpu.host(x[-3:]), reference(RMSProp, {}, 0 * tail, [tail]))


@pytest.mark.parametrize(("rule", "options"), BASIC, ids=case_id)
def test_float32_kernels_stay_in_float32_and_in_registers(gpu, ptx, rule, options):
    optimizer = rule(gpu.array(np.zeros(2, "f4")), **options)
    code = gpu.driver.ptx_of(optimizer._stepper._groups[0].launch._loaded.function)
    assert "sqrt.rn.f32" in code and not re.search(r"\.f64|\.local|\bcall\b", code)


def test_a_rule_runs_inside_a_users_kernel(gpu):
    from fastada.backends.cuda.arrays import view_of
    from fastada.backends.cuda.kernels import Kernel
    from fastada.backends.cuda.package import cuda

    rule, start, g = JitRule("adadelta"), draw(3, "f4"), draw(3, "f4", seed=1)
    step = rule.device_step(cuda)

    def descend(x, g, state, coefficients):
        for _ in range(5):
            step(x, g, state, coefficients)

    arrays = start, g, rule.initial_state(start), rule.coefficients(start)
    x, *rest = (view_of("a", gpu.array(array)) for array in arrays)
    Kernel(descend).bind(x.device, x, *rest)(1, 1, x.stream)
    assert_tracks(x.read(), reference(AdaDelta, {}, start, [g] * 5))
    assert not gpu.driver or ".f64" not in "".join(gpu.driver.ptx[-1:])


def test_torch_tensors_on_torchs_current_stream(gpu, tensors):
    start, grads = draw((2, 3), "c8"), draw((4, 2, 3), "c8", seed=1)
    x = tensors.new(start).requires_grad_()
    optimizer = AdaDelta([x])
    resident = [tensors.new(g) for g in (grads[0], grads[1], grads[2].conj(), grads[3].T.copy())]
    with tensors.stream():
        for g in (resident[0], resident[1], resident[2].conj(), resident[3].T):
            optimizer.step([g])
        assert_tracks(tensors.host(x), reference(AdaDelta, {}, start, grads))


def test_tensors_that_change_between_steps_are_noticed(gpu, tensors):
    start, g = draw((2, 2, 2), "f4"), draw((2, 2, 2), "f4", seed=1)
    params, grads = [tensors.new(x) for x in start], [tensors.new(each) for each in g]
    optimizer, seen = AdaGrad(params, lr=1.0), []

    def step(gradients):
        seen.append([tensors.host(each.resolve_neg()).astype("f4") for each in gradients])
        optimizer.step(gradients)
        gpu.finish()

    for odd in (grads[1].clone(), grads[1].T, grads[1]._neg_view(), grads[1].double(), params[0]):
        step(grads), step(grads), step([grads[0], odd])
    with pytest.raises(ValueError, match="must have shape"):
        step(grads), optimizer.step([grads[0], grads[1][:1]])
    actual = np.array([tensors.host(x) for x in params])
    assert_tracks(actual, reference(AdaGrad, {"lr": 1.0}, start, np.array(seen)))
