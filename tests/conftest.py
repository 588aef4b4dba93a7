"""Fixtures for the whole suite."""

import os
import signal

import pytest


@pytest.fixture(scope="session", params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """A GPU to hold arrays on. A process has one kind: the real one under ``-m gpu``.

    Import `fastada.backends.cuda` inside the test, as it loads differently for each.
    """
    from tests import emulation
    from tests.emulation import hosts

    if request.param == "emulated":
        return hosts.Emulated(emulation.install())
    import cupy

    return hosts.Hardware(cupy)


@pytest.fixture
def driver(gpu):
    """The imitation of the driver, which counts launches and waits."""
    return gpu.driver or pytest.skip("looks inside the emulated driver")


@pytest.fixture
def ptx(driver):
    """The PTX of every kernel compiled so far."""
    from tests.emulation import PACKAGE

    return driver.ptx if PACKAGE else pytest.skip("needs a CUDA package")


@pytest.fixture
def tensors(gpu, monkeypatch):
    """Makes and reads torch tensors on the GPU."""
    from tests.emulation import hosts

    torch = pytest.importorskip("torch")
    if gpu.driver:
        return hosts.emulated_tensors(torch, gpu, monkeypatch)
    return hosts.real_tensors(torch)


@pytest.fixture
def plain_tier(monkeypatch):
    """Makes every call that has a plain tier take it."""
    monkeypatch.setattr("fastada.backends.tiers.FORCED", "plain")


def pytest_itemcollected(item):
    if "gpu" in item.fixturenames:
        item.add_marker("cuda")
    if item.get_closest_marker("slow_to_compile"):
        item.add_marker("slow")


def pytest_xdist_auto_num_workers(config):
    """Share the whole suite between two processes. More would compile the same kernels at once."""
    return 0 if config.args_source == pytest.Config.ArgsSource.ARGS else 2


def pytest_configure(config):
    os.environ.setdefault("FASTADA_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "fastada"))
    os.environ.setdefault("FASTADA_TIER", "compiled")  # Unless a test asks for the other.
    # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
