"""`replay`: experience replay. Each update adds the loss on a batch of stored examples."""

from dataclasses import dataclass

from jaxtyping import Scalar

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Task
from drsjax.methods.contract import Contract
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads, buffer, updates
from drsjax.models import Params


@dataclass(frozen=True)
class Settings(buffer.BufferSettings):
    stability: float = base.stability(1.0, "The weight of the stored examples' loss.")


def build(context: Context, settings: Settings) -> Method:
    optimizer, f = updates.chosen(context, settings), all_heads.loss(context.model)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        def loss(params: Params, batch: Batch) -> Scalar:
            old = buffer.draw(context, state.memory, batch, settings.replay_size)
            return f(params, batch) + settings.stability * old.weights[0] * f(params, old)

        return learner.descend(loss, optimizer, state, block)

    return buffer.replaying(context, settings, optimizer, step)


CONTRACT = Contract(buffer.is_shared_equally, settings={"buffer_size": 12})
