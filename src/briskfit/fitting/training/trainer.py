"""The trainer's public face."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from briskfit.backends import get_backend, holding
from briskfit.errors import ShapeError
from briskfit.fitting import arguments
from briskfit.fitting.traced import Values
from briskfit.fitting.training import files, gradients
from briskfit.fitting.training.compiled import Options
from briskfit.fitting.training.problem import Batch, Binder
from briskfit.fitting.training.stepping import Constraints, Descent, LineSearch, Move
from briskfit.fitting.trust_region import Bounds
from briskfit.nn import losses, optimizers
from briskfit.nn.arguments import float_width, one_of, real, whole
from briskfit.nn.callbacks.history import History
from briskfit.nn.callbacks.progress import Display
from briskfit.nn.seeds import optional_seed

#: With an optimizer, `fit` ends after this many steps in a row without a new lowest cost.
_PATIENCE = 100


class TrainerHistory(History):
    """The `loss`, `step_size` and `gradient_norm` of each step that `Trainer.fit` took."""

    #: False if `max_steps` ended the fit.
    converged = False


class Trainer:
    """Fits `model(params, x)`, which maps one sample to its outputs, by gradient steps.

    Args:
        params: Starting values, or a count of values to draw from uniform(-0.5, 0.5).
        loss: Any loss that a network takes.
        optimizer: "line_search", or any optimizer that a network takes.
        bounds: (lower, upper), each a number or an array shaped like the parameters.
        project: Given the parameters and a step, returns the new ones in place of their sum.
        differentiation: "dense" or "hybrid" forward mode, "reverse", or "auto" for the cheapest.
        criticality: Up to how many derivatives of one sample hybrid mode keeps sparse.
        extra: Passed to the model as a third argument, unless it is `None`.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        params: Any,
        loss: Any = "mse",
        optimizer: Any = "line_search",
        *,
        bounds: Any = None,
        project: Callable[[Values, Values], Any] | None = None,
        differentiation: str = "auto",
        criticality: int | None = None,
        extra: Any = None,
        seed: int | None = 0,
        verbose: Any = False,
        dtype: Any = "float64",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        arguments.require_callable(model, "model")
        if project is not None:
            arguments.require_callable(project, "project")
        get_backend(device)
        self.model, self.loss, self.extra = model, losses.get(loss), extra
        self.verbose = Display(verbose).level
        #: The cost of all the data after the last step, or `None` before the first.
        self.last_cost: float | None = None
        self._last: Batch | None = None
        self._random = np.random.default_rng(optional_seed(seed))
        counted = isinstance(params, int | np.integer)
        shape = (whole("params", params),) if counted else np.shape(params)
        if not shape or not math.prod(shape):
            raise ShapeError(f"params must be a count, or an array of values; got {params!r}.")
        self._params: Values = np.zeros(shape, float_width(dtype))
        self._constraints = Constraints(_read_bounds(bounds, self._params), project)
        self._stepper: LineSearch | Descent = LineSearch(self._constraints)
        self.optimizer = optimizer if optimizer == "line_search" else optimizers.get(optimizer)
        if optimizer != "line_search":
            self._stepper = Descent(self._constraints, self.optimizer, self._params)
        self.params = self._random_start() if counted else params
        options = Options(
            one_of("differentiation", differentiation, *gradients.MODES),
            gradients.CRITICALITY if criticality is None else whole("criticality", criticality, 0),
            device,
            None if threads is None else whole("threads", threads),
        )
        self._binder = Binder(self._constraints.bounds, options)

    def _random_start(self) -> Values:
        """The unit interval around 0 is slid inside the bounds, so that no start lies on one."""
        lower, upper = self._constraints.bounds or arguments.UNBOUNDED
        width = np.minimum(upper - lower, 1)
        start = np.clip(-0.5, lower, upper - width) + width * self._random.random(
            self._params.shape
        )
        return np.clip(start, lower, upper)

    @property
    def params(self) -> Values:
        """The parameters. A step replaces this array, and never changes it."""
        return self._params

    @params.setter
    def params(self, values: Any) -> None:
        array = np.array(arguments.real_array(values, "params"), self._params.dtype, order="C")
        if array.shape != self._params.shape:
            raise ShapeError(f"params must have shape {self._params.shape}, got {array.shape}.")
        arguments.require_finite(array, "params")
        arguments.require_inside(array, self._constraints.bounds, "params")
        self._params = array
        self._stepper.reset()

    @property
    def derivatives(self) -> str | None:
        """How the last step found its gradient: a mode, "duals" or "finite differences"."""
        return self._last and self._last.cost.mode

    def _bind(self, x: Any, y: Any) -> Batch:
        self._last = self._binder.bind(self.model, self.loss, self.extra, self._params, x, y)
        return self._last

    def _step(self, data: Batch) -> Move:
        move = self._stepper.step(self._params, data, data)
        if move.params is not self._params or self.last_cost is None:
            self._params, self.last_cost = move.params, move.cost
        return move

    def step(self, x: Any, y: Any) -> bool:
        """Take one step on all the data, and say whether the cost fell."""
        start = self._params
        move = self._step(self._bind(x, y))
        if self.verbose:
            Display(self.verbose).line("Step", _logs(start, move))
        return move.cost < move.before

    def stochastic_step(
        self,
        x: Any,
        y: Any,
        batch_size: int = 64,
        callback: Callable[[int, Trainer], Any] | None = None,
        *,
        accept_on: str = "full",
        verbose: Any = None,
    ) -> bool:
        """Take a step for each batch of the shuffled data, and say whether any helped.

        The line search accepts a step on the cost of the "full" data, or of the "batch". An
        optimizer takes every step, and has helped if the pass lowered the cost of the full data.
        """
        one_of("accept_on", accept_on, "full", "batch")
        size, data = whole("batch_size", batch_size), self._bind(x, y)
        data.check()
        order = self._random.permutation(len(data.x))
        searching = isinstance(self._stepper, LineSearch)
        on_full, first = searching and accept_on == "full", data.value(self._params)
        known: float | None = first
        helped, display = False, Display(self.verbose if verbose is None else verbose)
        with display.stage("Pass") as watch:
            for index, begin in enumerate(range(0, len(order), size)):
                start, batch = self._params, data.rows(order[begin : begin + size])
                judge: Any = data if on_full else batch if searching else None
                move = self._stepper.step(start, batch, judge, known)
                self._params, known = move.params, move.cost
                helped |= move.cost < move.before
                if on_full and (move.params is not start or self.last_cost is None):
                    self.last_cost = move.cost
                if watch:
                    watch(min(1, (begin + size) / len(order)), lambda: _logs(start, move))  # noqa: B023
                if callback is not None:
                    callback(index, self)
                    # The callback may have changed the parameters, or anything the model reads.
                    data, known = self._bind(data.x, data.y), None
        if not on_full and (helped or not searching or self.last_cost is None):
            self.last_cost = data.value(self._params)
        assert self.last_cost is not None
        display.line("Pass", _logs(start, move._replace(cost=self.last_cost)))
        return helped if searching else self.last_cost < first

    def fit(self, x: Any, y: Any, max_steps: int = 1000, *, verbose: Any = None) -> TrainerHistory:
        """Step until no step helps: with an optimizer, until 100 in a row find no lower cost."""
        history, data = TrainerHistory({"steps": whole("max_steps", max_steps)}), self._bind(x, y)
        data.check()
        history.history.update(loss=[], step_size=[], gradient_norm=[])
        display = Display(self.verbose if verbose is None else verbose)
        best, lowest, idle = self._params, math.inf, 0
        with holding(data.x, data.y), display.stage("Fit") as watch:
            for index in range(max_steps):
                start = self._params
                move = self._step(data)
                logs, lowest = _logs(start, move), min(lowest, move.before)
                if move.params is not start:
                    history.record(index, logs)
                idle += 1
                if move.cost < lowest:
                    best, lowest, idle = move.params, move.cost, 0
                if move.params is start or idle == _PATIENCE:
                    self._params, self.last_cost, history.converged = best, lowest, True
                    break
                if watch:
                    watch((index + 1) / max_steps, logs.copy)
        display.line(f"Fit: {len(history.epoch)} steps", logs)
        return history

    def shake(self, factor: float) -> None:
        """Add uniform(-factor/2, factor/2) to each parameter, within the constraints."""
        half = real("factor", factor, 0) / 2
        noise = self._random.uniform(-half, half, self._params.shape).astype(self._params.dtype)
        self.params = self._constraints.move(self._params, noise)

    def predict(self, x: Any) -> Values:
        """The model's outputs for each row of `x`."""
        return self._binder.predict(self.model, self.loss, self.extra, self._params, x)

    def gradient(self, x: Any, y: Any) -> Values:
        """The gradient of the cost, shaped like the parameters. It changes nothing."""
        return self._bind(x, y).value_and_gradient(self._params)[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parameters to a .safetensors file, or a .txt file with one number a line."""
        files.save(path, self._params)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read what `save` wrote. If anything is wrong with it, the parameters stay as they are."""
        self.params = files.load(path, self._params.shape)


def _read_bounds(bounds: Any, params: Values) -> Bounds:
    limits = arguments.read_bounds(bounds, params.shape)
    if limits is None:
        return None
    lower, upper = (np.broadcast_to(side, params.shape).astype(params.dtype) for side in limits)
    # Rounding to float32 must not widen them.
    lower = np.where(lower < limits[0], np.nextafter(lower, upper), lower)
    return lower, np.where(upper > limits[1], np.nextafter(upper, lower), upper)


def _logs(start: Values, move: Move) -> dict[str, float]:
    step = move.params - start
    return {
        "loss": move.before if math.isnan(move.cost) else move.cost,
        "step_size": math.sqrt(np.vdot(step, step)),
        "gradient_norm": math.sqrt(np.vdot(move.gradient, move.gradient)),
    }
