"""The same script, run with Keras and with briskfit from equal weights, gives the same results."""

import numpy as np
import pytest

import briskfit as bf
from nn.support import SPARSE, assert_all_close, labelled, normal


@pytest.fixture(scope="module")
def keras(need):
    return need("keras")


def twins(keras, script):
    """The model that `script(library)` makes in each library, with equal random weights."""
    ours, theirs = script(bf), script(keras)
    generator = np.random.default_rng(5)
    weights = [
        generator.uniform(0.5, 1.5, w.shape) if w.ndim == 1 else generator.normal(0, 0.4, w.shape)
        for w in theirs.get_weights()
    ]
    ours.set_weights(weights)
    theirs.set_weights(weights)
    return ours, theirs


def assert_train_alike(keras, script, x, y, **options):
    ours, theirs = twins(keras, script)
    options = {"epochs": 2, "batch_size": 16, "shuffle": False, "verbose": 0, **options}
    mine, reference = (model.fit(x, y, **options).history for model in (ours, theirs))
    assert sorted(mine) == sorted(reference)
    assert_all_close([mine[key] for key in reference], list(reference.values()), 1e-4, 1e-5)
    assert_all_close(ours.get_weights(), theirs.get_weights(), 1e-4, 1e-5)
    return ours, theirs


