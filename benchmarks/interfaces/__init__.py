"""Race whole calls of `fit`, `train_on_batch`, `evaluate` and `predict`, checks and all."""

from benchmarks.interfaces.race import main

__all__ = ["main"]
