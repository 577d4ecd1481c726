"""First values for weights."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ShapeError
from briskfit.nn.arguments import look_up, one_of, positive, real, snake_case
from briskfit.nn.configurable import Configurable
from briskfit.nn.seeds import fresh_seed, optional_seed

Shape = tuple[int, ...]

#: The standard deviation that is left of a unit normal when it is cut off at ±2.
_TRUNCATED_DEVIATION = math.sqrt(
    1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2))
)


class Initializer(Configurable):
    """Subclass this, or pass any function of `(shape, dtype=None)`."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Values:
        raise NotImplementedError


class Seeded(Initializer):
    """An initializer that draws from its own seed if it has one, and else from the model's."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = optional_seed(seed)

    def __call__(self, shape: Shape, dtype: Any = None) -> Values:
        return self.draw(tuple(shape), (fresh_seed(),)).astype(dtype or "float32")

    def draw(self, shape: Shape, seed: tuple[int, ...]) -> Values:
        return self.sample(shape, np.random.default_rng(seed if self.seed is None else self.seed))

    def sample(self, shape: Shape, generator: np.random.Generator) -> Values:
        raise NotImplementedError


class Constant(Seeded):
    """One number, or an array that broadcasts to the weight's shape."""

    def __init__(self, value: Any = 0.0) -> None:
        super().__init__()
        self.value = value

    def draw(self, shape: Shape, seed: tuple[int, ...]) -> Values:
        try:
            return np.broadcast_to(self.value, shape)
        except ValueError:
            given = np.shape(self.value)
            raise ShapeError(f"A constant of shape {given} cannot fill shape {shape}.") from None


class Zeros(Constant):
    def __init__(self) -> None:
        super().__init__(0.0)


class Ones(Constant):
    def __init__(self) -> None:
        super().__init__(1.0)


class Identity(Seeded):
    """`gain` on the diagonal of a matrix."""

    def __init__(self, gain: float = 1.0) -> None:
        super().__init__()
        self.gain = real("gain", gain)

    def sample(self, shape: Shape, generator: np.random.Generator) -> Values:
        if len(shape) != 2:
            raise ShapeError(f"Identity can fill only a matrix, not shape {shape}.")
        return self.gain * np.eye(shape[0], shape[1])


class RandomUniform(Seeded):
    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None):
        super().__init__(seed)
        self.minval = real("minval", minval)
        self.maxval = real("maxval", maxval, self.minval)

    def sample(self, shape: Shape, generator: np.random.Generator) -> Values:
        return generator.uniform(self.minval, self.maxval, shape)


class RandomNormal(Seeded):
    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = real("mean", mean), real("stddev", stddev, 0)

    def sample(self, shape: Shape, generator: np.random.Generator) -> Values:
        return generator.normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """A normal distribution in which values beyond two deviations are drawn again."""

    def sample(self, shape: Shape, generator: np.random.Generator) -> Values:
        values = generator.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = generator.standard_normal(np.count_nonzero(outside))
        return self.mean + self.stddev * values


class VarianceScaling(Seeded):
    """Variance `scale / n`, where `mode` makes n the count of inputs, of outputs, or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.scale = positive("scale", scale)
        self.mode = one_of("mode", mode, "fan_in", "fan_out", "fan_avg")
        kinds = ("truncated_normal", "normal", "untruncated_normal", "uniform")
        self.distribution = one_of("distribution", distribution, *kinds)

    def sample(self, shape: Shape, generator: np.random.Generator) -> Values:
        inputs = outputs = math.prod(shape)
        if len(shape) > 1:  # A kernel's shape is (*window, inputs, outputs).
            inputs, outputs = math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]
        count = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(1, count))
        if self.distribution == "uniform":
            return generator.uniform(-math.sqrt(3), math.sqrt(3), shape) * deviation
        if self.distribution == "untruncated_normal":
            return generator.normal(0, deviation, shape)
        return TruncatedNormal(0, deviation / _TRUNCATED_DEVIATION).sample(shape, generator)


class _Recipe(VarianceScaling):
    recipe: tuple[float, str, str]

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(*self.recipe, seed)


class GlorotUniform(_Recipe):
    recipe = (1, "fan_avg", "uniform")


class GlorotNormal(_Recipe):
    recipe = (1, "fan_avg", "truncated_normal")


class HeUniform(_Recipe):
    recipe = (2, "fan_in", "uniform")


class HeNormal(_Recipe):
    recipe = (2, "fan_in", "truncated_normal")


class LecunUniform(_Recipe):
    recipe = (1, "fan_in", "uniform")


class LecunNormal(_Recipe):
    recipe = (1, "fan_in", "truncated_normal")


class Orthogonal(Seeded):
    """Orthonormal rows or columns, whichever are fewer; all axes but the last count as rows."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = real("gain", gain)

    def sample(self, shape: Shape, generator: np.random.Generator) -> Values:
        if len(shape) < 2:
            raise ShapeError(f"Orthogonal needs at least two axes, got shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
        # The factorisation favours some signs; taking them out makes the draw uniform.
        q *= np.sign(np.diagonal(r))
        return self.gain * (q.T if rows < columns else q).reshape(shape)


_FIXED = (Zeros, Ones, Constant, Identity)
_RANDOM = (RandomUniform, RandomNormal, TruncatedNormal, VarianceScaling, Orthogonal)
_NAMES: dict[str, type[Seeded]] = {
    **{snake_case(kind.__name__): kind for kind in (*_FIXED, *_RANDOM, *_Recipe.__subclasses__())},
    "uniform": RandomUniform,
    "normal": RandomNormal,
}


def get(identifier: Any) -> Any:
    """An initializer from its name, its class, an instance or a function."""
    if isinstance(identifier, type):
        return identifier()
    return identifier if callable(identifier) else look_up("initializer", identifier, _NAMES)()
