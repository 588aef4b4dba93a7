"""What the rule contributes: the default control with each rule's rate, and with a constant one."""

from collections.abc import Iterator

from ..problems import Problem, further_problems, scoring, standard_problems
from . import common

RATES = {
    **{rule: {"method": rule} for rule in ("adadelta", "rmsprop", "centered-rmsprop", "adagrad")},
    "constant": {"rho": 1 - 1e-15},  # Averages that never move.
}
SIZES = "over 32 variables", "up to 32 variables"


def problems(size: str) -> list[Problem]:
    every = standard_problems() + further_problems()
    return [problem for problem in every if (problem.x0.size > 32) == (size == SIZES[0])]


def score(rate: str, size: str) -> tuple[int, float]:
    """Return how many are solved, and the evaluations to reach 1e-6 over L-BFGS-B's."""
    ours = [scoring.attempt(scoring.solve_fastada, p, **RATES[rate]) for p in problems(size)]
    theirs = [scoring.attempt(scoring.solve_lbfgsb, p, ftol=0, gtol=0) for p in problems(size)]
    return sum(run.solved for run in ours), scoring.geometric_mean_ratio(ours, theirs, "reached")


class Ablation:
    params = ([*RATES], [*SIZES])
    param_names = ("rate", "problems")
    timeout = 300

    def track_evaluations_over_lbfgsb(self, rate: str, size: str) -> float:
        return score(rate, size)[1]


def tables() -> Iterator[common.Table]:
    for size in SIZES:
        header = ["Rate", f"Solved, of {len(problems(size))}", "Evaluations over L-BFGS-B's"]
        yield common.Table(f"The rule's rate, {size}", header, _rows(size))


def _rows(size: str) -> Iterator[list[str]]:
    for rate in RATES:
        solved, ratio = score(rate, size)
        yield [rate, str(solved), f"{ratio:.2f}"]
