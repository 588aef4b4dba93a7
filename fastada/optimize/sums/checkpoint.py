"""A run on disk, from which it goes on exactly as it would have.

The file has two parts. The lasting part is the problem's description, the point reached and
the counts. The other is the solver's memory, by the names of its fields and rows. One that the
file lacks starts afresh. A solver that has no place for them all goes on from the point.
"""

import json
import math
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fastada.optimize.inputs import as_reals
from fastada.optimize.session import Session
from fastada.optimize.sums.distance import Point
from fastada.optimize.sums.job import COUNTS, Job, Progress
from fastada.optimize.sums.sampling import spread_rows
from fastada.optimizers import archive
from fastada.optimizers.checkpoint import encode
from fastada.solvers import state

FORMAT, VERSION = "fastada.minimize_sum", 1

# Each name covers the rows up to the next.
_ROWS = (
    *("TRIAL", "TRIAL_G", "X", "G", "LOWER", "UPPER", "START", "SIZE", "DIFFERENCE", "RULE_STATE"),
    *("ORIGIN", "ORIGIN_G", "DIRECTION", "FREE", "RATE", "SCRATCH", "ITERATE", "ITERATE_STATE"),
    *("LATEST", "PENDING", "BEND", "FIRST_PAIR"),
)
# The numbers that the record's fields hold, such as phases.
_CODES = {k: v for k, v in vars(state).items() if type(v) is int and k not in _ROWS}
_LIMITS = ("maxiter", "maxfun")
_MAY_CHANGE = {*_LIMITS, "disp", "history"}
_PLACE = ("size", "began", "restarted", "status", "minibatches")


class Checkpoint:
    """Saves and loads the progress of one job."""

    def __init__(self, path: archive.PathLike, job: Job, seed: int | None, interval: float) -> None:
        """`seed` is the user's, if they gave one that they could give again."""
        self._path, self._job, self._interval = Path(path), job, interval
        self._problem = _describe(job) | {"rng": seed}
        self._saved_at = -math.inf

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() - self._saved_at >= self._interval:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        session, reached = progress.session, progress.reached()
        arrays = {
            "lasting": {"x": reached, "anchor": progress.anchor},
            "previous": progress.previous._asdict() if progress.previous else {},
            **_memory(session),
        }
        header = {
            "format": FORMAT,
            "version": VERSION,
            "problem": self._problem,
            "witness": self._witness(reached, session),
            "seed": self._job.seed,
            "rows_read": self._job.mean.rows_read,
            "control": session.control,
            "limits": self._limits(),
            "codes": _CODES,
            **{name: int(getattr(progress, name)) for name in _PLACE},
            **{name: int(session.runs[name][0]) for name in COUNTS},
        }
        archive.write(self._path, header | {"state": arrays})
        self._saved_at = time.monotonic()

    def load(self) -> Progress | None:
        """Return the saved progress, if any, and give the job the seed that goes with it."""
        if not self._path.exists():
            return None
        job, saved = self._job, archive.read(self._path, self._check)
        lasting, previous = saved["state"]["lasting"], saved["state"]["previous"]
        session = job.new_session(lasting["x"], saved["control"], counts=saved)
        self._check_witness(saved["witness"], lasting["x"], session)
        job.seed, job.mean.rows_read = saved["seed"], saved["rows_read"]
        progress = Progress(session, anchor=lasting["anchor"], **{k: saved[k] for k in _PLACE})
        fresh = session.runs[0].copy()
        if saved["codes"] == _CODES and _recall(session, saved["state"]):
            progress.previous = Point(**previous) if previous else None
        else:
            progress.status, progress.restarted = -1, saved["nit"]
        if saved["limits"] != self._limits():
            for name in _LIMITS:
                session.runs[name] = fresh[name]
        return progress

    def _limits(self) -> list[float]:
        return [float(self._job.settings.options.get(name, -1)) for name in _LIMITS]

    def _check(self, header: Any) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError(f"{self._path} is not a checkpoint of minimize_sum")
        if header["version"] != VERSION:
            raise ValueError(
                f"{self._path} has format version {header['version']!r}; "
                f"this release of fastada reads version {VERSION}"
            )
        if changed := [k for k, v in header["problem"].items() if self._problem.get(k) != v]:
            raise self._another_problem(", ".join(changed))

    def _witness(self, x: Any, session: Session) -> list[float]:
        """Return two values of `fun` on a few rows. They tell one `fun` from another."""
        job = self._job
        rows = spread_rows(job.table.rows, min(job.rows_a_step, 32))
        return [float(job.mean.of_batch(job.table.read(rows), x, session)[0]) for _ in range(2)]

    def _check_witness(self, saved: list[float], x: Any, session: Session) -> None:
        now, noisy = self._witness(x, session)[0], saved[0] != saved[1]
        if not (noisy or math.isclose(now, saved[0], rel_tol=session.runs["precision"][0] ** 0.5)):
            raise self._another_problem("fun or args")

    def _another_problem(self, changed: str) -> ValueError:
        return ValueError(
            f"{self._path} is the checkpoint of another problem, with different {changed}: "
            "give a new path, or delete the file"
        )


def _describe(job: Job) -> dict[str, Any]:
    options = job.settings.options
    description = {
        "data": job.table.checksum(),
        "x0": [job.x0.shape, _checksum(as_reals(job.x0))],
        "bounds": job.bounds and _checksum(job.bounds),
        "method": job.settings.method,
        "jac": job.jac,
        "tol": job.tol,
        "batch_size": job.batch_size,
        "options": {k: encode(v) for k, v in options.items() if k not in _MAY_CHANGE},
    }
    return json.loads(json.dumps(description, default=np.generic.item))


def _checksum(numbers: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(numbers, "<f8").data)


def _memory(session: Session) -> dict[str, dict[str, Any]]:
    """Return views of all that the solver remembers."""
    starts = sorted((getattr(state, name), name) for name in _ROWS)
    blocks = np.split(session.work, [start for start, _ in starts[1:]])
    return {
        "fields": {name: session.runs[name] for name in state.RUN.names or ()},
        "rows": {name: block for (_, name), block in zip(starts, blocks, strict=True)},
    }


def _recall(session: Session, saved: dict[str, dict[str, Any]]) -> bool:
    """Fill the solver's memory and return True, if it has a place for all that was saved."""
    memory = _memory(session)
    if any(not _shapes(saved[part]) <= _shapes(memory[part]) for part in memory):
        return False
    for part, views in memory.items():
        for name, array in saved[part].items():
            views[name][...] = array
    return True


def _shapes(arrays: dict[str, Any]) -> set[tuple[str, tuple[int, ...]]]:
    return {(name, array.shape) for name, array in arrays.items()}
