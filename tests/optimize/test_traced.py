"""Tracing gives the right answer or says why not, and leaves the user's code as it was."""

import contextlib
import functools
import gc
import itertools
import logging
import math
import pickle
import random
import sys
import threading
import time
import weakref
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, sparse, special, stats

from asv_bench.problems.objectives import CASES, FOREIGN, LARGE
from fastada import minimize, minimize_many, minimize_sum, value_and_grad
from fastada.tracing.arrays.scalar import Scalar
from fastada.tracing.record import record

TARGET = np.array([1.0, -2.0, 0.5])
CALLS = 0


def bowl(x):
    return np.sum((x - TARGET) ** 2) + np.sum(np.cosh(x - TARGET))


def assert_solved(result, derivatives="traced", x=TARGET):
    assert (result.derivatives, result.success) == (derivatives, True), result.reason
    np.testing.assert_allclose(result.x, x, atol=1e-4)


@pytest.mark.parametrize("name", [*CASES, *FOREIGN, "image", "mixture"])
def test_ordinary_objectives_end_as_low_as_scipy(name):
    case = (CASES | FOREIGN | LARGE)[name](np.random.default_rng(1))
    result = minimize(case.fun, case.x0, case.args, bounds=case.bounds)
    is_traced = name not in (*FOREIGN, "robust line")
    assert result.derivatives == ("traced" if is_traced else "differences"), result.reason
    assert result.success
    assert result.fun == case.fun(result.x, *case.args)
    if len(case.x0) < 100:
        peer = optimize.minimize(case.fun, result.x, case.args, bounds=case.bounds)
        assert result.fun <= peer.fun + 1e-8 * abs(peer.fun) + 1e-12


def test_a_string_asks_for_differences():
    assert_solved(minimize(bowl, np.zeros(3), jac="2-point"), "differences")
    assert minimize(optimize.rosen, [0, 0], jac=optimize.rosen_der).derivatives == "jac"


def test_the_reason_names_the_line_even_if_the_error_is_caught():
    def fun(x):
        try:
            area = integrate.quad(lambda t: math.exp(t * x[0]), 0, 1)[0]
        except Exception:
            area = 0.0
        return bowl(x) + (area - (math.e - 1)) ** 2

    result = minimize(fun, np.zeros(3))
    assert_solved(result, "differences")
    assert f"{__file__}, line {fun.__code__.co_firstlineno + 2}," in result.reason


def test_the_reason_names_the_users_line_and_not_a_packages():
    from sklearn.metrics import mean_squared_error

    result = minimize(lambda x: mean_squared_error(TARGET, x), np.zeros(3))
    assert_solved(result, "differences")
    assert result.reason.startswith(__file__) and "through sklearn" in result.reason


def logging_objectives():
    """Each comes with a function that says how often it has been called."""
    history, table, counter = [], defaultdict(list), itertools.count()
    state, cell, array = SimpleNamespace(n=0), 0, np.zeros(1)

    def closure(x):
        nonlocal cell
        cell += 1
        return bowl(x)

    def module(x):
        global CALLS
        CALLS += 1
        return bowl(x)

    def attribute(x):
        state.n += 1
        return bowl(x)

    def own_attribute(x):
        own_attribute.n += 1
        return bowl(x)

    def default(x, seen=[]):  # noqa: B006
        seen.append(x.copy())
        return bowl(x)

    def element(x):
        array[0] += 1
        return bowl(x)

    own_attribute.n, before = 0, CALLS
    return [
        (lambda x: history.append((x, bowl(x))) or bowl(x), lambda: len(history)),
        (lambda x: table["x"].append(x.tolist()) or bowl(x), lambda: len(table["x"])),
        (lambda x: [next(counter), bowl(x)][1], lambda: next(counter)),
        (closure, lambda: cell),
        (module, lambda: CALLS - before),
        (attribute, lambda: state.n),
        (own_attribute, lambda: own_attribute.n),
        (default, lambda: len(default.__defaults__[0])),
        (element, lambda: array[0]),
    ]


@pytest.mark.parametrize("k", range(9))
def test_an_objective_that_counts_is_called_once_at_each_point(k):
    fun, calls = logging_objectives()[k]
    result = minimize(fun, np.zeros(3))
    assert_solved(result)
    assert calls() == result.nfev


