"""Each job in JAX with Optax. An epoch, with its metrics and validation, is one jitted call."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
import optax
from jax import lax
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree

from benchmarks.description import LEARNING_RATE
from benchmarks.interfaces.jobs import Call, Data, Job, Watch, as_rows

#: "flat" keeps the weights and Adam's moments in one vector each, so a call has few arguments.
VARIANTS = ("", "flat")


class Script:
    def __init__(self, job: Job, data: Data, variant: str) -> None:
        self.job, self.data, self.generator = job, data, np.random.default_rng(0)
        weights = list(map(jnp.array, job.model.weights()))
        self.unpack: Any
        parameters, self.unpack = ravel_pytree(weights) if variant == "flat" else (weights, list)
        self.optimizer = optax.adam(LEARNING_RATE)
        self.state = parameters, self.optimizer.init(parameters)
        self.jitted_scores = jax.jit(lambda *given: self._scores(*given)[1])
        self.jitted_step = jax.jit(self._step, donate_argnums=0)
        self.jitted_running = jax.jit(self._running, donate_argnums=0)
        # The best weights are kept by reference, so their buffers cannot be donated.
        self.jitted_epoch = jax.jit(self._epoch, donate_argnums=() if job.validated else 0)

    def _scores(self, parameters: Any, x: Any, y: Any, weights: Any = None) -> Any:
        """The mean loss, and the sums of the losses and of the hits."""
        arrays = self.unpack(parameters)
        for kernel, bias in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
            x = jax.nn.relu(x @ kernel + bias)
        logits = x @ arrays[-2] + arrays[-1]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, y)
        losses = losses if weights is None else losses * weights
        return losses.mean(), jnp.stack([losses.sum(), (logits.argmax(1) == y).sum()])

    def _step(self, state: Any, batch: Any) -> Any:
        parameters, slots = state
        gradients, sums = jax.grad(self._scores, has_aux=True)(parameters, *batch)
        updates, slots = self.optimizer.update(gradients, slots)
        return (optax.apply_updates(parameters, updates), slots), sums

    def _running(self, carried: Any, batch: Any) -> Any:
        state, sums = self._step(carried[0], batch)
        return state, carried[1] + sums

    def _epoch(self, state: Any, columns: Any, order: Any, validation: Any) -> Any:
        size = self.job.model.batch
        whole = len(order) // size * size

        def gather(rows: Any) -> Any:
            return [column.at[rows].get(mode="promise_in_bounds") for column in columns]

        state, sums = lax.scan(self._step, state, gather(order[:whole].reshape(-1, size)))
        sums = sums.sum(0)
        if whole < len(order):
            state, sums = self._running((state, sums), gather(order[whole:]))
        scores = [sums / len(order)]
        if validation is not None:
            scores.append(self._scores(state[0], *validation)[1] / len(validation[0]))
        return state, jnp.concatenate(scores)

    def fit(self) -> float:
        job, data, watch = self.job, self.data, Watch(self.job)
        given = as_rows(data.x), data.y, job.row_weights(data)
        columns, validation = jax.device_put(([x for x in given if x is not None], data.validation))
        for _ in range(job.epochs):
            # NumPy shuffles many times faster than JAX does on a CPU.
            order = self.generator.permutation(job.rows).astype(np.int32)
            self.state, scores = self.jitted_epoch(self.state, columns, order, validation)
            watch.end_epoch(np.asarray(scores).tolist(), lambda: self.state[0])
        return watch.history[-1][0]

    def stream(self, batches: Any) -> float:
        carried = self.state, jnp.zeros(2)
        for batch in batches:
            carried = self.jitted_running(carried, batch)
        self.state, sums = carried
        return np.asarray(sums)[0] / self.job.rows

    def train_on_batch(self) -> float:
        self.state, sums = self.jitted_step(self.state, self.data[:2])
        return np.asarray(sums)[0] / self.job.rows

    def evaluate(self) -> float:
        return np.asarray(self.jitted_scores(self.state[0], *self.data[:2]))[0] / self.job.rows


def call_for(job: Job, data: Data, variant: str) -> Call:
    call = getattr(Script(job, data, variant), job.task)
    return functools.partial(call, data.batches(job.model.batch)) if job.task == "stream" else call
