"""The paper's stability term: one Gaussian over the latent, aggregated over examples."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Scalar, ScalarLike

from drsjax import divergence
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, MethodSettings, Optimizer, SumOverTask, Task
from drsjax.methods.contract import Trial, flat
from drsjax.methods.learner import State
from drsjax.models import Model, Output, Params
from drsjax.settings import one_of, setting

Gaussian = tuple[Float[Array, " latent"], Float[Array, " latent"]]  # mean and log deviation

_MAX_LOG_STD = 20.0  # keeps the variances and precisions finite in float32


@dataclass(frozen=True)
class LatentSettings(MethodSettings):
    latent: bool = setting(True, "Its stability term is on the latent.", one_of(True))
    stability: float = base.stability(0.7, "lambda, the weight of g.")
    aggregate: str = setting(
        "product",
        "One Gaussian from many: their product's 1/N-th power, or moment matching.",
        one_of("product", "moments"),
    )
    loss_scale: str = setting("mean", "f over the task's examples.", one_of("mean", "sum"))


def loss_scale(settings: LatentSettings, task: Task) -> ScalarLike:
    """f divided by the mean loss."""
    return task.size if settings.loss_scale == "sum" else 1.0


def _sums(kind: str, output: Output, weights: Float[Array, " batch"]) -> Float[Array, "2 latent"]:
    """Weighted sums of the two statistics that the aggregate averages."""
    log_std = jnp.clip(output.log_std, -_MAX_LOG_STD, _MAX_LOG_STD)
    if kind == "product":
        precision = jnp.exp(-2 * log_std)
        statistics = output.mean * precision, precision
    else:
        statistics = output.mean, output.mean**2 + jnp.exp(2 * log_std)
    return jnp.einsum("b,sbd->sd", weights, jnp.stack(statistics))


def _gaussian(kind: str, means: Float[Array, "2 latent"]) -> Gaussian:
    first, second = means
    if kind == "product":
        return first / second, -0.5 * jnp.log(second)
    # Rounding can leave the difference at or below 0.
    return first, 0.5 * jnp.log(jnp.maximum(second - first**2, 1e-6 * second))


def aggregate(kind: str, output: Output, weights: Float[Array, " batch"]) -> Gaussian:
    """One Gaussian for a batch.

    "product": 1 / var = mean(1 / var_n), and mean = var mean(mean_n / var_n).
    "moments": the mean and variance of the mixture.
    """
    return _gaussian(kind, _sums(kind, output, weights / weights.sum()))


def task_aggregate(
    kind: str, model: Model, params: Params, task: Task, sum_over_task: SumOverTask
) -> Gaussian:
    """`aggregate` over a task's whole training set: the next task's prior."""

    def sums(batch: Batch) -> Array:
        return _sums(kind, model.apply(params, batch.images, None), batch.weights / task.size)

    return _gaussian(kind, sum_over_task(sums))


def plain(context: Context, settings: LatentSettings, optimizer: Optimizer) -> Method:
    """Plain training whose memory is the prior: N(0, I), and then the last task's aggregate."""

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        prior = task_aggregate(settings.aggregate, context.model, state.params, task, sum_over_task)
        return learner.keep_head(state, task)._replace(memory=prior)

    return learner.plain(context, optimizer, first_prior)._replace(end_task=end_task)


def first_prior(params: Params) -> Gaussian:
    """N(0, I)."""
    zeros = jnp.zeros_like(params["encoder"]["mean"]["bias"])
    return zeros, zeros


def penalty(posterior: Gaussian, prior: Gaussian, stability: float, alpha: float) -> Scalar:
    """g = stability sum_i w_i D_alpha(q_i || p_i), extended so that it is always finite."""
    terms = divergence.renyi_extended(posterior, prior, alpha)
    _, log_std = prior
    return stability * jnp.vdot(divergence.variance_weights(log_std), terms)


def carries_its_prior(trial: Trial) -> bool:
    """The prior is N(0, I) at first, and each task replaces it."""
    priors = np.array([flat(state.memory) for state in trial.states])
    return not priors[0].any() and bool(np.diff(priors, axis=0).all())
