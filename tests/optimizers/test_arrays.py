"""Parameters and gradients of every shape, layout and container."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_array_equal, assert_equal

from fastada import AdaDelta, RMSProp
from tests.optimizers.cases import DTYPES, draw, run, snapshot


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)
    result = memory[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.data(), array_shapes(min_dims=0, max_dims=4, min_side=0), st.sampled_from(DTYPES))
def test_any_view_steps_like_a_copy_and_touches_nothing_else(data, shape, dtype):
    index = data.draw(basic_indices(shape, allow_newaxis=True, allow_ellipsis=False))
    index = (*index, ...) if isinstance(index, tuple) else (index, ...)
    axes = data.draw(st.permutations(range(np.empty(shape)[index].ndim)))
    base = draw(shape, dtype)
    expected = base.copy()
    x = base[index].transpose(axes)
    g = draw(shape, dtype, seed=1)[index].transpose(axes)
    grads = [g, g.copy("C"), g.copy("F"), g.copy("K")]
    flat = run(AdaDelta, {}, x.flatten(), [g.flatten()] * 4)
    expected[index].transpose(axes)[...] = flat.reshape(x.shape)

    optimizer = AdaDelta(x)
    for gradient in grads:
        optimizer.step(gradient)
    assert_array_equal(base, expected)


@pytest.mark.parametrize("convert", [unaligned, lambda a: a.astype(">f8"), np.asfortranarray])
def test_unusual_parameters(convert):
    x, grads = draw((5, 7)), draw((3, 5, 7), seed=1)
    params = convert(x)
    optimizer = AdaDelta(params)
    for g in grads:
        optimizer.step(g)
    assert_array_equal(params, run(AdaDelta, {}, x, grads))


def test_memory_mapped_parameters(tmp_path):
    x = np.memmap(tmp_path / "x", "float64", "w+", shape=4)
    AdaDelta(x).step(np.ones(4))
    assert_array_equal(np.fromfile(tmp_path / "x"), run(AdaDelta, {}, np.zeros(4), [np.ones(4)]))


@pytest.mark.parametrize("stride", [1, 2])
def test_edits_to_the_parameters_between_steps_are_seen(stride):
    x = np.zeros(6)[::stride]
    optimizer = AdaDelta(x)
    x[:] = 5
    optimizer.step(np.zeros(x.shape))
    assert (x == 5).all()


CONVERSIONS = {
    "list": np.ndarray.tolist,
    "int": lambda g: g.astype(int),
    "float16": lambda g: g.astype("float16"),
    "float32": lambda g: g.astype("float32"),
    "big-endian": lambda g: g.astype(">f8"),
    "Fortran": np.asfortranarray,
    "unaligned": unaligned,
    "read-only": read_only,
    "masked": np.ma.masked_invalid,
    "DataFrame": lambda g: pytest.importorskip("pandas").DataFrame(g),
    "tensor": lambda g: pytest.importorskip("torch").tensor(g),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_gradients_are_converted(kind):
    x, g = draw((3, 3)), np.arange(9.0).reshape(3, 3) - 4
    assert_array_equal(run(RMSProp, {}, x, [CONVERSIONS[kind](g)]), run(RMSProp, {}, x, [g]))


@pytest.mark.parametrize("size", [7, 200_003])
@pytest.mark.parametrize("dtype", DTYPES)
def test_gradients_of_either_precision_may_alternate(dtype, size):
    x, wide = draw(size, dtype), draw((4, size), np.promote_types(dtype, float), seed=1)
    narrow = wide.astype("complex64" if x.dtype.kind == "c" else "float32")
    grads = [wide[0], narrow[1], narrow[2], wide[3]]
    expected = run(AdaDelta, {}, x, [g.astype(dtype) for g in grads])
    assert_array_equal(run(AdaDelta, {}, x, grads), expected)


def test_a_large_transposed_gradient():
    x, g = draw((300, 2, 37)), draw((37, 2, 300), seed=1).T
    assert_array_equal(run(AdaDelta, {}, x, [g]), run(AdaDelta, {}, x, [g.copy()]))


@pytest.mark.parametrize("as_dict", [False, True])
def test_mixed_arrays_step_as_they_would_alone(as_dict):
    shapes = [(3,), (), (40, 5), (0, 2), (1,), (2, 1, 3), (70,), (9,)]
    start = [draw(shape, DTYPES[k % 4], k) for k, shape in enumerate(shapes)]
    grads = [draw(x.shape, x.dtype, 9) for x in start]
    rates = [0.1 * (k + 1) for k in range(len(shapes))]
    arrays = [x.copy() for x in start]

    def arrange(entries, order=list):
        return dict(order(list(enumerate(entries)))) if as_dict else entries

    optimizer = AdaDelta(arrange(arrays), lr=arrange(rates, reversed))
    for _ in range(3):
        optimizer.step(arrange(grads, reversed))
    for x, x0, g, lr in zip(arrays, start, grads, rates, strict=True):
        assert_array_equal(x, run(AdaDelta, {"lr": lr}, x0, [g] * 3))


@pytest.mark.parametrize("shift", [-50, -49, -1, 0, 1, 49, 50])
def test_gradient_may_overlap_its_parameter(shift):
    memory = draw(150)
    x, g = memory[50:100], memory[50 + shift : 100 + shift]
    expected = run(AdaDelta, {}, x, [g.copy()])
    AdaDelta(x).step(g)
    assert_array_equal(x, expected)


def test_gradient_may_be_another_parameter():
    a, b = draw((2, 50))
    expected = run(AdaDelta, {}, a, [b]), run(AdaDelta, {}, b, [a])
    AdaDelta([a, b]).step([b, a])
    assert_array_equal([a, b], expected)


def test_interleaved_parameters_do_not_overlap():
    x, g = draw((2, 10))
    expected = run(AdaDelta, {}, x, [g])
    AdaDelta([x[::2], x[1::2]]).step([g[::2], g[1::2]])
    assert_array_equal(x, expected)


@pytest.mark.parametrize(("order", "dtype"), [("C", "float64"), ("F", "float64"), ("F", "float32")])
def test_no_memory_beyond_the_state(order, dtype):
    x, g = np.zeros((1000, 1000), order=order), np.ones((1000, 1000), dtype, order)
    AdaDelta(x).step(g)  # Compiling allocates.
    peaks = []
    for _ in range(3):  # tracemalloc counts other threads too, such as the test runner's.
        tracemalloc.start()
        AdaDelta(x).step(g)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.median(peaks) < 2.02 * x.nbytes


SHARED = np.zeros(6)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        (np.zeros(2, int), TypeError, "float32.*got int64"),
        (np.zeros(2, "float16"), TypeError, "got float16"),
        ([1.0, 2.0], TypeError, r"params\[0\] must be a NumPy array"),
        (1.0, TypeError, "NumPy array"),
        (np.ma.zeros(2), TypeError, "MaskedArray"),
        ([], ValueError, "empty"),
        ({"w": read_only(SHARED)}, ValueError, r"params\['w'\] is read-only"),
        ([SHARED, SHARED], ValueError, r"params\[0\] and params\[1\] overlap"),
        ([SHARED[::2], SHARED[1:2], SHARED[4:]], ValueError, r"\[0\] and params\[2\] overlap"),
        (np.lib.stride_tricks.as_strided(SHARED, (3, 3), (8, 8)), ValueError, "overlap"),
    ],
)
def test_bad_parameters_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        AdaDelta(params)


@pytest.mark.parametrize(
    ("grads", "error", "message"),
    [
        ([np.ones(2), np.ones(4)], ValueError, r"params\[1\] must have shape \(3,\), got \(4,\)"),
        ([np.ones(2), np.ones((3, 1))], ValueError, "shape"),
        ([np.ones(2), 1.0], ValueError, "shape"),
        ([np.ones(2), None], TypeError, "NoneType"),
        ([np.ones(2), np.ones(3, complex)], TypeError, "complex128"),
        ([np.ones(2), ["1", "2", "3"]], TypeError, "convertible"),
        ([np.ones(2), np.ma.masked_equal([1.0, 2, 3], 2)], ValueError, "masked"),
        ([np.ones(2)], ValueError, "1 entries, params has 2"),
        (np.ones(2), TypeError, "must be a list"),
    ],
)
def test_bad_gradients_change_nothing(grads, error, message):
    optimizer = AdaDelta([draw(2), draw(3)])
    before = snapshot(optimizer)
    with pytest.raises(error, match=message):
        optimizer.step(grads)
    assert_equal(snapshot(optimizer), before)


def test_wrong_keys_are_named():
    with pytest.raises(ValueError, match=r"missing \['w'\], extra \['W'\]"):
        AdaDelta({"w": draw(2)}).step({"W": draw(2)})


def test_parameter_made_read_only_later_is_refused():
    x = np.zeros(2)
    optimizer = AdaDelta(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        optimizer.step(np.ones(2))
    assert not x.any()
