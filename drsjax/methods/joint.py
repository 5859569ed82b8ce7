"""`joint`: all the tasks at once, each example through its own head. It is the paper's "Mix"."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, MethodSettings
from drsjax.methods.learner import State
from drsjax.models import Params

Settings = MethodSettings


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, base.adam(context, settings)

    def init(key: Array) -> State:
        heads = base.zeros_stack(model.init_head(), context.num_tasks)
        params = {**model.init(key), "head": heads}
        return State(params, heads, optimizer.init(params))

    def loss(params: Params, batch: Batch) -> Array:
        hidden, heads = model.apply(params, batch.images, batch.key).hidden, params["head"]
        if not heads:
            return base.cross_entropy(hidden, batch)
        logits = jnp.einsum("bh,thc->btc", hidden, heads["kernel"]) + heads["bias"][None]
        chosen = jax.nn.one_hot(batch.tasks, context.num_tasks)
        return base.cross_entropy((chosen[..., None] * logits).sum(axis=1), batch)

    return Method(
        init=init,
        begin_task=lambda state, _: state,
        step=lambda state, _, block: learner.descend(loss, optimizer, state, block),
        end_task=lambda state, *_: state._replace(heads=state.params["head"]),
        predict=partial(learner.predict, model),
        joint=True,
    )
