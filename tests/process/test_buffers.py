"""Random models at odd shapes, through the public API, with guard pages around all their memory."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import briskfit as bf
from briskfit import layers
from cpu.fences import install_fences
from nn.support import assert_all_close, normal
from persistence.support import in_numpy

SIZES = st.sampled_from([1, 2, 3, 5, 7, 9, 17, 33])
BENDS = st.sampled_from([None, "relu", "tanh", "gelu"])
WINDOW = {"strides": st.integers(1, 2), "padding": st.just("same")}


def layers_for(rank):
    """Layers that take inputs with that many spatial axes, and keep that many."""
    anywhere = [st.builds(layers.Dense, SIZES, BENDS), st.builds(layers.LayerNormalization)]
    anywhere.append(st.builds(layers.BatchNormalization))
    if not rank:
        return st.one_of(anywhere)

    def kind(name):
        return getattr(layers, name.format(f"{rank}D"))

    window = st.integers(1, 3)
    spatial = [
        st.builds(kind("Conv{}"), SIZES, window, activation=BENDS, **WINDOW),
        st.builds(kind("Conv{}Transpose"), SIZES, window, **WINDOW),
        st.builds(kind("DepthwiseConv{}"), window, **WINDOW),
        st.builds(kind("AveragePooling{}"), window, **WINDOW),
        st.builds(kind("MaxPooling{}"), window, **WINDOW),
    ]
    for cell in (layers.GRU, layers.LSTM) if rank == 1 else ():
        spatial.append(st.builds(cell, SIZES, return_sequences=st.just(True)))
    return st.one_of(spatial + anywhere)


@pytest.mark.parametrize("rank", [0, 1, 2])
@settings(max_examples=7)
@given(data=st.data())
def test_a_model_predicts_and_steps_as_numpy_does(rank, data):
    space = data.draw(st.lists(st.sampled_from([5, 1, 2, 7]), min_size=rank, max_size=rank))
    stack = data.draw(st.lists(layers_for(rank), min_size=2, max_size=3))
    rows, features, outputs = (data.draw(SIZES) for _ in range(3))
    with pytest.MonkeyPatch.context() as patch:
        fenced = install_fences(patch, at_end=data.draw(st.booleans()))
        x, y = fenced(normal(rows, *space, features)), fenced(normal(rows, outputs, seed=1))
        stack += [layers.Flatten(), layers.Dense(outputs)]
        model = bf.Sequential(stack, seed=0, dtype="float64")
        model.compile(bf.optimizers.SGD(0.5), "mse")
        assert_all_close([model.predict(x)], [in_numpy(model, x)], 1e-9, 1e-9)
        errors = in_numpy(model, x, training=True) - y
        _, slopes = model.backward(x, 2 * errors / errors.size, training=True)
        wanted = [w - 0.5 * slope for w, slope in zip(model.trainable_weights, slopes, strict=True)]
        # A batch size above the rows leaves dead lanes, which must read nothing beyond the data.
        model.fit(x, y, batch_size=rows + data.draw(st.sampled_from([0, 40])), verbose=0)
        assert_all_close([w.numpy() for w in model.trainable_weights], wanted, 1e-7, 1e-7)
