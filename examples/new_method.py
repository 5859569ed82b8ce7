"""A method and an encoder of your own, in a config file.

python examples/new_method.py
drsjax tune --config=examples/new_method.py --trials=4
drsjax check drs_sparse --plugin=examples/new_method.py

The method is DRS with an l1 pull towards the last task's weights, so that few of them move.
"""

from dataclasses import dataclass

import flax.linen as nn
from drsjax.configs import quickstart
from jax import Array
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from drsjax import api, methods, models, prox
from drsjax.methods import base, learner
from drsjax.methods.base import SumOverTask, Task
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.methods.penalty import Penalty, SplitSettings, split
from drsjax.models import Params
from drsjax.models.encoders import Dropout
from drsjax.settings import NON_NEGATIVE, setting


@dataclass(frozen=True)
class Settings(SplitSettings, base.MethodSettings):
    stability: float = setting(
        3e-3, "The weight of the pull.", NON_NEGATIVE, traced=True, search=10
    )


def build(context: base.Context, settings: Settings) -> base.Method:
    def remember(state: State, task: Task, _: SumOverTask) -> Params:
        return learner.shared(state.params)

    def prox_g(anchor: Params, task: Task, v: Params, step_size: ArrayLike) -> Params:
        weight = settings.stability * (task.id > 0)  # The first task has nothing to keep.
        return prox.l1(learner.shared(v), step_size, weight=weight, center=anchor)

    pull = Penalty(init=learner.shared, remember=remember, prox=prox_g)
    return split(pull, context, updates.chosen(context, settings), settings)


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
