"""NumPy's functions in terms of the primitives. Importing them registers them with the tracer."""

from briskfit.graph.numpy_api import (  # noqa: F401
    composites,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    shapes,
    special,
    ufuncs,
)
