"""How rows are drawn, padded and joined into batches."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from briskfit.batching.orders import STRATEGIES
from briskfit.checks import one_of, whole
from briskfit.errors import ArgumentError, ArgumentTypeError, DataError


@dataclasses.dataclass(frozen=True)
class BatchConfig:
    """The settings of a `BatchSampler`, of a `Collator`, and of `fit(batching=...)`.

    Attributes:
        sampling: "sequential", "shuffle", "random" (with replacement), "stratified", "balanced",
            "weighted" or "bucket". `None` shuffles in `fit`, and is sequential elsewhere.
        padding: To the batch's "longest" sample, to a "fixed" `max_length`, to a "multiple" of
            `pad_multiple`, or "none".
        collation: "stack", "concatenate", "pad" or a function of the list of samples. `None`
            stacks, or pads when lengths differ.
        truncate: Whether a sample longer than `max_length` loses its end. If not, it is an error.
    """

    batch_size: int = 32
    drop_last: bool = False
    seed: int | None = None
    sampling: str | None = None
    padding: str = "longest"
    collation: str | Callable[[list[Any]], Any] | None = None
    max_length: int | None = None
    pad_multiple: int = 8
    pad_value: float = 0.0
    truncate: bool = False

    def __post_init__(self) -> None:
        one_of("sampling", self.sampling, *STRATEGIES, None)
        one_of("padding", self.padding, "longest", "fixed", "multiple", "none")
        if not callable(self.collation):
            one_of("collation", self.collation, "stack", "concatenate", "pad", None)
        if not isinstance(self.pad_value, numbers.Real):
            raise ArgumentError(f"pad_value must be a number, got {self.pad_value!r}.")
        if self.max_length is None and (self.padding == "fixed" or self.truncate):
            raise ArgumentError('padding="fixed" and truncate=True need a max_length. Give one.')
        # NumPy's scalars become Python's, so that `to_dict` suits JSON.
        vars(self).update(
            batch_size=whole("batch_size", self.batch_size),
            drop_last=bool(one_of("drop_last", self.drop_last, True, False)),
            seed=None if self.seed is None else whole("seed", self.seed, 0),
            max_length=None if self.max_length is None else whole("max_length", self.max_length),
            pad_multiple=whole("pad_multiple", self.pad_multiple),
            pad_value=np.asarray(self.pad_value).item(),
            truncate=bool(one_of("truncate", self.truncate, True, False)),
        )

    def kept_lengths(self, lengths: NDArray[Any], name: str = "Sample") -> NDArray[Any]:
        """The lengths after truncation. Without `truncate`, one above `max_length` is an error."""
        if self.max_length is None or lengths.max(initial=0) <= self.max_length:
            return lengths
        if self.truncate:
            return np.minimum(lengths, self.max_length)
        place = np.argmax(lengths > self.max_length)
        raise DataError(
            f"{name} {place} has {lengths[place]} steps, but max_length is {self.max_length}. "
            "Raise max_length, or pass truncate=True."
        )

    def padded_lengths(self, longest: Any) -> Any:
        """The length that a batch is padded to, given its longest sample's. It takes arrays too."""
        if self.padding == "fixed":
            return np.full_like(longest, self.max_length)
        if self.padding != "multiple":
            return longest
        rounded = longest + -longest % self.pad_multiple
        return rounded if self.max_length is None else np.minimum(rounded, self.max_length)

    @property
    def may_pad(self) -> bool:
        return self.padding != "none" and self.collation != "stack"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, unless `collation` is a function."""
        return dict(vars(self))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**known_fields(cls, values))


def known_fields(kind: Any, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """`values`, if each names a field of that data class."""
    names = [field.name for field in dataclasses.fields(kind)]
    if unknown := [key for key in values if key not in names]:
        raise ArgumentError(f"{kind.__name__} has no {unknown[0]!r}. Its keys are {names}.")
    return values


def as_config(config: Any) -> BatchConfig:
    """A config from itself, from its `to_dict`, or from `None` for the defaults."""
    if config is None or isinstance(config, Mapping):
        return BatchConfig.from_dict(config or {})
    if not isinstance(config, BatchConfig):
        raise ArgumentTypeError(f"Expected a BatchConfig(batch_size=..., ...), got {config!r:.60}.")
    return config
