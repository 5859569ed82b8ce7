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
import numpy as np
import optax
from jax import Array

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Task
from drsjax.methods.contract import Contract, Trial, flat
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
    steps: Array


def freedom(utility: Utility, decay: Any) -> Params:
    """1 - u. Where no weight has a positive utility, all are treated alike."""
    most = optax.tree.max(utility.trace) * (1 - decay ** jnp.maximum(utility.steps, 1))
    scale = jnp.where(most > 0, 1 / jnp.maximum(most, 1e-30), 0)
    return jax.tree.map(lambda trace: jax.nn.sigmoid(-scale * trace), utility.trace)


def build(context: Context, settings: Settings) -> Method:
    sgd = updates.sgd(context, settings)

    def update(grads: Params, utility: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        batch = extra["batch"]
        real = batch.progress >= 0
        useful = optax.tree.scale(-1, optax.tree.mul(grads, params))
        trace = optax.incremental_update(useful, utility.trace, real * (1 - settings.decay))
        utility = Utility(trace, utility.steps + real)
        noise = optax.tree.random_like(jax.random.fold_in(batch.key, 1), grads)
        perturbed = optax.tree.add_scale(grads, settings.noise, noise)
        gated = optax.tree.mul(perturbed, freedom(utility, settings.decay))
        decayed = optax.tree.add_scale(gated, settings.weight_decay, params)
        return sgd.update(decayed, (), batch=batch)[0], utility

    def no_utility(params: Params) -> Utility:
        return Utility(optax.tree.zeros_like(params), jnp.zeros((), jnp.int32))

    plain = learner.plain(context, sgd, no_utility)

    def begin_task(state: State, task: Task) -> State:
        trace = state.memory.trace | {"head": context.model.init_head()}
        return plain.begin_task(state, task)._replace(memory=state.memory._replace(trace=trace))

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        # The utility is the optimiser's state, but it outlasts the task.
        f, optimizer = base.task_loss(context.model), updates.Optimizer(no_utility, update)
        new, info = learner.descend(
            f, optimizer, state._replace(optimizer_state=state.memory), block
        )
        return state._replace(params=new.params, memory=new.optimizer_state), info

    return plain._replace(begin_task=begin_task, step=step)


def gates_by_utility(trial: Trial) -> bool:
    """The most useful weight keeps 1 - sigmoid(1) of its step, and a useless one keeps half."""
    trace = np.append(flat(trial.states[-1].memory.trace), 0).astype(np.float32)
    shares = flat(jax.jit(freedom)(Utility({"all": trace}, jnp.array(1)), 0.0))
    return np.allclose([shares[trace.argmax()], shares[-1]], [0.268941, 0.5])


CONTRACT = Contract(gates_by_utility, off=None)
