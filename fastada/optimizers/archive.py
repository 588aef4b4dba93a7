"""A checkpoint as an .npz file: a JSON header and the arrays, with nothing pickled."""

import io
import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fastada.optimizers.checkpoint import check_version

PathLike = str | os.PathLike[str]


def write(path: PathLike, checkpoint: Mapping[str, Any]) -> None:
    """Write `checkpoint` to exactly `path`, which keeps its old contents if that fails."""
    arrays: dict[str, Any] = {}
    members: dict[str, dict[str, str]] = {}
    for k, (label, states) in enumerate(checkpoint["state"].items()):
        members[label] = {name: f"{name}_{k}" for name in states}
        arrays |= {members[label][name]: state for name, state in states.items()}
    header = json.dumps({**checkpoint, "state": members})
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: its folder does not exist")
    _remove_abandoned(target)
    while not _replace(target, {"header": header, **arrays}):
        pass


def read(path: PathLike, check: Callable[[Any], None] = check_version) -> dict[str, Any]:
    """Return the checkpoint that `write` put at `path`, if `check` accepts its header."""
    with open(path, "rb") as file:
        with as_damage(path):
            archive = ZipFile(file)
            header = json.loads(str(_member(archive, "header")))
        check(header)
        with as_damage(path):
            states = {
                label: {name: _member(archive, member) for name, member in members.items()}
                for label, members in header["state"].items()
            }
    return {**header, "state": states}


@contextmanager
def as_damage(path: PathLike, kind: type[Exception] = Exception) -> Iterator[None]:
    """Blame the file for an error. By the byte that is wrong, zipfile raises a dozen kinds."""
    try:
        yield
    except MemoryError:
        raise
    except kind as error:
        message = f"{path} is damaged or is not a fastada checkpoint: {error}"
        raise ValueError(message) from error


def _member(archive: ZipFile, name: str) -> NDArray[Any]:
    """Return a read-only array. np.load would believe its shape before its CRC was checked."""
    data = archive.read(f"{name}.npy")
    npy.read_magic(stream := io.BytesIO(data))
    shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if is_fortran else "C")


def _replace(target: Path, members: dict[str, Any]) -> bool:
    """Write beside `target`, and rename. Return False if another saver removed the file first."""
    # Not tempfile, whose files only their owner can read.
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with open(partial, "xb") as file:
            with suppress(OSError):  # Some network file systems have no locks.
                _lock(file)
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file.
                file.close()
            try:
                os.replace(partial, target)
            except FileNotFoundError:
                return False
        return True
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned(target: Path) -> None:
    """Remove the partial files of savers that were killed. A live one holds a lock on its own."""
    pattern, names = re.compile(re.escape(f".{target.name}.") + "[0-9a-f]{32}"), []
    with suppress(PermissionError):
        names = os.listdir(target.parent)
    for partial in map(target.with_name, filter(pattern.fullmatch, names)):
        with suppress(OSError):
            with open(partial, "r+b") as file:
                _lock(file)
            partial.unlink()


def _lock(file: BinaryIO) -> None:
    """Hold `file` until it is closed, or raise OSError. On Windows, opening it does that."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
