"""The Rényi divergence of diagonal Gaussians, and the paper's stability term g.

A Gaussian is a pair `(mean, log_std)` of arrays that broadcast together.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from drsjax._trees import require_real

Gaussian = tuple[ArrayLike, ArrayLike]

# `renyi_extended` leaves the divergence where the blended variance is this share of the prior's.
_MIN_BLEND = 0.05


def _log1p_over(u: Array) -> Array:
    """log(1 + u) / u, by its series near 0, where the quotient's derivative cancels."""
    near = jnp.abs(u) < 0.05
    coefficients = jnp.array([(-1) ** k / (k + 1) for k in reversed(range(12))], u.dtype)
    series = jnp.polyval(coefficients, jnp.where(near, u, 0))
    far = jnp.where(near, 1, u)
    return jnp.where(near, series, jnp.log1p(far) / far)


def max_log_ratio(dtype: jnp.dtype) -> float:
    """A bound on t under which exp(2t) is finite in `dtype`."""
    return math.log(jnp.finfo(dtype).max) / 2.02


def renyi_gaussian(posterior: Gaussian, prior: Gaussian, alpha: ArrayLike) -> Array:
    """Returns the Rényi divergence D_alpha(posterior || prior) of each dimension.

    With t = log(std_q / std_p) and S = alpha + (1 - alpha) exp(2t):

        D = alpha (mean_q - mean_p)^2 / (2 var_p S) + log(S) / (2 (1 - alpha)) - t

    This is KL at alpha = 1, and infinite where S <= 0, which alpha > 1 can reach.

    Args:
        posterior: q, as `(mean, log_std)`.
        prior: p, as `(mean, log_std)`.
        alpha: The order, above 0. It may be traced.

    Raises:
        TypeError: If an argument is complex.

    Example:
        >>> float(renyi_gaussian((1.0, 0.0), (0.0, 0.0), alpha=2.0))
        1.0
    """
    require_real("the Gaussians and alpha", posterior, prior, alpha)
    (mean, log_std), (prior_mean, prior_log_std) = posterior, prior
    distance = jnp.subtract(mean, prior_mean) * jnp.exp(-1.0 * prior_log_std)
    log_ratio = 1.0 * jnp.subtract(log_std, prior_log_std)
    t = jnp.minimum(log_ratio, max_log_ratio(log_ratio.dtype))
    excess = jnp.expm1(2 * t)
    blend_excess = (1 - alpha) * excess  # S - 1
    finite = blend_excess > -1
    blend_excess = jnp.where(finite, blend_excess, 0)
    value = alpha * distance**2 / (2 * (1 + blend_excess)) + excess * _log1p_over(blend_excess) / 2
    # Past the bound on t, log(S) is linear in t, or, for KL, D is as good as infinite.
    below_one = jnp.less(alpha, 1)
    tail = (log_ratio - t) / jnp.where(below_one, 1 - alpha, 1)
    finite &= below_one | (log_ratio == t)
    return jnp.where(finite | jnp.isnan(blend_excess + t), value + tail - log_ratio, jnp.inf)


def renyi_extended(posterior: Gaussian, prior: Gaussian, alpha: ArrayLike) -> Array:
    """Returns D_alpha(posterior || prior) of each dimension, extended to stay finite in training.

    It takes the arguments of `renyi_gaussian`, and equals it where the blended variance S is at
    least 0.05. From there it follows the tangent in log_std, so that its gradient leads back.
    """
    require_real("the Gaussians and alpha", posterior, prior, alpha)
    mean, log_std = posterior[0], 1.0 * jnp.asarray(posterior[1])
    above_one = jnp.greater(alpha, 1)
    edge = 0.5 * jnp.log((alpha - _MIN_BLEND * above_one) / jnp.where(above_one, alpha - 1, 1))
    edge = jnp.where(above_one, edge, max_log_ratio(log_std.dtype) / 4) + prior[1]
    inside = jnp.where(log_std > edge, edge, log_std)
    tangent = jnp.ones_like(inside)
    value, slope = jax.jvp(lambda s: renyi_gaussian((mean, s), prior, alpha), (inside,), (tangent,))
    return value + slope * (log_std - inside)


def variance_weights(prior_log_std: ArrayLike) -> Float[Array, "*batch latent"]:
    """Returns each dimension's share of the prior's variance, var_i / sum_j var_j (last axis)."""
    require_real("prior_log_std", prior_log_std)
    return jax.nn.softmax(2.0 * jnp.asarray(prior_log_std))


def weighted_renyi(
    posterior: Gaussian, prior: Gaussian, alpha: ArrayLike
) -> Float[Array, "*batch"]:
    """Returns sum_i w_i D_alpha(posterior_i || prior_i) over the last axis: the paper's g / lambda.

    Each Gaussian is `(mean, log_std)`, and w is the prior's `variance_weights`.
    """
    return (variance_weights(prior[1]) * renyi_gaussian(posterior, prior, alpha)).sum(axis=-1)
