"""Choose the CUDA compiler: numba-cuda-mlir, or numba-cuda where that is what the user has.

Only the compiler is used. Memory, streams and launches go through the driver, which is the
same under both and does far less work for each launch.
"""

import re
from functools import partial
from importlib.util import find_spec
from threading import Lock
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from fastada.backends.cuda.cache import cached

IS_MLIR = find_spec("numba_cuda_mlir") is not None

if IS_MLIR:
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

from cuda.bindings import driver as api  # noqa: E402
from cuda.core import Linker, LinkerOptions, ObjectCode  # noqa: E402

__all__ = ["IS_MLIR", "api", "assemble", "carray", "cuda", "from_dtype", "types"]


class Assembled(NamedTuple):
    """A kernel. The driver gets its machine code, as it might be too old for the PTX."""

    name: bytes
    cubin: bytes
    ptx: str


def assemble(
    entry: FunctionType, signature: tuple[Any, ...], capability: tuple[int, int]
) -> Assembled:
    """Compile a plain function as a kernel. Any records that it meets must be aligned."""
    build = partial(_with_mlir if IS_MLIR else _with_numba_cuda, entry, signature, capability)
    ptx, cubin = cached(entry, f"{[str(kind) for kind in signature]} {capability}", build)
    # numba-cuda-mlir never frees, and the context dies when its small heap runs out.
    if re.search(r"\.extern\s+\.func[^;]*\bmalloc\b", ptx):
        raise TypeError(
            "a function on a GPU cannot make arrays, as `x - t` or `2 * x` does: "
            "loop over the elements, and return a gradient as a tuple"
        )
    return Assembled(re.findall(r"\.entry\s+([\w$]+)", ptx)[0].encode(), cubin, ptx)


def allow_named_tuples(*classes: type) -> None:
    """Let kernels make these. numba-cuda-mlir can read a named tuple, but cannot build one."""
    if not IS_MLIR:
        return
    from numba_cuda_mlir import extending

    for named in classes:

        @extending.lower_builtin(named, types.VarArg(types.Any))
        def build(builder: Any, target: Any, fields: Any, keywords: Any) -> None:
            builder.lower_build_tuple_expr_assign(target, fields)

    extending.refresh_registries()


def _with_numba_cuda(
    entry: FunctionType, signature: tuple[object, ...], capability: tuple[int, int]
) -> tuple[str, bytes]:
    ptx, _ = cuda.compile_ptx(entry, signature, device=False, cc=capability)
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return ptx, Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code


def _with_mlir(
    entry: FunctionType, signature: tuple[object, ...], capability: tuple[int, int]
) -> tuple[str, bytes]:
    from numba_cuda_mlir.lowering import math, record

    squaring = vars(math.math_dialect) | {"fpowi": _power}
    with (
        _patching,
        # It moves a record's fields a byte at a time, which swamps the assembler and the GPU.
        patch.object(record, "llvm", _Aligning(record.llvm)),
        # It takes `x ** 2` to the general power function, of hundreds of instructions.
        patch.object(math, "math_dialect", SimpleNamespace(**squaring)),
    ):
        built = cuda.jit(entry, cc=capability, lto=False).compile(signature).metadata
    return built["ptx"], built["cubin"]


# Patches that two threads undo out of order would stay for good.
_patching = Lock()


def _power(base: Any, exponent: Any) -> Any:
    """Build a power that is a product for a square. Given a constant, only one branch remains."""
    from numba_cuda_mlir._mlir.dialects import arith, math

    is_square = arith.cmpi(arith.CmpIPredicate.eq, exponent, arith.constant(exponent.type, 2))
    return arith.select(is_square, arith.mulf(base, base), math.fpowi(base, exponent))


class _Aligning:
    """Builds LLVM operations, but lets loads and stores have their types' own alignment."""

    def __init__(self, llvm: Any) -> None:
        self._llvm = llvm

    def __getattr__(self, name: str) -> Any:
        build = getattr(self._llvm, name)
        if name not in ("load", "store"):
            return build
        return lambda *args, alignment=None, **options: build(*args, **options)
