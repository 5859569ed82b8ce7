"""`kfac_summed`: `drs_kfac`'s penalty added to the loss, without splitting."""

from functools import partial

import jax
import optax
from jax import Array

from drsjax import curvature, kronecker
from drsjax.batch import Batch
from drsjax.methods import learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract
from drsjax.methods.drs import fisher
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.models import Params

Settings = fisher.FisherSettings


def densify(memory: curvature.Memory) -> curvature.Memory:
    """Plain matrices halve the products that every update pays for. A wide A stays a factor."""
    layers = {
        name: (a if curvature.is_wide(len(a.vectors)) else kronecker.dense(a), kronecker.dense(g))
        for name, (a, g) in memory.merged.layers.items()
    }
    return memory._replace(merged=memory.merged._replace(layers=layers))


@jax.default_matmul_precision("highest")
def _pushed(a: Array | kronecker.Factor, change: Array, g: Array) -> Array:
    """A D G"""
    if not isinstance(a, kronecker.Factor):
        return a @ change @ g
    along = (a.values - a.floor)[:, None] * (a.vectors.T @ change)
    return (a.vectors @ along + a.floor * change) @ g


def penalty(memory: curvature.Memory, params: Params) -> Array:
    """dᵀ F d / 2, whose gradient reuses the product F d."""
    layers, diagonal = memory.merged
    change = curvature.split(optax.tree.sub(learner.shared(params), memory.anchor), layers)
    pushed = {name: _pushed(a, change[0][name], g) for name, (a, g) in layers.items()}
    gradient = jax.lax.stop_gradient((pushed, optax.tree.mul(diagonal, change[1])))
    twice = optax.tree.vdot(change, gradient)
    return twice - jax.lax.stop_gradient(twice) / 2


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)
    weight = settings.stability * settings.alpha

    def init(key: Array) -> State:
        state = learner.init(context, optimizer, key)
        return state._replace(memory=densify(fisher.empty(model, settings, state.params)))

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        f = fisher.task_loss(model, settings, state)

        def loss(params: Params, batch: Batch) -> Array:
            return f(params, batch) + weight * penalty(state.memory, params)

        inner = fisher.decaying(optimizer, settings, state.memory, task)
        return learner.descend(loss, inner, state, block)

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        memory = fisher.remember(model, settings, state.memory, state.params, task, sum_over_task)
        return learner.keep_head(state, task)._replace(memory=densify(memory))

    begin_task = partial(learner.begin_task, model, optimizer)
    return Method(
        init,
        begin_task,
        step,
        end_task,
        partial(learner.predict, model),
        pass_size=settings.examples,
        widen=lambda state: state._replace(memory=densify(fisher.merged(settings, state.memory))),
    )


# On the tiny tasks, Adam amplifies rounding the more, the stiffer the penalty is.
CONTRACT = Contract(fisher.is_anchored, settings={"stability": 0.2})
