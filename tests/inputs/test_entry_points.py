"""Every entry point accepts and refuses input as the others do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastada

X = np.linspace(0.0, 1.0, 5)
MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


def bowl(x, *rest):
    return np.sum((x - 3.0) ** 2)


def line(x, a, b):
    return a + b * x


def pairs(lower, upper):
    return np.ma.stack([lower, upper], axis=-1)


def stepped(lower, upper):
    x = np.zeros(2)
    fastada.Adam(x, lr=9.0, bounds=(lower, upper)).step(-np.ones(2))
    return x


BOUNDED = {
    "minimize": lambda *sides: fastada.minimize(bowl, [0, 0], bounds=pairs(*sides)).x,
    "minimize_many": lambda *sides: fastada.minimize_many(bowl, [[0, 0]], bounds=pairs(*sides)).x[
        0
    ],
    "curve_fit": lambda *sides: fastada.curve_fit(line, X, 9 + 9 * X, [0, 0], bounds=sides)[0],
    "Adam": stepped,
}


@pytest.mark.parametrize("name", BOUNDED)
def test_none_among_the_bounds_is_no_bound(name):
    assert_array_equal(BOUNDED[name](np.array([None, -1]), np.array([1, 2])), [1, 2])


@pytest.mark.parametrize("name", BOUNDED)
@pytest.mark.parametrize(
    ("upper", "error", "cause"),
    [
        (MASKED, ValueError, "masked"),
        (np.array([1, 2j]), TypeError, "real numbers"),
        (np.array([1, np.nan]), ValueError, "no room for variable 1"),
        (np.array([-2, 1]), ValueError, "no room for variable 0"),
    ],
)
def test_bad_bounds_name_their_cause(name, upper, error, cause):
    with pytest.raises(error, match=cause):
        BOUNDED[name](-np.ones(2), upper)


TAKING_ROWS = {
    "x0": lambda rows: fastada.minimize(bowl, rows),
    "the gradient": lambda rows: fastada.Adam(np.zeros((2, 2))).step(rows),
    "batched_args": lambda rows: fastada.minimize_many(bowl, [0, 0], batched_args=(rows,)),
    "data": lambda rows: fastada.minimize_sum(bowl, [0.0], rows),
    "p0": lambda rows: fastada.curve_fit(line, X, X, rows),
}


@pytest.mark.parametrize("name", TAKING_ROWS)
@pytest.mark.parametrize(
    ("rows", "cause"), [([MASKED, MASKED], "masked"), ([[1.0, 2.0], [3.0]], "unequal shape")]
)
def test_a_list_hides_neither_a_mask_nor_a_short_row(name, rows, cause):
    with pytest.raises(ValueError, match=f"{name}.* {cause}"):
        TAKING_ROWS[name](rows)


@pytest.mark.parametrize("method", [None, "AdaDelta", fastada.methods.adadelta])
def test_a_rule_has_the_same_names_everywhere(method):
    def answers(method):
        fit = fastada.curve_fit(line, X, X, method=method)[0]
        coefficients = fastada.JitRule(method).coefficients(X)
        return [*fastada.minimize(bowl, X, method=method).x, *fit, *coefficients]

    assert answers(method) == answers("adadelta")