LAYERS = {
    "dense": lambda k: k.layers.Dense(3, "gelu"),
    "dense without bias": lambda k: k.layers.Dense(2, use_bias=False),
    "flatten": lambda k: k.layers.Flatten(),
    "flatten channels first": lambda k: k.layers.Flatten("channels_first"),
    "reshape": lambda k: k.layers.Reshape((-1, 2, 2)),
    "rescaling": lambda k: k.layers.Rescaling([1, 2, 3, 4], -1),
    "normalization": lambda k: k.layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
    "inverse": lambda k: k.layers.Normalization(None, mean=2, variance=3, invert=True),
    "batch": lambda k: k.layers.BatchNormalization(momentum=0.8),
    "batch on axis 1": lambda k: k.layers.BatchNormalization(1, center=False),
    "layer": lambda k: k.layers.LayerNormalization(),
    "layer on two axes": lambda k: k.layers.LayerNormalization([1, 2], scale=False),
    "relu": lambda k: k.layers.ReLU(1.0, 0.1, 0.2),
    "leaky": lambda k: k.layers.LeakyReLU(),
    "prelu": lambda k: k.layers.PReLU(),
    "shared prelu": lambda k: k.layers.PReLU(shared_axes=1),
    "elu": lambda k: k.layers.ELU(0.5),
    "softmax": lambda k: k.layers.Softmax(1),
    "lambda": lambda k: k.layers.Lambda(lambda x, by: x[:, 1:] * by, arguments={"by": 3}),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(keras, need, name, training):
    jax, x = need("jax"), normal(6, 5, 4)

    def built(library):
        layer = LAYERS[name](library)
        layer.build((None, 5, 4))
        return layer

    ours, theirs = twins(keras, built)
    statistics = [weight.value for weight in theirs.non_trainable_variables]
    mode = {"training": training} if "batch" in name else {}
    output, pull_back = jax.vjp(
        lambda x, weights: theirs.stateless_call(weights, statistics, x, **mode)[0],
        x,
        [weight.value for weight in theirs.trainable_variables],
    )
    change = normal(*output.shape, seed=2)
    for_input, for_weights = ours.backward(x, change, training=training)
    expected = pull_back(change)
    assert_all_close([for_input, *for_weights], [expected[0], *expected[1]], 1e-4, 1e-5)
    assert_all_close([ours(x, training=training)], [theirs(x, training=training)], atol=1e-5)
    assert_all_close(ours.get_weights(), theirs.get_weights())


@pytest.mark.parametrize("name", ["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"])
def test_merging(keras, name):
    inputs = [normal(4, 3, 2), normal(4, 1, 2, seed=1)]
    ours, theirs = (getattr(library.layers, name)()(inputs) for library in (bf, keras))
    assert_all_close([ours], [theirs])


@pytest.mark.parametrize(
    ("axes", "normalize", "first", "second"),
    [(1, True, (4,), (4,)), ((1, 2), False, (4, 2), (3, 4)), (-1, True, (2, 4), (4,))],
)
def test_dot(keras, axes, normalize, first, second):
    inputs = [normal(5, *first), normal(5, *second, seed=1)]
    ours, theirs = (k.layers.dot(inputs, axes, normalize=normalize) for k in (bf, keras))
    assert_all_close([ours], [theirs])


def test_activations(keras):
    x = np.linspace(-8, 8, 66, dtype="float32").reshape(6, 11)
    shared = [name for name in bf.activations.__all__ if hasattr(keras.activations, name)]
    assert len(shared) > 15
    for name in set(shared) - {"get", "serialize"}:
        assert_all_close([bf.activations.get(name)(x)], [keras.activations.get(name)(x)])
    assert_all_close([bf.activations.gelu(x, True)], [keras.activations.gelu(x, True)])


@pytest.mark.parametrize("axis", [-1, None, (1, 2)])
def test_adapt(keras, axis):
    x = normal(50, 3, 2) * 3 + 5
    ours, theirs = bf.layers.Normalization(axis), keras.layers.Normalization(axis)
    ours.adapt(x)
    theirs.adapt(x)
    assert [w.shape for w in ours.get_weights()] == [w.shape for w in theirs.get_weights()]
    assert_all_close([ours(x), *ours.get_weights()[:2]], [theirs(x), *theirs.get_weights()[:2]])


SHARES = np.random.default_rng(0).dirichlet(np.ones(4), (2, 30)).astype("float32")
LABELS = np.argmax(SHARES[0], axis=1)
ONE_HOT = np.eye(4, dtype="float32")[LABELS]
WEIGHTS = np.abs(normal(30, seed=4))
LOSSES = [
    ("MeanSquaredError", {}, SHARES[0]),
    ("MeanSquaredError", {"reduction": "sum"}, SHARES[0]),
    ("MeanSquaredError", {"reduction": None}, SHARES[0]),
    ("MeanSquaredError", {"reduction": "mean_with_sample_weight"}, SHARES[0]),
    ("MeanAbsoluteError", {}, SHARES[0]),
    ("MeanAbsolutePercentageError", {}, SHARES[0]),
    ("MeanSquaredLogarithmicError", {}, SHARES[0]),
    ("Huber", {"delta": 0.2}, SHARES[0]),
    ("Poisson", {}, SHARES[0] * 5),
    ("BinaryCrossentropy", {}, ONE_HOT),
    ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.2}, ONE_HOT),
    ("CategoricalCrossentropy", {"label_smoothing": 0.1}, ONE_HOT),
    ("CategoricalCrossentropy", {"from_logits": True}, SHARES[0]),
    ("SparseCategoricalCrossentropy", {}, LABELS),
    ("SparseCategoricalCrossentropy", {"from_logits": True}, LABELS),
]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("name", "options", "y"), LOSSES)
def test_losses(keras, name, options, y, weights):
    ours, theirs = (getattr(library.losses, name)(**options) for library in (bf, keras))
    assert_all_close([ours(y, SHARES[1] * 0.9, weights)], [theirs(y, SHARES[1] * 0.9, weights)])


METRICS = [
    ("MeanSquaredError", {}, SHARES[0]),
    ("MeanAbsoluteError", {}, SHARES[0]),
    ("RootMeanSquaredError", {}, SHARES[0]),
    ("R2Score", {}, SHARES[0]),
    ("R2Score", {"class_aggregation": "variance_weighted_average"}, SHARES[0]),
    ("R2Score", {"class_aggregation": None}, SHARES[0]),
    ("BinaryAccuracy", {"threshold": 0.3}, ONE_HOT),
    ("CategoricalAccuracy", {}, ONE_HOT),
    ("SparseCategoricalAccuracy", {}, LABELS),
    ("TopKCategoricalAccuracy", {"k": 2}, ONE_HOT),
    ("SparseTopKCategoricalAccuracy", {"k": 3}, LABELS),
    ("CategoricalCrossentropy", {}, ONE_HOT),
    ("TruePositives", {}, ONE_HOT),
    ("FalsePositives", {"thresholds": [0.2, 0.4]}, ONE_HOT),
    ("TrueNegatives", {}, ONE_HOT),
    ("FalseNegatives", {}, ONE_HOT),
    ("Precision", {"thresholds": 0.2, "class_id": 1}, ONE_HOT),
    ("Recall", {}, ONE_HOT),
    ("AUC", {}, ONE_HOT),
    ("AUC", {"curve": "PR", "num_thresholds": 30}, ONE_HOT),
    ("AUC", {"from_logits": True}, ONE_HOT),
]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("name", "options", "y"), METRICS)
def test_metrics(keras, name, options, y, weights):
    ours, theirs = (getattr(library.metrics, name)(**options) for library in (bf, keras))
    for metric in (ours, theirs):
        for rows in (slice(15), slice(15, 30)):
            metric.update_state(
                y[rows], SHARES[1][rows], None if weights is None else weights[rows]
            )
    assert_all_close([ours.result()], [theirs.result()], atol=1e-5)
    assert theirs.name.startswith(ours.name)


