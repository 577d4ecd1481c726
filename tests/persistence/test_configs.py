"""Everything that we export is saved, with no code of its own."""

import inspect
import json

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers
from nn.support import assert_same_bits, normal
from persistence.support import COPIES, X, in_numpy, reloaded, small


def exported(module):
    found = dict.fromkeys(getattr(module, name) for name in module.__all__)
    return [x for x in found if isinstance(x, type) and hasattr(x, "from_config")]


#: Values, none of them a default, for the parameters of that name.
VALUES = {
    **{"units": 3, "filters": 2, "kernel_size": 2, "pool_size": 3, "strides": 2, "n": 2},
    **{"rate": 0.4, "stddev": 0.3, "epsilon": 0.01, "groups": 1, "activation": "elu"},
    **{"input_dim": 9, "output_dim": 2, "target_shape": (-1, 2), "dims": (2, 1), "size": 3},
    **{"scale": 3.0, "function": np.sin, "depth_multiplier": 2, "negative_slope": 0.1},
    **{"alpha": 0.5, "cropping": 2, "recurrent_activation": "hard_sigmoid", "mask_value": 1.0},
    **{"initial_learning_rate": 0.1, "decay_steps": 7, "first_decay_steps": 7, "decay_rate": 0.3},
    **{"boundaries": [2], "values": [0.1, 0.2], "learning_rate": 0.07, "momentum": 0.6, "k": 2},
    **{"delta": 0.2, "quantile": 0.9, "fn": bf.losses.mae, "l1": 0.3, "l2": 0.4, "seed": 5},
    "axes": (2, -1),
}


