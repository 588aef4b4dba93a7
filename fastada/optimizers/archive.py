"""A checkpoint as an .npz file: a JSON header and the arrays, with nothing pickled."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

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
    with _replacing(Path(path).resolve()) as file:
        np.savez(file, header=header, **arrays)


def read(path: PathLike, check: Callable[[Any], None] = check_version) -> dict[str, Any]:
    """Return the checkpoint that `write` put at `path`, if `check` accepts its header."""
    try:
        with open(path, "rb") as file, NpzFile(file) as arrays:
            header = json.loads(str(arrays["header"]))
            check(header)
            states = {
                label: {name: arrays[member] for name, member in members.items()}
                for label, members in header["state"].items()
            }
    except (BadZipFile, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged or is not a fastada checkpoint: {error}") from error
    return {**header, "state": states}


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    # Not tempfile, whose files only their owner can read.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
