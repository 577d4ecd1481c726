"""Sampling strategies. Each gives an epoch's rows in one array, in time linear in their number.

Batches are consecutive runs of that array, so only the last can be short.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from briskfit.errors import DataError

if TYPE_CHECKING:  # numpy.random is slow to import.
    from numpy.random import Generator

Indices = NDArray[np.signedinteger[Any]]

#: Lengths are sorted within pools of about this many batches, so that batch-mates keep changing.
_POOL = 128
#: Draws are made this many at a time, which keeps their temporary arrays in the cache.
_CHUNK = 1 << 15
#: For these numbers of rows, a vectorised sort beats swapping, and its keys take little memory.
_SORTED_SHUFFLES = range(1 << 9, 1 << 15)
#: For these, a keyed bijection beats both, as it neither compares nor jumps about in memory.
_KEYED_SHUFFLES = range(1 << 15, 1 << 31)
#: With five, rows that are a power of two apart in the order are still measurably related.
_ROUNDS = 6


def _count_up(size: int) -> Indices:
    return np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)


def _narrow(keys: NDArray[Any]) -> NDArray[Any]:
    """NumPy's stable sort takes linear time on integers of up to 16 bits."""
    return keys.astype(np.min_scalar_type(keys.max(initial=0)))


class Sequential:
    """Every row once, in order."""

    #: The argument of `BatchSampler` that the strategy takes as `column`, if any.
    needs: str | None = None

    def __init__(self, rows: int, batch_size: int, column: Any) -> None:
        self.rows, self.batch_size = rows, batch_size

    def draw(self, generator: Generator) -> Indices:
        return _count_up(self.rows)


class Shuffle(Sequential):
    """Every row once, in random order."""

    def draw(self, generator: Generator) -> Indices:
        if self.rows in _KEYED_SHUFFLES:
            return _keyed_order(self.rows, generator)
        order = _count_up(self.rows)
        if self.rows not in _SORTED_SHUFFLES:
            generator.shuffle(order)
            return order
        # Random high halves put the rows, in the low halves, in random order.
        keys = generator.bit_generator.random_raw(self.rows).astype("<u8", copy=False)
        rows = keys.view("<i4")[::2]
        rows[:] = order
        keys.sort()
        order[:] = rows
        return order


