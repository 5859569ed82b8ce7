"""Muon (Jordan et al. 2024): each hidden layer steps along its momentum's polar factor.

With M the Nesterov momentum as an (inputs, outputs) matrix, and U S Vᵀ its SVD:

    W -= 8 rate (0.2 sqrt(max(inputs, outputs)) U Vᵀ + 0.1 W)

The square root makes a step's entries the same size in every layer. Heads, biases and every other
parameter take Adam at the plain rate, with no decay.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from drsjax import curvature
from drsjax._trees import PyTree, by_name
from drsjax.methods import base
from drsjax.methods.base import Context, MethodSettings, Optimizer, Updated
from drsjax.models import SHARED_HEAD, Params

_MOMENTUM, _DECAY = 0.9, 0.1
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 4
_NEGLIGIBLE = 1e-7  # A smaller norm is not scaled up to a full step, and its square may underflow.


def polar(matrix: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """Roughly U Vᵀ: singular values above 1/200 of the norm go to between 0.65 and 1.25.

    Each Newton-Schulz iteration is X = X p(XᵀX). They run on the smaller Gram matrix, so that
    only two products have the size of X.
    """
    if len(matrix) < matrix.shape[1]:
        return polar(matrix.T).T
    x = matrix / jnp.maximum(jnp.linalg.norm(matrix), _NEGLIGIBLE)
    (a, b, c), identity = _QUINTIC, jnp.eye(x.shape[1])
    # Coarser rounding could give the Gram matrix negative eigenvalues, which the iteration grows.
    with jax.default_matmul_precision("highest"):
        gram, factors = x.T @ x, []
        for _ in range(_ITERATIONS):
            factor = a * identity + b * gram + c * gram @ gram
            gram = factor @ gram @ factor
            factors.append(factor)
        product = functools.reduce(jnp.matmul, factors)
    return x @ product


def _direction(momentum: Array) -> Array:
    matrix = momentum.reshape(-1, momentum.shape[-1])
    return (0.2 * max(matrix.shape) ** 0.5 * polar(matrix)).reshape(momentum.shape)


def _is_hidden_kernel(name: str) -> bool:
    shared = name.startswith(("encoder.", "decoder.")) and not name.startswith(f"{SHARED_HEAD}.")
    return shared and name.endswith(".kernel")


def _split(tree: Params) -> tuple[dict[str, Array], dict[str, Array]]:
    """The hidden layers' kernels and everything else, by name."""
    others = by_name(tree)
    return {name: others.pop(name) for name in list(others) if _is_hidden_kernel(name)}, others


def muon(context: Context, settings: MethodSettings) -> Optimizer:
    """Like `base.adam`, it follows each batch's progress and ignores padding."""
    adam = base.adam(context, settings)

    def init(params: Params) -> tuple[dict[str, Array], PyTree]:
        kernels, others = _split(params)
        return optax.tree.zeros_like(kernels), adam.init(others)

    def update(grads: Params, state: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        (momenta, adam_state), batch = state, extra["batch"]
        kernel_grads, other_grads = _split(grads)
        kernels, _ = _split(params)
        momenta = optax.incremental_update(kernel_grads, momenta, batch.is_real * (1 - _MOMENTUM))
        ahead = optax.incremental_update(kernel_grads, momenta, 1 - _MOMENTUM)
        rate = base.MUON_FACTOR * base.scheduled_rate(context, settings, batch)
        updates, adam_state = adam.update(other_grads, adam_state, **extra)
        steps = jax.tree.map(lambda m, w: -rate * (_direction(m) + _DECAY * w), ahead, kernels)
        return curvature.join(grads, {}, updates | steps), (momenta, adam_state)

    return Optimizer(init, update)
