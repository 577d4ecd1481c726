import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from briskfit import BriskfitError
from briskfit.batching import BatchConfig, BatchSampler, Collator

SAMPLINGS = ["sequential", "random", "shuffle", "stratified", "balanced", "weighted", "bucket"]


def make(sampling, n=103, batch_size=10, seed=0, drop_last=False, **columns):
    rng = np.random.default_rng(n)
    defaults = {
        "labels": rng.choice(3, n, p=[0.7, 0.2, 0.1]),
        "weights": rng.random(n),
        "lengths": rng.integers(0, 50, n),
    }
    config = BatchConfig(batch_size, drop_last, seed, sampling)
    return BatchSampler(n, config, **defaults | columns)


def lists(batches):
    return [batch.tolist() for batch in batches]


def test_the_short_batch_is_counted_or_dropped():
    sampler = BatchSampler(25, BatchConfig(batch_size=10))
    assert lists(sampler) == [list(range(10)), list(range(10, 20)), list(range(20, 25))]
    assert len(sampler) == sampler.batch_index == 3
    dropping = BatchSampler(25, BatchConfig(batch_size=10, drop_last=True))
    assert len(dropping) == len(list(dropping)) == 2


@given(st.sampled_from(SAMPLINGS), st.integers(1, 300), st.integers(1, 40), st.booleans())
def test_any_epoch_has_the_right_sizes_and_rows(sampling, n, size, drop_last):
    sampler = make(sampling, n, size, drop_last=drop_last)
    batches = lists(sampler)
    sizes = [size] * (n // size) + [n % size] * (n % size > 0 and not drop_last)
    assert list(map(len, batches)) == sizes and len(sampler) == len(sizes)
    rows = [row for batch in batches for row in batch]
    assert set(rows) <= set(range(n))
    if sampling in ("sequential", "shuffle", "stratified", "bucket"):
        assert len(set(rows)) == len(rows)


@pytest.mark.parametrize("sampling", SAMPLINGS[1:])
def test_epochs_differ_and_follow_from_the_seed(sampling):
    one, same = make(sampling), make(sampling)
    epochs = [lists(one), lists(one)]
    assert epochs[0] != epochs[1]
    assert epochs == [lists(same), lists(same)]
    assert epochs[0] != lists(make(sampling, seed=1))
    assert lists(make(sampling, seed=None)) != lists(make(sampling, seed=None))


def test_next_batch_stays_at_the_end_until_reset():
    sampler, twin = make("shuffle"), make("shuffle")
    for _ in range(2):
        assert lists([sampler.next_batch() for _ in range(11)]) == lists(twin)
        assert sampler.next_batch() is None and sampler.next_batch() is None
        sampler.reset()
        assert sampler.batch_index == 0


def test_a_pass_that_was_left_is_not_taken_up_again():
    sampler, twin = make("shuffle"), make("shuffle")
    next(iter(sampler)), list(twin)
    assert lists(sampler) == lists(twin)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("taken", [0, 4, 10, 11])
def test_state_restores_in_mid_epoch(sampling, taken):
    sampler, restored = make(sampling, seed=None), make(sampling, seed=None)
    list(sampler), sampler.reset()
    batches = iter(sampler)
    for _ in range(taken):
        next(batches)
    restored.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    assert lists(restored) == lists(batches)
    assert lists(restored) == lists(sampler)
    restored.load_state_dict(sampler.state_dict())
    assert lists(restored) == lists(sampler) != []


@given(st.lists(st.integers(1, 60), min_size=1, max_size=7), st.integers(1, 40))
def test_stratified_shares_are_right_to_within_one_row(counts, size):
    labels = np.repeat(np.arange(len(counts)), counts)
    for batch in make("stratified", len(labels), size, labels=labels):
        exact = np.array(counts) * len(batch) / len(labels)
        assert (abs(np.bincount(labels[batch], minlength=len(counts)) - exact) < 1).all()


@pytest.mark.parametrize(
    "form", [lambda y: y, lambda y: np.array(list("abc"))[y], np.eye(3).__getitem__]
)
def test_balanced_gives_each_class_and_each_of_its_rows_an_equal_share(form):
    labels = np.repeat([0, 1, 2], [100, 15, 5])
    batches = list(make("balanced", 120, 12, labels=form(labels)))
    assert all(np.bincount(labels[batch]).tolist() == [4, 4, 4] for batch in batches)
    uses = np.bincount(np.concatenate(batches), minlength=120)
    assert uses[:100].max() == 1 and set(uses[100:115]) == {2, 3} and set(uses[115:]) == {8}


@pytest.mark.parametrize("seed", range(6))
def test_weighted_frequencies_follow_the_weights(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.random(25) ** seed * (rng.random(25) > 0.2) + np.eye(25)[3] * seed
    kind_of_row = rng.permutation(np.repeat(np.arange(25), 8000))
    weights = kinds[kind_of_row] * 10.0 ** (100 * seed - 250)
    drawn = np.bincount(kind_of_row[make("weighted", 200_000, weights=weights).order(0)], None, 25)
    expected = kinds / kinds.sum() * 200_000
    assert not drawn[kinds == 0].any()
    assert stats.chisquare(drawn[kinds > 0], expected[kinds > 0]).pvalue > 1e-3


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(any))
def test_the_alias_table_holds_the_exact_probabilities(weights):
    table = make("weighted", len(weights), weights=weights)._strategy
    kept = np.clip(table.chance, 0, 1)
    mass = kept + np.bincount(table.alias, 1 - kept, len(weights))
    np.testing.assert_allclose(mass / len(weights), np.divide(weights, sum(weights)), atol=1e-12)


@pytest.mark.parametrize("sampling", ["random", "shuffle", "stratified"])
def test_every_row_is_as_likely_in_every_place(sampling):
    sampler = make(sampling, 7, 3, labels=[0, 0, 0, 0, 1, 1, 2])
    orders = np.array([sampler.order(epoch) for epoch in range(2000)])
    for place in orders.T:
        assert stats.chisquare(np.bincount(place)).pvalue > 1e-3
    assert any(len(set(order)) < 7 for order in orders) == (sampling == "random")


@pytest.mark.parametrize("n", [20_480, 2**15, 2**16 + 64, 102_400])
def test_a_long_shuffle_is_a_uniform_permutation(n):
    def cells(first, second):
        return stats.chisquare(np.bincount(16 * first + second, minlength=256)).statistic

    sampler, places, spreads = make("shuffle", n), np.arange(n), []
    for order in map(sampler.order, range(8)):
        assert (np.sort(order) == places).all()
        # A weak mixer shows between rows that are a power of two apart, in high bits or in low.
        pairs = [(places, order), *[(order[:-gap], order[gap:]) for gap in (1, 32, 2**14)]]
        for first, second in pairs:
            spreads += [cells(first * 16 // n, second * 16 // n), cells(first % 16, second % 16)]
    # Each is a chi-square of 225 to 255 degrees of freedom, with a deviation of about 22.
    assert min(spreads) > 130 and max(spreads) < 360


def test_buckets_hold_similar_lengths_in_no_order():
    lengths = np.random.default_rng(0).integers(1, 200, 10_007)
    sampler = make("bucket", len(lengths), 16, lengths=lengths)
    longest = np.array([lengths[batch].max() for batch in sampler])
    assert lengths.sum() / (16 * longest.sum()) > 0.98
    assert abs(stats.spearmanr(longest[1:], longest[:-1]).statistic) < 0.15


def test_dropping_the_last_bucket_does_not_always_lose_the_same_rows():
    sampler = make("bucket", 45, 10, drop_last=True, lengths=np.arange(45))
    assert len({row for epoch in range(9) for row in sampler.order(epoch)}) == 45


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_ten_million_rows_take_a_few_words_each(sampling):
    n = 10_000_000
    column = np.tile(np.arange(100, dtype=np.uint8), n // 100)
    tracemalloc.start()
    sampler = BatchSampler(n, BatchConfig(sampling=sampling, seed=0), column, column, column)
    drawn = len(sampler.order(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert drawn == n and peak < 48 * n


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make("weighted", weights=None), "needs weights"),
        (lambda: make("stratified", labels=None), "needs labels"),
        (lambda: make("bucket", lengths=None), "needs lengths"),
        (lambda: make("weighted", 3, weights=[1, -1, 1]), r"weights\[1\]"),
        (lambda: make("weighted", 3, weights=[1, 1, np.nan]), r"weights\[2\]"),
        (lambda: make("weighted", 3, weights=[0, 0, 0]), "All weights are 0"),
        (lambda: make("balanced", 3, labels=[0, np.nan, 1]), r"labels\[1\]"),
        (lambda: make("bucket", 3, lengths=[1, 2.5, 1]), r"lengths\[1\]"),
        (lambda: make("shuffle", 3, labels=[0, 1]), "labels needs 3 rows"),
        (lambda: make("shuffle", 0), "no rows"),
        (lambda: make("shuffle").load_state_dict(make("shuffle", 9).state_dict()), "n=9"),
        (lambda: make("shuffle").load_state_dict({}), "lacks"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, BriskfitError)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_takes_the_sampler_and_the_collator(need, workers):
    torch = need("torch")
    lengths = np.arange(23) % 7 + 1
    rows = [(torch.full((length, 2), row + 1.0), row) for row, length in enumerate(lengths)]
    sampler, twin = (make("bucket", 23, 5, lengths=lengths) for _ in range(2))
    loader = torch.utils.data.DataLoader(
        rows, batch_sampler=sampler, collate_fn=Collator(), num_workers=workers
    )
    assert len(loader) == 5
    for _ in range(2):
        for batch, picks in zip(loader, twin, strict=True):
            padded = torch.nn.utils.rnn.pad_sequence([rows[i][0] for i in picks], batch_first=True)
            np.testing.assert_array_equal(batch.data[0], padded)
            np.testing.assert_array_equal(batch.data[1], picks)
            np.testing.assert_array_equal(batch.lengths, lengths[picks])


def test_a_missing_label_is_an_error():
    with pytest.raises(ValueError, match="none missing"):
        BatchSampler(3, BatchConfig(sampling="stratified"), labels=["a", None, "b"])