def test_printing_and_logging_show_real_values_once(capsys, caplog, tmp_path):
    logger = logging.getLogger("objective")

    def fun(x):
        value, start = bowl(x), time.perf_counter()
        print("%.3f" % value, round(value, 2), f"{x[0]:.2f} {time.perf_counter() - start:.1f}")  # noqa: UP031
        sys.stderr.write(str(x))
        logger.warning("%s", np.round(x, 2))
        with open(tmp_path / "log", "a") as file:
            file.write(f"{value}\n")
        return value

    result = minimize(fun, np.zeros(3))
    assert_solved(result)
    out = capsys.readouterr().out
    assert out.count("\n") == len(caplog.records) == result.nfev
    assert "?" not in out and "nan" not in out
    assert np.loadtxt(tmp_path / "log").min() == pytest.approx(result.fun)


def test_no_stand_in_is_left_in_the_users_objects():
    class Model:
        def __init__(self):
            self.buffer, self.frame = np.zeros(3), pd.DataFrame({"y": TARGET})

        def __call__(self, x):
            self.buffer[:], self.last = x, x[0]
            self.frame["fit"] = self.buffer
            return ((self.frame["fit"] - self.frame["y"]) ** 2).sum()

    model = Model()
    assert_solved(minimize(model, np.zeros(3)))
    assert type(model.last) is np.float64
    assert model.frame["fit"].dtype == float
    pickle.dumps(vars(model))


def test_parents_and_decorators_run_in_the_sandbox_too(capsys):
    @contextlib.contextmanager
    def announced():
        print("evaluating")
        yield

    class Base:
        def __init__(self, target):
            self.target = target

        def cost(self, x):
            with announced():
                return np.sum(np.square(x - self.target))

    class Child(Base):
        def __init__(self):
            super().__init__(TARGET)

        @np.errstate(all="ignore")
        def cost(self, x):
            return super().cost(x) + 1

    result = minimize(lambda x: Child().cost(x), np.zeros(3))
    assert_solved(result)
    assert capsys.readouterr().out.count("evaluating") == result.nfev


def caching_objectives():
    seen, last = {}, SimpleNamespace(x=None, value=None)

    def by_key(x):
        return seen.setdefault(tuple(x), bowl(x))

    def by_bytes(x):
        return seen.setdefault(x.tobytes(), bowl(x))

    def by_text(x):
        return seen.setdefault(repr(x.tolist()), bowl(x))

    def by_comparison(x):
        if last.x is None or x[0] != last.x:
            last.x, last.value = x[0], (x[0] - 1) ** 2
        return last.value + np.sum((x[1:] - TARGET[1:]) ** 2)

    part = functools.lru_cache(lambda a, b: (a - b) ** 2)
    return [by_key, by_bytes, by_text, by_comparison, lambda x: sum(map(part, x, TARGET))]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("k", range(5))
def test_an_objective_that_caches_is_solved(k, is_warm):
    fun = caching_objectives()[k]
    if is_warm:
        fun(np.zeros(3))
    result = minimize(fun, np.zeros(3))
    assert_solved(result, result.derivatives)
    assert isinstance(fun(TARGET), float)


def test_a_callbacks_change_is_seen():
    settings = {"target": 1.0}

    def move(x):
        settings["target"] = 3.0

    options = {"lr": 0.5, "maxiter": 3000}
    fun = lambda x: np.sum((x - settings["target"]) ** 2)  # noqa: E731
    result = minimize(fun, [0.0], method="adagrad", callback=move, options=options)
    assert_solved(result, x=[3.0])


def test_type_tests_take_the_branch_of_a_real_array():
    def fun(x):
        y = x - TARGET
        is_array = isinstance(y, np.ndarray) and hasattr(y, "__len__") and not np.isscalar(y)
        is_number = isinstance(y[0], float) and not hasattr(y[0], "__len__") and np.isscalar(y[0])
        return y @ y if is_array and is_number else np.sum(x**2)

    assert_solved(minimize(fun, np.zeros(3)))


@pytest.mark.parametrize("start", [0.5, 3.0])
def test_a_handler_for_a_domain_error_is_followed(start):
    def fun(x):
        try:
            return 1 + math.sqrt(1 - x[0]) ** 2
        except ValueError:
            return (x[0] - 2) ** 2

    assert_solved(minimize(fun, [start]), x=[2.0])


def test_a_handler_for_a_failed_factorisation_is_followed():
    def fun(x):
        try:
            return np.linalg.cholesky(np.diag(x)).sum() ** 2 + 1
        except np.linalg.LinAlgError:
            return (x[0] + 1) ** 2

    assert_solved(minimize(fun, [0.3]), x=[-1.0])


def test_the_users_own_errors_propagate():
    def fun(x):
        if x[0] > 0.5:
            raise KeyError("mine")
        return bowl(x)

    for start in np.zeros(3), np.ones(3):
        with pytest.raises(KeyError, match="mine"):
            minimize(fun, start)


