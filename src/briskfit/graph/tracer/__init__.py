"""Stand-ins for arrays, which record the NumPy calls made on them as graph nodes."""

from briskfit.graph.tracer.arrays import ArrayTracer, Tracer, is_traced, trace
from briskfit.graph.tracer.contexts import Context, context, current, tracing
from briskfit.graph.tracer.dispatch import FUNCTIONS, UFUNCS, Array, implements
from briskfit.graph.tracer.lengths import Length, as_extent
from briskfit.graph.tracer.promotion import elementwise, node_of, promote

__all__ = [
    "FUNCTIONS",
    "UFUNCS",
    "Array",
    "ArrayTracer",
    "Context",
    "Length",
    "Tracer",
    "as_extent",
    "context",
    "current",
    "elementwise",
    "implements",
    "is_traced",
    "node_of",
    "promote",
    "trace",
    "tracing",
]
