"""`frozen`: the encoder learns the first task, and never changes again."""

import jax
import numpy as np

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import BaselineSettings, Context, Info, Method, Task
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.models import Params

Settings = BaselineSettings


def build(context: Context, settings: Settings) -> Method:
    f, optimizer = base.task_loss(context.model), updates.chosen(context, settings)

    def first(state: State, block: Batch) -> tuple[State, Info]:
        return learner.descend(f, optimizer, state, block)

    def later(state: State, block: Batch) -> tuple[State, Info]:
        encoder = {"encoder": state.params["encoder"]}

        def loss(params: Params, batch: Batch) -> jax.Array:
            return f(params | encoder, batch)

        new, info = learner.descend(loss, optimizer, state, block)
        return new._replace(params=new.params | encoder), info

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        return jax.lax.cond(task.id == 0, first, later, state, block)

    return learner.plain(context, optimizer)._replace(step=step)


def keeps_its_encoder(trial: Trial) -> bool:
    """The first task changes the encoder, and no later one does."""
    start, first, *later = (flat(state.params["encoder"]) for state in trial.states)
    return bool((start != first).any() and (np.array(later) == first).all())


CONTRACT = Contract(keeps_its_encoder, off={}, first_task_only=True)
