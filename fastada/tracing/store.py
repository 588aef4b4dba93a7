"""The per-user folder of generated modules, and of the machine code compiled from them."""

import contextlib
import hashlib
import os
import shutil
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import ModuleType

from platformdirs import user_cache_path

MAX_BYTES = 256 * 2**20
# Each module counts as at least this: it leaves room for machine code, and bounds their number.
_LEAST_BYTES = 2**19


def load(source: str) -> ModuleType:
    """Import `source` under a name that depends only on its text.

    Numba caches beside a function's file, and needs nothing else from it. The text that runs
    is the one in memory, so a missing or damaged file can cost only a compilation.
    """
    digest = hashlib.sha256(source.encode()).hexdigest()[:32]
    name = f"fastada.tracing.generated_{digest}"
    if name not in sys.modules:
        path = _folder() / digest / "generated.py"
        with contextlib.suppress(OSError):  # No writable folder: compile in each process.
            _save(path, source)
        module = ModuleType(name)
        exec(compile(source, path, "exec"), vars(module))
        sys.modules.setdefault(name, module)
    return sys.modules[name]


def _folder() -> Path:
    return Path(os.environ.get("FASTADA_CACHE_DIR") or user_cache_path("fastada")) / "models"


def _save(path: Path, source: str) -> None:
    if path.exists():
        os.utime(path.parent)  # Marks it as recently used.
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(source)
    os.replace(file.name, path)
    _evict(path.parents[1])


def _evict(folder: Path) -> None:
    """Delete the modules used longest ago, until the rest fit in `MAX_BYTES`."""
    entries = []
    for entry in folder.glob("[0-9a-f]" * 32):
        with contextlib.suppress(FileNotFoundError):  # Another process is evicting too.
            size = sum(file.stat().st_size for file in entry.rglob("*"))
            entries.append((entry.stat().st_mtime_ns, max(size, _LEAST_BYTES), entry))
    total = 0
    for _, size, entry in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            shutil.rmtree(entry, ignore_errors=True)
