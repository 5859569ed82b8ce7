"""`pocl`: Pareto-optimised continual learning (Wu et al. 2024).

For each task k, it looks one step ahead on that task's examples, and differentiates the loss on new
and stored examples through that step:

    h_k = d/dw L_all(w - lookahead dL_k/dw)

It descends the current task's h plus the shortest convex combination of the earlier tasks'.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float, Scalar

from drsjax import prox
from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.methods import base
from drsjax.methods.base import Context, Info, Loss, Method, Task
from drsjax.methods.contract import Contract
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads, buffer, updates
from drsjax.models import Params
from drsjax.settings import NON_NEGATIVE, POSITIVE, setting

_INNER_CLIP, _OUTER_CLIP, _SOLVER_STEPS = 2.0, 10.0, 100


@dataclass(frozen=True)
class Settings(buffer.BufferSettings):
    replay_size: int = setting(
        32, "Stored examples in L_all; 0 is `train.batch_size`.", NON_NEGATIVE
    )
    lookahead: float = setting(
        0.03, "The rate of the look-ahead.", NON_NEGATIVE, traced=True, search=3
    )
    lookahead_size: int = setting(8, "Stored examples in an earlier task's look-ahead.", POSITIVE)


def shortest(gram: Float[Array, "k k"], present: Bool[Array, " k"]) -> Float[Array, " k"]:
    """The w on the simplex over `present` that minimises wᵀ gram w, by pairwise Frank-Wolfe."""

    def improve(_: Array, w: Array) -> Array:
        slopes = gram @ w
        best = jnp.where(present, slopes, jnp.inf).argmin()
        worst = jnp.where(w > 0, slopes, -jnp.inf).argmax()
        move = jax.nn.one_hot(best, len(w)) - jax.nn.one_hot(worst, len(w))
        length = -(move @ slopes) / jnp.maximum(move @ gram @ move, 1e-30)
        return w + jnp.clip(length, 0, w[worst]) * move

    return jax.lax.fori_loop(0, _SOLVER_STEPS, improve, present / jnp.maximum(present.sum(), 1))


def hypergradient(
    loss: Loss, rate: Scalar, params: Params, one_task: Batch, everything: Batch
) -> tuple[Scalar, Float[Array, " size"]]:
    """L_all after a look-ahead on `one_task`, and its gradient h as a vector."""

    def ahead(params: Params) -> Array:
        gradient = jax.grad(loss)(params, one_task)
        gradient = jax.tree.map(lambda g: jnp.clip(g, -_INNER_CLIP, _INNER_CLIP), gradient)
        return loss(optax.tree.add_scale(params, -rate, gradient), everything)

    value, h = jax.value_and_grad(ahead)(params)
    return value, jnp.clip(ravel_pytree(h)[0], -_OUTER_CLIP, _OUTER_CLIP)


def joined(batch: Batch, more: Batch) -> Batch:
    """The examples of both, with the progress and the key of the first."""
    fields = "images", "labels", "tasks", "class_mask", "weights"
    pairs = {name: (getattr(batch, name), getattr(more, name)) for name in fields}
    return batch._replace(**{name: jnp.concatenate(pair) for name, pair in pairs.items()})


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)

    def loss(params: Params, batch: Batch) -> Scalar:
        hidden = model.apply(params, batch.images, batch.key).hidden
        logits = all_heads.task_logits(params["head"], hidden, batch.tasks)
        losses = base.cross_entropies(logits, batch)
        return jnp.vdot(batch.weights, losses) / jnp.maximum(batch.weights.sum(), 1)

    def direction(state: State, task: Task, batch: Batch) -> tuple[Array, Params]:
        old = buffer.draw(context, state.memory, batch, settings.replay_size)
        everything = joined(batch, old)
        rate = settings.lookahead * (task.id > 0)  # The first task is plain training.
        value, current = hypergradient(loss, rate, state.params, batch, everything)

        def add_task(k: Array, hs: Array) -> Array:
            stored = buffer.draw(context, state.memory, batch, settings.lookahead_size, k)
            _, h = hypergradient(loss, rate, state.params, stored, everything)
            return hs.at[k].set(h)

        hs = jax.lax.fori_loop(0, task.id, add_task, jnp.zeros((context.num_tasks, len(current))))
        weights = shortest(hs @ hs.T, jnp.arange(context.num_tasks) < task.id)
        return value, ravel_pytree(state.params)[1](current + weights @ hs)

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        def descend(carry: PyTree, batch: Batch) -> tuple[PyTree, tuple[Scalar, Scalar]]:
            params, moments = carry
            value, gradient = direction(state._replace(params=params), task, batch)
            update, moments = optimizer.update(gradient, moments, params, batch=batch)
            params = optax.apply_updates(params, update)
            return (params, moments), (value, optax.tree.norm(gradient))

        start = state.params, state.optimizer_state
        (params, moments), (losses, norms) = jax.lax.scan(descend, start, block)
        info = base.summarise(prox.InexactResult(params, moments, losses, norms), block)
        return state._replace(params=params, optimizer_state=moments), info

    return buffer.replaying(context, settings, optimizer, step)


CONTRACT = Contract(
    buffer.is_shared_equally,
    off={"lookahead": 0.0},
    base="replay",
    settings={"buffer_size": 12, "replay_size": 0},
)
