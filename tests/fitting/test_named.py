import numpy as np
import pytest

from fastada import curve_fit
from fastada.fitting.data.named import all_names, read_named

X = np.linspace(0, 4, 30)


def decay(x, height, rate, base=0.25, mode="plain"):
    return height * np.exp(-rate * x) + base


def test_dicts_mean_what_lists_do():
    y = decay(X, 2, 1.3) + np.random.default_rng(0).normal(0, 0.01, 30)
    named = curve_fit(decay, X, y, {"rate": 1, "base": 0, "height": 3}, bounds={"rate": (None, 1)})
    listed = curve_fit(decay, X, y, [3, 1, 0], bounds=(-np.inf, [np.inf, 1, np.inf]))
    np.testing.assert_array_equal(named[0], listed[0])
    np.testing.assert_allclose(curve_fit(decay, X, y, {"rate": 1})[0], [2, 1.3, 0.25], atol=0.03)


def test_a_name_that_is_left_out_has_no_start():
    partial = read_named(decay, {"rate": 2}, {"height": (4, 8)}, None)
    assert (partial.start.tolist(), partial.is_default) == ([6, 2, 0.25], True)
    whole = read_named(decay, {"rate": 2}, {"height": (4, 4)}, ["base"])
    assert (whole.start.tolist(), whole.is_default) == ([4, 2, 0.25], False)


def test_further_arguments_are_named_by_their_index():
    assert all_names(lambda x, a, *c: 0, 3) == ["a", "c[0]", "c[1]"]
    assert all_names(lambda *args: 0, 1) == ["args[1]"]
    given = {"c[1]": 3, "a": 1, "c[0]": 2}
    assert read_named(lambda x, a, *c: 0, given, None, None).start.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p0": {"rat": 1}}, "p0 names 'rat', but the parameters are"),
        ({"p0": [1, 1], "bounds": {"base": (0, 1)}}, "bounds names 'base'"),
        ({"p0": {"rate": 1}, "fixed": ["height"]}, "'height' is fixed"),
        ({"p0": {"rate": [1, 2]}}, "one real number"),
        ({"p0": {"rate": np.nan}}, "finite"),
        ({"p0": {"rate": 3}, "bounds": {"rate": (0, 1)}}, "'rate'.* outside"),
        ({"bounds": {"rate": 0}}, "must be .lower, upper"),
        ({"bounds": {"rate": (1, 0)}}, "'rate'.* no room"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        curve_fit(decay, X, X, **options)


def test_constraints_within_a_start_are_not_ignored():
    lmfit = pytest.importorskip("lmfit")
    p0, y = lmfit.create_params(height=3, rate=1, base=0), decay(X, 2, 1.3)
    np.testing.assert_allclose(curve_fit(decay, X, y, p0)[0], [2, 1.3, 0.25])
    for constraint in {"vary": False}, {"min": 0}, {"expr": "height / 3"}:
        p0.add("rate", 1, **constraint)
        with pytest.raises(ValueError, match=r"'rate'.* has constraints"):
            curve_fit(decay, X, y, p0)
