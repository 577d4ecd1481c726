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
from briskfit.fitting.calls import Values
from briskfit.fitting.training import files, gradients
from briskfit.fitting.training.compiled import Options
from briskfit.fitting.training.constraints import Constraints
from briskfit.fitting.training.descent import Descent
from briskfit.fitting.training.line_search import LineSearch
from briskfit.fitting.training.moves import Move
from briskfit.fitting.training.problem import Batch, Binder
from briskfit.fitting.training.recording import Model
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
        get_backend(device)
        self.model, self.extra = model, extra
        self.loss = loss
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
        self._constraints = Constraints.read(bounds, project, self._params)
        self.optimizer = optimizer
        self.params = self._constraints.draw(self._random, shape) if counted else params
        options = Options(
            one_of("differentiation", differentiation, *gradients.MODES),
            gradients.CRITICALITY if criticality is None else whole("criticality", criticality, 0),
            device,
            None if threads is None else whole("threads", threads),
        )
        self._binder = Binder(self._constraints.bounds, options)

    @property
    def loss(self) -> losses.Loss:
        return self._loss

    @loss.setter
    def loss(self, loss: Any) -> None:
        self._loss = losses.get(loss)

    @property
    def optimizer(self) -> Any:
        """The string "line_search", or an `Optimizer`. A new one starts with fresh slots."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        self._stepper: LineSearch | Descent
        if optimizer == "line_search":
            self._optimizer, self._stepper = optimizer, LineSearch(self._constraints)
        else:
            self._optimizer = optimizers.get(optimizer)
            self._stepper = Descent(self._constraints, self._optimizer, self._params)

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

    def step(self, x: Any, y: Any) -> bool:
        """Take one step on all the data, and say whether the cost fell."""
        data = self._bind(x, y)
        display = Display(self.verbose) if self.verbose else None
        move = self._stepper.step(self._params, data, data)
        self._take(move)
        if display:
            display.line("Step", move.logs)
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
        first = data.value(self._params)
        searching = isinstance(self._stepper, LineSearch)
        on_full, helped, done = searching and accept_on == "full", False, 0
        known: float | None = first
        display = Display(self.verbose if verbose is None else verbose)
        with display.stage("Pass") as watch:
            while done < len(order):
                # A callback has to see each step, and otherwise several may go in one native call.
                ahead = order[done : None if callback is None else done + size]
                if on_full:
                    batch = data.rows(ahead[:size])
                    move, count = self._stepper.step(self._params, batch, data, known), len(batch.x)
                else:
                    move, count = self._stepper.sweep(self._params, data, ahead, size)
                self._take(move, on_full)
                helped |= move.cost < move.before
                done, known = done + count, move.cost
                if watch:
                    watch(done / len(order), move.logs.copy)
                if callback is not None:
                    callback((done - 1) // size, self)
                    # The callback may have changed the parameters, or anything the model reads.
                    data, known = self._bind(data.x, data.y), None
        if self.last_cost is None or (not on_full and (helped or not searching)):
            self.last_cost = data.value(self._params)
        display.line("Pass", move.logs | {"loss": self.last_cost})
        return helped if searching else self.last_cost < first

    def fit(self, x: Any, y: Any, max_steps: int = 1000, *, verbose: Any = None) -> TrainerHistory:
        """Step until no step helps: with an optimizer, until 100 in a row find no lower cost."""
        history, data = TrainerHistory({"steps": whole("max_steps", max_steps)}), self._bind(x, y)
        data.check()
        history.history.update(loss=[], step_size=[], gradient_norm=[])
        display = Display(self.verbose if verbose is None else verbose)
        best, lowest, idle, done = self._params, math.inf, 0, 0
        with holding(data.x, data.y), display.stage("Fit") as watch:
            while done < max_steps and idle < _PATIENCE:
                most = min(max_steps - done, _PATIENCE - idle)
                for move in self._stepper.steps(self._params, data, most):
                    lowest, idle = min(lowest, move.before), idle + 1
                    if move.params is self._params:
                        idle = _PATIENCE  # A line search that has failed would fail again.
                    else:
                        history.record(done, move.logs)
                    if move.cost < lowest:
                        best, lowest, idle = move.params, move.cost, 0
                    self._take(move)
                    done += 1
                if watch:
                    watch(done / max_steps, move.logs.copy)
        if idle == _PATIENCE:
            self._params, self.last_cost, history.converged = best, lowest, True
        display.line(f"Fit: {len(history.epoch)} steps", move.logs)
        return history

    def shake(self, factor: float) -> None:
        """Add uniform(-factor/2, factor/2) to each parameter, within the constraints."""
        half = real("factor", factor, 0) / 2
        noise = self._random.uniform(-half, half, self._params.shape).astype(self._params.dtype)
        self.params = self._constraints.move(self._params, noise)

    def predict(self, x: Any) -> Values:
        """The model's outputs for each row of `x`."""
        return self._binder.predict(Model(self.model, self.extra), self._params, x)

    def gradient(self, x: Any, y: Any) -> Values:
        """The gradient of the cost, shaped like the parameters. It changes nothing."""
        return self._bind(x, y).value_and_gradient(self._params)[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parameters to a .safetensors file, or a .txt file with one number a line."""
        files.save(path, self._params)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read what `save` wrote. If anything is wrong with it, the parameters stay as they are."""
        self.params = files.load(path, self._params.shape)

    def _bind(self, x: Any, y: Any) -> Batch:
        model = Model(self.model, self.extra)
        self._last = self._binder.bind(model, self._loss, self._params, x, y)
        return self._last

    def _take(self, move: Move, on_full: bool = True) -> None:
        """Go where a move led. Its cost counts only if it was found on the full data."""
        if on_full and (move.params is not self._params or self.last_cost is None):
            self.last_cost = move.cost
        self._params = move.params