SCHEDULES = [
    ("ExponentialDecay", (0.1, 7, 0.5)),
    ("ExponentialDecay", (0.1, 7, 0.5, True)),
    ("InverseTimeDecay", (0.1, 7, 0.5, True)),
    ("PolynomialDecay", (0.1, 20, 0.01, 2.0)),
    ("PolynomialDecay", (0.1, 8, 0.01, 0.5, True)),
    ("CosineDecay", (0.1, 20, 0.1)),
    ("CosineDecay", (0.0, 20, 0.1, "warm", 0.2, 5)),
    ("CosineDecayRestarts", (0.1, 4, 2.0, 0.5, 0.1)),
    ("CosineDecayRestarts", (0.1, 8, 1.0)),
    ("PiecewiseConstantDecay", ([3, 10], [0.1, 0.05, 0.01])),
]


@pytest.mark.parametrize(("name", "arguments"), SCHEDULES)
def test_schedules(keras, name, arguments):
    ours, theirs = (getattr(k.optimizers.schedules, name)(*arguments) for k in (bf, keras))
    assert_all_close([ours(step) for step in range(27)], [theirs(step) for step in range(27)])


# The two libraries put Adam's and RMSprop's epsilon in different places, so it is made negligible.
OPTIMIZERS = {
    "sgd": lambda o: o.SGD(o.schedules.ExponentialDecay(0.1, 3, 0.5), 0.9, True, clipvalue=0.05),
    "adam": lambda o: o.Adam(0.01, epsilon=1e-20, global_clipnorm=0.3),
    "adamw": lambda o: o.AdamW(o.schedules.CosineDecay(0.02, 6), 0.5, epsilon=1e-20),
    "rmsprop": lambda o: o.RMSprop(0.01, momentum=0.3, epsilon=1e-20, clipnorm=0.1),
    "adagrad": lambda o: o.Adagrad(0.1, weight_decay=0.1),
    "adadelta": lambda o: o.Adadelta(2.0, 0.8, 1e-4),
    "adamax": lambda o: o.Adamax(0.02, 0.8, 0.9, 1e-3),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(keras, name):
    def script(k):
        model = k.Sequential(
            [k.Input((4,)), k.layers.Dense(5, "tanh"), k.layers.Dense(3, "softmax")]
        )
        model.compile(OPTIMIZERS[name](k.optimizers), SPARSE)
        return model

    assert_train_alike(keras, script, *labelled(64))


def test_a_classifier_with_everything(keras):
    def script(k):
        penalties = {
            "kernel_regularizer": k.regularizers.L1L2(0.01, 0.02),
            "bias_regularizer": "l2",
        }
        model = k.Sequential([k.Input((4,)), k.layers.Dense(7, **penalties)])
        model.add(k.layers.BatchNormalization(momentum=0.9))
        model.add(k.layers.Dense(6, "relu", activity_regularizer=k.regularizers.L2(0.01)))
        model.add(k.layers.LayerNormalization())
        model.add(k.layers.Dense(3, "softmax"))
        model.compile(k.optimizers.SGD(0.1), SPARSE, metrics=["accuracy"], weighted_metrics=["acc"])
        return model

    x, y = labelled(90)
    options = {"class_weight": {0: 2.0, 2: 0.5}, "validation_data": labelled(20, seed=1)}
    ours, theirs = assert_train_alike(keras, script, x, y, **options)
    assert ours.count_params() == theirs.count_params()
    assert_all_close(*[m.evaluate(x, y, verbose=0, sample_weight=y + 1.0) for m in (ours, theirs)])
    assert_all_close([ours.predict(x)], [theirs.predict(x, verbose=0)], atol=1e-5)


def test_two_inputs_two_outputs_shared_and_nested(keras):
    def script(k):
        left, right = k.Input((4,), name="left"), k.Input((4,), name="right")
        encoder = k.Sequential([k.layers.Dense(5, "tanh"), k.layers.Dense(3)], name="encoder")
        deep = k.layers.Dense(3, name="deep")(k.layers.Dense(6, "tanh", name="first")(right))
        joined = k.layers.Concatenate(name="join")([encoder(left), deep, encoder(right)])
        gate = k.layers.Multiply(name="gate")([deep, k.layers.Dense(3, name="side")(left)])
        flag = k.layers.Dense(1, "sigmoid", name="flag")(joined)
        model = k.Model([left, right], [flag, k.layers.Dense(2, name="size")(gate)])
        model.compile(
            k.optimizers.SGD(0.02),
            {"flag": "binary_crossentropy", "size": "huber"},
            loss_weights=[1.0, 0.25],
            metrics={"flag": ["accuracy", k.metrics.AUC(name="auc")], "size": ["mae"]},
        )
        return model

    x = [normal(50, 4), normal(50, 4, seed=1)]
    y = [(x[0][:, :1] > 0).astype("float32"), x[1][:, :2] * 2]
    ours, theirs = assert_train_alike(keras, script, x, y, validation_split=0.25)
    assert [layer.name for layer in ours.layers] == [layer.name for layer in theirs.layers]
    assert ours.metrics_names == list(ours.evaluate(x, y, verbose=0, return_dict=True))
    mine, reference = (m.evaluate(x, y, batch_size=50, verbose=0) for m in (ours, theirs))
    assert_all_close(mine, reference, 1e-4)
    assert_all_close(
        ours.predict({"right": x[1], "left": x[0]}), theirs.predict(x, verbose=0), 1e-4, 1e-5
    )


@pytest.mark.parametrize("seed", range(15))
def test_random_graphs_list_their_layers_in_the_same_order(keras, seed):
    def script(k):
        generator = np.random.default_rng(seed)
        values = [k.Input((2,), name="a"), k.Input((2,), name="b")]
        shared = [k.layers.Dense(2, name=f"dense{number}") for number in range(5)]
        for number in range(10):
            first, second = (values[place] for place in generator.integers(len(values), size=2))
            if generator.random() < 0.6:
                values.append(shared[generator.integers(5)](first))
            else:
                values.append(k.layers.Add(name=f"add{number}")([first, second]))
        return k.Model(
            values[:2], [values[-1], k.layers.Add(name="end")([values[-2], *values[:2]])]
        )

    assert [x.name for x in script(bf).layers] == [x.name for x in script(keras).layers]


INITIALIZERS = "glorot_uniform glorot_normal he_uniform he_normal lecun_uniform lecun_normal "
INITIALIZERS += "random_normal random_uniform truncated_normal orthogonal zeros ones"


@pytest.mark.parametrize("name", INITIALIZERS.split())
def test_initializers_have_the_same_distribution(keras, name):
    bf.utils.set_random_seed(0)
    keras.utils.set_random_seed(0)
    ours, theirs = (np.asarray(k.initializers.get(name)((3, 100, 200))) for k in (bf, keras))
    assert ours.dtype == theirs.dtype
    levels = [0.01, 0.2, 0.5, 0.8, 0.99]
    margin = 0.08 * theirs.std()  # Three times the error of the outer quantiles of such samples.
    assert_all_close(np.quantile(ours, levels), np.quantile(theirs, levels), 0, margin)


def test_utilities(keras):
    sequences = [[1, 2, 3, 4], [], [5]]
    for options in ({}, {"maxlen": 2}, {"maxlen": 3, "padding": "post", "truncating": "post"}):
        ours, theirs = (k.utils.pad_sequences(sequences, value=9, **options) for k in (bf, keras))
        np.testing.assert_array_equal(ours, theirs, strict=True)
    for labels, count in (([0, 2, 1], None), ([[1], [0]], 4), ([[1, 2], [0, 1]], None)):
        ours, theirs = (k.utils.to_categorical(labels, count) for k in (bf, keras))
        np.testing.assert_array_equal(ours, theirs, strict=True)
