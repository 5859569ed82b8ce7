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

from drsjax._trees import PyTree
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, Optimizer, SumOverTask, Task, Updated
from drsjax.methods.contract import Contract
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal, updates
from drsjax.methods.parts.diagonal import Pull
from drsjax.methods.penalty import summed
from drsjax.models import Params
from drsjax.settings import POSITIVE, setting


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    stability: float = base.stability(50.0, "2c, the weight of the penalty.")
    damping: float = setting(0.1, "xi, added to a weight's squared move.", POSITIVE, traced=True)


def build(context: Context, settings: Settings) -> Method:
    descent = updates.chosen(context, settings)

    # Beside its moments, the optimiser integrates the gradient of f alone along its steps.
    def start(params: Params) -> tuple[PyTree, Params]:
        return descent.init(params), optax.tree.zeros_like(learner.network(params))

    def advance(path: Array, g: Array, step: Array, w: Array, anchor: Array, omega: Array) -> Array:
        return path - (g - settings.stability * omega * (w - anchor)) * step

    def update(grads: Params, state: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        (moments, path), pull = state, extra["memory"]
        steps, moments = descent.update(grads, moments, params, **extra)
        shared = map(learner.network, (grads, steps, params))
        return steps, (moments, jax.tree.map(advance, path, *shared, pull.anchor, pull.weights))

    def importance(path: Array, w: Array, anchor: Array, omega: Array) -> Array:
        return jnp.maximum(omega + path / ((w - anchor) ** 2 + settings.damping), 0)

    def remember(state: State, task: Task, _: SumOverTask) -> Pull:
        _, path = state.optimizer_state
        anchor, old = learner.network(state.params), state.memory
        return Pull(anchor, jax.tree.map(importance, path, anchor, old.anchor, old.weights))

    return summed(diagonal.penalty(settings.stability, remember), context, Optimizer(start, update))


CONTRACT = Contract(diagonal.rests_at_the_anchor)
