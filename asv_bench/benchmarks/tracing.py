"""Objectives in plain NumPy with no gradient, against SciPy and jitted JAX."""

import statistics
import time
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.optimize

import fastada
from asv_bench.benchmarks import common
from asv_bench.problems.array_models import MODELS, ArrayModel
from asv_bench.problems.objectives import CASES, FOREIGN, LARGE, Case

MANY, LOOP = 10_000, 64


def make(name: str) -> Case:
    return (CASES | FOREIGN | LARGE)[name](np.random.default_rng(0))


def solve(minimize, case: Case, **options):
    with warnings.catch_warnings(action="ignore"):
        return minimize(case.fun, case.x0, case.args, bounds=case.bounds, **options)


class Traced:
    params = ([*CASES, *FOREIGN, *LARGE],)
    param_names = ("objective",)

    def setup(self, name: str) -> None:
        self.case = make(name)
        solve(fastada.minimize, self.case)

    def time_minimize(self, name: str) -> None:
        solve(fastada.minimize, self.case)


def tables() -> Iterator[common.Table]:
    header = ["Objective", "Variables", "Derivatives", "fastada", "SciPy's default / fastada"]
    yield common.Table("Ordinary objectives", header, _ordinary())
    header = ["Objective", "fastada", "L-BFGS-B on JAX", "With its compile"]
    header += ["A replay", "JAX's gradient", "value_and_grad", "JAX's gradient"]
    yield common.Table("Large objectives", header, _large())
    header = ["Objective", "fastada", "A loop over SciPy"]
    yield common.Table(f"minimize_many, {MANY:,} NumPy objectives", header, _many())
    header = ["Model", "Each fit", "A loop over SciPy"]
    yield common.Table("curve_fit_many, array models", header, _array_batches())
    header = ["Model", "The same xdata", "SciPy / fastada", "New xdata", "SciPy / fastada"]
    yield common.Table("curve_fit in a loop, array models", header, _array_loops())


def _in_loop(curve_fit, case: ArrayModel, xs, y) -> None:
    for x, row in zip(xs, y, strict=True):
        curve_fit(case.model, x, row, case.p0)


def _array_batches() -> Iterator[list[str]]:
    for name, case in MODELS.items():
        y = case.stack(MANY)
        ours = partial(fastada.curve_fit_many, case.model, case.x, y, case.p0)
        theirs = partial(_in_loop, scipy.optimize.curve_fit, case, [case.x] * LOOP, y[:LOOP])
        seconds = common.seconds_in_turns({"ours": ours, "theirs": theirs}, 5)
        each = seconds["ours"] / MANY
        yield [
            name,
            common.format_seconds(each),
            common.format_ratio(seconds["theirs"] / LOOP, each),
        ]


def _array_loops() -> Iterator[list[str]]:
    for name, case in MODELS.items():
        y, cells = case.stack(LOOP), [name]
        moved = [np.multiply(case.x, 1 + 1e-9 * k) for k in range(LOOP)]
        for xs in [case.x] * LOOP, moved:
            fits = {"ours": fastada.curve_fit, "theirs": scipy.optimize.curve_fit}
            loops = {key: partial(_in_loop, fit, case, xs, y) for key, fit in fits.items()}
            ours, theirs = common.seconds_in_turns(loops, 3).values()
            cells += common.format_seconds(ours / LOOP), common.format_ratio(theirs, ours)
        yield cells


