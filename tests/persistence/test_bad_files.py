"""A file that is damaged, foreign or absurd gives a clear error, and never runs code."""

import json
import os
import pickle
import stat
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import briskfit as bf
from briskfit import layers, limits
from briskfit.errors import FileAccessError, FileFormatError, LimitError
from persistence import mutations
from persistence.support import opened, reloaded, rewrite, small


@pytest.fixture
def path(tmp_path):
    small().compile("adam", "mse", metrics=[bf.metrics.AUC()]).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def alter(path, change):
    metadata, document, tensors = opened(path)
    change(document)
    rewrite(path, metadata, document, tensors)


def dense(document):
    return document["model"]["config"]["layers"][1]


def assert_refused_cheaply(path, error):
    tracemalloc.start()
    try:
        with pytest.raises(error):
            bf.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_a_file_cut_at_any_byte(path):
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(FileFormatError, match=r"model\.safetensors"):
            bf.load(path)


def test_one_wrong_bit_in_a_weight(path):
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(FileFormatError, match="checksum"):
        bf.load(path)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda document: dense(document)["config"].update(units=10**15), LimitError),
        (lambda document: dense(document)["config"].update(units=10**7), FileFormatError),
        (lambda document: dense(document)["config"].update(units=-1), FileFormatError),
        (lambda document: document["weights"].append(document["weights"][0]), FileFormatError),
        (lambda document: document["weights"].pop(), FileFormatError),
        (lambda d: d["training"]["metrics"][0]["config"].update(num_thresholds=10**8), LimitError),
    ],
)
def test_absurd_sizes_are_refused_before_anything_is_allocated(path, change, error):
    alter(path, change)
    assert_refused_cheaply(path, error)


@pytest.mark.parametrize("given", [{}, {"mean": 0, "variance": 1}])
def test_an_absurd_input_shape_draws_no_statistics(path, given):
    small(layers.Normalization(**given), layers.Dense(1)).save(path)
    alter(path, lambda d: d["model"]["config"]["layers"][0]["config"].update(shape=[10**7]))
    assert_refused_cheaply(path, FileFormatError)


def test_an_absurd_argument_of_numpys(path):
    bf.Model(start := bf.Input((400,)), np.diff(start, 321)).save(path)
    metadata, _, tensors = opened(path)
    rewrite(path, metadata, json.loads(metadata["document"].replace(",321]", ",999999]")), tensors)
    assert_refused_cheaply(path, LimitError)


@pytest.mark.parametrize("marker", ["$class", "$name"])
@pytest.mark.parametrize(
    "name", ["os.mkdir", "mkdir", "numpy.save", "numpy.load", "python.eval", "briskfit.load"]
)
def test_a_file_can_name_only_layers_and_maths(path, marker, name):
    entry = {marker: name, "id": 9, "config": {"*": [str(path.with_name("made"))]}}
    alter(path, lambda document: dense(document)["config"].update(activation=entry))
    with pytest.raises(ValueError, match=f"'{name}'"):
        bf.load(path)
    assert list(path.parent.iterdir()) == [path]


def test_files_of_other_kinds_are_not_opened_as_such(path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("made")),)

    metadata, document, tensors = opened(path)
    rewrite(path, metadata | {"version": "2"}, document, tensors)
    for content, message in [
        (path.read_bytes(), "version 2.*Upgrade"),
        (pickle.dumps(Marker()), "not a safetensors file"),
        (safetensors.numpy.save({"w": np.ones(2)}), "briskfit did not write it"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match=message):
            bf.load(path)
    assert list(path.parent.iterdir()) == [path]


def test_random_damage_gives_our_errors_or_a_model(tmp_path):
    outcomes = {mutations.loads(tmp_path / "model.safetensors", seed) for seed in range(240)}
    assert outcomes == {True, False}


def test_the_header_has_a_limit_in_both_directions(path, monkeypatch):
    model, before = small(), path.read_bytes()
    model.extras["notes"] = "x" * limits.HEADER_BYTES
    with pytest.raises(LimitError, match="header"):
        model.save(path)
    assert path.read_bytes() == before
    alter(path, lambda document: document.update(extras=model.extras))
    with pytest.raises(LimitError, match="header"):
        bf.load(path)


@pytest.mark.parametrize("depth", [200, 100_000])
def test_deep_nesting(path, depth):
    metadata, _, tensors = opened(path)
    text = '{"model":' + "[" * depth + "]" * depth + "}"
    path.write_bytes(safetensors.numpy.save(tensors, metadata | {"document": text}))
    with pytest.raises((LimitError, FileFormatError)):
        bf.load(path)


def test_a_small_file_cannot_unfold_into_a_huge_graph(path, monkeypatch):
    def doubling(document):
        inner = {"$class": "briskfit.layers.ReLU", "id": 100, "config": {}, "name": "first"}
        for level in range(101, 125):
            config = {"layers": [inner, {"$same": level - 1}]}
            inner = {"$class": "briskfit.layers.Residual", "id": level, "config": config}
            inner["name"] = f"level{level}"
        document["model"]["config"]["layers"].append(inner)

    alter(path, doubling)
    with pytest.raises(LimitError, match="uses of layers"):
        bf.load(path)


def test_paths_that_cannot_work(path, tmp_path):
    model = small()
    for name in ("model.keras", "model.weights.h5"):
        for use in (model.save, model.save_weights, model.load_weights, bf.load):
            with pytest.raises(ValueError, match=r"\.safetensors"):
                use(tmp_path / name)
    for use in (model.save, bf.load):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            use(tmp_path / "nowhere" / "model.safetensors")
        with pytest.raises(FileAccessError, match="not a file"):
            use(tmp_path)
    with pytest.raises(FileExistsError):
        model.save(path, overwrite=False)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_keeps_a_link_and_the_permissions(path):
    (link := path.with_name("latest")).symlink_to(path)
    path.chmod(0o600)
    small(layers.Dense(7)).save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert bf.load(path).output_shape == (None, 7)


def test_extras_come_back_as_they_were_or_are_refused(tmp_path):
    model = small()
    model.extras = {
        "keys": {1: "a", (2, "b"): None, "$tuple": [np.inf, -0.0, 10**30]},
        "arrays": [np.eye(3, dtype=">f4").T[::2], np.zeros((0, 2), bool), np.array(3), np.int8(4)],
        "$class": "名前\n",
    }
    twin = reloaded(model, tmp_path)
    np.testing.assert_equal(twin.extras, model.extras)
    assert [type(x) for x in twin.extras["arrays"]] == [np.ndarray] * 3 + [np.int8]
    model.extras["when"] = [object()]
    with pytest.raises(TypeError, match="extras/when/0"):
        reloaded(model, tmp_path)
