"""`ibpcl`: continual learning with an Indian buffet process (Kumar, Chatterjee and Rai 2021).

The sticks run along each layer's units: pi_k = prod_{j <= k} nu_j, so later units are used less.
Each nu is Kumaraswamy(a, b), under a Beta(alpha, 1) prior. `parts.structure` has the rest.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.scipy.special import digamma
from jaxtyping import Float, PRNGKeyArray, Scalar

from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract
from drsjax.methods.parts import structure, units
from drsjax.methods.parts.units import ByLayer
from drsjax.settings import POSITIVE, setting

_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 10.0, 0.3


@dataclass(frozen=True)
class Settings(structure.StructureSettings):
    concentration: float = setting(
        0.5, "The first alpha, as a share of each layer's units.", POSITIVE, traced=True, search=2
    )


def log_pi(stick: Float[Array, "2 units"], uniform: Array | float) -> Float[Array, " units"]:
    """`stick` is a layer's (log a, log b) by unit, and nu = (1 - uniform^(1 / b))^(1 / a)."""
    a, b = jnp.exp(stick)
    return (jnp.log(-jnp.expm1(jnp.log(uniform) / b)) / a).cumsum()


def stick_kl(stick: Float[Array, "2 units"], alpha: Scalar) -> Scalar:
    """The sum of KL(Kumaraswamy(a, b) || Beta(alpha, 1)), which has a closed form."""
    a, b = jnp.exp(stick)
    harmonic = jnp.euler_gamma + digamma(b) + 1 / b
    return ((alpha / a - 1) * harmonic + jnp.log(a * b / alpha) - (b - 1) / b).sum()


def build(context: Context, settings: Settings) -> Method:
    def start(kernels: ByLayer) -> tuple[ByLayer, ByLayer]:
        def stick(kernel: Array, alpha: Array) -> Array:
            return jnp.zeros((2, kernel.shape[-1])).at[0].set(jnp.log(alpha))

        alphas = jax.tree.map(lambda k: jnp.float32(settings.concentration * k.shape[-1]), kernels)
        return jax.tree.map(stick, kernels, alphas), alphas

    def draw(sticks: ByLayer, key: PRNGKeyArray | None) -> ByLayer:
        if key is None:  # At b = 1 this gives log nu its mean, -1 / a.
            return jax.tree.map(lambda stick: log_pi(stick, 1 - 1 / math.e), sticks)
        by_unit = {layer: stick[0] for layer, stick in sticks.items()}
        uniform = optax.tree.random_like(key, by_unit, jax.random.uniform)
        return jax.tree.map(lambda s, u: log_pi(s, jnp.clip(u, 1e-6, 1 - 1e-6)), sticks, uniform)

    process = structure.Process(
        units.layers(context.model),
        start,
        draw,
        kl=lambda sticks, alphas: optax.tree.sum(jax.tree.map(stick_kl, sticks, alphas)),
        next_prior=lambda sticks, alphas: {
            name: jnp.maximum(alpha, jnp.exp(sticks[name][0].max()))
            for name, alpha in alphas.items()
        },
        temperature=lambda done: _FIRST_TEMPERATURE ** (1 - done) * _LAST_TEMPERATURE**done,
        mask_weight=lambda kernel: kernel.shape[-1] / kernel.size,  # a mean over a unit's inputs
        draws_mask=False,
    )
    return structure.build(context, settings, process)


CONTRACT = Contract(structure.ignores_masked_weights, off=None)