def _ordinary() -> Iterator[list[str]]:
    groups: dict[str, list[float]] = {"Traced": [], "Traced, over 10 variables": [], "Others": []}
    for name in CASES | FOREIGN:
        case = make(name)
        solvers = {"ours": fastada.minimize, "theirs": scipy.optimize.minimize}
        with common.one_blas_thread():
            seconds = common.seconds_in_turns(
                {k: partial(solve, m, case) for k, m in solvers.items()}, 3, 0.004
            )
        derivatives, ratio = (
            solve(fastada.minimize, case).derivatives,
            seconds["theirs"] / seconds["ours"],
        )
        groups["Traced" if derivatives == "traced" else "Others"].append(ratio)
        if derivatives == "traced" and len(case.x0) > 10:
            groups["Traced, over 10 variables"].append(ratio)
        yield [
            name,
            str(len(case.x0)),
            derivatives,
            common.format_seconds(seconds["ours"]),
            f"{ratio:.2f}x",
        ]
    for name, ratios in groups.items():
        yield [
            f"{name}: geometric mean of {len(ratios)}",
            "",
            "",
            "",
            f"{statistics.geometric_mean(ratios):.2f}x",
        ]


def _large() -> Iterator[list[str]]:
    jax = common.peer("jax")
    jax.config.update("jax_enable_x64", True)
    for name in LARGE:
        yield [name, *_beside_jax(jax, make(name))]


def _beside_jax(jax, case: Case) -> list[str]:
    data = [jax.numpy.asarray(array) for array in case.args]
    jitted = jax.jit(jax.value_and_grad(lambda x, *args: case.fun(x, *args, jax.numpy)))

    def by_jax(x):
        value, gradient = jitted(x, *data)
        return float(value), np.asarray(gradient)

    def lbfgsb(ftol):
        with common.one_blas_thread():
            options = {"ftol": ftol, "gtol": 0}
            return scipy.optimize.minimize(
                by_jax, case.x0, jac=True, method="L-BFGS-B", options=options
            )

    start = time.perf_counter()
    by_jax(case.x0)
    compiling, best = time.perf_counter() - start, solve(fastada.minimize, case).fun
    # The loosest tolerance at which it comes as low.
    ftol = next(
        (t for t in 10.0 ** -np.arange(8, 15) if lbfgsb(t).fun <= best + 1e-9 * abs(best)), 0
    )
    gradient = fastada.value_and_grad(case.fun)
    gradient(case.x0, *case.args)
    work = {
        "ours": partial(solve, fastada.minimize, case),
        "theirs": partial(lbfgsb, ftol),
        "replay": partial(gradient.function.evaluate, case.x0),
        "public": partial(gradient, case.x0, *case.args),
        "jax": partial(by_jax, case.x0),
    }
    seconds = common.seconds_in_turns(work, 5)
    row = [common.format_seconds(seconds["ours"])]
    row += [
        common.format_ratio(seconds["theirs"] + extra, seconds["ours"]) for extra in (0, compiling)
    ]
    for name in "replay", "public":
        row += (
            common.format_seconds(seconds[name]),
            common.format_ratio(seconds["jax"], seconds[name]),
        )
    return row


def _many() -> Iterator[list[str]]:
    rng, t = np.random.default_rng(0), np.linspace(0, 5, 32)
    decays = rng.uniform(1, 3, (MANY, 1)) * np.exp(-rng.uniform(0.5, 1.5, (MANY, 1)) * t)
    y = decays + rng.normal(0.3, 0.05, (MANY, 32))

    def squares(p, y):
        return np.sum((p[0] * np.exp(-p[1] * t) + p[2] - y) ** 2)

    def likelihood(p, y):
        if p[1] <= 0:
            return 1e10
        return len(y) * np.log(p[1]) + np.sum((y - p[0]) ** 2) / (2 * p[1] ** 2)

    def valley(p, y):
        return 100 * (p[1] - p[0] ** 2) ** 2 + (y[0] - p[0]) ** 2 + (p[2] - p[1]) ** 2

    for fun, size in (squares, 3), (likelihood, 2), (valley, 3):
        starts = np.ones((MANY, size))
        ours = common.seconds_per_call(partial(fastada.minimize_many, fun, starts, (), (y,)), 3)
        start = time.perf_counter()
        for row in y[:100]:
            scipy.optimize.minimize(fun, starts[0], (row,))
        theirs = (time.perf_counter() - start) * MANY / 100
        yield [fun.__name__, common.format_seconds(ours), common.format_ratio(theirs, ours)]
