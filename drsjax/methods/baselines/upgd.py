"""`upgd`: utility-based perturbed gradient descent (Elsayed and Mahmood 2024).

This is the first-order, global, protecting form. It uses no task boundaries. With U a running mean
of each weight's utility -g w, after k steps:

    u = sigmoid(U / ((1 - decay^k) max U))
    w = (1 - rate weight_decay) w - rate (g + noise) (1 - u)
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Int

from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Optimizer, Task, Updated
from drsjax.methods.contract import Contract, Trial, flat, one_update
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.models import Params
from drsjax.settings import FRACTION, NON_NEGATIVE, setting


@dataclass(frozen=True)
class Settings(updates.OwnRuleSettings):
    decay: float = setting(0.9999, "beta, of the utility's running mean.", FRACTION, traced=True)
    noise: float = setting(
        1e-3, "sigma, the perturbation's deviation.", NON_NEGATIVE, traced=True, search=10
    )
    weight_decay: float = setting(0.0, "lambda, per unit of rate.", NON_NEGATIVE, traced=True)


class Utility(NamedTuple):
    trace: Params
    steps: Int[Array, ""]


def freedom(utility: Utility, decay: float) -> Params:
    """1 - u. Where no weight has a positive utility, all are treated alike."""
    most = optax.tree.max(utility.trace) * (1 - decay ** jnp.maximum(utility.steps, 1))
    scale = jnp.where(most > 0, 1 / jnp.maximum(most, 1e-30), 0)
    return jax.tree.map(lambda trace: jax.nn.sigmoid(-scale * trace), utility.trace)


def build(context: Context, settings: Settings) -> Method:
    sgd = updates.sgd(context, settings)

    def update(grads: Params, utility: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        batch = extra["batch"]
        useful = optax.tree.scale(-1, optax.tree.mul(grads, params))
        trace = optax.incremental_update(
            useful, utility.trace, batch.is_real * (1 - settings.decay)
        )
        utility = Utility(trace, utility.steps + batch.is_real)
        noise = optax.tree.random_like(jax.random.fold_in(batch.key, 1), grads)
        perturbed = optax.tree.add_scale(grads, settings.noise, noise)
        gated = optax.tree.mul(perturbed, freedom(utility, settings.decay))
        decayed = optax.tree.add_scale(gated, settings.weight_decay, params)
        steps, _ = sgd.update(decayed, (), batch=batch)
        return steps, utility

    def no_utility(params: Params) -> Utility:
        return Utility(optax.tree.zeros_like(params), jnp.zeros((), jnp.int32))

    plain = learner.plain(context, sgd, no_utility)

    def begin_task(state: State, task: Task) -> State:
        trace = state.memory.trace | {"head": context.model.init_head()}
        return plain.begin_task(state, task)._replace(memory=state.memory._replace(trace=trace))

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        # The utility is the optimiser's state, but it outlasts the task.
        f, optimizer = base.task_loss(context.model), Optimizer(no_utility, update)
        lent = state._replace(optimizer_state=state.memory)
        new, info = learner.descend(f, optimizer, lent, block)
        return state._replace(params=new.params, memory=new.optimizer_state), info

    return plain._replace(begin_task=begin_task, step=step)


def gates_by_utility(trial: Trial) -> bool:
    """Weights that have been useful take under half of SGD's step, and harmful ones over half."""
    state, batch = trial.states[-1], trial.batch
    gradient = flat(jax.jit(jax.grad(base.task_loss(trial.context.model)))(state.params, batch))
    rate = base.SGD_FACTOR * float(base.scheduled_rate(trial.context, trial.settings, batch))
    update = one_update(trial, state, batch) + rate * trial.settings.weight_decay * flat(
        state.params
    )
    beyond_half = -(update + rate * gradient / 2) * gradient
    utility = flat(state.memory.trace)
    return bool(beyond_half[utility > 0].sum() < 0 < beyond_half[utility < 0].sum())


CONTRACT = Contract(gates_by_utility, off=None)
