"""A method and an encoder of your own, in a config file.

python examples/new_method.py
drsjax tune --config=examples/new_method.py --trials=4
drsjax check drs_sparse --plugin=examples/new_method.py

The method is DRS with an l1 pull towards the last task's weights, so that few of them move.
"""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
from drsjax.configs import quickstart
from jax import Array
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from drsjax import api, methods, models, prox
from drsjax.batch import Batch
from drsjax.methods import base, finetune, learner
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.models import Params
from drsjax.models.encoders import Dropout
from drsjax.settings import NON_NEGATIVE, POSITIVE, setting


@dataclass(frozen=True)
class Settings(base.MethodSettings):
    stability: float = setting(
        3e-3, "The weight of the pull.", NON_NEGATIVE, traced=True, search=10
    )
    step_size: float = setting(1.0, "gamma, the prox parameter.", POSITIVE, traced=True)


def build(context: base.Context, settings: Settings) -> base.Method:
    plain, optimizer = finetune.build(context, settings), updates.chosen(context, settings)

    def init(key: Array) -> State:
        state = plain.init(key)
        return state._replace(memory=learner.shared(state.params), u=state.params)

    def prox_g(anchor: Params, task: base.Task, v: Params, step_size: ArrayLike) -> Params:
        weight = settings.stability * (task.id > 0)
        return v | prox.l1(learner.shared(v), step_size, weight=weight, center=anchor)

    def step(state: State, task: base.Task, block: Batch) -> tuple[State, base.Info]:
        f, g = base.task_loss(context.model), partial(prox_g, state.memory, task)
        return learner.iterate(f, optimizer, state, block, g, settings.step_size)

    def end_task(state: State, task: base.Task, _: base.SumOverTask) -> State:
        # A task ends at y, the iterate that obeys g.
        state = learner.at_y(state, partial(prox_g, state.memory, task), settings.step_size)
        return learner.keep_head(state, task)._replace(memory=learner.shared(state.params))

    return plain._replace(init=init, step=step, end_task=end_task)


def anchors_each_task(trial: Trial) -> bool:
    """The memory is the weights that the last task ended at."""
    state = trial.states[-1]
    return bool((flat(state.memory) == flat(learner.shared(state.params))).all())


def encoder(images: Array, drop: Dropout, rate: float) -> Array:
    x = nn.gelu(nn.LayerNorm()(nn.Dense(128)(images.reshape(len(images), -1))))
    return drop(x, rate)


methods.register("drs_sparse", build, Settings, Contract(anchors_each_task, learner.NO_SPLITTING))
models.register_encoder("normed_mlp", encoder)


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.methods = ("drs_sparse", "finetune")
    config.model.encoder = "normed_mlp"
    config.finetune.rate_factor = 1.0
    return config


if __name__ == "__main__":
    api.run(__file__)
