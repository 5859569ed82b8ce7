"""`drs_kfac`'s iteration, with a prox that weighs each parameter by its diagonal Fisher."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import optax
from jax import Array
from jax.typing import ArrayLike

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal, updates
from drsjax.models import Params
from drsjax.settings import POSITIVE, RELAXATION, inherited, setting


@dataclass(frozen=True)
class Settings(diagonal.DiagonalSettings):
    mask_old_classes: bool = setting(True, base.MASK_OLD_CLASSES)
    latent: bool = setting(True, base.LATENT)
    temperature: float = inherited(diagonal.DiagonalSettings, "temperature", 2.0)
    stability: float = base.stability(500.0, "lambda, the weight of g.")
    step_size: float = setting(1.0, "gamma, the prox parameter.", POSITIVE, traced=True)
    relaxation: float = setting(1.0, "The share of y - x added to u.", RELAXATION, traced=True)
    inner_steps: int = setting(10, "K, the updates in prox_f.", POSITIVE)


def build(prox: Callable[..., Params], context: Context, settings: Settings) -> Method:
    """`prox` takes `weight` and `center`, as `drsjax.prox.quadratic` does. The Fishers add up."""
    model, optimizer = context.model, updates.chosen(context, settings)
    plain = learner.plain(context, optimizer, diagonal.no_pull)

    def init(key: Array) -> State:
        state = plain.init(key)
        return state._replace(u=state.params)

    def prox_g(pull: diagonal.Pull, v: Params, step_size: ArrayLike) -> Params:
        size = step_size * settings.stability
        return v | prox(learner.network(v), size, weight=pull.weights, center=pull.anchor)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        f, g = base.task_loss(model), partial(prox_g, state.memory)
        return learner.iterate(
            f, optimizer, state, block, g, settings.step_size, settings.relaxation
        )

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        state = learner.at_y(state, partial(prox_g, state.memory), settings.step_size)
        fisher = diagonal.fisher(model, settings, state.params, task, sum_over_task)
        total = optax.tree.add(state.memory.weights, fisher)
        pull = diagonal.Pull(learner.network(state.params), total)
        return learner.keep_head(state, task)._replace(memory=pull)

    return plain._replace(
        init=init,
        step=step,
        end_task=end_task,
        block_size=settings.inner_steps,
        pass_size=settings.examples,
    )
