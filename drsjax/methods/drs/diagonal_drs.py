"""`drs_kfac`'s iteration, with a prox that weighs each parameter by its diagonal Fisher."""

from collections.abc import Callable
from dataclasses import dataclass

import optax
from jaxtyping import ScalarLike

from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, SumOverTask, Task
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal, updates
from drsjax.methods.parts.diagonal import Pull
from drsjax.methods.penalty import Penalty, SplitSettings, split
from drsjax.models import Params
from drsjax.settings import inherited, setting


@dataclass(frozen=True)
class _PullSettings(diagonal.DiagonalSettings):
    mask_old_classes: bool = setting(True, base.MASK_OLD_CLASSES)
    latent: bool = setting(True, base.LATENT)
    temperature: float = inherited(diagonal.DiagonalSettings, "temperature", 2.0)
    stability: float = base.stability(500.0, "lambda, the weight of g.")


@dataclass(frozen=True)
class Settings(SplitSettings, _PullSettings):
    pass


def build(prox: Callable[..., Params], context: Context, settings: Settings) -> Method:
    """`prox` takes `weight` and `center`, as `drsjax.prox.quadratic` does. The Fishers add up."""

    def remember(state: State, task: Task, sum_over_task: SumOverTask) -> Pull:
        fisher = diagonal.fisher(context.model, settings, state.params, task, sum_over_task)
        return Pull(learner.network(state.params), optax.tree.add(state.memory.weights, fisher))

    def prox_g(pull: Pull, _: Task, v: Params, step_size: ScalarLike) -> Params:
        size = step_size * settings.stability
        return prox(learner.network(v), size, weight=pull.weights, center=pull.anchor)

    g = Penalty(diagonal.no_pull, remember, prox_g, pass_size=settings.examples)
    return split(g, context, updates.chosen(context, settings), settings)
