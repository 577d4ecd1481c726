"""Immutable graphs, the tracer that builds them from NumPy code, and their reference evaluator."""

# Importing these registers NumPy's functions with the tracer.
from briskfit.graph import (  # noqa: F401
    numpy_composites,
    numpy_elementwise,
    numpy_indexing,
    numpy_reductions,
    numpy_shapes,
    special,
)
