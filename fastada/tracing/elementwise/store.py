"""The modules that are generated from models."""

import hashlib
import linecache
import sys
from types import ModuleType


def load(source: str) -> ModuleType:
    """Import `source` from memory, under a name that depends only on its text."""
    name = f"fastada.tracing.generated_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    if name not in sys.modules:
        module, file = ModuleType(name), f"<{name}>"
        linecache.cache[file] = len(source), None, source.splitlines(True), file  # For `inspect`.
        exec(compile(source, file, "exec"), vars(module))
        sys.modules.setdefault(name, module)
    return sys.modules[name]
