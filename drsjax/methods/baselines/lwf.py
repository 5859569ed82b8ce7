"""`lwf`: learning without forgetting (Li and Hoiem 2016).

On the new task's images, each earlier head must keep the answers that it gave before the task:

    f + stability T^2 mean_heads KL(softmax(old logits / T) || softmax(logits / T))
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Scalar

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Images, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, Trial
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads, updates
from drsjax.methods.parts.all_heads import HeadLogits
from drsjax.methods.parts.distillation import divergence
from drsjax.models import Model, Params
from drsjax.settings import POSITIVE, setting


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    rate_factor: float = base.rate_factor(0.4)
    stability: float = base.stability(0.67, "The weight of the distillation.")
    temperature: float = setting(2.0, "T, which softens both answers.", POSITIVE, traced=True)


class Teacher(NamedTuple):
    """The parameters after the last task, and by (head, output) whether that output was learned."""

    params: Params
    learned: Bool[Array, "heads classes"]


def distillation(
    model: Model, temperature: float, teacher: Teacher, logits: HeadLogits, images: Images
) -> Scalar:
    """The stability term, before its weight."""
    old = all_heads.logits(teacher.params["head"], model.apply(teacher.params, images, None).hidden)
    return divergence(old, logits, teacher.learned, temperature)


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)

    def no_teacher(params: Params) -> Teacher:
        num_heads = 1 if model.shared_head else context.num_tasks
        return Teacher(params, jnp.zeros((num_heads, model.head_size), bool))

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        def loss(params: Params, batch: Batch) -> Scalar:
            heads, hidden = params["head"], model.apply(params, batch.images, batch.key).hidden
            f = base.cross_entropy(all_heads.task_logits(heads, hidden, batch.tasks), batch)
            logits = all_heads.logits(heads, hidden)
            g = distillation(model, settings.temperature, state.memory, logits, batch.images)
            return f + settings.stability * g

        return learner.descend(loss, optimizer, state, block)

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        head = 0 if model.shared_head else task.id
        learned = state.memory.learned.at[head].max(sum_over_task.examples().class_mask[0])
        return all_heads.keep_heads(state)._replace(memory=Teacher(state.params, learned))

    plain = all_heads.plain(context, optimizer, no_teacher)
    return plain._replace(step=step, end_task=end_task, pass_size=1)


def agrees_with_its_teacher(trial: Trial) -> bool:
    """The distillation is 0 where the first task ended, and above 0 where the last did."""
    model, images = trial.context.model, trial.batch.images

    @jax.jit
    def term(teacher: Teacher, params: Params) -> Array:
        logits = all_heads.logits(params["head"], model.apply(params, images, None).hidden)
        return distillation(model, trial.settings.temperature, teacher, logits, images)

    there, away = (abs(term(trial.states[1].memory, trial.states[i].params)) for i in (1, -1))
    return bool(there < 1e-6 < away)


CONTRACT = Contract(agrees_with_its_teacher)
