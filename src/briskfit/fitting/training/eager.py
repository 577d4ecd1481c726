"""The cost of a model that cannot be traced, a sample at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from briskfit.autodiff.dual import Dual, as_dual
from briskfit.autodiff.reverse import gradients
from briskfit.errors import TraceError
from briskfit.fitting.calls import Call, Values, agree
from briskfit.fitting.training.compiled import Options
from briskfit.fitting.training.recording import Model, batch_cost, trace_loss
from briskfit.fitting.trust_region import Bounds
from briskfit.fitting.untraced import DIFFERENCES, DUALS, by_differences
from briskfit.graph import primitives
from briskfit.graph.evaluator import evaluate
from briskfit.graph.program import ROWS
from briskfit.nn.losses import Loss


def predict(model: Model, params: Values, x: Values) -> Values:
    with np.errstate(all="ignore"):
        return np.array([model(params.copy(), row) for row in x.copy()], params.dtype)


@dataclass
class EagerCost:
    """Gradients come from duals, or where those are refused, from finite differences."""

    model: Model
    loss: Loss
    bounds: Bounds
    options: Options
    mode: str = DUALS

    def value(self, params: Values, x: Values, y: Values) -> float:
        with np.errstate(all="ignore"):
            return float(batch_cost(self.loss, y, predict(self.model, params, x)))

    def value_and_gradient(self, params: Values, x: Values, y: Values) -> tuple[float, Values]:
        prediction = predict(self.model, params, x)
        with np.errstate(all="ignore"):
            value = float(batch_cost(self.loss, y, prediction))
            try:
                slope = self._by_duals(params, x, prediction, self._loss_slopes(prediction, y))
            except Exception:  # The plain call has worked, so it is the duals that were refused.
                self.mode = DIFFERENCES
                slope = self._by_differences(params, x, y)
        return value, slope.reshape(params.shape).astype(params.dtype)

    def _loss_slopes(self, prediction: Values, y: Values) -> Values:
        """The cost's derivative by each prediction."""
        source = primitives.placeholder((ROWS, *prediction.shape[1:]), prediction.dtype)
        try:
            cost, inputs, values = trace_loss(self.loss, source, y.shape[1:])
        except TraceError:
            duals = as_dual(Dual.variables(prediction), prediction.size)
            total = as_dual(batch_cost(self.loss, y, duals), prediction.size)
            return total.gradient.reshape(prediction.shape)
        given = {source: prediction, **dict(zip(inputs, [y, *values], strict=True))}
        return evaluate(gradients(cost, [source]), given, {"rows": len(y)})[0]

    def _by_duals(self, params: Values, x: Values, prediction: Values, slopes: Values) -> Values:
        criticality = 0 if self.options.mode == "dense" else self.options.criticality
        variables = Dual.variables(params, criticality)
        total, found = np.zeros(params.size), np.empty_like(prediction)
        for index, (row, slope) in enumerate(zip(x.copy(), slopes, strict=True)):
            output = as_dual(self.model(variables.copy(), row), params.size)
            found[index] = output.value
            total += np.sum(output * slope).gradient if output.ndim else (output * slope).gradient
        if not agree(found, prediction):
            raise TraceError("The model gives other results on duals than on numbers.")
        return total

    def _by_differences(self, params: Values, x: Values, y: Values) -> Values:
        def cost(_: None, *flat: float) -> float:
            return self.value(np.reshape(flat, params.shape), x, y)

        bounds = self.bounds and (self.bounds[0].ravel(), self.bounds[1].ravel())
        outputs = by_differences(Call(cost, (None,), ()), bounds).outputs
        return np.concatenate(outputs(params.astype(float).ravel())[:-1])
