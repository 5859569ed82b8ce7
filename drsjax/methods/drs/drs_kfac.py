"""`drs_kfac`: DRS with the exact prox of a Kronecker-factored Fisher penalty.

This is our extension, not the paper's method. It builds on K-FAC (Martens and Grosse 2015) and the
online Kronecker Laplace approximation (Ritter, Botev and Barber 2018).
"""

from dataclasses import dataclass
from functools import partial

from jax import Array
from jax.typing import ArrayLike

from drsjax import curvature
from drsjax.batch import Batch
from drsjax.methods import learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract
from drsjax.methods.drs import fisher
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.models import Params
from drsjax.settings import POSITIVE, RELAXATION, one_of, setting


@dataclass(frozen=True)
class Settings(fisher.FisherSettings):
    step_size: float = setting(1.0, "gamma, the prox parameter.", POSITIVE, traced=True)
    relaxation: float = setting(1.0, "The share of y - x added to u.", RELAXATION, traced=True)
    inner_steps: int = setting(10, "K, the updates in prox_f.", POSITIVE)
    end_at: str = setting("y", "The iterate that a task ends at.", one_of("x", "y"))


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)

    def init(key: Array) -> State:
        state = learner.init(context, optimizer, key)
        return state._replace(memory=fisher.empty(model, settings, state.params), u=state.params)

    def prox_g(memory: curvature.Memory, v: Params, step_size: ArrayLike) -> Params:
        shared = curvature.fisher_prox(
            learner.shared(v),
            step_size,
            fisher=memory.merged,
            weight=settings.stability * settings.alpha,
            center=memory.anchor,
        )
        return {**v, **shared}

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        f, g = fisher.task_loss(model, settings, state), partial(prox_g, state.memory)
        inner = fisher.decaying(optimizer, settings, state.memory, task)
        return learner.iterate(f, inner, state, block, g, settings.step_size, settings.relaxation)

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        if settings.end_at == "y":
            state = learner.at_y(state, partial(prox_g, state.memory), settings.step_size)
        memory = fisher.remember(model, settings, state.memory, state.params, task, sum_over_task)
        return learner.keep_head(state, task)._replace(memory=memory)

    begin_task = partial(learner.begin_task, model, optimizer)
    predict = partial(learner.predict, model)
    return Method(
        *(init, begin_task, step, end_task, predict),
        block_size=settings.inner_steps,
        pass_size=settings.examples,
        widen=lambda state: state._replace(memory=fisher.merged(settings, state.memory)),
    )


CONTRACT = Contract(fisher.is_anchored, learner.NO_SPLITTING)