def _keyed_order(rows: int, generator: Generator) -> Indices:
    """A random bijection's values on the numbers up to a power of two, less those beyond `rows`."""
    bits, size = (rows - 1).bit_length(), _CHUNK // 2
    mask, half = np.uint32((1 << bits) - 1), np.uint32(bits // 2)
    factors, offsets = generator.integers(1 << 32, size=(2, _ROUNDS), dtype=np.uint32)
    keys = list(zip(factors | 1, offsets, strict=True))
    order, done = np.empty(rows, np.uint32), 0
    for start in range(0, 1 << bits, size):
        values = np.arange(start, start + size, dtype=np.uint32)
        for factor, offset in keys:
            # An odd factor carries low bits upwards, the shift brings high ones down, and both
            # can be undone.
            values *= factor
            values += offset
            values &= mask
            values ^= values >> half
        kept = values.compress(values < rows)
        order[done : done + len(kept)] = kept
        done += len(kept)
    return order.view(np.int32)


class Random(Sequential):
    """Rows drawn with replacement."""

    def draw(self, generator: Generator) -> Indices:
        dtype = np.int32 if self.rows < 2**31 else np.int64
        return generator.integers(self.rows, size=self.rows, dtype=dtype)


class Weighted(Random):
    """Rows drawn with replacement, in proportion to their weights, by Walker's alias method.

    A uniform draw picks a row, which is kept with some chance, and else gives way to its alias.
    """

    needs = "weights"

    def __init__(self, rows: int, batch_size: int, column: Any) -> None:
        super().__init__(rows, batch_size, column)
        if column.ndim != 1 or column.dtype.kind not in "biuf":
            raise DataError(f"weights must be one number a row, got {column.dtype}{column.shape}.")
        if not (good := np.isfinite(column) & (column >= 0)).all():
            row = np.argmin(good)
            raise DataError(f"weights[{row}] is {column[row]}; it must be finite and not negative.")
        if not column.any():
            raise DataError("All weights are 0, so no row can be drawn. Make some positive.")
        chance = np.divide(column, column.max(), dtype=np.float64)
        chance *= rows / chance.sum()
        is_heavy = chance >= min(1.0, chance.max())
        self.chance, self.alias = chance, _count_up(rows)
        light, heavy = self.alias[~is_heavy], self.alias[is_heavy]
        # Lay the light rows' deficits and the heavy rows' surpluses out along one line. A deficit
        # is met by the surplus in which it starts; a donor that overspends draws on the next one.
        starts = np.append(0, np.cumsum(1 - chance[light]))
        ends = np.cumsum(chance[heavy] - 1)
        self.alias[light] = heavy.take(np.searchsorted(ends, starts[:-1], "right"), mode="clip")
        self.alias[heavy[:-1]] = heavy[1:]
        chance[heavy] = 1 - (starts.take(np.searchsorted(starts, ends), mode="clip") - ends)

    def draw(self, generator: Generator) -> Indices:
        order = super().draw(generator)
        for start in range(0, self.rows, _CHUNK):
            picks = order[start : start + _CHUNK]
            kept = generator.random(len(picks)) < self.chance.take(picks)
            picks[:] = np.where(kept, picks, self.alias.take(picks))
        return order


class _ByClass(Shuffle):
    needs = "labels"

    def __init__(self, rows: int, batch_size: int, column: Any) -> None:
        super().__init__(rows, batch_size, column)
        if column.ndim > 2:
            raise DataError(f"labels must be classes or one-hot rows, got shape {column.shape}.")
        labels = column.ravel() if column.size == rows else column.argmax(1)
        if labels.dtype.kind == "f" and np.isnan(labels).any():
            raise DataError(f"labels[{np.argmax(np.isnan(labels))}] is NaN, which is no class.")
        if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= 2**16:
            try:
                labels = np.unique(labels, return_inverse=True)[1]
            except TypeError:
                raise DataError(
                    "labels must be all numbers or all strings, with none missing."
                ) from None
        self.classes = _narrow(labels)

    def grouped(self, generator: Generator) -> Indices:
        """The rows class by class, shuffled within each."""
        order = super().draw(generator)
        return order[np.argsort(self.classes[order], kind="stable")]


class Stratified(_ByClass):
    """Every row once, with each class's share of each batch right to within one row."""

    def draw(self, generator: Generator) -> Indices:
        grouped, short = self.grouped(generator), self.rows % self.batch_size
        # Evenly spaced picks make the short batch, and the rest are dealt out like cards.
        picks = (np.arange(short) * self.rows + generator.integers(self.rows)) // max(short, 1)
        dealt = np.delete(grouped, picks).reshape(self.batch_size, -1).T
        batches = dealt[generator.permutation(len(dealt))]
        generator.permuted(batches, axis=1, out=batches)
        return np.append(batches, generator.permutation(grouped[picks]))


class Balanced(_ByClass):
    """The classes take turns. One that runs out of rows starts on them again."""

    def draw(self, generator: Generator) -> Indices:
        counts = np.bincount(self.classes)
        present = generator.permutation(np.flatnonzero(counts))
        starts = np.cumsum(counts) - counts
        turns = np.arange(-(-self.rows // len(present)))[:, None] % counts[present]
        turns += starts[present]
        return self.grouped(generator)[turns.ravel()[: self.rows]]


class Bucket(Shuffle):
    """Every row once, in batches of similar lengths that come in random order."""

    needs = "lengths"

    def __init__(self, rows: int, batch_size: int, column: Any) -> None:
        super().__init__(rows, batch_size, column)
        self.lengths = _narrow(column)

    def draw(self, generator: Generator) -> Indices:
        order, size = super().draw(generator), self.batch_size
        full, short = divmod(self.rows, size)
        pools = max(1, full // _POOL)
        firsts = np.arange(pools) * full // pools
        for pool in np.split(order, firsts[1:] * size):
            pool[:] = pool[np.argsort(self.lengths[pool], kind="stable")]
        # The short batch is cut from anywhere in the last pool: else `drop_last` would always
        # lose the longest rows.
        cut = generator.integers(firsts[-1], full + 1) * size
        batches = np.delete(order, slice(cut, cut + short)).reshape(full, size)
        return np.append(batches[generator.permutation(full)], order[cut : cut + short])


STRATEGIES: dict[str, type[Sequential]] = {
    kind.__name__.lower(): kind
    for kind in (Sequential, Random, Shuffle, Stratified, Balanced, Weighted, Bucket)
}
