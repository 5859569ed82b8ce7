"""`wsn`: winning subnetworks (Kang et al. 2022).

A task uses, in each layer, the weights with the largest learned |score|. It may reuse those of
earlier tasks, but it cannot change them.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, PRNGKeyArray, Scalar

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Images, Info, Logits, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, cannot_forget
from drsjax.methods.learner import State
from drsjax.methods.parts import masks, units, updates
from drsjax.methods.parts.units import ByLayer
from drsjax.models import Params
from drsjax.settings import Rule, setting

_SHARE = Rule("in (0, 1]", lambda value: 0 < value <= 1)


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    rate_factor: float = base.rate_factor(2.5)
    capacity: float = setting(0.5, "c, the share of each layer in a mask.", _SHARE, traced=True)


def winners(scores: Float[Array, "*shape"], capacity: float) -> Float[Array, "*shape"]:
    """1 for the largest |scores| and any that tie with them, with the gradient of |scores|.

    The threshold is found bit by bit, since a sort would cost more than the rest of the step.
    Floats of one sign are in the same order as their bits.
    """
    sizes = jnp.abs(scores)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(sizes), jnp.int32)
    wanted = jnp.maximum(jnp.round(capacity * scores.size), 1)

    def refine(i: Array, threshold: Array) -> Array:
        higher = threshold | (1 << (30 - i))
        return jnp.where((bits >= higher).sum() >= wanted, higher, threshold)

    threshold = jax.lax.fori_loop(0, 31, refine, jnp.int32(0))
    return (bits >= threshold) + (sizes - jax.lax.stop_gradient(sizes))


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)

    def with_scores(params: Params, key: PRNGKeyArray) -> Params:
        def uniform(key: PRNGKeyArray, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
            return jax.random.uniform(key, shape, dtype, -1, 1) / math.prod(shape[:-1]) ** 0.5

        kernels = units.kernels(params, units.layers(model))
        return params | {"scores": optax.tree.random_like(key, kernels, uniform)}

    def chosen(params: Params) -> ByLayer:
        return jax.tree.map(lambda scores: winners(scores, settings.capacity), params["scores"])

    def loss(params: Params, batch: Batch) -> Scalar:
        return base.task_loss(model)(masks.applied(params, chosen(params)), batch)

    plain = learner.plain(
        context, optimizer, lambda p: masks.empty(p["scores"], context.num_tasks), with_scores
    )

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        # Every task uses the biases and normalisations, so only the first may change them.
        free = jax.tree.map(lambda used: 1 - used, masks.union(state.memory, state.params))
        free = units.replaced(units.filled(state.params, {}, task.id == 0), free)
        return learner.descend(loss, updates.masked(optimizer, free), state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        stored = masks.put(state.memory, task.id, chosen(state.params))
        return learner.keep_head(state, task)._replace(memory=stored)

    def predict(state: State, task_id: Array, images: Images) -> Logits:
        masked = masks.applied(state.params, masks.take(state.memory, task_id, state.params))
        return plain.predict(state._replace(params=masked), task_id, images)

    return plain._replace(
        step=step, end_task=end_task, predict=predict, needs_task_id=masks.NEEDS_TASK_ID
    )


CONTRACT = Contract(cannot_forget, off={"capacity": 1.0}, first_task_only=True)