def test_an_infinite_slope_at_the_start_is_left_to_differences():
    result = minimize(lambda x: (np.sqrt(x[0]) - 2) ** 2, [0.0], bounds=[(0, None)])
    assert_solved(result, "differences", [4.0])


def test_single_precision_is_left_to_differences():
    result = minimize(lambda x: bowl(x).astype(np.float32), np.zeros(3))
    assert "float32" in result.reason


def test_a_record_past_the_limit_is_given_up(monkeypatch):
    monkeypatch.setattr(record, "MAX_NUMBERS", 1000)
    result = minimize(lambda x: bowl(x) + 0 * np.sum(x[0] * np.ones(2000)), np.zeros(3))
    assert_solved(result, "differences")
    assert "more than" in result.reason


def test_an_endless_record_is_given_up():
    def endless(x):
        total = x[0]
        while isinstance(total, Scalar):
            total = total + total
        return bowl(x)

    assert "steps" in minimize(endless, np.zeros(3)).reason


@pytest.mark.parametrize("source", ["generator", "global", "python"])
def test_a_random_objective_gets_the_gradient_of_its_own_draw(source):
    rng = np.random.default_rng(0)
    draw, seed = {
        "generator": (lambda m: rng.normal(m, 2.0), lambda: rng.__init__(np.random.PCG64(1))),
        "global": (lambda m: m + 2 * np.random.randn(), lambda: np.random.seed(1)),  # noqa: NPY002
        "python": (lambda m: random.gauss(m, 2), lambda: random.seed(1)),
    }[source]
    seed()
    expected = [draw(0.5) for _ in range(4)]
    seed()
    gradient = value_and_grad(lambda x: draw(x[0]) ** 2)
    np.testing.assert_allclose([gradient([0.5])[1][0] / 2 for _ in range(4)], expected)
    assert gradient.derivatives == "traced"


def test_a_random_objective_is_annealed_on_exact_gradients():
    rng = np.random.default_rng(0)
    result = minimize(
        lambda x: np.mean((x - rng.normal(TARGET, 0.3, (20, 3))) ** 2), np.zeros(3), tol=0.05
    )
    assert (result.derivatives, result.control, result.success) == ("traced", "anneal", True)
    np.testing.assert_allclose(result.x, TARGET, atol=0.02)


def test_an_objective_that_seeds_itself_is_not_random():
    def fun(x):
        np.random.seed(0)  # noqa: NPY002
        shift = np.random.randn(3) - np.random.RandomState(0).randn(3)  # noqa: NPY002
        return bowl(x + shift)

    function = value_and_grad(fun)
    function(np.zeros(3))
    assert not function.function.is_random
    assert_solved(minimize(fun, np.zeros(3)))


def test_the_users_data_is_let_go_without_the_collector():
    data = np.ones(5000)
    alive = weakref.ref(data)
    gc.disable()
    try:
        assert_solved(minimize(lambda x, y: np.sum((x - y) ** 2), [0.0], (data,)), x=1)
        del data
        assert alive() is None
    finally:
        gc.enable()


