"""The solver's memory as plain data, for paused results and for checkpoints.

It has two layers. The first is what any solver could use, under names that belong to the
format: the point, the counts, the quasi-Newton pairs, the rule's state. The second is the exact
record, as bytes, for a solver with the same layout. With that a run goes on as if never stopped.
Without it, the line search or check that was under way begins again.
"""

import zlib
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from fastada.optimize.kernels import as_machine
from fastada.solvers import state
from fastada.solvers.machine import RUN, RUNNING
from fastada.solvers.secant import refresh
from fastada.solvers.stochastic import rows as stochastic

# Raise the first number when a field changes its meaning, but not its name.
LAYOUT = zlib.crc32(repr((1, RUN.descr, state.FIRST_PAIR)).encode())


class Memory(TypedDict):
    numbers: dict[str, float]
    #: Where each named vector is among `vectors`, which is the work array.
    rows: dict[str, int]
    vectors: Any
    layout: int
    record: NDArray[np.uint8]


# For each name of the format: the field's path in the record, and its name in version 1.
_NUMBERS = {
    "iterations": ("nit", "nit"),
    "evaluations": ("nfev", "nfev"),
    "gradients": ("njev", "njev"),
    "value": ("value", "value"),
    "first_value": ("first_value", "first_value"),
    "precision": ("precision", "precision"),
    "pairs": ("matrix.pairs", "pairs"),
    "newest_pair": ("matrix.newest", "newest"),
    "rate_factor": ("matrix.gamma", "gamma"),
    "typical_size": ("secant.unit", "unit"),
    "stepped": ("fixed.stepped", "stepped"),
    "latest_value": ("fixed.latest", "latest"),
    "small_gradient": ("fixed.trigger", "trigger"),
    "window": ("anneal.progress.window", "window"),
}
# For each vector: the controls that keep it, its first row and number of rows, and its first
# row in version 1.
_ALL = "secant fixed anneal"
_VECTORS = {
    "x": (_ALL, state.X, 1, 2),
    "gradient": (_ALL, state.G, 1, 3),
    "bounds": ("", state.LOWER, 2, 4),
    "start": ("secant fixed", state.START, 1, 6),
    "difference_steps": ("secant fixed", state.DIFFERENCE, 1, 8),
    "sizes": ("secant", state.SIZE, 1, 7),
    "rate_state": ("secant", state.RULE_STATE, 3, 9),
    "free": ("secant", state.FREE, 1, 15),
    "rates": ("secant", state.RATE, 1, 16),
    "pairs": ("secant", state.FIRST_PAIR, 2 * state.MAX_PAIRS, 25),
    "next_iterate": ("fixed", state.ITERATE, 1, 18),
    "rule_state": ("fixed", state.ITERATE_STATE, 3, 19),
    "latest_iterate": ("fixed", state.LATEST, 1, 22),
    "step_lengths": ("anneal", stochastic.LENGTH, 1, 16),
}


def remember(runs: NDArray[np.void], work: Any) -> Memory:
    """Return the memory of a run. It shares `work`."""
    numbers = {name: _field(runs, path).item() for name, (path, _) in _NUMBERS.items()}
    return Memory(
        numbers=numbers | {"begun": bool(runs["stage"][0] >= RUNNING)},
        rows={name: entry[1] for name, entry in _VECTORS.items()},
        vectors=work,
        layout=LAYOUT,
        record=runs.view(np.uint8).copy(),
    )


def from_version_1(fields: Mapping[str, NDArray[Any]], work: NDArray[np.float64]) -> Memory:
    """Return the memory in the fields and the work array of release 0.2.0."""
    numbers = {name: fields.get(old, np.zeros(1)).item() for name, (_, old) in _NUMBERS.items()}
    return Memory(
        numbers=numbers | {"begun": fields["phase"].item() > 1},  # Past the start and its repeat.
        rows={name: entry[3] for name, entry in _VECTORS.items()},
        vectors=work,
        layout=0,
        record=np.empty(0, np.uint8),
    )


def recall(memory: Memory, control: str, runs: NDArray[np.void], work: Any) -> None:
    """Fill a record and a work array that are set to start afresh from the memory's point."""
    numbers, vectors = memory["numbers"], memory["vectors"]
    if memory["layout"] == LAYOUT:
        runs.view(np.uint8)[:], work[:] = memory["record"], vectors[:]
        return
    names = list(_NUMBERS) if numbers["begun"] else ["iterations", "evaluations", "gradients"]
    for name in names:
        _field(runs, _NUMBERS[name][0])[...] = numbers[name]
    if not numbers["begun"]:
        return
    for name, (controls, row, count, _) in _VECTORS.items():
        if control in controls:
            work[row : row + count] = vectors[memory["rows"][name] :][:count]
    run = as_machine(runs)
    if control == "anneal":  # It opens a new window.
        return
    run.stage, run.differences.fitted = RUNNING, True
    run.request.floor, run.request.ceiling = -np.inf, np.inf
    if control == "fixed":
        work[state.TRIAL] = work[state.ITERATE]
        return
    pairs = work[state.FIRST_PAIR :]
    with np.errstate(all="ignore"):  # Some slots may never have been written.
        curvatures = np.einsum("ij,ij->i", pairs[::2], pairs[1::2])
    run.matrix.curvature[: len(curvatures)] = np.where(curvatures > 1e-300, curvatures, np.inf)
    run.secant.first_square = np.inf  # Not known, and only values need show noise from here on.
    refresh(run)


def _field(runs: NDArray[Any], path: str) -> NDArray[Any]:
    for name in path.split("."):
        runs = runs[name]
    return runs
