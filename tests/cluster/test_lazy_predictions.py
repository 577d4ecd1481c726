"""`predict` on Dask arrays, under Dask's own threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import briskfit as bf
from briskfit import layers

X = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)


@pytest.fixture
def lazy(need):
    return need("dask.array").from_array


def test_nothing_is_read_until_asked_and_the_weights_are_those_of_the_call(lazy, compilations):
    reads, model = [], bf.Sequential([layers.Dense(3, "softmax")])
    x = lazy(X, chunks=(25, 3)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    outputs = model.predict(x)
    assert (outputs.chunks, outputs.dtype) == (((25,) * 4, (3,)), np.float32)
    assert not reads
    assert not compilations
    expected = model.predict(X)
    model.set_weights([0 * weight for weight in model.get_weights()])
    assert_allclose(outputs.compute(), expected, atol=1e-6)
    assert_allclose(model(x).compute(), 1 / 3)


def test_several_inputs_and_outputs_with_unlike_chunks(lazy):
    a, b, c = (layers.Input((4,), name=name) for name in "abc")
    outputs = {"grid": layers.Reshape((2, 2))(a * b + c), "sum": np.sum(layers.Dense(2)(a), -1)}
    model = bf.Model({"a": a, "b": b, "c": c}, outputs)
    found = model.predict({"c": X + 1, "a": lazy(X, chunks=30), "b": lazy(-X, chunks=(45, 2))})
    for name, expected in model.predict([X, -X, X + 1]).items():
        assert found[name].shape == expected.shape
        assert_allclose(found[name].compute(), expected, atol=1e-6, strict=True)
    with pytest.raises(ValueError, match=r"100 rows, but x\['b'\] has 99"):
        model.predict([lazy(X), lazy(X[1:]), X])


def test_filtered_rows_with_an_empty_chunk(lazy):
    model, kept = bf.Sequential([layers.Dense(3)]), (np.arange(100) >= 25) & (X[:, 0] > 0)
    found = model.predict(lazy(X, chunks=25)[lazy(kept, chunks=25)])
    assert_allclose(found.compute(), model.predict(X[kept]), atol=1e-6)


def test_batches_stay_whole_where_rows_affect_each_other(lazy):
    model = bf.Sequential([layers.Lambda(lambda x: x - x.mean(0))])
    x = lazy(X, chunks=25)
    assert_allclose(model.predict(x, 16).compute(), model.predict(X, 16), atol=1e-6)
    assert_allclose(model(x).compute(), X - X.mean(0), atol=1e-6)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        model.predict(x[x[:, 0] > 0])


def test_masked_tokens(lazy):
    tokens = (np.abs(X) * 2).astype(int)
    embedding = layers.Embedding(9, 2, mask_zero=True)
    model = bf.Sequential([layers.Input((None,)), embedding, layers.GRU(3, return_sequences=True)])
    found = model.predict(lazy(tokens, chunks=25))
    assert found.chunks == ((25,) * 4, (4,), (3,))
    assert_allclose(found.compute(), model.predict(tokens), atol=1e-6)


def test_wrong_shapes_are_refused_at_once(lazy):
    with pytest.raises(ValueError, match=r"shape \(None, 5\), got \(1, 4\)"):
        bf.Sequential([layers.Input((5,)), layers.Dense(1)]).predict(lazy(X))
    with pytest.raises(ValueError, match="one row for each row"):
        bf.Sequential([layers.Lambda(lambda x: x.sum(0))]).predict(lazy(X))
