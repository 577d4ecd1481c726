import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from briskfit import BriskfitError, batching
from briskfit.batching import BatchConfig, BatchStatistics, Collator


def collate(samples, **options):
    return Collator(BatchConfig(**options))(samples)


def ones(*lengths, features=2):
    return [np.ones((length, features), np.float32) for length in lengths]


@given(
    st.lists(st.lists(st.integers(1, 9), max_size=12), min_size=1, max_size=6).filter(any),
    st.sampled_from(["longest", "fixed", "multiple"]),
)
def test_padding_agrees_with_lists(samples, padding):
    batch = collate(
        samples, padding=padding, max_length=10, pad_multiple=4, pad_value=-1, truncate=True
    )
    kept = [sample[:10] for sample in samples]
    longest = max(map(len, kept))
    width = {"longest": longest, "fixed": 10, "multiple": min(10, -(-longest // 4) * 4)}[padding]
    assert batch.data.dtype.kind == "i"
    assert batch.data.tolist() == [row + [-1] * (width - len(row)) for row in kept]
    assert batch.lengths.tolist() == list(map(len, kept))
    assert_array_equal(batch.mask, batch.data != -1)
    assert [row.tolist() for row in batch.unpadded()] == kept


def test_stacking_concatenating_and_a_function():
    stacked = collate(ones(3, 3))
    assert stacked.data.shape == (2, 3, 2) and stacked.data.dtype == np.float32
    assert stacked.mask.all() and collate([1.5, 2.5]).data.tolist() == [1.5, 2.5]
    joined = collate([[1, 2], [], [3]], collation="concatenate")
    assert joined.data.tolist() == [1, 2, 3] and joined.lengths.tolist() == [2, 0, 1]
    assert [row.tolist() for row in joined.unpadded()] == [[1, 2], [], [3]]
    custom = collate([[1, 2], [3]], collation=lambda rows: list(map(sum, rows)))
    assert custom.data == [3, 3] and custom.lengths.tolist() == [2, 1]


def test_only_the_fields_that_are_sequences_are_padded():
    samples = [
        {"one_hot": [0, 1, 0, 0], "text": ([5] * n, [1] * n), "title": [2] * (4 - n), "label": n}
        for n in (1, 3)
    ]
    batch = collate(samples, padding="fixed", max_length=6)
    assert batch.data["one_hot"].shape == (2, 4) and batch.data["label"].tolist() == [1, 3]
    assert [part.shape for part in batch.data["text"]] == [(2, 6), (2, 6)]
    assert batch.lengths.tolist() == [1, 3] and batch.fields["title"].lengths.tolist() == [3, 1]
    statistics = BatchStatistics()
    statistics.record(batch)
    assert statistics.padding_ratio == 8 / 12


def test_statistics_weigh_padding_by_elements():
    statistics = BatchStatistics()
    assert (statistics.min_batch_size, statistics.mean_batch_size) == (None, 0)
    statistics.record(collate(ones(1, 4)))
    statistics.record(collate(ones(10, 10, 10, 9, features=3)))
    assert (
        statistics.padding_ratio == (6 + 3) / (16 + 120) == pytest.approx(1 - statistics.efficiency)
    )
    statistics.record(np.arange(9))
    assert (statistics.total_batches, statistics.total_samples) == (3, 15)
    sizes = statistics.min_batch_size, statistics.mean_batch_size, statistics.max_batch_size
    assert sizes == (2, 5, 9)
    assert BatchStatistics.from_dict(json.loads(json.dumps(statistics.to_dict()))) == statistics
    statistics.reset()
    assert statistics == BatchStatistics()


def test_a_config_survives_json():
    config = BatchConfig(np.int64(7), sampling="bucket", max_length=9, pad_value=np.float32(-1))
    assert BatchConfig.from_dict(json.loads(json.dumps(config.to_dict()))) == config


def test_arithmetic():
    assert batching.padding_overhead([10, 15, 12, 8], 20) == 0.4375
    assert batching.padded_length([10, 15, 18, 22], 8) == 24
    assert batching.memory_efficiency(100, 128) == 0.78125
    assert (batching.num_batches(25, 10, False), batching.num_batches(25, 10, True)) == (3, 2)
    assert batching.batch_size_for_memory(100, 1050, 0.5) == 5
    assert batching.group_by_length([9, 1, 8, 2, 5], 2) == [[1, 3, 4], [2, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: collate(ones(2, 5), max_length=4), "Sample 1 has 5 steps"),
        (lambda: collate(ones(2, 2, 5), collation="stack"), "sample 2 "),
        (lambda: collate(ones(2, 5), padding="none"), "sample 1 "),
        (lambda: collate([*ones(2, 5), *ones(2, features=3)]), "sample 2 "),
        (lambda: collate([[1], 2]), "sample 1 "),
        (lambda: collate([{"a": 1}, {"b": 1}]), "sample 1 "),
        (lambda: collate([]), "no samples"),
        (lambda: collate([[1], [1, 2]], pad_value=0.5), "pad_value"),
        (lambda: BatchConfig(batch_size=0), "batch_size"),
        (lambda: BatchConfig(pad_multiple=0), "pad_multiple"),
        (lambda: BatchConfig(padding="fixed"), "max_length"),
        (lambda: BatchConfig(sampling="sorted"), "sampling"),
        (lambda: BatchConfig.from_dict({"size": 3}), "size"),
        (lambda: batching.num_batches(5, 0), "batch_size"),
        (lambda: batching.padded_length([3], 0), "multiple"),
        (lambda: batching.group_by_length([3], 0), "groups"),
        (lambda: batching.padding_overhead([3], 2), "padded_length"),
        (lambda: batching.batch_size_for_memory(100, 110, 0.8), "One sample"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, BriskfitError)


def test_padding_takes_the_type_of_all_the_samples():
    collate = Collator(BatchConfig(pad_value=0.5))
    assert collate([[1, 2], [1.5]]).data.tolist() == [[1, 2], [1.5, 0.5]]
    with pytest.raises(ValueError, match="does not fit"):
        collate([["a", "b"], ["c"]])
