"""Batches whose rows differ in length.

Code is traced as if all rows had one length, a symbol. `ignore_padding` then rewrites the graph so
that each row gets the result it would have alone. It runs before differentiation, so gradients
follow, and it sees only primitives, so users' layers are served as ours are.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from briskfit.graph.integers import Atom
from briskfit.graph.nodes import Node
from briskfit.graph.ragged.extents import PaddingError, compute, resize
from briskfit.graph.ragged.masking import Masker
from briskfit.graph.ragged.spreading import spread_over_rows

__all__ = ["PaddingError", "compute", "ignore_padding", "resize"]


def ignore_padding(roots: Sequence[Node], lengths: Mapping[Atom, Node]) -> list[Node]:
    """`roots`, when each symbol is just the size that rows of the given lengths are padded to.

    Real steps come first. In the results, padding holds finite values that mean nothing.
    """
    masker = Masker(lengths)
    own = {masker.own_length[symbol]: masker.convert([node])[0] for symbol, node in lengths.items()}
    return spread_over_rows(masker.convert(roots), own)
