"""How one column becomes inputs of a network. The network's first layer then scales them.

Each kind of feature has the same methods. `fit` learns from the training rows, `read` gives a
value for each row of a table, and `encode` writes those to `out`, which is (rows, inputs) zeros.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.formats.phrases import counted, listed
from briskfit.formats.tables import Cells, Column

#: Inputs for one column of categories. Rarer ones are treated alike.
MOST_CATEGORIES = 256

_DAY = 86400.0
#: The seconds in each cycle, and the harmonics of it that become inputs.
_CYCLES = {"year": (365.2425 * _DAY, 2), "week": (7 * _DAY, 3), "day": (_DAY, 2)}


@dataclass
class Number:
    """The value, with the median in place of a missing one."""

    name: str
    #: NaN if it is not known, and then no value may be missing.
    median: float = math.nan
    #: Whether another input says which values were missing.
    flagged: bool = False
    #: A power of ten that brings extreme units within float32's reach.
    factor: float = 1.0
    #: Where outliers dwarf the usual spread, that spread. Another input then compresses them.
    spread: float = 0.0

    @classmethod
    def fit(cls, name: str, values: Values) -> Self:
        known = values[~np.isnan(values)]
        low, median, high = np.percentile(known, [10, 50, 90]).tolist()
        size = float(np.abs(known).max())
        factor = 1.0 if 1e-4 < size < 1e18 else 10.0 ** -max(-300, round(np.log10(size)))
        dwarfed = np.std(known * factor) > 3 * (high - low) * factor
        spread = (high - low) / 4 if dwarfed else 0.0
        return cls(name, median, len(known) < len(values), factor, spread)

    @property
    def inputs(self) -> list[str]:
        inputs = [self.name if self.factor == 1 else f"{self.name} * {self.factor!r}"]
        if self.flagged:
            inputs.append(f"{self.name} is missing")
        if self.spread:
            inputs.append(f"asinh(({self.name} - {self.median!r}) / {self.spread!r})")
        return inputs

    def describe(self) -> str:
        return f"number; {self.median:g} where missing" if self.flagged else "number"

    def read(self, cells: Cells, column: Column) -> Values:
        values = cells.numbers(column)
        huge = np.abs(values) > 1e30 / self.factor
        if huge.any():
            problem = f"{column.text(huge.argmax())} is far beyond the training data. Correct it."
            raise cells.table.error(huge.argmax(), column, problem)
        gaps = np.isnan(values).sum()
        if gaps and math.isnan(self.median):
            problem = "the value is missing, and this model needs it. Fill it in."
            raise cells.table.error(np.isnan(values).argmax(), column, problem)
        if gaps and not self.flagged:
            cells.table.notes.append(
                f"Column {column.name!r}: took the median for {counted(gaps, 'missing value')}."
            )
        return values

    def encode(self, values: Values, out: Values) -> None:
        missing = np.isnan(values)
        filled = np.where(missing, self.median, values)
        out[:, 0] = filled * self.factor
        if self.flagged:
            out[:, 1] = missing
        if self.spread:
            out[:, -1] = np.arcsinh((filled - self.median) / self.spread)


@dataclass
class Date(Number):
    """Days since 1970, and the place in each cycle that the training data covers."""

    cycles: tuple[str, ...] = ()

    @classmethod
    def fit(cls, name: str, values: Values) -> Self:
        known = values[~np.isnan(values)]
        cycles = [
            cycle
            for cycle, (period, _) in _CYCLES.items()
            # Within less than a cycle, the trend says the same and extends better.
            if np.ptp(known) >= 0.95 * period and np.ptp(known % period) > 0
        ]
        return cls(name, float(np.median(known)), len(known) < len(values), cycles=tuple(cycles))

    def _waves(self) -> list[tuple[Any, float]]:
        """The function and the period of each wave."""
        periods = [_CYCLES[cycle] for cycle in self.cycles]
        return [
            (wave, period / harmonic)
            for period, harmonics in periods
            for harmonic in range(1, harmonics + 1)
            for wave in (np.sin, np.cos)
        ]

    @property
    def inputs(self) -> list[str]:
        days = f"{self.name} in days since 1970"
        waves = [f"{f.__name__}(2 pi * {days} / {period / _DAY!r})" for f, period in self._waves()]
        return [days, f"{self.name} is missing", *waves] if self.flagged else [days, *waves]

    def describe(self) -> str:
        return "date: " + ", ".join(["trend", *[f"time of {cycle}" for cycle in self.cycles]])

    def read(self, cells: Cells, column: Column) -> Values:
        return cells.dates(column)

    def encode(self, values: Values, out: Values) -> None:
        missing = np.isnan(values)
        filled = np.where(missing, self.median, values)
        # Rounded, so that a wave which the dates never sample is exactly constant.
        waves = [wave(2 * np.pi * (filled / period % 1)).round(4) for wave, period in self._waves()]
        flags = [missing] if self.flagged else []
        for place, part in enumerate([filled / _DAY, *flags, *waves]):
            out[:, place] = part


@dataclass
class Category:
    """An input for each category. Any other is their average, and so favours none."""

    name: str
    keys: list[str]
    shares: list[float]

    @classmethod
    def fit(cls, name: str, keys: list[str], codes: Values) -> Self:
        counts = np.bincount(codes, minlength=len(keys))
        common = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
        common = common[counts[common] > 0]
        shares = counts[common] / counts[common].sum()
        return cls(name, [keys[place] for place in common], shares.tolist())

    @property
    def inputs(self) -> list[str]:
        return [f"{self.name} is {key or 'missing'}" for key in self.keys]

    def describe(self) -> str:
        text = counted(sum(map(bool, self.keys)), "category", "categories")
        if len(self.keys) == MOST_CATEGORIES:
            text = f"the most common {text}"
        return f"{text}, or missing" if "" in self.keys else text

    def read(self, cells: Cells, column: Column) -> Values:
        keys, labels, codes = cells.categories(column)
        places = {key: place for place, key in enumerate(self.keys)}
        values = np.array([places.get(key, -1) for key in keys], np.int32)[codes]
        new = [label for key, label in zip(keys, labels, strict=True) if key not in places]
        if new:
            cells.table.notes.append(
                f"Column {column.name!r}: took {listed(new, 5)} as an average category, being "
                f"unknown to the model ({counted(np.count_nonzero(values < 0), 'row')})."
            )
        return values

    def encode(self, values: Values, out: Values) -> None:
        out[np.arange(len(values)), values] = 1
        out[values < 0] = self.shares


Feature = Number | Category
KINDS: dict[str, type[Feature]] = {"number": Number, "date": Date, "category": Category}
