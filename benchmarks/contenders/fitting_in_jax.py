"""Levenberg-Marquardt under `vmap`, and a trainer's steps under `jit`, in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_enable_x64", True)
_TOLERANCE = 1e-8


def many_fits(make: Any, x: Any, start: Any, block: int) -> Callable[[Any], Any]:
    """Blocks keep the Jacobians in the cache, and limit how many curves wait for the slowest."""
    function = make(jnp)

    def fit(y: Any) -> Any:
        def linearise(params: Any) -> Any:
            slopes, residual = jax.jacfwd(lambda p: (function(x, *p) - y,) * 2, has_aux=True)(
                params
            )
            return residual @ residual, slopes.T @ slopes, slopes.T @ residual

        def step(state: Any) -> Any:
            params, old, damping, count, _ = state
            matrix = old[1] + damping * jnp.diag(jnp.diag(old[1]))
            trial = params - jax.scipy.linalg.solve(matrix, old[2], assume_a="pos")
            new = linearise(trial)
            better, done = new[0] < old[0], jnp.abs(old[0] - new[0]) <= _TOLERANCE * old[0]
            kept = jax.tree.map(lambda *pair: jnp.where(better, *pair), (trial, new), (params, old))
            return *kept, damping * jnp.where(better, 0.1, 10), count + 1, done

        first = jnp.array(start, float)
        state = (first, linearise(first), 1e-3, 0, False)
        return jax.lax.while_loop(lambda state: ~state[4] & (state[3] < 100), step, state)[0]

    compiled = jax.jit(jax.vmap(fit))
    return lambda curves: np.concatenate(
        [compiled(x) for x in np.split(curves, len(curves) // block)]
    )


def training(
    make: Any, x: Any, y: Any, start: Any, optimizer: str, steps: int
) -> Callable[[], Any]:
    model, x, y = jax.vmap(make(jnp), (None, 0)), jnp.array(x), jnp.array(y)

    def cost(params: Any, x: Any, y: Any) -> Any:
        return jnp.mean((model(params, x) - y) ** 2)

    def search(params: Any, size: Any, x: Any, y: Any) -> Any:
        before, slope = jax.value_and_grad(cost)(params, x, y)
        direction = -slope / jnp.linalg.norm(slope)

        def too_long(size: Any) -> Any:
            return (size >= 1e-10) & ~(cost(params + size * direction, x, y) < before)

        size = jax.lax.while_loop(too_long, lambda size: 0.7 * size, size)
        return jnp.where(size >= 1e-10, params + size * direction, params), 2 * size

    def descend(params: Any, slots: Any, x: Any, y: Any) -> Any:
        change, slots = adam.update(jax.grad(cost)(params, x, y), slots)
        return params + change, slots

    adam, start = optax.adam(1e-3), jnp.array(start)
    step = jax.jit(descend if optimizer == "adam" else search)
    first = (start, adam.init(start) if optimizer == "adam" else jnp.array(1.0, float))

    def run() -> Any:
        state = first
        for _ in range(steps):
            state = step(*state, x, y)
        return np.asarray(state[0])

    return run
