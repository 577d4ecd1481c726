"""Immutable graphs, the tracer that builds them from NumPy code, and their reference evaluator."""

from briskfit.graph import numpy_api  # noqa: F401
