"""`tag`: task-based accumulated gradients, in RMSProp form (Malviya, Ravindran and Chandar 2022).

Each task keeps its moments M and V. In each tensor, a task whose M points elsewhere slows the step:

    w -= rate g / (sqrt(sum_tasks exp(-sharpness cos(M, M_task)) V_task) + 1e-8)
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Scalar

from drsjax._trees import PyTree, put, zeros_stack
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Optimizer, SumOverTask, Task, Updated
from drsjax.methods.contract import Contract, Trial, one_update
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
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


def denominator(sharpness: Scalar, m: Array, v: Array, old_m: Array, old_v: Array) -> Array:
    """For one tensor. A task that is still to come has V = 0, and so adds nothing."""
    shares = jnp.exp(-sharpness * jnp.tensordot(old_m, _unit(m), m.ndim))
    return jnp.sqrt(jnp.exp(-sharpness) * v + jnp.tensordot(shares, old_v, 1)) + _EPSILON


def build(context: Context, settings: Settings) -> Method:
    def start(params: Params) -> Moments:
        return Moments(optax.tree.zeros_like(params), optax.tree.zeros_like(params))

    def rmsprop(old: Moments, task: Task) -> Optimizer:
        divisor = partial(denominator, settings.sharpness * (task.id > 0))

        def update(grads: Params, now: PyTree, params: PyTree = None, **extra: Any) -> Updated:
            batch, squares = extra["batch"], optax.tree.mul(grads, grads)
            first = optax.incremental_update(grads, now.first, batch.is_real * (1 - _B1))
            second = optax.incremental_update(squares, now.second, batch.is_real * (1 - _B2))
            no_head = {"head": zeros_stack(grads["head"], 1)}  # No earlier task had this one.
            sizes = jax.tree.map(divisor, first, second, old.first | no_head, old.second | no_head)
            rate = base.scheduled_rate(context, settings, batch)
            return optax.tree.scale(-rate, optax.tree.div(grads, sizes)), Moments(first, second)

        return Optimizer(start, update)

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        optimizer = rmsprop(state.memory, task)
        return learner.descend(base.task_loss(context.model), optimizer, state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        last = state.optimizer_state
        directions = jax.tree.map(_unit, learner.network(last.first))
        memory = put(state.memory, task.id, Moments(directions, learner.network(last.second)))
        return learner.keep_head(state, task)._replace(memory=memory)

    def no_moments(params: Params) -> Moments:
        return zeros_stack(start(learner.network(params)), context.num_tasks)

    plain = learner.plain(context, Optimizer(start, optax.identity().update), no_moments)
    return plain._replace(step=step, end_task=end_task)


def is_slowed_by_earlier_tasks(trial: Trial) -> bool:
    """A finished task's moments shorten a later update, and lengthen it in no weight."""
    state = trial.states[1]
    slowed = np.abs(one_update(trial, state, trial.batch))
    alone = np.abs(one_update(trial, state._replace(memory=trial.states[0].memory), trial.batch))
    return bool((slowed <= alone).all() and slowed.sum() < alone.sum())


CONTRACT = Contract(is_slowed_by_earlier_tasks, off=None)
