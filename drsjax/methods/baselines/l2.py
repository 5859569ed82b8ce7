"""`l2`: f + stability |w - w_old|^2 / 2, the control for DRS's own proximal term."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal, updates
from drsjax.models import Params


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    stability: float = base.stability(0.3, "The weight of the pull.")


def build(context: Context, settings: Settings) -> Method:
    optimizer = updates.chosen(context, settings)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        loss = diagonal.penalised(context.model, settings.stability, state.memory)
        return learner.descend(loss, optimizer, state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        anchor = learner.network(state.params)
        pull = diagonal.Pull(anchor, optax.tree.ones_like(state.memory.weights))
        return learner.keep_head(state, task)._replace(memory=pull)

    def no_pull(params: Params) -> diagonal.Pull:
        anchor = learner.network(params)
        return diagonal.Pull(anchor, jax.tree.map(lambda a: jnp.zeros((1,) * a.ndim), anchor))

    return learner.plain(context, optimizer, no_pull)._replace(step=step, end_task=end_task)


CONTRACT = Contract(diagonal.rests_at_the_anchor)
