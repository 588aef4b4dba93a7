"""The per-user cache. Each kind of thing has a folder, which holds one more for each entry."""

import contextlib
import os
import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile

from platformdirs import user_cache_path

MAX_BYTES = 256 * 2**20  # For each kind.
# Each entry counts as at least this: it leaves room for machine code, and bounds their number.
_LEAST_BYTES = 2**19


def entry(kind: str, digest: str) -> Path:
    """Return the folder of the entry that 32 hexadecimal digits name."""
    return Path(os.environ.get("FASTADA_CACHE_DIR") or user_cache_path("fastada"), kind, digest)


def touch(path: Path) -> None:
    """Mark the entry that holds a file as recently used."""
    os.utime(path.parent)


def save(path: Path, contents: bytes) -> None:
    """Write a file of an entry, atomically."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(contents)
    os.replace(file.name, path)
    _evict(path.parents[1])


def _evict(folder: Path) -> None:
    """Delete the entries used longest ago, until the rest fit in `MAX_BYTES`."""
    entries = []
    for each in folder.glob("[0-9a-f]" * 32):
        with contextlib.suppress(FileNotFoundError):  # Another process is evicting too.
            size = sum(file.stat().st_size for file in each.rglob("*"))
            entries.append((each.stat().st_mtime_ns, max(size, _LEAST_BYTES), each))
    total = 0
    for _, size, each in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            shutil.rmtree(each, ignore_errors=True)
