"""A learner that trains every task's head: `params["head"]` is the whole stack."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from drsjax._trees import PyTree, zeros_stack
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Logits, Loss, Method
from drsjax.methods.learner import State
from drsjax.models import Model, Params

type HeadLogits = Float[Array, "batch heads classes"]


def logits(heads: Params, hidden: Float[Array, "batch width"]) -> HeadLogits:
    """The logits of every head. A shared head is the only one."""
    if not heads:
        return hidden[:, None]
    return jnp.einsum("bh,thc->btc", hidden, heads["kernel"]) + heads["bias"][None]


def task_logits(
    heads: Params, hidden: Float[Array, "batch width"], tasks: Int[Array, " batch"]
) -> Logits:
    """The logits of the head of each example's task."""
    if not heads:
        return hidden
    chosen = jax.nn.one_hot(tasks, len(heads["bias"]))
    return (chosen[..., None] * logits(heads, hidden)).sum(axis=1)


def loss(model: Model) -> Loss:
    """f, for a batch that may mix tasks."""

    def mixed(params: Params, batch: Batch) -> Array:
        hidden = model.apply(params, batch.images, batch.key).hidden
        return base.cross_entropy(task_logits(params["head"], hidden, batch.tasks), batch)

    return mixed


def keep_heads(state: State) -> State:
    return state._replace(heads=state.params["head"])


def plain(
    context: Context,
    optimizer: optax.GradientTransformation,
    memory: Callable[[Params], PyTree] = lambda params: (),
) -> Method:
    """`learner.plain`, with all the heads in training."""

    def stacked(params: Params, _: PRNGKeyArray) -> Params:
        return params | {"head": zeros_stack(params["head"], context.num_tasks)}

    return learner.plain(context, optimizer, memory, stacked)._replace(
        begin_task=lambda state, _: state._replace(optimizer_state=optimizer.init(state.params)),
        step=lambda state, _, block: learner.descend(loss(context.model), optimizer, state, block),
        end_task=lambda state, *_: keep_heads(state),
        moves_heads=True,
    )
