"""The per-user cache. Each kind of thing has a folder, which holds one more for each entry."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

MAX_BYTES = 256 * 2**20  # For each kind.
# Each entry counts as at least this, which bounds their number.
_LEAST_BYTES = 2**19


def root() -> Path:
    """Return the folder of the whole cache."""
    if chosen := os.environ.get("FASTADA_CACHE_DIR"):
        return Path(chosen)
    if numbas := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(numbas, "fastada")
    return user_cache_path("fastada")


def entry(kind: str, digest: str) -> Path:
    """Return the folder of the entry that 32 hexadecimal digits name."""
    return root() / kind / digest


def read_checked(path: Path) -> bytes | None:
    """Return what `write_checked` put at `path`, or None if that is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # A cache that cannot be written can still be read.
        touch(path)
    checksum, contents = stored[:32], stored[32:]
    return contents if checksum == _checksum(path, contents) else None


def write_checked(path: Path, contents: bytes) -> None:
    """Save `contents` behind a checksum, if there is room and permission."""
    with contextlib.suppress(OSError):
        save(path, _checksum(path, contents) + contents)


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.parent.name.encode() + contents).digest()


def touch(path: Path) -> None:
    """Mark the entry that holds a file as recently used."""
    os.utime(path.parent)


def save(path: Path, contents: bytes) -> None:
    """Write a file of an entry, atomically."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch:  # A failed write leaves nothing.
        draft = Path(scratch, path.name)
        draft.write_bytes(contents)
        draft.replace(path)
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
