"""`tag`: task-based accumulated gradients, in RMSProp form (Malviya, Ravindran and Chandar 2022).

Each task keeps its moments M and V. In each tensor, a task whose M points elsewhere slows the step:

    w -= rate g / (sqrt(sum_tasks exp(-sharpness cos(M, M_task)) V_task) + 1e-8)
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from drsjax._trees import put, zeros_stack
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, Trial
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.methods.parts.updates import Optimizer
from drsjax.models import Params
from drsjax.settings import NON_NEGATIVE, setting

_B1, _B2, _EPSILON = 0.9, 0.99, 1e-8


@dataclass(frozen=True)
class Settings(updates.OwnRuleSettings):
    rate_factor: float = base.rate_factor(0.16)
    sharpness: float = setting(
        5.0, "b, how much the cosines matter.", NON_NEGATIVE, traced=True, search=3
    )


class Moments(NamedTuple):
    """M and V. In the memory they are stacked by task, and each M has length 1 or 0."""

    first: Params
    second: Params


def _unit(m: Array) -> Array:
    return m / jnp.maximum(jnp.sqrt(jnp.vdot(m, m)), 1e-30)


def denominator(sharpness: Any, m: Array, v: Array, old_m: Array, old_v: Array) -> Array:
    """For one tensor. A task that is still to come has V = 0, and so adds nothing."""
    shares = jnp.exp(-sharpness * jnp.tensordot(old_m, _unit(m), m.ndim))
    return jnp.sqrt(jnp.exp(-sharpness) * v + jnp.tensordot(shares, old_v, 1)) + _EPSILON


def build(context: Context, settings: Settings) -> Method:
    def start(params: Params) -> Moments:
        return Moments(optax.tree.zeros_like(params), optax.tree.zeros_like(params))

    def rmsprop(old: Moments, task: Task) -> Optimizer:
        sharpness = settings.sharpness * (task.id > 0)

        def update(grads: Params, now: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
            progress = extra["batch"].progress
            first = optax.incremental_update(grads, now.first, (progress >= 0) * (1 - _B1))
            squares = optax.tree.mul(grads, grads)
            second = optax.incremental_update(squares, now.second, (progress >= 0) * (1 - _B2))
            # No earlier task had this head.
            head = zeros_stack(grads["head"], 1)
            earlier = (own | {"head": head} for own in old)
            sizes = jax.tree.map(lambda *own: denominator(sharpness, *own), first, second, *earlier)
            rate = base.scheduled_rate(context, settings, progress)
            return optax.tree.scale(-rate, optax.tree.div(grads, sizes)), Moments(first, second)

        return Optimizer(start, update)

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        optimizer = rmsprop(state.memory, task)
        return learner.descend(base.task_loss(context.model), optimizer, state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        first, second = map(learner.network, state.optimizer_state)
        memory = put(state.memory, task.id, Moments(jax.tree.map(_unit, first), second))
        return learner.keep_head(state, task)._replace(memory=memory)

    def no_moments(params: Params) -> Moments:
        return zeros_stack(start(learner.network(params)), context.num_tasks)

    plain = learner.plain(context, Optimizer(start, optax.identity().update), no_moments)
    return plain._replace(step=step, end_task=end_task)


def is_slowed_by_opposed_tasks(trial: Trial) -> bool:
    """Alone it is RMSProp, and a stored task slows a step the more, the more it is opposed."""
    old = [jax.tree.leaves(own)[0] for own in trial.states[1].memory]
    (m, *_), (v, *_) = old
    size, b = jax.jit(denominator), trial.settings.sharpness
    alone = np.allclose(size(0.0, m, v, 0 * old[0], 0 * old[1]), np.sqrt(v) + _EPSILON)
    return alone and np.sum(size(b, -m, v, *old)) > np.sum(size(b, m, v, *old))


CONTRACT = Contract(is_slowed_by_opposed_tasks, off=None)
