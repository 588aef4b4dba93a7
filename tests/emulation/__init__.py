"""Run the CUDA back end without a GPU: see "Testing without a GPU" in docs/gpu.md.

`install` puts a strict imitation of the driver under the back end. With a CUDA package
installed, kernels are compiled as they would be for an H100, and their PTX runs on the
CPU. Without one they run, as Python, in Numba's simulator.
"""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

from tests.emulation.driver import CAPABILITY, Driver

PACKAGE = next((name for name in ("numba_cuda_mlir", "numba_cuda") if find_spec(name)), None)


def install():
    """Return the driver. Call this once, before anything imports the back end."""
    assert "fastada.backends.cuda.driver" not in sys.modules, "the real back end is in use"
    driver = Driver()
    (_install_compiler if PACKAGE else _install_simulator)(driver)

    from fastada.backends.cuda import kernels

    if not PACKAGE:  # Each simulated thread is a thread of Python's.
        kernels.THREADS = 2
    kernels.BLOCKS_PER_PROCESSOR = 1
    return driver


def _install_simulator(driver):
    from tests.emulation import simulator

    sys.modules["fastada.backends.cuda.package"] = simulator.as_package(driver)


def _install_compiler(driver):
    from fastada.backends.cuda import package
    from tests.emulation.ptx import Program

    # Both compilers ask the driver for the capability, even when they are told it.
    if PACKAGE == "numba_cuda":
        from numba.cuda import dispatcher

        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=CAPABILITY)
    else:
        from numba_cuda_mlir import tools

        tools.get_gpu_compute_capability = lambda as_type=str: (
            CAPABILITY if as_type is tuple else "sm_{}{}".format(*CAPABILITY)
        )
    assemble = package.assemble

    def assemble_and_translate(entry, signature, capability):
        kernel = assemble(entry, signature, capability)
        driver.ptx.append(kernel.ptx)
        driver.programs[kernel.cubin] = Program(kernel.ptx, signature)
        return kernel

    package.api, package.assemble = driver.checked_against(package.api), assemble_and_translate
    package.cuda.as_cuda_array = lambda array, sync: array
