"""Joining a list of samples into one batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit.batching.config import BatchConfig, as_config
from briskfit.errors import ArgumentError, DataError, ShapeError

Values = NDArray[Any]


@dataclasses.dataclass(eq=False)
class Batch:
    """Collated samples.

    Attributes:
        data: An array, or for samples that are tuples or dicts, a tuple or dict of arrays.
        lengths: Each sample's steps before padding; a scalar counts as one step. With several
            fields, they are those of the first whose lengths differ, or else the first with steps.
        width: The length that samples were padded to, or `None` if they lie end to end or were
            collated by a function.
        fields: For tuples and dicts, a `Batch` for each field, nested as `data` is.
    """

    data: Any
    lengths: Values
    width: int | None = None
    fields: Any = None

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def mask(self) -> Values:
        """True at each real step: (samples, width), or one axis for samples end to end."""
        if self.width is None:
            return np.ones(self.lengths.sum(), bool)
        return np.arange(self.width) < self.lengths[:, None]

    @property
    def main_field(self) -> Batch:
        """The one array that `lengths` and `mask` describe."""
        if self.fields is None:
            return self
        return next(x for x in _parts(self.fields) if x.lengths is self.lengths).main_field

    def unpadded(self) -> Any:
        """`data`, with a list of the samples in place of each array that has padding."""
        if self.fields is not None:
            return _rebuilt(self.fields, [part.unpadded() for part in _parts(self.fields)])
        if self.width is None:
            flat = isinstance(self.data, np.ndarray) and len(self.data) == self.lengths.sum()
            joined = flat and (self.lengths != 1).any()
            return np.split(self.data, np.cumsum(self.lengths)[:-1]) if joined else self.data
        if (self.lengths == self.width).all():
            return self.data
        return [row[:length] for row, length in zip(self.data, self.lengths, strict=True)]


def _parts(nest: Any) -> list[Any]:
    return list(nest.values() if isinstance(nest, Mapping) else nest)


def _rebuilt(like: Any, parts: Iterable[Any]) -> Any:
    if isinstance(like, Mapping):
        return dict(zip(like, parts, strict=True))
    return getattr(like, "_make", tuple)(parts)


class Collator:
    """Turns a list of samples into a `Batch`. It can be a `DataLoader`'s `collate_fn`.

    A sample is an array whose first axis counts its steps, a scalar, or a tuple or dict of those.
    """

    def __init__(self, config: BatchConfig | None = None) -> None:
        self.config = as_config(config)

    def __call__(self, samples: Iterable[Any]) -> Batch:
        samples = list(samples)
        if not samples:
            raise DataError("There are no samples to collate. A batch needs at least one.")
        if callable(self.config.collation):
            data = self.config.collation(samples)
            lengths = np.array([_steps(sample) for sample in samples])
            return data if isinstance(data, Batch) else Batch(data, lengths)
        columns: dict[str, list[Values]] = {}
        _take_apart(samples, "", columns)
        lengths_of = {path: _lengths(column, path) for path, column in columns.items()}
        stepped = {path: found for path, found in lengths_of.items() if found is not None}
        uneven = [path for path, found in stepped.items() if (found != found[0]).any()]
        main = next(iter([*uneven, *stepped, *columns]))
        batches = {}
        for path, column in columns.items():
            # A field of a constant size of its own, such as a one-hot label, is no sequence.
            if path in uneven or (path in stepped and (stepped[path] == stepped[main]).all()):
                batches[path] = self._join(column, stepped[path], path)
            else:
                width = column[0].shape[0] if path in stepped else 1
                batches[path] = Batch(_stacked(column, path), np.full(len(column), width), width)
        return _put_together(samples[0], "", batches, batches[main])

    def _join(self, column: list[Values], full: Values, path: str) -> Batch:
        """One field's sequences, whose lengths before any truncation are `full`."""
        config = self.config
        lengths = config.kept_lengths(full, f"In {path}, sample" if path else "Sample")
        if lengths is not full:
            column = [sample[: config.max_length] for sample in column]
        if not full.all():  # An empty list says nothing of its steps' shape and type.
            blank = column[int(full.argmax())][:0]
            column = [sample if len(sample) else blank for sample in column]
        if config.collation == "concatenate":
            return Batch(_joined(column, column, path), lengths)
        if not config.may_pad:
            return Batch(_stacked(column, path), lengths, int(lengths[0]))
        width = int(config.padded_lengths(lengths.max()))
        gaps = (width - lengths).tolist()
        filler = self._filler(max(gaps), column)
        # One call copies every sample and every gap, and checks the shapes on its way.
        pieces = column * 2
        pieces[::2], pieces[1::2] = column, [filler[:gap] for gap in gaps]
        data = _joined(pieces, column, path)
        return Batch(data.reshape(len(column), width, *data.shape[1:]), lengths, width)

    def _filler(self, steps: int, column: list[Values]) -> Values:
        """That many steps of padding, in the type that the joined samples will have."""
        value, dtype = self.config.pad_value, np.result_type(*{sample.dtype for sample in column})
        with np.errstate(invalid="ignore"):
            cast = np.array(value).astype(dtype)
        if steps and (dtype.kind in "US" or (dtype.kind in "biu" and cast != value)):
            raise ArgumentError(
                f"pad_value={value} does not fit samples of type {dtype}. "
                "Choose another, or convert the samples."
            )
        return np.full((steps, *column[0].shape[1:]), cast)


