"""Keep compiled kernels on disk, under the fingerprint of everything that went into them.

The CUDA packages' own caches need a function with a file, and notice no change in its callees
or in the globals that compiling freezes. A kernel that names something unknown here is not kept.
"""

import marshal
import sys
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType, ModuleType

from fastada.backends import disk
from fastada.backends.cpu.fingerprint import Opaque, Walk, fingerprint, is_library


def cached(
    entry: FunctionType, target: str, build: Callable[[], tuple[str, bytes]]
) -> tuple[str, bytes]:
    """Return the PTX and machine code that `build` gives for `entry`, from disk if they are there.

    `target` tells apart the signatures and GPUs of one function.
    """
    try:
        digest = fingerprint(_compilers(), target, repr(_DeviceWalk().parts(entry)))
    except Opaque:
        return build()
    path = disk.entry("kernels", digest) / "kernel.bin"
    if contents := disk.read_checked(path):
        return marshal.loads(contents)
    ptx, cubin = build()
    disk.write_checked(path, marshal.dumps((ptx, cubin)))
    return ptx, cubin


@cache
def _compilers() -> str:
    prefixes = "cuda", "llvmlite", "numba", "numpy", "nvidia"
    found = [each for each in metadata.distributions() if str(each.name).startswith(prefixes)]
    ours = [Path(__file__).with_name(name).read_bytes() for name in ("compiler.py", "package.py")]
    return fingerprint(sys.version, sorted((each.name, each.version) for each in found), ours)


class _DeviceWalk(Walk):
    """Follows device functions, but not their names, which are numbered as they are met."""

    def describe(self, value: object) -> object:
        if isinstance(plain := getattr(value, "py_func", None), FunctionType):
            options = getattr(value, "targetoptions", {})
            # These can change results. Compiling overwrites some of the others.
            named = repr([options.get(name) for name in ("debug", "fastmath")])
            return named, self.seen[plain] if plain in self.seen else self.parts(plain)
        if isinstance(value, FunctionType | ModuleType):
            home = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if not is_library(home):  # What compiles in its place may be registered anywhere.
                raise Opaque(repr(value))
        return super().describe(value)
