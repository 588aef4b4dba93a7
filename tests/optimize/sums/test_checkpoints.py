"""A run goes on from its file as if it had never stopped."""

import json
import multiprocessing
import os
import shutil
import signal
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import fastada
from asv_bench.problems.regression import Regression, make_design, squares
from fastada.optimize.sums.table import Table
from fastada.optimizers import archive

PROBLEM = Regression("logistic", *make_design("correlated", 70_000, 3))
RUNS = {
    "secant": {},
    "differences": {"jac": "2-point"},
    "fixed": {"options": {"lr": fastada.schedules.InverseSqrt(1.0), "maxiter": 60}},
    "anneal": {"options": {"control": "anneal", "maxiter": 60}},
}


def solve(path, before_call=lambda: None, jac=True, options=(), **given):
    def fun(x, a, y, factor):
        before_call()
        value, gradient = PROBLEM.loss(x, a, y)
        return (factor * value, factor * gradient) if jac is True else factor * value

    given = {"x0": PROBLEM.x0, "data": (PROBLEM.a, PROBLEM.y), "rng": 0, "args": 1.0} | given
    options = {"checkpoint_interval": 0.0, **dict(options)}
    return fastada.minimize_sum(fun, jac=jac, checkpoint=path, options=options, **given)


def assert_identical(result, expected):
    for name in ("x", "fun", "jac", "status", "nit", "nfev", "passes"):
        np.testing.assert_array_equal(result[name], expected[name], err_msg=name)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("given", RUNS.values(), ids=RUNS)
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_identical_result(tmp_path, given):
    calls = count()
    expected = solve(tmp_path / "whole.npz", calls.__next__, **given)
    total = next(calls)

    def die_after(limit):
        calls = count()
        solve(path, lambda: next(calls) == limit and os.kill(os.getpid(), signal.SIGKILL), **given)

    for share in (0.02, 0.3, 0.9):
        path = tmp_path / f"{share}.npz"
        child = multiprocessing.get_context("fork").Process(
            target=die_after, args=(max(int(share * total), 20),)
        )
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        assert path.exists()
        calls = count()
        assert_identical(solve(path, calls.__next__, **given), expected)
        assert next(calls) < total


