"""A paused result's state is plain data, and those that release 0.2.0 pickled still resume."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from fastada import minimize, schedules

START = [-1.2, 1.0, 0.5]


@pytest.fixture(scope="module")
def released():
    return pickle.loads((Path(__file__).parent / "data" / "paused_0.2.0.pickle").read_bytes())


def test_an_old_secant_run_keeps_its_counts_and_its_pairs(released):
    paused, call = released["secant"], {"jac": rosen_der, "bounds": [(-2, 2)] * 3}
    first = minimize(rosen, START, options={"resume": paused, "maxiter": 1}, **call)
    afresh = minimize(rosen, paused.x, options={"maxiter": 1}, **call)
    assert first.nit == 26 and first.fun < afresh.fun
    result = minimize(rosen, START, options={"resume": paused}, **call)
    assert result.success and result.nfev > paused.nfev
    np.testing.assert_allclose(result.x, 1, atol=1e-7)


@pytest.mark.parametrize("name", ["differences", "unstarted"])
def test_an_old_run_that_stopped_within_a_gradient_resumes(released, name):
    result = minimize(rosen, START, options={"resume": released[name]})
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-7)


def test_an_old_fixed_run_takes_the_steps_of_an_unbroken_one(released):
    call = {"method": "adam", "jac": rosen_der}
    options = {"lr": schedules.InverseSqrt(0.1), "maxiter": 30}
    whole = minimize(rosen, START, options=options, **call)
    rest = minimize(rosen, START, options={"resume": released["fixed"], "maxiter": 20}, **call)
    np.testing.assert_allclose(rest.x, whole.x, rtol=1e-12)
    assert (rest.control, rest.nit, rest.nfev) == ("fixed", 30, 31)


def test_an_old_noisy_run_resumes(released):
    rng = np.random.default_rng(1)

    def fun(x):
        return 0.0, 2 * (x - 1) + rng.normal(size=3)

    result = minimize(fun, START, jac=True, options={"resume": released["anneal"]})
    assert (result.success, result.control) == (True, "anneal")
    np.testing.assert_allclose(result.x, 1, atol=0.03)


def test_an_old_result_can_be_pickled_again(released):
    again = pickle.loads(pickle.dumps(released["differences"]))
    assert minimize(rosen, START, options={"resume": again}).success


def test_an_old_run_is_refused_for_another_job(released):
    with pytest.raises(ValueError, match="resume needs the same"):
        minimize(rosen, START, jac=rosen_der, options={"resume": released["secant"]})


def test_a_pickled_result_names_no_class_of_ours_and_prints():
    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("fastada")
            return super().find_class(module, name)

    paused = Strict(io.BytesIO(pickle.dumps(minimize(rosen, START, options={"maxiter": 3})))).load()
    assert "version: 2" in repr(paused)


@pytest.mark.parametrize("options", [{"memory": 4}, {"lr": 1.0}])
def test_another_solvers_state_serves_by_its_names(options):
    call = {"jac": rosen_der, "tol": 1e-9}
    paused = minimize(rosen, START, options=options | {"maxiter": 10}, **call)
    exact = minimize(rosen, START, options={"resume": paused, "maxiter": 5}, **call)
    paused.state["layout"] += 1
    named = minimize(rosen, START, options={"resume": paused, "maxiter": 5}, **call)
    np.testing.assert_allclose(named.x, exact.x, rtol=1e-9)


def test_a_later_version_is_refused():
    paused = minimize(rosen, START, options={"maxiter": 3})
    paused.state["version"] = 3
    with pytest.raises(ValueError, match="version 3"):
        minimize(rosen, START, options={"resume": paused})