def make(kind, **options):
    """An instance whose leading arguments are given by position, and the rest by name."""
    nested = {"layer": layers.Dense(2), "layers": [layers.Dense(4)]}
    if kind is layers.Bidirectional:
        nested["layer"] = layers.GRU(2, return_sequences=True)
    values, positional = VALUES | nested, []
    for place, (name, parameter) in enumerate(inspect.signature(kind).parameters.items()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += [] if positional else [3, "elu", "hard_sigmoid", False]
        elif name in values:
            if place == len(positional) and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                positional.append(values[name])
            else:
                options[name] = values[name]
    return kind(*positional, **options)


@pytest.mark.parametrize("copy_of", COPIES)
@pytest.mark.parametrize(
    "kind", [kind for kind in exported(layers) if kind not in (layers.Layer, layers.InputLayer)]
)
def test_every_layer_gives_the_same_outputs_in_both_modes(kind, copy_of, tmp_path):
    layer = make(kind)
    x = normal(3, *[6] * getattr(layer, "rank", 1), 4)
    x = x[:, 0] if kind is layers.RepeatVector else x
    x = (np.abs(x) * 2).astype(int) if kind is layers.Embedding else x
    if kind is layers.Normalization:
        layer.adapt(x)
    start = bf.Input(x.shape[1:])
    model = bf.Model(start, layer([start, start * start] if hasattr(layer, "merge") else start))
    layer.set_weights([np.abs(w + normal(*w.shape, seed=1)) for w in layer.get_weights()])
    twin = COPIES[copy_of](model, tmp_path)
    assert type(twin.layers[-1]) is kind and twin.layers[-1] is not layer
    assert [w.name for w in twin.weights] == [w.name for w in model.weights]
    for training in (False, True):
        assert_same_bits([in_numpy(twin, x, training)], [in_numpy(model, x, training)])


def test_a_slope_that_was_given_by_its_older_name_can_be_changed_and_saved(tmp_path):
    model = bf.Sequential([bf.Input((1,)), layers.LeakyReLU(alpha=0.25)])
    model.layers[-1].negative_slope = 0.5
    model.save(tmp_path / "model.safetensors")
    assert bf.load(tmp_path / "model.safetensors").predict(np.array([[-2.0]])) == -1


def attributes(value):
    if not hasattr(value, "from_config"):
        return value
    kept = vars(value).keys() - {"_origin", "_revision"}
    return type(value), {name: attributes(vars(value)[name]) for name in kept}


MODULES = [bf.losses, bf.metrics, bf.optimizers, bf.optimizers.schedules]
MODULES += [bf.initializers, bf.regularizers]


@pytest.mark.parametrize("kind", [kind for module in MODULES for kind in exported(module)])
def test_every_other_class_comes_back_from_json(kind):
    original = make(kind)
    config = json.loads(json.dumps(original.get_config()))
    assert attributes(kind.from_config(config)) == attributes(original)


def test_a_config_has_the_arguments_by_name_and_as_they_are_now():
    dense = layers.Dense(3, "relu", name="hidden")
    dense.trainable = False
    wanted = {"units": 3, "activation": "relu", "use_bias": True, "trainable": False}
    assert dense.get_config().items() >= (wanted | {"name": "hidden"}).items()
    optimizer = bf.optimizers.AdamW(0.1, 0.2, 0.3)
    optimizer.learning_rate, optimizer.beta_2 = 0.5, 0.6
    wanted = {"learning_rate": 0.5, "weight_decay": 0.2, "beta_1": 0.3, "beta_2": 0.6}
    assert optimizer.get_config().items() >= wanted.items()


def test_a_model_from_a_config_has_the_same_layers_and_weights_of_its_own():
    start = bf.Input((4,))
    for model in (small(), bf.Model(start, layers.Residual([layers.Dense(4)])(start))):
        twin = type(model).from_config(json.loads(json.dumps(model.get_config())))
        assert [layer.name for layer in twin.layers] == [layer.name for layer in model.layers]
        assert set(twin.weights).isdisjoint(model.weights)
        twin.set_weights(model.get_weights())
        assert_same_bits([in_numpy(twin, X)], [in_numpy(model, X)])


@pytest.mark.parametrize("copy_of", COPIES)
def test_later_changes_and_inherited_settings_are_kept(copy_of, tmp_path):
    stack = [layers.Rescaling([1, 2, 3]), layers.Conv1D(2, 2), layers.BatchNormalization()]
    whole = bf.Sequential(stack, data_format="channels_first", dtype="float64")
    whole.build((None, 3, 5))
    whole.trainable, stack[1].trainable, stack[1].bias.trainable = False, True, False
    stack[1].activation = bf.activations.sin
    # This model has neither of the Sequential's arguments, and starts in its middle.
    for model in (whole, bf.Model(stack[0].output, whole.output)):
        twin, x = COPIES[copy_of](model, tmp_path), normal(4, 3, 5)
        assert twin.dtype == "float64" and len(twin.trainable_weights) == 1
        assert_same_bits([in_numpy(twin, x, True)], [in_numpy(model, x, True)])


def test_a_model_that_is_not_built_keeps_its_seed_and_its_statistics(tmp_path):
    scaling = layers.Normalization()
    scaling.adapt(X)
    model = bf.Sequential([scaling, layers.Dense(2)], seed=3)
    twin = reloaded(model, tmp_path)
    assert not twin.built
    assert_same_bits([in_numpy(twin, X)], [in_numpy(model, X)])


def test_statistics_that_were_never_adapted_stay_an_error(tmp_path):
    with pytest.raises(RuntimeError, match="adapt"):
        reloaded(small(layers.Normalization()), tmp_path).predict(X)


def test_a_table_to_start_from_is_saved_once(tmp_path):
    table = normal(1000, 50)
    twin = reloaded(bf.Sequential([layers.Embedding(1000, 50, weights=[table])]), tmp_path)
    assert_same_bits(twin.get_weights(), [table])
    assert (tmp_path / "model.safetensors").stat().st_size < 1.1 * table.nbytes


@pytest.mark.parametrize("copy_of", COPIES)
def test_a_deep_model_needs_no_deep_recursion(copy_of, tmp_path):
    value = start = bf.Input((4,))
    for _ in range(400):
        value = layers.ReLU()(value)
    assert len(COPIES[copy_of](bf.Model(start, value), tmp_path).layers) == 401
