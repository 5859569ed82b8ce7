"""`renyi_summed`: the paper's f + g by plain descent, without splitting."""

from dataclasses import dataclass

from jaxtyping import Scalar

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

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        def loss(params: Params, batch: Batch) -> Scalar:
            output = model.apply(params, batch.images, batch.key)
            f = base.cross_entropy(head_logits(params["head"], output.hidden), batch)
            posterior = latent.aggregate(settings.aggregate, output, batch.weights)
            g = latent.penalty(posterior, state.memory, settings.stability, settings.alpha)
            return f + g / latent.loss_scale(settings, task)

        return learner.descend(loss, optimizer, state, block)

    return latent.plain(context, settings, optimizer)._replace(step=step)


CONTRACT = Contract(latent.carries_its_prior)