def test_threads_trace_at_once():
    results = {}

    def solve(k):
        for _ in range(20):
            results[k] = minimize(
                lambda x: sum(bowl(np.zeros(3) + x - k) for _ in range(9)), np.zeros(3)
            )

    threads = [threading.Thread(target=solve, args=(k,)) for k in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    for k in range(4):
        assert_solved(results[k], x=TARGET + k)


def test_a_paused_run_resumes_on_its_record():
    paused = minimize(optimize.rosen, [-1.2, 1], options={"maxiter": 5})
    resumed = minimize(
        optimize.rosen, [0, 0], options={"resume": pickle.loads(pickle.dumps(paused))}
    )
    assert_solved(resumed, x=[1, 1])
    assert resumed.nfev == minimize(optimize.rosen, [-1.2, 1]).nfev


def test_complex_variables():
    goal = np.array([[1 + 2j, -1j]])
    assert_solved(minimize(lambda z: np.sum(abs(z - goal) ** 2), 0j * goal), x=goal)


@pytest.mark.parametrize("size", [5000, 600_000])
def test_value_and_grad_sees_every_change(size):
    data, scale, model = np.ones(size), [1.0], SimpleNamespace(shift=0.0)

    def fun(x, power):
        return scale[0] * np.sum(np.sqrt(data) * x[0, 0] ** power) + model.shift * x.sum() + extra

    gradient, extra = value_and_grad(fun), 0.0
    for _ in range(3):
        assert gradient([[2]], 2) == (4.0 * size, [[4.0 * size]])
    assert gradient.function.traces == (1 if size < 10**5 else 3)
    data[1:] = 0
    assert gradient([[2]], 2) == (4.0, [[4.0]])
    scale[0] = 2.0
    assert gradient([[2]], 2) == (8.0, [[8.0]])
    assert gradient([[2]], 3) == (16.0, [[24.0]])
    model.shift = 1.0
    assert gradient([[2]], 3) == (18.0, [[25.0]])
    extra = 1.0
    assert gradient([[2]], 3) == (19.0, [[25.0]])
    assert gradient([[2, 1]], 3)[0] == 20.0
    assert (gradient.derivatives, gradient.reason) == ("traced", None)


def kepler(e):
    anomaly = 1.0
    while abs(miss := anomaly - e[0] * np.sin(anomaly) - 1) > 1e-12:
        anomaly -= miss / (1 - e[0] * np.cos(anomaly))
    return anomaly


@pytest.mark.parametrize(
    ("fun", "slope"),
    [
        (lambda p: 1 + 3 * p[0] if p[0] != 0 else 1.0, 3),
        (lambda p: np.log(2) if p[0] == 0 else (2 ** p[0] - 1) / p[0], np.log(2) ** 2 / 2),
        (lambda p: np.where(p == 0, 1.0, np.expm1(p) / np.where(p == 0, 1, p)).sum(), 0.5),
        (lambda p: 1e10 if p[0] < 0 else 2.0 if p[0] == 0 else 2 - p[0], -1),
        (kepler, np.sin(1)),
        (lambda p: np.maximum(0, p[0]) + np.log1p(np.exp(-abs(p[0]))), 0.5),
        (lambda p: np.sum(np.maximum(p, 0) + np.minimum(p, 0)), 1),
        (lambda p: np.where(p > 0, p, 0).sum() + np.where(p < 0, np.expm1(p), 0).sum(), 1),
        (lambda p: stats.genpareto.logpdf(1.0, p[0]), -0.5),
        (lambda p: stats.skewnorm.logpdf(1.0, p[0]), np.sqrt(2 / np.pi)),
    ],
)
def test_a_special_case_does_not_hide_the_slope(fun, slope):
    gradient = value_and_grad(fun)
    for _ in range(2):
        assert gradient([0.0])[1][0] == pytest.approx(slope, rel=1e-4)
    assert gradient.derivatives == "traced"


def test_a_variable_skipped_at_its_bound_can_leave_it():
    def fun(p):
        return (sum(b * k for k, b in enumerate(p, 1) if b != 0) - 3) ** 2 + (p[0] - 1) ** 2

    assert_solved(minimize(fun, [2.0, 0.0], bounds=[(0, None)] * 2), x=[1, 1])


def test_a_kink_at_a_bound_is_taken_from_the_inside():
    fun = lambda p: np.sum((np.maximum(0, p) - 1) ** 2)  # noqa: E731
    bounds = [(0, 5)] * 150
    assert_solved(minimize(fun, np.zeros(150), bounds=bounds), x=1)
    assert_solved(
        minimize(
            lambda p: np.sum((p[np.nonzero(p)] - 2) * p[p != 0]), np.zeros(150), bounds=bounds
        ),
        x=1,
    )
    np.testing.assert_allclose(minimize_many(fun, np.zeros((9, 2)), bounds=bounds[:2]).x, 1, 1e-6)


def test_eigenvectors_of_a_repeated_eigenvalue_are_left_to_differences():
    def fun(p):
        values, vectors = np.linalg.eigh([[p[0], p[1]], [p[1], p[2]]])
        return (vectors * np.exp(values) @ vectors.T)[0, 1]

    gradient = value_and_grad(fun)
    np.testing.assert_allclose(gradient([1, 0, 1])[1], [0, np.e, 0], atol=1e-6)
    assert "repeated eigenvalue" in gradient.reason


def test_rows_that_wrap_around_or_hold_nan_end_as_the_real_function_has_them():
    pairs = np.tile(np.uint8([5, 2]), (200, 1))
    pairs[137, 0] = 1
    many = minimize_many(lambda p, u: (p[0] - (u[:1] - u[1:])[0]) ** 2, np.zeros(200), (), (pairs,))
    np.testing.assert_allclose(many.x[136:138, 0], [3, 255])
    rows = np.where(np.arange(200)[:, None] == 137, [1, 2, np.nan], [1, 2, 3])
    many = minimize_many(lambda p, y: np.median((y - p) ** 2 + p**2), np.zeros(200), (), (rows,))
    assert not many.success[137]


def test_value_and_grad_follows_a_handler_for_a_floating_point_error():
    def fun(x):
        try:
            return 1 / float(x[0])
        except ZeroDivisionError:
            return 1e10

    gradient = value_and_grad(fun)
    assert [gradient([x])[0] for x in (1, 0, 2)] == [1, 1e10, 0.5]


def test_hidden_writes_and_draws_happen_once():
    counts, order, frame = np.zeros(1, int), np.arange(4), pd.DataFrame({"y": np.arange(9.0)})

    def fun(x):
        np.add.at(counts, [0], 1)
        np.random.shuffle(order)  # noqa: NPY002
        return np.sum((x[0] - frame.sample(3)["y"]) ** 2) * order[0]

    streams = []
    for function in fun, value_and_grad(fun):
        np.random.seed(0)  # noqa: NPY002
        order.sort()
        streams.append([fun(np.ones(1)) if function is fun else function([1])[0] for _ in range(5)])
    assert streams[0] == streams[1]
    assert (counts[0], function.derivatives) == (10, "traced")


def test_a_random_function_that_is_not_traced_has_no_gradient():
    with pytest.raises(ValueError, match="random"):
        value_and_grad(lambda x: x[0] * np.random.default_rng().normal())([1.0])


def test_many_branches_that_keep_changing_are_left_to_differences():
    data = np.linspace(-3, 5, 200).tolist()
    fun = lambda x: sum((y - x[0]) ** 2 if y > x[0] else (x[0] - y) ** 2 for y in data)  # noqa: E731
    assert_solved(minimize(fun, [4.0]), "differences", [1])


def test_views_that_the_user_keeps_stay_views():
    table = np.zeros((2, 3))
    row = table[1]

    def fun(x):
        row[:] = x
        return bowl(table.sum(0))

    assert_solved(minimize(fun, np.zeros(3)))


def test_value_and_grad_falls_back_on_differences():
    gradient = value_and_grad(lambda x: special.ellipk(x[0]) + x[1] ** 2)
    slope = (special.ellipe(0.5) - 0.5 * special.ellipk(0.5)) / 0.5
    np.testing.assert_allclose(gradient([0.5, 3.0])[1], [slope, 6], 1e-8)
    assert "ellipk" in gradient.reason


def guarded_likelihood(p, t, y, count):
    if p[2] <= 0:
        return 1e10
    return np.sum((y - p[0] * np.exp(-p[1] * t)) ** 2) / (2 * p[2] ** 2) + count * math.log(p[2])


@pytest.mark.parametrize(
    "fun",
    [
        guarded_likelihood,
        lambda p, t, y, count: guarded_likelihood(p, t[y > 0.3], y[y > 0.3], count),
        lambda p, t, y, count: guarded_likelihood(np.linalg.solve(np.eye(3), p), t, y, count),
    ],
)
def test_many_objectives_end_as_each_does_alone(fun):
    rng, t = np.random.default_rng(0), np.linspace(0, 3, 20)
    y = rng.uniform(1, 3, (60, 1)) * np.exp(-t) + rng.normal(0, 0.05, (60, 20))
    y[7] = np.nan
    counts = rng.integers(18, 22, 60)
    result = minimize_many(fun, np.ones((60, 3)), (t,), (y, counts))
    assert result.success.sum() == 59
    assert not result.success[7]
    for row in range(0, 60, 6):
        alone = minimize(fun, np.ones(3), (t, y[row], counts[row]), jac="2-point")
        np.testing.assert_allclose(result.x[row], alone.x, 1e-4)
    assert result.derivatives == "traced", result.reason


def test_many_objectives_that_log_are_called_at_each_point():
    seen = []
    result = minimize_many(
        lambda x, k: seen.append(k) or bowl(x - k), np.zeros((5, 3)), (), (range(5),)
    )
    np.testing.assert_allclose(result.x, TARGET + np.arange(5)[:, None], atol=1e-4)
    assert np.bincount(seen).tolist() == result.nfev.tolist()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_mean_over_rows(form):
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(20_000, 3)), rng.integers(0, 2, 20_000)
    y = X @ TARGET + group + rng.normal(0, 0.1, 20_000)

    def fun(p, X, group, y):
        return np.mean((X @ p[:3] + p[3:][group] - y) ** 2)

    result = minimize_sum(fun, np.zeros(5), (form(X), group, y), rng=0, tol=0)
    assert_solved(result, x=np.linalg.lstsq(np.c_[X, 1 - group, group], y)[0])
