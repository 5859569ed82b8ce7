"""`vcl`: variational continual learning (Nguyen et al. 2018).

It minimises E_q f + stability KL(q || p) / N over a Gaussian q on the weights. The prior p is
N(0, 1), and then the last task's q.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import optax
from jax import Array
from jaxtyping import Scalar, ScalarLike

from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Images, Info, Logits, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import gaussian, updates
from drsjax.models import Params
from drsjax.settings import FRACTION, inherited, setting


@dataclass(frozen=True)
class Settings(gaussian.GaussianSettings):
    initial_std: float = inherited(gaussian.GaussianSettings, "initial_std", 0.01)
    warm_up: float = setting(
        0.3, "The share of the first task that fits the means alone.", FRACTION, traced=True
    )


def build(
    context: Context,
    settings: Settings,
    extra: Callable[[Params], PyTree] = lambda params: (),
    penalty: Callable[[gaussian.Gaussian, PyTree], ScalarLike] = lambda q, memory: 0.0,
) -> Method:
    """VCL, whose memory is (p, `extra(params)`), with `penalty(q, memory)` added to its loss."""
    descent, f = updates.chosen(context, settings), base.task_loss(context.model)
    optimizer = updates.then(descent, lambda u, **_: updates.scaled(u, spread=settings.spread_rate))
    plain = learner.plain(
        context, optimizer, lambda p: (gaussian.standard(p), extra(p)), gaussian.with_spread
    )

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        prior, _ = state.memory

        def loss(params: Params, batch: Batch) -> Scalar:
            warm = (task.id > 0) | (batch.progress >= settings.warm_up)
            q = gaussian.posterior(settings, params)
            kl = optax.tree.sum(gaussian.kl(q, prior)) / task.size
            fit = f(params | gaussian.sample(q, batch.key, warm), batch)
            return fit + warm * settings.stability * kl + penalty(q, state.memory)

        return learner.descend(loss, optimizer, state, block)

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        _, kept = state.memory
        memory = gaussian.posterior(settings, state.params), kept
        return learner.keep_head(state, task)._replace(memory=memory)

    def predict(state: State, task_id: Array | None, images: Images) -> Logits:
        def logits(network: Params) -> Array:
            return plain.predict(state._replace(params=network), task_id, images)

        return gaussian.predict(settings, state.params, logits)

    return plain._replace(step=step, end_task=end_task, predict=predict)


def starts_at_its_prior(trial: Trial) -> bool:
    """After a task the KL and its gradient are 0, and the next task raises the KL."""

    @jax.jit
    @jax.value_and_grad
    def kl(params: Params, prior: gaussian.Gaussian) -> Array:
        return optax.tree.sum(gaussian.kl(gaussian.posterior(trial.settings, params), prior))

    prior, _ = trial.states[1].memory
    there, (away, _) = kl(trial.states[1].params, prior), kl(trial.states[2].params, prior)
    return np.abs(flat(there)).max() < 1e-4 < away


CONTRACT = Contract(starts_at_its_prior, off={"stability": 0.0, "initial_std": 1e-12})
