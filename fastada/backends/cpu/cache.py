"""Keep a kernel's machine code on disk, under the fingerprint of what went into it.

Numba's own cache misses edits to callees and constants, forgets a file's kernels on any edit to
it, trusts damaged files, and neither reads a folder that it cannot write nor survives a full one.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from fastada.backends import disk
from fastada.backends.cpu.fingerprint import Opaque, fingerprint
from fastada.backends.tiers import announce_wait

_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE"


class KernelCache(NullCache):
    """A dispatcher's cache, with a file for each signature and processor."""

    def __init__(self, key: str) -> None:
        self._key = key

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context.codegen())
        contents = path and disk.read_checked(path)
        if not contents:
            announce_wait()
            return None
        # All that loading needs of `context.refresh`, which takes longer than the rest together.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(contents))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.codegen)
        if path and not compiled.library.has_dynamic_globals:  # Those are this process's addresses.
            disk.write_checked(path, serialize.dumps(compiled._reduce()))

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        settings = [repr(getattr(numba.config, name)) for name in _SETTINGS]
        kinds = sigutils.normalize_signature(signature)
        try:
            digest = fingerprint(self._key, kinds, codegen.magic_tuple(), settings, _VERSIONS)
        except Opaque:
            return None
        return disk.entry("cpu", digest) / "kernel.nbc"
