"""Each optimizer as an Optax transformation. Optax lacks Quickprop, and its RProp lags a step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import numpy as jnp

from benchmarks.description import LEARNING_RATE, MOMENTUM, WEIGHT_DECAY

_MAX_GROWTH = 1.75


def _rprop(gradient: Any, step: Any, last_sign: Any) -> tuple[Any, ...]:
    sign = jnp.sign(gradient)
    factor = jnp.where(sign * last_sign > 0, 1.2, jnp.where(sign * last_sign < 0, 0.5, 1))
    step, sign = jnp.clip(step * factor, 1e-6, 50), jnp.where(sign * last_sign < 0, 0, sign)
    return -step * sign, step, sign


def _quickprop(gradient: Any, last_change: Any, last_gradient: Any) -> tuple[Any, ...]:
    way, gap = jnp.sign(last_change), last_gradient - gradient
    secant = jnp.clip(jnp.where(gap == 0, 0, gradient / gap), -_MAX_GROWTH, _MAX_GROWTH)
    steep = way * gradient > _MAX_GROWTH / (1 + _MAX_GROWTH) * way * last_gradient
    descent = jnp.where(way * gradient >= 0, LEARNING_RATE * gradient, 0)
    change = jnp.where(steep, _MAX_GROWTH, secant) * last_change + descent
    return -change, change, gradient


def _from_rule(rule: Callable[..., tuple[Any, ...]], *firsts: float) -> Any:
    """`rule` maps one weight's gradient and slots to its update and new slots."""

    def start(weights: Any) -> Any:
        return [
            [jnp.full_like(each, first) for first in firsts] for each in jax.tree.leaves(weights)
        ]

    def update(gradients: Any, slots: Any, _: Any = None) -> Any:
        leaves, tree = jax.tree.flatten(gradients)
        results = [rule(leaf, *state) for leaf, state in zip(leaves, slots, strict=True)]
        return tree.unflatten([each[0] for each in results]), [list(each[1:]) for each in results]

    return optax.GradientTransformation(start, update)


def _stock(make: Any, **settings: Any) -> Callable[[], Any]:
    return functools.partial(make, LEARNING_RATE, **settings)


OPTIMIZERS: dict[str, Callable[[], Any]] = {
    "adam": _stock(optax.adam),
    "adamw": _stock(optax.adamw, weight_decay=WEIGHT_DECAY),
    "sgd": _stock(optax.sgd, momentum=MOMENTUM),
    "rmsprop": _stock(optax.rmsprop, eps_in_sqrt=False),
    "adagrad": _stock(optax.adagrad),
    "adamax": _stock(optax.adamax, eps=1e-7),
    "adadelta": _stock(optax.adadelta, rho=0.95, eps=1e-7),
    "rprop": functools.partial(_from_rule, _rprop, LEARNING_RATE, 0),
    "quickprop": functools.partial(_from_rule, _quickprop, 0, 0),
}
