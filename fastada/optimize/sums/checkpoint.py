"""A run on disk, from which it goes on exactly as it would have.

The file has two parts. The lasting part is the problem's description, the point reached and
the counts. The other is the solver's memory, by the names of its fields and rows. One that the
file lacks starts afresh. A solver that has no place for them all goes on from the point.
"""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from fastada.optimize.inputs import FloatArray, as_reals
from fastada.optimize.session import Session
from fastada.optimize.sums.distance import Point
from fastada.optimize.sums.identity import LIMITS, describe, fingerprint, on_all_rows, on_few_rows
from fastada.optimize.sums.job import COUNTS, Job, Progress
from fastada.optimizers import archive
from fastada.solvers import state
from fastada.solvers.controls import CONTROLS

FORMAT, VERSION = "fastada.minimize_sum", 1

# Each name covers the rows up to the next.
_ROWS = (
    *("TRIAL", "TRIAL_G", "X", "G", "LOWER", "UPPER", "START", "SIZE", "DIFFERENCE", "RULE_STATE"),
    *("ORIGIN", "ORIGIN_G", "DIRECTION", "FREE", "RATE", "SCRATCH", "ITERATE", "ITERATE_STATE"),
    *("LATEST", "PENDING", "BEND", "FIRST_PAIR"),
)
# The numbers that the record's fields hold, such as phases.
_CODES = {k: v for k, v in vars(state).items() if type(v) is int and k not in _ROWS}
_PLACE = ("size", "began", "restarted", "status", "minibatches")


class Checkpoint:
    """Saves and loads the progress of one job."""

    def __init__(self, path: archive.PathLike, job: Job, seed: int | None, interval: float) -> None:
        """`seed` is the user's, if they gave one that they could give again."""
        self._path, self._job, self._interval = Path(path), job, interval
        self._problem = describe(job) | {"rng": seed}
        self._args = [fingerprint(arg) for arg in job.mean.args]
        #: A point, and the mean there over all rows. It tells one `fun` from another.
        self._landmark: dict[str, FloatArray] = {}
        self._saved_at = -math.inf

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() - self._saved_at >= self._interval:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        session, reached = progress.session, progress.reached()
        witness = [on_few_rows(self._job, reached, session) for _ in range(2)]
        self._write(progress, witness)  # First, since a pass may take hours.
        if witness[0] == witness[1] and self._wants_landmark(reached):
            value = on_all_rows(self._job, reached, session)
            self._landmark = {"x": reached.copy(), "value": np.array(value)}
            self._write(progress, witness)
        self._saved_at = time.monotonic()

    def _write(self, progress: Progress, witness: list[float]) -> None:
        job, session, reached = self._job, progress.session, progress.reached()
        arrays = {
            "lasting": {"x": reached, "anchor": progress.anchor},
            "previous": progress.previous._asdict() if progress.previous else {},
            **_memory(session),
            "landmark": self._landmark,
        }
        header = {
            "format": FORMAT,
            "version": VERSION,
            "problem": self._problem,
            "witness": witness,
            # An argument that has changed during the run is the user's log or scratch space.
            "args": [
                first if fingerprint(arg) == first else None
                for arg, first in zip(job.mean.args, self._args, strict=True)
            ],
            "shapes": {part: dict(sorted(_shapes(members))) for part, members in arrays.items()},
            "seed": self._job.seed,
            "rows_read": self._job.mean.rows_read,
            "control": session.control,
            "limits": self._limits(),
            "codes": _CODES,
            **{name: int(getattr(progress, name)) for name in _PLACE},
            **{name: int(session.runs[name][0]) for name in COUNTS},
        }
        archive.write(self._path, header | {"state": arrays})

    def load(self) -> Progress | None:
        """Return the saved progress, if any, and give the job the seed that goes with it."""
        if not self._path.exists():
            return None
        job, saved = self._job, archive.read(self._path, self._check)
        with archive.as_damage(self._path):
            _check_whole(saved, job.x0)
        lasting, previous = saved["state"]["lasting"], saved["state"]["previous"]
        session = job.new_session(lasting["x"], saved["control"], counts=saved)
        self._landmark = saved["state"].get("landmark", {})
        self._check_objective(saved, session)
        job.seed, job.mean.rows_read = saved["seed"], saved["rows_read"]
        progress = Progress(session, anchor=lasting["anchor"], **{k: saved[k] for k in _PLACE})
        fresh = session.runs[0].copy()
        if saved["codes"] == _CODES and _recall(session, saved["state"]):
            progress.previous = Point(**previous) if previous else None
        else:
            progress.status, progress.restarted = -1, saved["nit"]
        if saved["limits"] != self._limits():
            for name in LIMITS:
                session.runs[name] = fresh[name]
            if session.runs["closing"][0]:  # It was about to evaluate its answer, and stop.
                session.runs["closing"] = False
                session.work[state.TRIAL] = session.work[state.PENDING]
        return progress

    def _limits(self) -> list[float]:
        return [float(self._job.settings.options.get(name, -1)) for name in LIMITS]

    def _check(self, header: Any) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError(f"{self._path} is not a checkpoint of minimize_sum")
        if header.get("version") != VERSION:
            raise ValueError(
                f"{self._path} has format version {header.get('version')!r}; "
                f"this release of fastada reads version {VERSION}"
            )
        with archive.as_damage(self._path):
            changed = [k for k, v in header["problem"].items() if self._problem.get(k) != v]
            args = header.get("args", self._args)
            pairs = zip(args, self._args, strict=False)
            if len(args) != len(self._args) or any(old not in (None, new) for old, new in pairs):
                changed.append("args")
        if changed:
            raise self._another_problem(", ".join(changed))

    def _wants_landmark(self, reached: FloatArray) -> bool:
        """One serves for the whole run, unless it is the start, where many terms are zero."""
        if not self._landmark:
            return True
        point, value = self._landmark["x"], self._landmark["value"]
        is_poor = np.array_equal(point, self._job.x0) or not np.isfinite(value)
        return is_poor and not np.array_equal(point, reached)

    def _check_objective(self, saved: dict[str, Any], session: Session) -> None:
        """Compare `fun` on a few rows at the point reached, and on all of them at the landmark."""
        before, again = saved["witness"]
        if before != again:  # It is random.
            return
        checks = [(on_few_rows, saved["state"]["lasting"]["x"], before)]
        if self._landmark and np.isfinite(self._landmark["value"]):
            checks.append((on_all_rows, self._landmark["x"], float(self._landmark["value"])))
        for mean, x, expected in checks:
            now = mean(self._job, x, session)
            if math.isclose(now, expected, rel_tol=session.runs["precision"][0] ** 0.5):
                continue
            # It may be random only on rare rows.
            if mean is on_few_rows or not abs(mean(self._job, x, session) - now) > 0.0:
                raise self._another_problem("fun or args")

    def _another_problem(self, changed: str) -> ValueError:
        return ValueError(
            f"{self._path} is the checkpoint of another problem, with different {changed}: "
            "give a new path, or delete the file"
        )


