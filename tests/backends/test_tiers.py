"""Which tier a call takes, and that it makes no difference to the answer."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.optimize import rosen, rosen_der

import fastada
from fastada.backends import child, stamps, tiers
from fastada.backends.tiers import choose_tier, is_plain, tiered
from fastada.tracing.elementwise.graph import Expression
from fastada.tracing.elementwise.interpreter import assemble, evaluate
from fastada.tracing.elementwise.operations import OPERATIONS
from fastada.tracing.record.replay import replayer
from tests.fitting.hidden import hidden

RNG = np.random.default_rng(0)
X = np.linspace(0.0, 4.0, 700)  # More than one block.
Y = 3 * np.exp(-0.7 * X) + RNG.normal(0, 0.05, X.size)
COUNTS, EVENTS = RNG.poisson(30 * np.exp(-X)), RNG.gamma(3.0, 2.0, 600)


def decay(x, height, rate):
    return height * np.exp(-rate * x)


def untraceable(x, height, rate):
    return hidden(decay)(x, height, rate)


def running_sum(x, height, rate):
    return height - np.cumsum(decay(x, height, rate)) * rate * x[1]


def voigt(x, height, sigma, gamma):
    return height * special.voigt_profile(x, sigma, gamma)


def gamma(x, k, scale):
    return (k - 1) * np.log(x) - x / scale - special.gammaln(k) - k * np.log(scale)


def untraceable_gamma(x, k, scale):
    return gamma(x, k, scale) + 0 * x.mean()


def in_both_tiers(monkeypatch, call):
    results = []
    for tier in "plain", "compiled":
        monkeypatch.setattr(tiers, "FORCED", tier)
        results.append(call())
    return results


@pytest.mark.parametrize(
    ("fun", "keywords"),
    [
        (rosen, {}),
        (rosen, {"jac": rosen_der, "bounds": [(-2, 0.5)] * 3}),
        (lambda x: (np.abs(x - 2).sum(), np.sign(x - 2)), {"jac": True}),
        (lambda x: np.sum(x - np.log(x + 2)), {"tol": 1e-6}),
        (numba.njit(lambda x: np.cosh(x - 1).sum()), {}),
    ],
    ids=["differences", "bounds", "kink", "domain", "jitted"],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_minima_agree_within_tol(monkeypatch, fun, keywords):
    start = np.array([-1.2, 1.0, 0.5])
    plain, compiled = in_both_tiers(monkeypatch, lambda: fastada.minimize(fun, start, **keywords))
    assert plain.success and compiled.success
    assert plain.fun == pytest.approx(compiled.fun, rel=keywords.get("tol", 1e-9), abs=1e-9)
    assert_allclose(plain.x, compiled.x, atol=3e-3)
    assert {k: type(v) for k, v in plain.items()} == {k: type(v) for k, v in compiled.items()}


@pytest.mark.parametrize(
    ("model", "y", "keywords"),
    [
        (decay, Y, {}),
        (decay, Y, {"sigma": 1 + X, "bounds": (0, [2.9, 9])}),
        (decay, Y, {"loss": "cauchy", "f_scale": 0.1}),
        (decay, COUNTS, {"loss": "poisson"}),
        (untraceable, Y, {}),
        (running_sum, Y, {}),
        (voigt, Y - 0.1, {"bounds": (0, np.inf)}),
        (lambda x, a, b, c: a + b * (x + 1e4) + c * (x + 1e4) ** 2, Y, {}),
    ],
    ids=[
        "traced",
        "weighted",
        "robust",
        "poisson",
        "differenced",
        "whole",
        "special",
        "ill-conditioned",
    ],
)
@pytest.mark.filterwarnings("ignore:Covariance")
def test_fits_agree(monkeypatch, model, y, keywords):
    plain, compiled = in_both_tiers(monkeypatch, lambda: fastada.curve_fit(model, X, y, **keywords))
    assert np.all(abs(plain[0] - compiled[0]) <= 1e-3 * np.sqrt(compiled[1].diagonal()))
    assert_allclose(plain[1], compiled[1], rtol=1e-3)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fastada.fit_likelihood(gamma, EVENTS, [1, 1]),
        lambda: fastada.fit_likelihood(untraceable_gamma, EVENTS, [1, 1]),
        lambda: fastada.curve_fit_many(
            decay, X, [Y, np.where(X < 1, np.nan, Y)], nan_policy="omit"
        ),
    ],
    ids=["likelihood", "differenced", "many"],
)
def test_other_fits_agree(monkeypatch, fit):
    plain, compiled = in_both_tiers(monkeypatch, fit)
    assert np.all(plain.success) and np.all(compiled.success)
    assert np.all(abs(plain.x - compiled.x) <= 1e-3 * compiled.stderr)
    assert_allclose(plain.stderr, compiled.stderr, rtol=1e-3)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_gives_the_same_on_arrays(monkeypatch, name):
    values = [-30.5, -0.4, 0.0, 0.3, 1.0, 2.5, 9.0, 1e20, math.inf, math.nan]
    second = {"polygamma": [0, 1, 2], "faddeeva": [0.0, 0.5, 7.0]}.get(name.split("_")[0], values)
    x = np.reshape(np.meshgrid(values, second, [0.0, 1.0, 2.0, 5.0]), (3, -1))
    rows = ("row", 0), ("row", 1), ("row", 2)
    tape = assemble(Expression((*rows, (name, *range(len(OPERATIONS[name].rules)))), (3,)))

    def outputs():
        with choose_tier(True, (example,)):
            return evaluate(tape, np.empty(0), x, np.empty(0))

    assert_allclose(*in_both_tiers(monkeypatch, outputs), rtol=1e-9, atol=1e-15)


@tiered
def example(*args):
    return object()


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """A process that has loaded nothing and finds no stamp. Gives what a child was asked for."""
    entry = stamps.disk.entry
    monkeypatch.setattr(
        stamps.disk, "entry", lambda *key: tmp_path / key[1] if "stamps" in key else entry(*key)
    )
    monkeypatch.setattr(tiers, "FORCED", None)
    monkeypatch.setattr(tiers, "_LOADED", set())
    monkeypatch.setattr(stamps, "_spent", stamps.defaultdict(float))
    monkeypatch.setattr(child, "request", (requests := []).extend)
    return requests


def takes_plain(*needs):
    with choose_tier(True, *needs):
        return is_plain()


def tiers_seen(fun, x0, **keywords):
    seen = []
    fastada.minimize(lambda x: seen.append(is_plain()) or fun(x), x0, **keywords)
    return seen


def test_a_small_call_is_plain_until_its_kernels_are_cached(cold):
    needs = (example, "first"), (example, "second")
    assert takes_plain(*needs) and cold == list(needs)
    example("first")
    assert takes_plain(*needs)
    example("second")
    tiers._LOADED.clear()  # As in a new process.
    assert not takes_plain(*needs)


def test_edited_sources_void_a_stamp(cold, monkeypatch):
    stamps.note_cached((example,))
    monkeypatch.setattr(stamps, "_state_of_sources", lambda: b"other")
    assert takes_plain((example,))


def test_scripts_that_outrun_their_child_wait_in_the_end(cold):
    runs = 0
    while takes_plain((example,)):
        stamps.charge((example,), 2.0)
        stamps._spent.clear()
        runs += 1
    assert runs == 5


def test_scripts_that_lose_nothing_never_wait(cold):
    for _ in range(100):
        stamps.charge((example,), 0.2)
        stamps._spent.clear()
    assert takes_plain((example,))


def test_many_small_calls_wait_in_the_end(cold, monkeypatch):
    monkeypatch.setattr(tiers, "PATIENCE_SECONDS", 1e-9)
    assert all(tiers_seen(rosen, [0, 0]))
    assert not any(tiers_seen(rosen, [0, 0]))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fastada.curve_fit(decay, X, Y)[0],
        lambda: fastada.curve_fit(untraceable, X, Y)[0],
        lambda: fastada.fit_likelihood(gamma, EVENTS, [1, 1]).x,
        lambda: fastada.curve_fit_many(decay, X, [Y, 2 * Y]).x,
        lambda: fastada.curve_fit_many(untraceable, X, [Y, 2 * Y]).x,
    ],
)
def test_a_long_fit_begins_again_and_gives_the_compiled_digits(cold, monkeypatch, fit):
    checks = []

    def run_out(tier):
        checks.append(tier)
        tier.seconds = 1e6 if len(checks) == 7 else 0.0
        require_patience(tier)

    require_patience = tiers.Tier.require_patience
    monkeypatch.setattr(tiers.Tier, "require_patience", run_out)
    x = fit()
    assert len(checks) == 7
    monkeypatch.setattr(tiers, "FORCED", "compiled")
    assert_array_equal(x, fit())


def test_a_call_keeps_its_tier_when_the_child_finishes(cold):
    def finish(x):
        for recipe in cold:
            stamps.note_cached(recipe)

    assert all(tiers_seen(rosen, [0, 0], callback=finish))
    assert not any(tiers_seen(rosen, [0, 0]))


@pytest.mark.parametrize("began_plain", [True, False])
def test_a_paused_run_resumes_in_its_tier(cold, monkeypatch, began_plain):
    monkeypatch.setattr(stamps, "is_cached", lambda recipe: not began_plain)
    whole = fastada.minimize(rosen, np.zeros(5))
    paused = fastada.minimize(rosen, np.zeros(5), options={"maxiter": 9})
    monkeypatch.setattr(stamps, "is_cached", lambda recipe: began_plain)
    assert set(tiers_seen(rosen, paused.x, options={"resume": paused})) == {began_plain}
    assert_array_equal(fastada.minimize(rosen, paused.x, options={"resume": paused}).x, whole.x)


@pytest.mark.parametrize(("size", "options"), [(101, {}), (2, {"lr": 1.0})])
def test_large_calls_and_published_steps_wait(cold, size, options):
    assert not any(tiers_seen(rosen, np.zeros(size), options=options | {"maxiter": 1}))
    assert not cold


def test_a_traced_objective_on_large_data_waits(cold, monkeypatch):
    def solve(rows):
        data, seen = np.linspace(0, 1, rows), set()
        cost = lambda x: np.mean(np.cosh(x[0] - x[1] * data - data**2))  # noqa: E731
        result = fastada.minimize(cost, [0, 0], callback=lambda x: seen.add(is_plain()))
        assert result.derivatives == "traced"
        return seen, result.x.tolist()

    assert solve(1000)[0] == {True}
    large = solve(1_100_000)
    monkeypatch.setattr(tiers, "FORCED", "compiled")
    assert large == ({False}, solve(1_100_000)[1])


def test_value_and_grad_takes_up_the_compiled_code(cold):
    gradient = fastada.value_and_grad(lambda x: np.sum(x**3))
    for tier in "plain", "compiled":
        assert_allclose(gradient([1.0, 2.0])[1], [3, 12])
        assert (gradient.function.recordings[0].program.kernels is replayer()) == (tier != "plain")
        for recipe in cold:
            stamps.note_cached(recipe)


def test_noise_found_after_some_steps_is_annealed_by_compiled_code(cold):
    rng = np.random.default_rng(0)
    noisy = lambda x: (x @ x, 2 * x + rng.normal(size=2))  # noqa: E731
    seen = tiers_seen(noisy, [90.0, 20.0], jac=True, options={"maxfun": 200})
    assert seen[0] and not seen[-1]


def test_noise_found_before_the_first_step_gives_the_compiled_digits(cold, monkeypatch):
    def solve():
        rng = np.random.default_rng(0)
        noisy = lambda x: x @ x + 0.01 * rng.normal()  # noqa: E731
        return fastada.minimize(noisy, [1.0, 2.0], options={"maxfun": 500})

    first = solve()
    monkeypatch.setattr(tiers, "FORCED", "compiled")
    assert cold and first.control == "anneal"
    assert_array_equal(first.x, solve().x)


def test_an_optimizer_changes_tier_between_steps_and_no_bit(cold, monkeypatch):
    def descend():
        optimizer, was_plain = fastada.Adam(Y[:50].astype(np.float32)), []
        for t in range(6):
            if t == 3:
                for recipe in cold:
                    stamps.note_cached(recipe)
            optimizer.step(np.cos(optimizer.params))
            was_plain.append(optimizer._stepper._is_plain)
        return optimizer.params, was_plain

    x, was_plain = descend()
    assert was_plain == [True] * 3 + [False] * 3
    assert_array_equal(x, descend()[0])


def test_calls_inside_a_plain_objective_choose_for_themselves(cold):
    x = np.linspace(0, 4, 40_000)
    y, seen = decay(x, 3, 0.7), set()

    def mean_square(w, rows):
        return np.mean((w - rows) ** 2)

    def outer(p):
        rate = fastada.curve_fit(decay, x, y)[0][1]
        assert is_plain()
        return (p[0] - rate) ** 2

    def sums(p):
        fastada.minimize_sum(
            mean_square, [0.0], Y[:9], rng=0, callback=lambda w: seen.add(is_plain())
        )

    assert fastada.minimize(outer, [0.0], callback=sums).x == pytest.approx(0.7)
    assert seen == {False}


def test_threads_in_different_tiers_do_not_mix(cold):
    def fit(k):
        with tiers.Tier((example,)) if k % 2 else tiers.Tier():
            tape = assemble(Expression((("row", 0), ("j0", 0)), (1,)))  # It calls by address.
            return evaluate(tape, np.empty(0), X[None], np.empty(0))[0]

    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(fit, range(40)):
            assert_allclose(values, special.j0(X), atol=1e-12)


FIRST_CALLS = """
import sys, fastada, numpy as np
from scipy.optimize import rosen
x = np.linspace(1, 2, 25)
y = np.sin(x) + np.random.default_rng(0).normal(0, 0.01, 25)
assert fastada.minimize(rosen, [0, 0, 0], bounds=[(-2, 2)] * 3, method="adam").success
fastada.curve_fit(lambda x, a, w: a * np.sin(w * x), x, y, sigma=x)
fastada.curve_fit(lambda x, a, w: a * np.sin(w * x / x.max()), x, y)
assert fastada.curve_fit_many(lambda x, a, b: a + b * x, x, [y, -y]).success.all()
normal = lambda x, m, s: -0.5 * ((x - m) / s) ** 2 - np.log(s)
assert fastada.fit_likelihood(normal, y, [1, 1]).success
fastada.AdaDelta(x).step(y)
assert "numba" not in sys.modules
"""


def test_first_calls_need_no_numba_and_print_nothing(tmp_path, pytestconfig):
    environment = os.environ | {"FASTADA_CACHE_DIR": str(tmp_path), "FASTADA_TIER": ""}
    command = [sys.executable, "-X", "dev", "-c", FIRST_CALLS]
    ran = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"", b"")


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "from fastada import minimize; import numba",
        "import numba, fastada",  # The name is first asked for while Numba compiles.
    ],
)
def test_compiled_code_can_call_minimize_whichever_is_imported_first(imports, pytestconfig):
    name = "fastada.minimize" if imports.endswith("fastada") else "minimize"
    script = f"""{imports}; import numpy as np
square = numba.njit(lambda x: (x[0] - 2) ** 2)
assert abs(numba.njit(lambda: {name}(square, np.zeros(1)).x[0])() - 2) < 1e-6
"""
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True)


def test_an_unknown_tier_is_named(pytestconfig):
    command = [sys.executable, "-c", "import fastada.backends.tiers"]
    environment = os.environ | {"FASTADA_TIER": "fast"}
    ran = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True)
    assert b"FASTADA_TIER must be 'plain' or 'compiled', got 'fast'" in ran.stderr