def test_a_traced_run_resumes_to_the_identical_result(tmp_path):
    expected = solve(None, jac=None)
    solve(tmp_path / "run.npz", jac=None, options={"maxiter": expected.nit // 2})
    result = solve(tmp_path / "run.npz", jac=None)
    assert result.derivatives == "traced"
    assert_identical(result, expected)


def test_every_iteration_is_a_place_to_stop(tmp_path):
    expected = solve(None)
    for limit in range(1, expected.nit):
        assert solve(tmp_path / "run.npz", options={"maxiter": limit}).nit == limit
    for _ in range(2):  # The second finds the run finished.
        np.testing.assert_array_equal(solve(tmp_path / "run.npz").x, expected.x)


def test_an_unseeded_run_takes_its_seed_from_the_file(tmp_path):
    solve(tmp_path / "a.npz", rng=None, options={"maxiter": 2})
    shutil.copy(tmp_path / "a.npz", tmp_path / "b.npz")
    assert_identical(solve(tmp_path / "a.npz", rng=None), solve(tmp_path / "b.npz", rng=None))


@pytest.mark.parametrize(
    "change",
    [
        {"data": (PROBLEM.a, np.where(np.arange(70_000) == 4321, 0.5, PROBLEM.y))},
        {"x0": np.ones(3)},
        {"args": 2.0},
        {"rng": 1},
        {"method": "adagrad"},
        {"bounds": [(-9, 9)] * 3},
        {"options": {"weight_decay": 0.1}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_problems_file_is_refused_and_kept(tmp_path, change):
    path = tmp_path / "run.npz"
    solve(path, options={"maxiter": 2})
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"another problem.*{next(iter(change))}"):
        solve(path, **change)
    assert path.read_bytes() == before


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "run.npz"
    path.write_text("notes")
    with pytest.raises(ValueError, match="damaged"):
        solve(path)
    fastada.AdaGrad(np.zeros(2)).save(path)
    with pytest.raises(ValueError, match="not a checkpoint of minimize_sum"):
        solve(path)
    archive.write(path, {"format": "fastada.minimize_sum", "version": 99, "state": {}})
    with pytest.raises(ValueError, match="version 99"):
        solve(path)


def test_a_file_from_a_solver_with_other_fields_goes_on(tmp_path):
    path = tmp_path / "run.npz"
    stopped = solve(path, options={"maxiter": 12})
    saved = archive.read(path, lambda header: None)
    saved["memory"]["layout"] += 1
    archive.write(path, saved)
    assert solve(path, options={"maxiter": 12}).x.tolist() == stopped.x.tolist()
    result = solve(path)
    assert result.success
    assert PROBLEM.error(result.x) <= 0.1


def test_format_version_1_opens(tmp_path):
    path = shutil.copy(Path(__file__).parent / "data" / "checkpoint_v1.npz", tmp_path)
    a, y = np.vander(np.arange(8.0), 2), np.arange(8.0) ** 2
    visited = []
    result = fastada.minimize_sum(
        squares, [0, 0], (a, y), jac=True, rng=0, checkpoint=path, callback=visited.append
    )
    np.testing.assert_allclose(result.x, [7.0, -7.0], rtol=1e-6)
    assert result.nit == len(visited) + 1


def resume_version_1(tmp_path, control, fun, options):
    path = shutil.copy(Path(__file__).parent / "data" / f"{control}_v1.npz", tmp_path)
    data, saved = (np.vander(np.arange(8.0), 2), np.arange(8.0) ** 2), archive.read(path, id)
    call = {"jac": True, "batch_size": 4, "rng": 0, "options": options | {"maxiter": 4}}
    resumed = fastada.minimize_sum(fun, [0, 0], data, checkpoint=path, **call)
    assert resumed.nit == 4
    return saved["state"]["rows"], resumed, fastada.minimize_sum(squares, [0, 0], data, **call)


def test_format_version_1_keeps_the_rules_state(tmp_path):
    _, resumed, unbroken = resume_version_1(tmp_path, "fixed", squares, {"lr": 0.5})
    np.testing.assert_allclose(resumed.x, unbroken.x, rtol=1e-12)


def test_format_version_1_keeps_the_quasi_newton_matrix(tmp_path):
    tried = []
    rows = resume_version_1(
        tmp_path, "secant", lambda x, *b: tried.append(x) or squares(x, *b), {}
    )[0]
    (x,), (planned,) = rows["X"], rows["DIRECTION"]  # The step that its writer was about to take.
    step = next(point - x for point in tried if np.any(point != x))
    np.testing.assert_allclose(step / step[0], planned / planned[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "given"),
    [("differences", {}), ("anneal", {"options": {"control": "anneal"}}), ("finished", {})],
)
def test_files_of_release_0_2_0_reach_the_same_accuracy(tmp_path, name, given):
    path = shutil.copy(Path(__file__).parent / "data" / f"{name}_0.2.0.npz", tmp_path)
    t, jac = np.arange(20_000) / 20_000, name != "differences"
    a, y = np.vander(t, 2), 3 * t + np.cos(np.arange(20_000.0) ** 2)
    fun, before = squares if jac else lambda *args: squares(*args)[0], archive.read(path, id)
    call = {"jac": jac, "rng": 0, "checkpoint": path} | given
    before["problem"]["data"] = Table((a, y)).checksum()  # Cosines round otherwise elsewhere.
    archive.write(path, before)
    result = fastada.minimize_sum(fun, [0, 0], (a, y), **call)
    errors = y.std() * np.sqrt(np.diag(np.linalg.inv(a.T @ a)))
    assert result.success
    assert np.all(np.abs(result.x - np.linalg.lstsq(a, y)[0]) < 0.06 * errors)
    assert (result.nit == before["nit"]) == (name == "finished")
    assert archive.read(path, id)["version"] == 2
    assert_identical(fastada.minimize_sum(fun, [0, 0], (a, y), **call), result)


@pytest.mark.parametrize("control", ["anneal", "fixed"])
def test_a_raised_maxiter_goes_on_as_an_unbroken_run(tmp_path, control):
    for limit in (1, 32, 50, 120):
        result = solve(tmp_path / "run.npz", options={"control": control, "maxiter": limit})
        assert_identical(result, solve(None, options={"control": control, "maxiter": limit}))


@pytest.mark.parametrize("control", ["anneal", "fixed", "secant"])
def test_a_raised_maxfun_goes_on(tmp_path, control):
    path = tmp_path / "run.npz"
    steps = [solve(path, options={"control": control, "maxfun": n}).nit for n in (3, 7, 12)]
    assert steps[0] < steps[1] < steps[2]


def weighted(path, weight_of, *args):
    """Fit a mean in which the weight matters on one row only."""
    y = np.where(np.arange(20_000) == 4321, 50.0, np.cos(np.arange(20_000)))

    def fun(m, y, *args):
        return np.mean(np.where(y > 9, weight_of(*args), 1.0) * (y - m) ** 2)

    return fastada.minimize_sum(
        fun, [0.0], y, args=args, rng=0, checkpoint=path, options={"maxiter": 20}
    )


def test_a_change_on_one_row_is_seen_wherever_it_is_held(tmp_path):
    weighted(tmp_path / "closure", lambda: 1.0)
    with pytest.raises(ValueError, match="different fun or args"):
        weighted(tmp_path / "closure", lambda: 1.1)

    def noisy(given):
        return given["w"][1] * rng.uniform(0.5, 1.5)

    rng = np.random.default_rng(0)
    for weights in np.ones(2), np.ones(2, int):
        weighted(tmp_path / "noisy", noisy, {"w": weights, "rng": rng})
    with pytest.raises(ValueError, match="different args"):
        weighted(tmp_path / "noisy", noisy, {"w": np.array([1, 1 + 1e-12]), "rng": rng})


def test_an_argument_that_fun_writes_to_may_differ(tmp_path):
    log = []
    first, again = (weighted(tmp_path / "run", lambda log: log.append(0) or 2, log) for _ in "ab")
    assert_identical(again, first)


def test_a_missing_or_misshapen_part_is_damage(tmp_path):
    path = tmp_path / "run.npz"
    solve(path, options={"maxiter": 3})
    with np.load(path) as file:
        members = dict(file)
    header = json.loads(str(members["header"]))
    spoiled = [{k: v for k, v in members.items() if k != name} for name in members]
    spoiled += [members | {name: np.append(v, v)} for name, v in members.items()]
    for name in header.keys() - {"format", "version", "args", "shapes"}:
        spoiled.append(members | {"header": json.dumps(header | {name: None})})
    for arrays in spoiled[::5] + spoiled[-15:]:
        np.savez(path, **arrays)
        before = path.read_bytes()
        with pytest.raises(ValueError, match="damaged"):
            solve(path)
        assert path.read_bytes() == before
