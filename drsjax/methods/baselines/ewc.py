"""`ewc`: elastic weight consolidation (Kirkpatrick et al. 2017).

It minimises f + stability sum(F (w - anchor)^2) / 2, with F a diagonal Fisher.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal, updates
from drsjax.methods.parts.diagonal import Pull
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
    model, optimizer = context.model, updates.chosen(context, settings)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        loss = diagonal.penalised(model, settings.stability, state.memory)
        return learner.descend(loss, optimizer, state, block)

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        fisher = diagonal.fisher(model, settings, state.params, task, sum_over_task)
        anchor = learner.network(state.params)
        if settings.anchors == "each":
            pull = added(state.memory, Pull(anchor, fisher))
        else:
            mean = optax.incremental_update(fisher, state.memory.weights, 1 / (task.id + 1))
            pull = Pull(anchor, mean)
        return learner.keep_head(state, task)._replace(memory=pull)

    plain = learner.plain(context, optimizer, diagonal.no_pull)
    return plain._replace(step=step, end_task=end_task, pass_size=settings.examples)


CONTRACT = Contract(diagonal.rests_at_the_anchor)