def _steps(sample: Any) -> int:
    """The length of a sample's first field."""
    while isinstance(sample, tuple | Mapping) and sample:
        sample = _parts(sample)[0]
    return len(sample) if isinstance(sample, list | str) or np.ndim(sample) else 1


def _take_apart(samples: Sequence[Any], path: str, columns: dict[str, list[Values]]) -> None:
    """Enter the arrays of each field in `columns`, under a name such as `[0]['tokens']`."""
    first, keys = samples[0], _keys(samples[0])
    if keys is None:
        try:
            columns[path] = list(map(np.asarray, samples))
        except ValueError:
            raise ShapeError(
                "Each sample must be an array, or a tuple or dict of arrays, but one is a list "
                "of uneven parts. Make such samples tuples."
            ) from None
        return
    for place, sample in enumerate(samples):
        if not keys or _keys(sample) != keys:
            raise ShapeError(
                f"Every sample needs the same fields, at least one. Sample 0{path} is "
                f"{first!r:.60}, and sample {place}{path} is {sample!r:.60}."
            )
    for key in first if isinstance(first, Mapping) else range(len(first)):
        _take_apart([sample[key] for sample in samples], f"{path}[{key!r}]", columns)


def _keys(sample: Any) -> set[Any] | None:
    if isinstance(sample, tuple):
        return set(range(len(sample)))
    return set(sample) if isinstance(sample, Mapping) else None


def _put_together(like: Any, path: str, batches: Mapping[str, Batch], main: Batch) -> Batch:
    """The inverse of `_take_apart`: the fields' batches, nested as the sample `like` is."""
    if path in batches:
        return batches[path]
    keys = like if isinstance(like, Mapping) else range(len(like))
    parts = [_put_together(like[key], f"{path}[{key!r}]", batches, main) for key in keys]
    data = _rebuilt(like, [part.data for part in parts])
    main = next((part for part in parts if part.lengths is main.lengths), parts[0])
    return Batch(data, main.lengths, main.width, _rebuilt(like, parts))


def _lengths(column: list[Values], path: str) -> Values | None:
    """The samples' lengths, or `None` if they are scalars."""
    if not column[0].ndim:
        return None
    try:
        return np.fromiter(map(len, column), np.int64, len(column))
    except TypeError:
        raise _mismatch(column, path, 1) from None


def _stacked(column: list[Values], path: str) -> Values:
    try:
        return np.array(column)
    except ValueError:
        raise _mismatch(column, path, 0) from None


def _joined(pieces: list[Values], column: list[Values], path: str) -> Values:
    try:
        return np.concatenate(pieces)
    except ValueError:
        raise _mismatch(column, path, 1) from None


def _mismatch(column: list[Values], path: str, free_axes: int) -> ShapeError:
    """The error for the first sample that differs from sample 0 beyond its first `free_axes`."""
    forms = [(sample.ndim, sample.shape[free_axes:]) for sample in column]
    place = next(place for place, form in enumerate(forms) if form != forms[0])
    remedy = 'To pad the first axis, leave out collation="stack" and padding="none".'
    return ShapeError(
        f"The shape of sample {place}{path} is {column[place].shape}, but that of sample 0 is "
        f"{column[0].shape}. {'Only the first axis may differ.' if free_axes else remedy}"
    )
