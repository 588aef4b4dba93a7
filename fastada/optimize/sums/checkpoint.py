"""A run on disk, from which it goes on exactly as it would have.

The file holds the problem's description, the point reached, the place among the samples, and the
solver's memory (see `optimize.memory`). Version 1 held that by the names in release 0.2.0's solver.
"""

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np

from fastada.inputs.arrays import FloatArray, as_reals
from fastada.optimize.memory import Memory, from_version_1, recall, remember
from fastada.optimize.session import Session
from fastada.optimize.sums.distance import Point
from fastada.optimize.sums.identity import LIMITS, describe, fingerprint, on_all_rows, on_few_rows
from fastada.optimize.sums.job import COUNTS, Job, Progress
from fastada.optimizers import archive
from fastada.solvers.controls import CONTROLS
from fastada.solvers.machine import RUNNING, WINDING_UP
from fastada.solvers.state import TRIAL
from fastada.solvers.stochastic.rows import PENDING

FORMAT, VERSION = "fastada.minimize_sum", 2

# The blocks of the work array in version 1, in order.
_FIRST_ROWS = (
    *("TRIAL", "TRIAL_G", "X", "G", "LOWER", "UPPER", "START", "SIZE", "DIFFERENCE", "RULE_STATE"),
    *("ORIGIN", "ORIGIN_G", "DIRECTION", "FREE", "RATE", "SCRATCH", "ITERATE", "ITERATE_STATE"),
    *("LATEST", "PENDING", "BEND", "FIRST_PAIR"),
)
_PLACE = ("size", "began", "restarted", "status", "minibatches")


class Checkpoint:
    """Saves and loads the progress of one job."""

    def __init__(self, path: archive.PathLike, job: Job, seed: int | None, interval: float) -> None:
        """`seed` is the user's, if they gave one that they could give again."""
        self._path, self._job, self._interval = Path(path), job, interval
        self._problem = describe(job) | {"rng": seed}
        self._args = [fingerprint(arg) for arg in job.mean.objective.args]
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
        memory = remember(session.runs, session.work)
        arrays = {
            "lasting": {"x": reached, "anchor": progress.anchor},
            "previous": progress.previous._asdict() if progress.previous else {},
            "solver": {"vectors": memory["vectors"], "record": memory["record"]},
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
                for arg, first in zip(job.mean.objective.args, self._args, strict=True)
            ],
            "shapes": {part: dict(sorted(_shapes(members))) for part, members in arrays.items()},
            "seed": self._job.seed,
            "rows_read": self._job.mean.rows_read,
            "control": session.control,
            "limits": self._limits(),
            "memory": {name: memory[name] for name in ("numbers", "rows", "layout")},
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
        progress.previous, fresh = Point(**previous) if previous else None, session.runs[0].copy()
        with archive.as_damage(self._path):
            recall(_read_memory(saved), session.control, session.runs, session.work)
        if saved["limits"] != self._limits():
            for name in LIMITS:
                session.runs[name] = fresh[name]
            if session.runs["stage"][0] == WINDING_UP:  # It was about to evaluate its answer.
                session.runs["stage"], session.work[TRIAL] = RUNNING, session.work[PENDING]
        return progress

    def _limits(self) -> list[float]:
        return [float(self._job.settings.options.get(name, -1)) for name in LIMITS]

    def _check(self, header: Any) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError(f"{self._path} is not a checkpoint of minimize_sum")
        if header.get("version") not in (1, VERSION):
            raise ValueError(
                f"{self._path} has format version {header.get('version')!r}; "
                f"this release of fastada reads versions up to {VERSION}"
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


def saved_with_gradient(path: archive.PathLike) -> bool | None:
    """Whether the run in this file had a gradient. None if there is no such run."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # Loading it names any damage.
        return archive.read(path, lambda header: None)["problem"]["jac"] is True
    return None


def _check_whole(saved: dict[str, Any], x0: FloatArray) -> None:
    """Raise unless every entry is there, with the type and the shape that it must have."""
    parts, size = saved["state"], as_reals(x0).size
    counts = [saved[name] for name in (*_PLACE, *COUNTS, "seed", "rows_read")]
    pairs = np.array([saved["witness"], saved["limits"]], float)
    if {type(count) for count in counts} != {int} or pairs.shape != (2, 2):
        raise ValueError("its counts are not all numbers")
    if saved["control"] not in CONTROLS:
        raise ValueError("it names no solver")
    shapes = {
        "lasting": {"x": x0.shape, "anchor": x0.shape},
        "previous": dict(zip(Point._fields, [(size,), (), (size,)], strict=True)),
        "landmark": {"x": x0.shape, "value": ()},
    }
    if saved["version"] == 1:
        shapes["fields"] = {name: (1, *array.shape[1:]) for name, array in parts["fields"].items()}
        shapes["rows"] = {name: (len(array), size) for name, array in parts["rows"].items()}
    else:
        vectors, record = parts["solver"]["vectors"], parts["solver"]["record"]
        shapes["solver"] = {"vectors": (len(vectors), size), "record": (len(record),)}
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


def _read_memory(saved: dict[str, Any]) -> Memory:
    parts = saved["state"]
    if saved["version"] == VERSION:
        return cast(Memory, saved["memory"] | parts["solver"])
    blank = np.zeros_like(parts["rows"]["X"])  # The earliest files lack two rows.
    work = np.vstack([parts["rows"].get(name, blank) for name in _FIRST_ROWS])
    return from_version_1(parts["fields"], work)


def _shapes(arrays: dict[str, Any]) -> set[tuple[str, tuple[int, ...]]]:
    return {(name, array.shape) for name, array in arrays.items()}
