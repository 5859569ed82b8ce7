"""`ewc`: elastic weight consolidation (Kirkpatrick et al. 2017).

It minimises f + stability sum(F (w - anchor)^2) / 2, with F a diagonal Fisher.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, SumOverTask, Task
from drsjax.methods.contract import Contract
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal, updates
from drsjax.methods.parts.diagonal import Pull
from drsjax.methods.penalty import summed
from drsjax.settings import one_of, setting


@dataclass(frozen=True)
class Settings(diagonal.DiagonalSettings):
    stability: float = base.stability(100.0, "lambda, the weight of the penalty.")
    anchors: str = setting(
        "last",
        "One pull to the last weights, by the tasks' mean Fisher, or a pull for each task.",
        one_of("last", "each"),
    )


def added(old: Pull, new: Pull) -> Pull:
    """One pull with the gradient of both: the weights add, and the anchors average by them."""
    total = optax.tree.add(old.weights, new.weights)

    def anchor(a: Array, b: Array, weight: Array, total: Array) -> Array:
        return b + (a - b) * weight / jnp.where(total > 0, total, 1)

    return Pull(jax.tree.map(anchor, old.anchor, new.anchor, old.weights, total), total)


def build(context: Context, settings: Settings) -> Method:
    def remember(state: State, task: Task, sum_over_task: SumOverTask) -> Pull:
        fisher = diagonal.fisher(context.model, settings, state.params, task, sum_over_task)
        anchor = learner.network(state.params)
        if settings.anchors == "each":
            return added(state.memory, Pull(anchor, fisher))
        mean = optax.incremental_update(fisher, state.memory.weights, 1 / (task.id + 1))
        return Pull(anchor, mean)

    g = diagonal.penalty(settings.stability, remember, settings.examples)
    return summed(g, context, updates.chosen(context, settings))


CONTRACT = Contract(diagonal.rests_at_the_anchor)
