"""The per-user folder of generated modules, and of the machine code compiled from them."""

import contextlib
import hashlib
import sys
from types import ModuleType

from fastada.backends import disk


def load(source: str) -> ModuleType:
    """Import `source` under a name that depends only on its text.

    Numba caches beside a function's file, and needs nothing else from it. The text that runs
    is the one in memory, so a missing or damaged file can cost only a compilation.
    """
    digest = hashlib.sha256(source.encode()).hexdigest()[:32]
    name = f"fastada.tracing.generated_{digest}"
    if name not in sys.modules:
        path = disk.entry("models", digest) / "generated.py"
        with contextlib.suppress(OSError):  # No writable folder: compile in each process.
            if path.exists():
                disk.touch(path)
            else:
                disk.save(path, source.encode())
        module = ModuleType(name)
        exec(compile(source, path, "exec"), vars(module))
        sys.modules.setdefault(name, module)
    return sys.modules[name]
