"""The forms that data may take, and how its rows are chosen."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fastada
from asv_bench.problems.regression import Regression, make_design, squares
from fastada.optimize.sums.sampling import Minibatches, Sample
from fastada.optimize.sums.table import Table

RNG = np.random.default_rng(0)
A = RNG.integers(-9, 10, (20_000, 3)).astype(float)
Y = A @ [1.0, 2.0, 3.0] + RNG.integers(-9, 10, len(A))


def solve(*data, rng=0, **given):
    return fastada.minimize_sum(squares, np.zeros(3), data, jac=True, rng=rng, **given)


def pandas_form(array):
    pandas = pytest.importorskip("pandas")
    kind = pandas.DataFrame if array.ndim == 2 else pandas.Series
    return kind(array, index=np.arange(len(array))[::-1]).astype("Int64")


FORMS = {
    "list": np.ndarray.tolist,
    "int": lambda array: array.astype(int),
    "float32": np.float32,
    "big-endian": lambda array: array.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "unmasked": np.ma.array,
    "pandas": pandas_form,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_forms_agree(form):
    np.testing.assert_allclose(solve(form(A), form(Y)).x, solve(A, Y).x, rtol=1e-9)


def test_sparse():
    np.testing.assert_allclose(solve(sparse.coo_array(A), Y).x, solve(A, Y).x, atol=2e-3)


def test_the_seed_decides_the_result():
    first, again, other = (solve(A, Y, rng=rng).x for rng in (1, np.random.default_rng(1), 2))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("order", "CF")
def test_memory_is_set_by_the_batch(tmp_path, order):
    problem = Regression("squares", *make_design("standard", 1_000_000, 3))
    np.save(tmp_path / "a.npy", np.asarray(problem.a, order=order))
    a = np.load(tmp_path / "a.npy", mmap_mode="r")
    solve(A, Y)  # Compiles.
    tracemalloc.start()
    result = solve(a, problem.y, batch_size=2000, checkpoint=tmp_path / "run.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert problem.error(result.x) <= 0.1
    assert peak < problem.y.nbytes / 4


@pytest.mark.parametrize(
    ("data", "given", "message"),
    [
        ((A, Y[1:]), {}, "row counts"),
        ((A[:0], Y[:0]), {}, "row counts"),
        ((), {}, "row counts"),
        ((A, 2.0), {}, "args"),
        (([A, Y],), {}, "as a tuple"),
        ((A, np.ma.masked_less(Y, 0.0)), {}, "masked"),
        ((list(np.ma.masked_less(A, -8.0)), Y), {}, "masked"),
        ((A, np.where(np.arange(len(Y)) == 777, np.nan, Y)), {}, "NaN"),
        ((A, Y), {"batch_size": 0}, "batch_size"),
        ((A, Y), {"tol": -1.0}, "tol"),
        ((A, Y), {"options": {"resume": 1}}, "checkpoint"),
    ],
)
def test_bad_input(data, given, message):
    with pytest.raises(ValueError, match=message):
        solve(*data, **given)


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(1, 300), st.integers(1, 400), st.integers(0, 3))
def test_an_epoch_takes_every_row_once(rows, batch_size, epoch):
    batches, steps = Minibatches(Table(np.arange(rows)), batch_size, 0), -(-rows // batch_size)
    taken = [batches[epoch * steps + step][0] for step in range(steps)]
    assert max(map(len, taken)) <= batch_size
    assert sorted(np.concatenate(taken)) == list(range(rows))


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(1000, 200_000), st.sampled_from([1, 8]), st.integers(50, 5000))
def test_a_sample_reads_forward_and_spans_the_table(rows, share, batch_size):
    sample = Sample(Table(np.arange(rows)), rows // share, 0)
    batches = [batch for (batch,) in sample.batches(batch_size)]
    halves = [batch for pair in sample.halves(batch_size, 10) for (batch,) in pair]
    taken = np.concatenate(batches)
    assert max(map(len, batches + halves)) <= batch_size
    assert np.all(np.diff(taken) > 0)
    assert taken.mean() == pytest.approx(rows / 2, rel=0.01)
    np.testing.assert_array_equal(np.sort(np.concatenate(halves)), taken)
