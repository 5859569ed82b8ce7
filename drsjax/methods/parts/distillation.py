"""Keeps the earlier heads' answers on the new task's images (Li and Hoiem 2016)."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from drsjax.methods import base

_ROUNDING = 1e-4


def divergence(old: Array, new: Array, learned: Array, temperature: float) -> Array:
    """T^2 mean_heads KL(softmax(old / T) || softmax(new / T)), as a mean over examples.

    The logits are shaped (example, head, output). `learned` marks, by (head, output), those that
    count; a head with none is left out of the mean.
    """
    log_q, log_p = (
        jax.nn.log_softmax(base.mask_logits(own / temperature, learned[None])) for own in (new, old)
    )
    # Where they agree, the gradient is rounding noise, of which Adam would make a full step.
    differ = jnp.abs(log_q - log_p).max(axis=2) > _ROUNDING
    by_head = (differ * optax.losses.kl_divergence_with_log_targets(log_q, log_p)).mean(axis=0)
    taught = learned.any(axis=1)
    return temperature**2 * jnp.vdot(by_head, taught) / jnp.maximum(taught.sum(), 1)
