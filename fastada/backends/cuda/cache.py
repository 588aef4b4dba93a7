"""Keep compiled kernels on disk, under a digest of everything that went into them.

The CUDA packages' own caches need a function with a file, and notice no change in its callees
or in the globals that compiling freezes. A kernel that names something unknown here is not kept.
"""

import contextlib
import dis
import hashlib
import io
import marshal
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

from fastada.backends import disk

# What these provide depends only on their versions.
_VERSIONED = {"builtins", "cmath", "math", "numba", "numba_cuda_mlir", "numpy", "operator"}


def cached(
    entry: FunctionType, target: str, build: Callable[[], tuple[str, bytes]]
) -> tuple[str, bytes]:
    """Return the PTX and machine code that `build` gives for `entry`, from disk if they are there.

    `target` tells apart the signatures and GPUs of one function.
    """
    try:
        description = _compilers(), target, _describe(entry, {})
    except _Unknown:
        return build()
    digest = hashlib.sha256(repr(description).encode()).hexdigest()[:32]
    path = disk.entry("kernels", digest) / "kernel.zip"  # An archive has checksums.
    with contextlib.suppress(*_UNREADABLE), zipfile.ZipFile(path) as archive:
        found = archive.read("ptx").decode(), archive.read("cubin")
        with contextlib.suppress(OSError):
            disk.touch(path)
        return found
    (ptx, cubin), contents = build(), io.BytesIO()
    with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ptx", ptx)
        archive.writestr("cubin", cubin)
    with contextlib.suppress(OSError):  # No writable folder: compile in each process.
        disk.save(path, contents.getvalue())
    return ptx, cubin


_UNREADABLE = OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error


class _Unknown(Exception):
    """A value whose effect on the compiled code cannot be told."""


@cache
def _compilers() -> object:
    prefixes = "cuda", "llvmlite", "numba", "numpy", "nvidia"
    found = [each for each in metadata.distributions() if str(each.name).startswith(prefixes)]
    ours = [Path(__file__).with_name(name).read_bytes() for name in ("compiler.py", "package.py")]
    return sys.version, sorted((each.name, each.version) for each in found), ours


def _describe(value: object, seen: dict[FunctionType, int]) -> object:
    """Return plain data that is equal only for values that compile alike."""
    if isinstance(value, np.ndarray | np.generic):
        return _describe(value.dtype, seen), value.shape, value.strides, value.tobytes()
    if value is None or type(value) in (bool, int, float, complex, str):
        return value
    if isinstance(value, np.dtype):
        return repr(value)
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), [_describe(item, seen) for item in value]
    if isinstance(plain := getattr(value, "py_func", None), FunctionType):
        options = getattr(value, "targetoptions", {})
        # These can change results. Compiling overwrites some of the others.
        named = [options.get(name) for name in ("debug", "fastmath")]
        return repr(named), _describe_function(plain, seen)
    if not seen and isinstance(value, FunctionType):  # The kernel itself.
        return _describe_function(value, seen)
    name = getattr(value, "__name__", None)
    home = name if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if name and str(home).partition(".")[0] in _VERSIONED:
        return home, name
    raise _Unknown


def _describe_function(function: FunctionType, seen: dict[FunctionType, int]) -> object:
    if function in seen:
        return seen[function]
    seen[function] = len(seen)
    code, scope = function.__code__, function.__globals__
    named = {name: scope[name] for name in _globals_in(code) if name in scope}
    cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
    keywords = tuple((function.__kwdefaults__ or {}).items())
    captured = tuple(named.items()), cells, function.__defaults__, keywords
    # Later versions of the format depend on which objects happen to be shared.
    return marshal.dumps(code, 2), _describe(captured, seen)


def _globals_in(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from _globals_in(const)
