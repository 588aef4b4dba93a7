import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from fastada import minimize
from fastada.backends.cpu.vectors import THREADED_COLUMNS

START = [-1.2, 1.0, 0.5]


def test_history_has_an_entry_for_each_iteration():
    result = minimize(rosen, START, options={"history": True})
    history = result.history
    assert history.x.shape == (result.nit, 3)
    assert list(history.fun) == [rosen(x) for x in history.x]
    assert np.all(np.diff(history.nfev) > 0)


def test_disp_shows_a_bar_and_nothing_is_shown_without_it(capsys):
    minimize(rosen, START, callback=lambda x: None)
    assert capsys.readouterr() == ("", "")
    result = minimize(rosen, START, options={"disp": True})
    assert f"{result.nit}it" in capsys.readouterr().err


@pytest.mark.parametrize("jac", [None, lambda x: 2 * (3 - x)])
def test_maximize_and_weight_decay(jac):
    options = {"maximize": True, "weight_decay": 2.0}
    result = minimize(lambda x: 5 - (x[0] - 3) ** 2, [0.0], jac=jac, options=options)
    assert (result.x[0], result.fun) == pytest.approx((1.5, 0.5))


@pytest.mark.parametrize("jac", [None, rosen_der])
@pytest.mark.parametrize("limit", [{"maxiter": 5}, {"maxfun": 1}, {"maxfun": 7}])
def test_a_run_in_pieces_equals_the_whole(jac, limit):
    whole = minimize(rosen, START, jac=jac)
    result = minimize(rosen, START, jac=jac, options=limit)
    while result.status == 1:
        result = minimize(rosen, START, jac=jac, options=limit | {"resume": result})
    np.testing.assert_array_equal(result.x, whole.x)
    assert (result.nit, result.nfev) == (whole.nit, whole.nfev)


def test_a_schedule_resumes_and_a_result_can_be_resumed_twice():
    options = {"lr": lambda t: 1 / t}
    whole = minimize(rosen, START, jac=rosen_der, options=options | {"maxiter": 30})
    first = minimize(rosen, START, jac=rosen_der, options=options | {"maxiter": 10})
    for _ in range(2):
        rest = minimize(rosen, first.x, jac=rosen_der, options={"resume": first, "maxiter": 20})
        np.testing.assert_array_equal(rest.x, whole.x)


@pytest.mark.parametrize("limit", [{"maxfun": 2}, {"maxiter": 500}])
def test_a_noisy_run_resumes(limit):
    rng = np.random.default_rng(0)

    def fun(x):
        return 0.0, 2 * (x - 1) + rng.normal()

    first = minimize(fun, [5.0], jac=True, options=limit)
    result = minimize(fun, [5.0], jac=True, options={"resume": first})
    assert result.success
    assert abs(result.x[0] - 1) < 0.03


def test_a_finished_run_continues_from_its_answer():
    first = minimize(rosen, START, jac=rosen_der)
    again = minimize(rosen, START, jac=rosen_der, options={"resume": first})
    assert again.success
    assert again.nfev < first.nfev / 2


@pytest.mark.parametrize(
    "change", [{"method": "adagrad"}, {"bounds": [(-5, 5)] * 3}, {"jac": rosen_der}]
)
def test_resume_refuses_another_job(change):
    first = minimize(rosen, START, options={"maxiter": 3})
    with pytest.raises(ValueError, match="resume needs the same"):
        minimize(rosen, START, options={"resume": first}, **change)


def test_solves_nest_and_run_from_several_threads():
    def outer(x):
        return minimize(lambda y: (y[0] - x[0]) ** 2 + y[0] ** 2, [1.0]).fun + (x[0] - 3) ** 2

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda start: minimize(outer, [start]).x[0], range(8)))
    np.testing.assert_allclose(answers, 2, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"lr": 1.0, "maxiter": 5}])
@pytest.mark.slow
def test_a_problem_large_enough_for_threads(options, monkeypatch):
    rng = np.random.default_rng(0)
    centre, weights = rng.normal(size=THREADED_COLUMNS + 3), rng.uniform(1, 2, THREADED_COLUMNS + 3)

    def solve():
        def fun(x):
            return np.sum(weights * (x - centre) ** 2), 2 * weights * (x - centre)

        return minimize(fun, np.zeros_like(centre), jac=True, bounds=[(-1, 1)], options=options)

    threaded = solve()
    monkeypatch.setattr("fastada.optimize.session.THREADED_COLUMNS", np.inf)
    serial = solve()
    assert threaded.success == serial.success == (not options)
    np.testing.assert_allclose(threaded.x, serial.x if options else centre.clip(-1, 1), atol=1e-4)


def test_a_paused_result_survives_pickling():
    paused = pickle.loads(pickle.dumps(minimize(rosen, START, options={"maxiter": 3})))
    resumed = minimize(rosen, START, options={"resume": paused})
    np.testing.assert_array_equal(resumed.x, minimize(rosen, START).x)


def test_a_torch_loss_that_still_tracks_gradients():
    torch = pytest.importorskip("torch")

    def fun(x):
        x = torch.tensor(x, dtype=torch.float32, requires_grad=True)
        loss = ((x - 3) ** 2).sum() + 1
        loss.backward()
        return loss, x.grad

    result = minimize(fun, [0.0, 1.0], jac=True)
    assert result.success
    np.testing.assert_allclose(result.x, 3, atol=1e-3)


@pytest.mark.parametrize(("option", "count"), [("maxiter", "nit"), ("maxfun", "nfev")])
def test_a_limit_need_not_be_whole(option, count):
    assert minimize(rosen, START, jac=rosen_der, options={option: 10 / 3})[count] == 4
