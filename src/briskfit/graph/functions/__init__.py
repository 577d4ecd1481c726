"""Element-wise functions beyond arithmetic. Each is one `define`, which serves every stage.

Expansions are branch-free, so they run on whole vectors. Most reduce their argument to a short
interval, sum a series there, and undo the reduction. docs/tracing.md states their errors, and the
tests hold them to it.
"""

from briskfit.graph.functions import angles, exponentials, logarithms, normal, rectifiers, sigmoids  # noqa: F401
