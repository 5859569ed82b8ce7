"""Keeps the earlier heads' answers on the new task's images (Li and Hoiem 2016)."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Scalar

from drsjax.methods import base
from drsjax.methods.parts.all_heads import HeadLogits

_ROUNDING = 1e-4


def divergence(
    old: HeadLogits, new: HeadLogits, learned: Bool[Array, "heads classes"], temperature: float
) -> Scalar:
    """T^2 mean_heads KL(softmax(old / T) || softmax(new / T)), as a mean over examples.

    `learned` marks the outputs that count; a head with none is left out of the mean.
    """
    log_q = jax.nn.log_softmax(base.mask_logits(new / temperature, learned[None]))
    log_p = jax.nn.log_softmax(base.mask_logits(old / temperature, learned[None]))
    # Where they agree, the gradient is rounding noise, of which Adam would make a full step.
    differ = jnp.abs(log_q - log_p).max(axis=2) > _ROUNDING
    by_head = (differ * optax.losses.kl_divergence_with_log_targets(log_q, log_p)).mean(axis=0)
    taught = learned.any(axis=1)
    return temperature**2 * jnp.vdot(by_head, taught) / jnp.maximum(taught.sum(), 1)
