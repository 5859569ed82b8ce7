"""`si`: synaptic intelligence (Zenke, Poole and Ganguli 2017).

It minimises f + stability sum(Omega (w - w_old)^2) / 2. A weight's importance is its share in
lowering each task's loss, along the path that training took:

    Omega += -sum_steps(df/dw step) / ((w - w_old)^2 + damping)
"""

from dataclasses import dataclass
from typing import Any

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
from drsjax.methods.parts.updates import Optimizer
from drsjax.models import Params
from drsjax.settings import POSITIVE, setting


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    stability: float = base.stability(50.0, "2c, the weight of the penalty.")
    damping: float = setting(0.1, "xi, added to a weight's squared move.", POSITIVE, traced=True)


def build(context: Context, settings: Settings) -> Method:
    descent = updates.chosen(context, settings)

    def start(params: Params) -> tuple[Any, Params]:
        return descent.init(params), optax.tree.zeros_like(learner.network(params))

    def with_path(pull: Pull) -> Optimizer:
        """The optimiser, which also integrates the gradient of f alone along its steps."""

        def advance(path: Array, g: Array, step: Array, w: Array, *own: Array) -> Array:
            anchor, weight = own
            return path - (g - settings.stability * weight * (w - anchor)) * step

        def update(grads: Params, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
            steps, moments = descent.update(grads, state[0], params, **extra)
            parts = map(learner.network, (grads, steps, params))
            return steps, (moments, jax.tree.map(advance, state[1], *parts, *pull))

        return Optimizer(start, update)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        loss = diagonal.penalised(context.model, settings.stability, state.memory)
        return learner.descend(loss, with_path(state.memory), state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        def importance(path: Array, w: Array, anchor: Array, weight: Array) -> Array:
            return jnp.maximum(weight + path / ((w - anchor) ** 2 + settings.damping), 0)

        anchor, (_, path) = learner.network(state.params), state.optimizer_state
        pull = Pull(anchor, jax.tree.map(importance, path, anchor, *state.memory))
        return learner.keep_head(state, task)._replace(memory=pull)

    plain = learner.plain(context, Optimizer(start, descent.update), diagonal.no_pull)
    return plain._replace(step=step, end_task=end_task)


CONTRACT = Contract(diagonal.rests_at_the_anchor)
