"""Where randomness comes from when a model is given no seed."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from briskfit.nn.arguments import whole

_source: random.Random = random.SystemRandom()


def set_random_seed(seed: int) -> None:
    """Seed Python, NumPy, and every layer and model made from now on without a seed of its own."""
    global _source
    seed = whole("seed", seed, 0)
    _source = random.Random(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def fresh_seed() -> int:
    return _source.getrandbits(63)


def optional_seed(seed: Any) -> int | None:
    return None if seed is None else whole("seed", seed, 0)


def key_of(seed: int, count: int = 0) -> int:
    """A key for `ops.random_bits`. Near seeds give far keys, since steps are added to a key."""
    return ((seed + 1) * 0x9E3779B97F4A7C15 // 2**32 + count) % 2**32
