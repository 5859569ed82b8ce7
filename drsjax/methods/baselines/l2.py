"""`l2`: f + stability |w - w_old|^2 / 2, the control for DRS's own proximal term."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, SumOverTask, Task
from drsjax.methods.contract import Contract
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal, updates
from drsjax.methods.penalty import summed
from drsjax.models import Params


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    stability: float = base.stability(0.3, "The weight of the pull.")


def no_pull(params: Params) -> diagonal.Pull:
    """One strength stands for all the weights of an array."""
    anchor = learner.network(params)
    return diagonal.Pull(anchor, jax.tree.map(lambda a: jnp.zeros((1,) * a.ndim), anchor))


def remember(state: State, task: Task, _: SumOverTask) -> diagonal.Pull:
    return diagonal.Pull(learner.network(state.params), optax.tree.ones_like(state.memory.weights))


def build(context: Context, settings: Settings) -> Method:
    g = diagonal.penalty(settings.stability, remember)._replace(init=no_pull)
    return summed(g, context, updates.chosen(context, settings))


CONTRACT = Contract(diagonal.rests_at_the_anchor)
