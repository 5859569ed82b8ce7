"""A factorised Gaussian over the shared weights, whose means are the network's own parameters.

`params["spread"]` holds log(std / initial_std), so that a weight which is added as a zero starts
like any other. A task's own head is a point estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import PRNGKeyArray, ScalarLike

from drsjax.methods import base, learner
from drsjax.methods.base import Logits
from drsjax.models import Params
from drsjax.settings import NON_NEGATIVE, POSITIVE, setting

SPREAD_RATE = "Multiplies the rate for the log deviations."
NOISE = 1  # Keeps the draws apart from the model's use of a batch's key.


@dataclass(frozen=True)
class GaussianSettings(base.BaselineSettings):
    stability: float = base.stability(1.0, "The weight of the KL terms.", search=0)
    initial_std: float = setting(
        1e-3, "Every weight's first deviation.", POSITIVE, traced=True, search=5
    )
    spread_rate: float = setting(1.0, SPREAD_RATE, POSITIVE, traced=True)
    test_samples: int = setting(
        4, "Networks drawn for a prediction; 0 takes the means.", NON_NEGATIVE
    )


class Gaussian(NamedTuple):
    """All zeros are N(0, 1)."""

    mean: Params
    log_std: Params


def with_spread(params: Params, _: PRNGKeyArray) -> Params:
    return params | {"spread": optax.tree.zeros_like(learner.network(params))}


def posterior(settings: GaussianSettings, params: Params) -> Gaussian:
    log_std = jax.tree.map(lambda spread: spread + jnp.log(settings.initial_std), params["spread"])
    return Gaussian(learner.network(params), log_std)


def standard(params: Params) -> Gaussian:
    zeros = optax.tree.zeros_like(learner.network(params))
    return Gaussian(mean=zeros, log_std=zeros)


def sample(q: Gaussian, key: PRNGKeyArray, scale: ScalarLike = 1.0) -> Params:
    noise = optax.tree.random_like(jax.random.fold_in(key, NOISE), q.mean)
    return jax.tree.map(lambda m, s, n: m + scale * jnp.exp(s) * n, q.mean, q.log_std, noise)


def kl(q: Gaussian, p: Gaussian) -> Params:
    """KL(q || p), weight by weight."""

    def term(mq: Array, lq: Array, mp: Array, lp: Array) -> Array:
        return lp - lq + (jnp.exp(2 * (lq - lp)) + (mq - mp) ** 2 * jnp.exp(-2 * lp) - 1) / 2

    return jax.tree.map(term, q.mean, q.log_std, p.mean, p.log_std)


def predict(
    settings: GaussianSettings, params: Params, logits: Callable[[Params], Logits]
) -> Logits:
    """The log of the mean probabilities of some networks, which are the same at every call."""
    q = posterior(settings, params)
    if not settings.test_samples:
        return logits(q.mean)
    keys = jax.random.split(jax.random.key(0), settings.test_samples)
    each = jax.lax.map(lambda key: jax.nn.log_softmax(logits(sample(q, key))), keys)
    return jax.nn.logsumexp(each, axis=0) - jnp.log(len(keys))
