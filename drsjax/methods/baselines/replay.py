"""`replay`: experience replay. Each update adds the loss on a batch of stored examples."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Task
from drsjax.methods.contract import Contract, Trial
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads, buffer, updates
from drsjax.models import Params


@dataclass(frozen=True)
class Settings(buffer.BufferSettings):
    stability: float = base.stability(1.0, "The weight of the stored examples' loss.")


def build(context: Context, settings: Settings) -> Method:
    optimizer, f = updates.chosen(context, settings), all_heads.loss(context.model)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        def loss(params: Params, batch: Batch) -> Array:
            old = buffer.draw(context, state.memory, batch, settings.replay_size)
            return f(params, batch) + settings.stability * old.weights[0] * f(params, old)

        return learner.descend(loss, optimizer, state, block)

    return buffer.replaying(context, settings, optimizer, step)


def shares_its_buffer(trial: Trial) -> bool:
    """After each task the buffer is full, and the tasks so far have equal shares."""
    counts = (np.bincount(s.memory.tasks[s.memory.ranks > 0]) for s in trial.states[1:])
    size = trial.settings.buffer_size
    return all(own.tolist() == [size // n] * n for n, own in enumerate(counts, 1))


CONTRACT = Contract(shares_its_buffer, settings={"buffer_size": 12})
