"""A method and an encoder of your own, in a config file.

python examples/new_method.py
drsjax tune --config=examples/new_method.py --trials=4

The method is DRS with an l1 pull towards the last task's weights, so that few of them move.
"""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
from drsjax.configs import quickstart
from jax import Array
from ml_collections import ConfigDict

from drsjax import api, methods, models, prox, splitting
from drsjax.batch import Batch
from drsjax.methods import base, finetune, learner
from drsjax.methods.learner import State
from drsjax.models.encoders import Dropout
from drsjax.settings import NON_NEGATIVE, setting


@dataclass(frozen=True)
class Settings(base.MethodSettings):
    stability: float = setting(
        3e-3, "The weight of the pull.", NON_NEGATIVE, traced=True, search=10
    )


def build(context: base.Context, settings: Settings) -> base.Method:
    plain, optimizer = finetune.build(context, settings), base.adam(context, settings)

    def init(key: Array) -> State:
        state = plain.init(key)
        return state._replace(memory=learner.shared(state.params), u=state.params)

    def step(state: State, task: base.Task, block: Batch) -> tuple[State, base.Info]:
        pull = partial(prox.l1, weight=settings.stability * (task.id > 0), center=state.memory)
        fit = prox.inexact(
            state.u,
            1.0,
            loss_fn=base.task_loss(context.model),
            optimizer=optimizer,
            batches=block,
            start=state.params,
            optimizer_state=state.optimizer_state,
        )
        new = splitting.advance(
            fit.x,
            state.u,
            lambda v, step_size: v | pull(learner.shared(v), step_size),
            step_size=1.0,
            relaxation=1.0,
        )
        state = state._replace(params=new.x, u=new.u, optimizer_state=fit.optimizer_state)
        return state, base.summarise(fit, block, new.residual)

    def end_task(state: State, task: base.Task, _: base.SumOverTask) -> State:
        return learner.keep_head(state, task)._replace(memory=learner.shared(state.params))

    return plain._replace(init=init, step=step, end_task=end_task)


def encoder(images: Array, drop: Dropout, rate: float) -> Array:
    x = nn.gelu(nn.LayerNorm()(nn.Dense(128)(images.reshape(len(images), -1))))
    return drop(x, rate)


methods.register("drs_sparse", build, Settings)
models.register_encoder("normed_mlp", encoder)


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.methods = ("drs_sparse", "finetune")
    config.model.encoder = "normed_mlp"
    config.finetune.rate_factor = 1.0
    return config


if __name__ == "__main__":
    api.run(__file__)
