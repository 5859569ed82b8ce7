"""Optimisers whose updates a method reshapes.

A mask or a projection belongs on the final update. Adam would rescale it away from the gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import optax

from drsjax.methods import base
from drsjax.methods.base import BaselineSettings, Context, MethodSettings
from drsjax.models import Params
from drsjax.settings import one_of, setting

Optimizer: TypeAlias = optax.GradientTransformationExtraArgs

SGD_FACTOR = 50  # With the usual rate of 1e-3 for Adam, this is the usual 0.05.


@dataclass(frozen=True)
class UpdateSettings(BaselineSettings):
    optimizer: str = setting(
        "adam",
        f"Its authors use sgd, whose rate is {SGD_FACTOR} times Adam's.",
        one_of("adam", "sgd"),
    )


def sgd(context: Context, settings: MethodSettings) -> Optimizer:
    def update(grads: Params, state: Any, params: Any = None, **extra: Any) -> tuple[Params, Any]:
        rate = SGD_FACTOR * base.scheduled_rate(context, settings, extra["batch"].progress)
        return optax.tree.scale(-rate, grads), state

    return Optimizer(lambda _: (), update)


def chosen(context: Context, settings: UpdateSettings) -> Optimizer:
    return {"adam": base.adam, "sgd": sgd}[settings.optimizer](context, settings)


def then(optimizer: Optimizer, change: Callable[..., Params]) -> Optimizer:
    """Applies `change(updates, params=, grad=, batch=, ...)` to each update. It adds no state."""

    def update(grads: Params, state: Any, params: Any = None, **extra: Any) -> tuple[Params, Any]:
        updates, state = optimizer.update(grads, state, params, **extra)
        return change(updates, params=params, **extra), state

    return Optimizer(optimizer.init, update)


def scaled(updates: Params, **factors: Any) -> Params:
    """Multiplies the named parts, each by a number."""
    return updates | {part: optax.tree.scale(f, updates[part]) for part, f in factors.items()}


def masked(optimizer: Optimizer, masks: Params) -> Optimizer:
    """Multiplies the updates of the parts in `masks` by them, entry by entry."""

    def change(updates: Params, **_: Any) -> Params:
        return updates | {part: optax.tree.mul(updates[part], m) for part, m in masks.items()}

    return then(optimizer, change)
