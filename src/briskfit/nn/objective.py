"""What `compile` was asked to minimise and to report, matched up with the model's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from briskfit.errors import ArgumentError
from briskfit.graph import trees
from briskfit.nn import losses, metrics
from briskfit.nn.arguments import by_name, real, unique
from briskfit.nn.metrics.base import Metric


class Head(NamedTuple):
    """One output, with its loss, if it has one, and its metrics."""

    name: str
    loss: losses.Loss | None
    loss_weight: float
    #: By their keys in the history, each with whether it uses the sample weights.
    metrics: dict[str, tuple[Metric, bool]]

    @property
    def targets(self) -> list[losses.Targets]:
        """What the loss and each metric take as targets."""
        users = [self.loss, *[metric for metric, _ in self.metrics.values()]]
        return [user.targets for user in users if user is not None]


class Objective:
    """The arguments of `compile`. Names are looked up at once, so that a wrong one fails early."""

    def __init__(self, loss: Any, loss_weights: Any, plain: Any, weighted: Any) -> None:
        self._losses = trees.map_leaves(losses.get, loss)
        self._weights = trees.map_leaves(lambda x: real("A loss weight", x), loss_weights)
        self._metrics = [trees.map_leaves(metrics.get, given) for given in (plain, weighted)]

    @property
    def parts(self) -> list[Any]:
        """Every loss and metric."""
        return trees.leaves([self._losses, self._metrics])

    def heads(self, names: Sequence[str]) -> list[Head]:
        chosen = self._losses
        if isinstance(chosen, losses.Loss):
            chosen = [chosen] * len(names)
        heads = []
        for name, loss, weight, plain, weighted in zip(
            names,
            by_name(chosen, names, "loss"),
            by_name(self._weights, names, "loss_weights"),
            *[_metrics_by_output(given, names) for given in self._metrics],
            strict=True,
        ):
            if loss is not None and loss.reduction in (None, "none"):
                raise ArgumentError("A model's loss must be one number. Leave out reduction=None.")
            prefix = f"{name}_" if len(names) > 1 else ""
            keyed: dict[str, tuple[Metric, bool]] = {}
            for is_weighted, group in ((False, plain), (True, weighted)):
                for metric in trees.leaves(group):
                    key = prefix + metric.name
                    if is_weighted and key in keyed:
                        key = f"{prefix}weighted_{metric.name}"
                    keyed[unique(key, [*keyed, f"{prefix}loss"])] = (metric, is_weighted)
            heads.append(Head(name, loss, 1.0 if weight is None else weight, keyed))
        return heads


def _metrics_by_output(given: Any, names: Sequence[str]) -> list[Any]:
    if not given or (len(names) == 1 and not isinstance(given, dict)):
        return [given] * len(names)
    return by_name(given, names, "metrics")
