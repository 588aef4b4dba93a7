"""`minimize` on objectives with steps, kinks or noise, beside Nelder-Mead, Powell and COBYLA."""

import statistics
from collections.abc import Iterator

import scipy.optimize

import fastada

from ..problems import rough
from . import common

KINDS = {"steps": rough.STEPS, "kinks": rough.KINKS, "jumps": rough.JUMPS, "noise": rough.NOISE}
SOLVERS = {
    'fastada, as "Nelder-Mead"': (fastada.minimize, "Nelder-Mead"),
    "fastada, by default": (fastada.minimize, None),
    **{method: (scipy.optimize.minimize, method) for method in rough.PEERS},
}
SEED = 2  # The search was tuned on 0 and 1.


class Rough:
    params = (list(KINDS), rough.SIZES)
    param_names = ("kind", "variables")
    timeout = 600

    def track_evaluations(self, kind: str, size: int) -> float:
        ends = (rough.end(fastada.minimize, "Nelder-Mead", each, size) for each in KINDS[kind])
        return statistics.geometric_mean(end.evaluations for end in ends)


def tables() -> Iterator[common.Table]:
    header = ["Solver", "As low as the best of the three", "Successes", "Evaluations"]
    for kind in KINDS:
        yield common.Table(f"minimize, objectives with {kind}", header, _scores(kind))


def _scores(kind: str) -> Iterator[list[str]]:
    problems = [(family, size, SEED) for family in KINDS[kind] for size in rough.SIZES]
    ends = {name: [rough.end(*SOLVERS[name], *each) for each in problems] for name in SOLVERS}
    lowest = [min(ends[name][k].value for name in rough.PEERS) for k in range(len(problems))]
    for name, runs in ends.items():
        scored = zip(runs, lowest, problems, strict=True)
        low = sum(rough.is_as_low(run.value, least, *each) for run, least, each in scored)
        evaluations = statistics.geometric_mean(run.evaluations for run in runs)
        successes = sum(run.success for run in runs)
        yield [name, f"{low} of {len(runs)}", str(successes), f"{evaluations:,.0f}"]