def _check_whole(saved: dict[str, Any], x0: FloatArray) -> None:
    """Raise unless every entry is there, with the type and the shape that it must have."""
    parts, size = saved["state"], as_reals(x0).size
    counts = [saved[name] for name in (*_PLACE, *COUNTS, "seed", "rows_read")]
    pairs = np.array([saved["witness"], saved["limits"]], float)
    if {type(count) for count in counts} != {int} or pairs.shape != (2, 2):
        raise ValueError("its counts are not all numbers")
    if saved["control"] not in CONTROLS or not isinstance(saved["codes"], dict):
        raise ValueError("it names no solver")
    shapes = {
        "lasting": {"x": x0.shape, "anchor": x0.shape},
        "previous": dict(zip(Point._fields, [(size,), (), (size,)], strict=True)),
        "landmark": {"x": x0.shape, "value": ()},
        "fields": {name: (1, *array.shape[1:]) for name, array in parts["fields"].items()},
        "rows": {name: (len(array), size) for name, array in parts["rows"].items()},
    }
    for part, expected in shapes.items():
        arrays, written = parts.get(part, {}), saved.get("shapes", {}).get(part, {})
        if (arrays or part == "lasting") and _shapes(arrays) != set(expected.items()):
            raise ValueError(f"its {part} arrays do not have the shapes {expected}")
        for name, array in arrays.items():
            shape = tuple(written.get(name, array.shape))
            if array.dtype.kind not in "biufc" or array.shape != shape:
                raise ValueError(f"its array {name} is not the one that was written")
    if not (np.isfinite(parts["lasting"]["x"]).all() and "previous" in parts):
        raise ValueError("it has no point to go on from")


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
