"""Kernels, memory, streams and copies."""

import gc
import math
import subprocess
import sys
from importlib.util import find_spec

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.emulation import PACKAGE


def test_a_kernel_takes_arrays_numbers_and_tuples(gpu):
    from fastada.backends.cuda.arrays import view_of
    from fastada.backends.cuda.compiler import adopt
    from fastada.backends.cuda.kernels import Kernel

    @numba.njit
    def halve(value):
        return value / 2

    helper = adopt(lambda value: halve(value) + math.sqrt(4.0))

    def body(out, pair, flag, z, nothing):
        table, (factor, offset) = pair
        if flag and nothing is None:
            out[0] = helper(table[1, 2] * factor) + offset + z.imag + table.shape[1]

    out = view_of("out", gpu.array([0.0]))
    table = view_of("table", gpu.array(np.arange(6, dtype=np.int32).reshape(2, 3)))
    arguments = out, (table, (np.float32(3), -(2**40))), True, 1 + 7j, None
    Kernel(body).bind(out.device, *arguments)(1, 1, out.stream)
    assert out.read()[0] == 5 * 3 / 2 + 2 - 2**40 + 7 + 3


@pytest.mark.parametrize(
    ("dtype", "view"),
    [
        ("f4", lambda a: a.T),
        ("f8", lambda a: a[1:, ::-2, ::3]),
        ("c8", lambda a: a[:, 1].T),
        ("f8", lambda a: a[:0]),
    ],
)
def test_any_view_is_copied_to_the_host(gpu, dtype, view):
    from fastada.backends.cuda.copies import to_host

    values = (np.arange(60).reshape(3, 4, 5) * (1 + 2j if dtype == "c8" else 1)).astype(dtype)
    assert_array_equal(to_host("a", view(gpu.array(values))), view(values), strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4"])
def test_a_copy_converts_as_numpy_does(gpu, dtype):
    from fastada.backends.cuda.arrays import view_of
    from fastada.backends.cuda.copies import contiguous

    limits = np.iinfo(dtype) if dtype[0] in "iu" else None
    values = np.array([limits.min, 1, limits.max] if limits else [-1.5, 0, 200], dtype)
    array = view_of("a", gpu.array(values))
    for target in ("f4", "f8"):
        assert_array_equal(contiguous(array, target).read(), values.astype(target), strict=True)
    assert_array_equal(contiguous(array[::-1]).read(), values[::-1], strict=True)


def test_an_array_from_another_stream_is_waited_for(gpu):
    from fastada.backends.cuda.copies import contiguous, on_device
    from fastada.backends.cuda.driver import device_named
    from fastada.backends.cuda.libraries import DEFAULT_STREAM

    early, late = gpu.array(np.zeros(3)), gpu.array(np.ones(3))
    with gpu.stream():
        gpu.assign(early, late)
        ready = on_device("a", early, device_named(), DEFAULT_STREAM)
    assert_array_equal(contiguous(ready, np.float32).read(), 1.0)


def test_memory_is_released_and_its_lack_reported(driver):
    from fastada.backends.cuda.driver import device_named
    from fastada.backends.cuda.memory import empty, mapped_zeros

    gc.collect()
    before = len(driver.blocks)
    row, host = empty(device_named(), (2, 3), "f8")[1], mapped_zeros(device_named(), (2,), "i8")[0]
    assert len(driver.blocks) == before + 2
    del row, host
    assert len(driver.blocks) == before
    with pytest.raises(MemoryError, match="GPU"):
        empty(device_named(), (2**40,), "f8")


@pytest.mark.parametrize("source", ["driver", "pool"])
def test_memory_outlasts_the_work_queued_on_it(gpu, source):
    from fastada.backends.cuda.arrays import view_of
    from fastada.backends.cuda.copies import copy
    from fastada.backends.cuda.driver import device_named
    from fastada.backends.cuda.memory import to_device

    target = view_of("target", gpu.array(np.zeros(3)))
    device = target.device if source == "pool" else device_named()
    with device.own_stream() as stream:
        copy(to_device(device, np.ones(3), stream), target, stream)
        gpu.finish()
    assert_array_equal(target.read(), 1.0)


def test_a_block_from_a_pool_waits_for_its_last_user(gpu):
    from fastada.backends.cuda.arrays import view_of
    from fastada.backends.cuda.memory import to_device

    device = view_of("a", gpu.array([0.0])).device
    with device.own_stream() as stream:
        array = to_device(device, np.ones(3), stream)
        gpu.finish()
        assert_array_equal(array.read(), 1.0)


def test_a_release_during_a_capture_is_put_off(gpu, driver):
    from fastada.backends.cuda.driver import device_named
    from fastada.backends.cuda.memory import empty

    arrays = [empty(device_named(), (2,), "f8") for _ in range(2)]
    addresses = {array.address for array in arrays}
    with gpu.stream():
        gpu.capture(arrays.pop)
    assert addresses <= driver.blocks.keys()
    arrays.pop()
    assert not addresses & driver.blocks.keys()


def test_a_gpu_that_is_not_there_is_named(gpu):
    from fastada.backends.cuda.driver import device_named

    with pytest.raises(ValueError, match="no cuda:99"):
        device_named("cuda:99")


@pytest.mark.cuda
@pytest.mark.skipif(find_spec("cupy") is not None, reason="this machine may have a GPU")
def test_asking_for_a_gpu_says_what_is_missing():
    script = (
        "import sys, fastada; assert not [m for m in sys.modules if m.endswith('cuda.package')]\n"
        "from fastada.backends.cuda.driver import device_named; device_named()"
    )
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert ("no usable NVIDIA GPU" if PACKAGE else "fastada[cu13]") in error.splitlines()[-1]
