"""The optimisers that a method can choose, and ways to reshape their updates.

A mask or a projection belongs on the final update. Adam would rescale it away from the gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import optax
from jaxtyping import ScalarLike

from drsjax._trees import PyTree
from drsjax.methods import base
from drsjax.methods.base import BaselineSettings, Context, MethodSettings, Optimizer, Updated
from drsjax.methods.parts.muon import muon
from drsjax.models import Params
from drsjax.settings import one_of, setting


@dataclass(frozen=True)
class OwnRuleSettings(BaselineSettings):
    """For a method that is itself an optimiser."""

    optimizer: str = setting("adam", "Unused: it has an update rule of its own.", one_of("adam"))


def sgd(context: Context, settings: MethodSettings) -> Optimizer:
    def update(grads: Params, state: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        rate = base.scheduled_rate(context, settings, extra["batch"])
        return optax.tree.scale(-base.SGD_FACTOR * rate, grads), state

    return Optimizer(lambda _: (), update)


def chosen(context: Context, settings: MethodSettings) -> Optimizer:
    """The optimiser that `settings.optimizer` names, on its schedule. It ignores padding."""
    return {"adam": base.adam, "muon": muon, "sgd": sgd}[settings.optimizer](context, settings)


def then(optimizer: Optimizer, change: Callable[..., Params]) -> Optimizer:
    """Applies `change(updates, params=, grad=, batch=, ...)` to each update. It adds no state."""

    def update(grads: Params, state: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        updates, state = optimizer.update(grads, state, params, **extra)
        return change(updates, params=params, **extra), state

    return Optimizer(optimizer.init, update)


def scaled(updates: Params, **factors: ScalarLike) -> Params:
    """Multiplies the named parts, each by a number."""
    return updates | {part: optax.tree.scale(f, updates[part]) for part, f in factors.items()}


def masked(optimizer: Optimizer, masks: Params) -> Optimizer:
    """Multiplies the updates of the parts in `masks` by them, entry by entry."""

    def change(updates: Params, **_: object) -> Params:
        return updates | {part: optax.tree.mul(updates[part], m) for part, m in masks.items()}

    return then(optimizer, change)
