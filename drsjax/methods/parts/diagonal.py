"""A pull of each weight to its anchor, with a strength of its own, and the diagonal Fisher."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray, Scalar

from drsjax import curvature
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import BaselineSettings, SumOverTask, Task
from drsjax.methods.contract import Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.penalty import Penalty
from drsjax.models import Model, Output, Params, head_logits
from drsjax.settings import NON_NEGATIVE, POSITIVE, one_of, setting


class Pull(NamedTuple):
    """Both are shaped like the shared weights."""

    anchor: Params
    weights: Params


@dataclass(frozen=True)
class DiagonalSettings(BaselineSettings):
    examples: int = setting(1024, "Examples of a task in its Fisher; 0 takes all.", NON_NEGATIVE)
    temperature: float = setting(1.0, "Divides the logits in the Fisher.", POSITIVE, traced=True)
    labels: str = setting(
        "model",
        "The Fisher averages over the model's own labels, or takes only the likeliest.",
        one_of("model", "likeliest"),
    )


def no_pull(params: Params) -> Pull:
    return Pull(learner.network(params), optax.tree.zeros_like(learner.network(params)))


def quadratic(pull: Pull, params: Params) -> Scalar:
    """sum(weights (params - anchor)^2) / 2"""
    change = optax.tree.sub(learner.network(params), pull.anchor)
    return optax.tree.vdot(optax.tree.mul(pull.weights, change), change) / 2


def penalty(
    stability: float, remember: Callable[[State, Task, SumOverTask], Pull], pass_size: int = 0
) -> Penalty:
    """g = stability `quadratic`, for the pull that `remember` gives after each task."""

    def value(pull: Pull, _: Task, params: Params) -> Scalar:
        return stability * quadratic(pull, params)

    return Penalty(no_pull, remember, value=value, pass_size=pass_size)


def fisher(
    model: Model, settings: DiagonalSettings, params: Params, task: Task, sum_over_task: SumOverTask
) -> Params:
    """The mean over examples of sum_y p(y | x) (d log p(y | x) / d weight)^2.

    One backward pass covers all labels: with random signs s, the gradient of
    sum_y s_y sqrt(p_y) log p_y has that sum as its expected square. A sampled label would too, but
    on a task that is fitted well hardly any sample would be an unlikely one.
    """

    def sums(batch: Batch) -> Params:
        def score(output: Output, key: PRNGKeyArray) -> Scalar:
            logits = head_logits(params["head"], output.hidden)[0] / settings.temperature
            log_p = jax.nn.log_softmax(base.mask_logits(logits, batch.class_mask[0]))
            if settings.labels == "likeliest":
                return jnp.vdot(jax.nn.one_hot(log_p.argmax(), len(log_p)), log_p)
            signs = jax.random.rademacher(key, log_p.shape, log_p.dtype)
            return jnp.vdot(signs * jax.lax.stop_gradient(jnp.exp(log_p / 2)), log_p)

        network, shares = learner.network(params), batch.weights / task.size
        return curvature.diagonal_sums(model.probe, score, network, batch.images, shares, batch.key)

    return sum_over_task(sums)


def rests_at_the_anchor(trial: Trial) -> bool:
    """The penalty is 0 where the first task ended, and above 0 where the last did."""
    first, last = trial.states[1], trial.states[-1]
    there, away = (jax.jit(quadratic)(first.memory, state.params) for state in (first, last))
    return bool(there == 0 and away > 0 and (flat(last.memory.weights) >= 0).all())
