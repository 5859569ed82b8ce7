"""`renyi_summed`: the paper's f + g by plain descent, without splitting."""

from dataclasses import dataclass
from functools import partial

from jax import Array

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Task
from drsjax.methods.contract import Contract
from drsjax.methods.drs import latent
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.models import Params, head_logits
from drsjax.settings import POSITIVE, setting


@dataclass(frozen=True)
class Settings(latent.LatentSettings):
    alpha: float = setting(2.0, "The order of the divergence.", POSITIVE, traced=True)


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)

    def init(key: Array) -> State:
        state = learner.init(context, optimizer, key)
        return state._replace(memory=latent.first_prior(state.params))

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        def loss(params: Params, batch: Batch) -> Array:
            output = model.apply(params, batch.images, batch.key)
            f = base.cross_entropy(head_logits(params["head"], output.hidden), batch)
            posterior = latent.aggregate(settings.aggregate, output, batch.weights)
            g = latent.penalty(posterior, state.memory, settings.stability, settings.alpha)
            return f + g / latent.loss_scale(settings, task)

        return learner.descend(loss, optimizer, state, block)

    begin_task = partial(learner.begin_task, model, optimizer)
    end_task = partial(latent.end_task, model, settings)
    return Method(init, begin_task, step, end_task, partial(learner.predict, model))


CONTRACT = Contract(latent.carries_its_prior)
