"""Choose the CUDA compiler: numba-cuda-mlir, or numba-cuda where that is what the user has.

Only the compiler is used. Memory, streams and launches go through the driver, which is the
same under both, and launches several times as quickly as either.
"""

import re
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np

if find_spec("numba_cuda_mlir"):
    from numba_cuda_mlir import carray, cuda, types
    from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype
elif find_spec("numba_cuda"):
    # As it loads, numba-cuda 0.30 names this function, which NumPy 2.5 has removed.
    with patch.object(np, "row_stack", getattr(np, "row_stack", np.vstack), create=True):
        from numba import cuda
        from numba.cuda import types
        from numba.cuda.np import arrayobj  # noqa: F401
        from numba.cuda.np.numpy_support import carray, from_dtype
else:
    raise ImportError(
        "fastada needs a CUDA package to use a GPU: pip install 'fastada[cu13]', "
        "or 'fastada[cu12]' for a CUDA 12 driver"
    )

from cuda.bindings import driver as api
from cuda.core import Linker, LinkerOptions, ObjectCode

__all__ = ["DEVICE_FUNCTION", "api", "assemble", "carray", "cuda", "from_dtype", "types"]

# Inlining is left to LLVM: Numba's own is slow to compile, and cannot pass on ``*args``.
DEVICE_FUNCTION = {"device": True, "inline": "never"}


def to_ptx(entry: Any, signature: tuple[Any, ...], capability: tuple[int, int]) -> str:
    """Compile a plain function as a kernel."""
    return cuda.compile_ptx(entry, signature, device=False, cc=capability)[0]


def assemble(entry: Any, signature: tuple[Any, ...], capability: tuple[int, int]) -> Any:
    """Return a kernel's machine code and name. The driver might be too old for its PTX."""
    ptx = to_ptx(entry, signature, capability)
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    cubin = Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin")
    return cubin.code, re.findall(r"\.entry\s+([\w$]+)", ptx)[0].encode()
