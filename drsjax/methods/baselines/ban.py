"""`ban`: Bayesian adaptation of network depth and width (Thapa and Li 2024).

The sticks run along the depth: pi_l = prod_{j <= l} nu_j, with each nu a Beta. The encoder is level
1. Each further level is a residual layer, which an empty mask removes:

    h + leaky_relu((W mask) h + gated bias)

`parts.structure` has the rest.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln, digamma
from jaxtyping import Float, PRNGKeyArray, Scalar

from drsjax.methods import base
from drsjax.methods.base import Context, Images, Method
from drsjax.methods.contract import Contract
from drsjax.methods.parts import structure, units
from drsjax.methods.parts.units import ByLayer
from drsjax.models import Model, Output, Params
from drsjax.settings import POSITIVE, inherited, setting


@dataclass(frozen=True)
class Settings(structure.StructureSettings):
    stability: float = base.stability(0.1, "kappa, the weight of the KL terms.", search=0)
    mask_rate: float = inherited(structure.StructureSettings, "mask_rate", 150.0)
    depth: int = setting(3, "K, the most levels, the encoder among them.", POSITIVE)
    prior_kept: float = setting(300.0, "a, of each stick's first Beta.", POSITIVE, traced=True)
    prior_dropped: float = setting(200.0, "b, of the same.", POSITIVE, traced=True)
    temperature: float = setting(0.1, "Of the relaxed masks.", POSITIVE, traced=True)


def deepened(model: Model, names: list[str]) -> Model:
    """The model with residual layers of these names at the end of its decoder."""

    def init(key: PRNGKeyArray) -> Params:
        params, width = model.init(key), len(model.init_head()["kernel"])
        for name, layer_key in zip(names, jax.random.split(key, len(names)), strict=True):
            kernel = jax.nn.initializers.lecun_normal()(layer_key, (width, width))
            layer = {"kernel": kernel, "bias": jnp.zeros(width)}
            params["decoder"] = {**params["decoder"], name: layer}
        return params

    def apply(params: Params, images: Images, key: PRNGKeyArray | None) -> Output:
        output = model.apply(params, images, key)
        h = output.hidden
        for layer in (params["decoder"][name] for name in names):
            h += jax.nn.leaky_relu(h @ layer["kernel"] + layer["bias"][None])
        return output._replace(hidden=h)

    return model._replace(init=init, apply=apply)


def stick_kl(sticks: Float[Array, "2 levels"], prior: Float[Array, "2 levels"]) -> Scalar:
    """The sum of KL(Beta(a, b) || Beta(c, d)). Both hold logarithms."""
    (a, b), (c, d) = jnp.exp(sticks), jnp.exp(prior)
    # The rest of the gradient cancels, and would leave only rounding noise for Adam to follow.
    more_a, more_b, logs = jax.lax.stop_gradient((a - c, b - d, betaln(c, d) - betaln(a, b)))
    both = digamma(a + b)
    return (logs + more_a * (digamma(a) - both) + more_b * (digamma(b) - both)).sum()


def build(context: Context, settings: Settings) -> Method:
    names = [f"residual_{level}" for level in range(1, settings.depth)]
    levels = dict.fromkeys(units.layers(context.model), 0)
    levels |= {f"decoder.{name}": level for level, name in enumerate(names, 1)}

    def start(_: ByLayer) -> tuple[Array, Array]:
        prior = jnp.log(jnp.array([settings.prior_kept, settings.prior_dropped]))
        sticks = jnp.tile(prior[:, None], settings.depth)
        return sticks, sticks

    def draw(sticks: Array, key: PRNGKeyArray | None) -> ByLayer:
        a, b = jnp.exp(sticks)
        log_pi = jnp.log(a / (a + b) if key is None else jax.random.beta(key, a, b)).cumsum()
        return {layer: log_pi[level] for layer, level in levels.items()}

    process = structure.Process(
        list(levels),
        start,
        draw,
        stick_kl,
        next_prior=lambda sticks, _: sticks,
        temperature=lambda _: settings.temperature,
        mask_weight=lambda _: 1.0,
        draws_mask=True,
    )
    deeper = context._replace(model=deepened(context.model, names))
    return structure.build(deeper, settings, process)


CONTRACT = Contract(
    structure.ignores_masked_weights, off=None, settings={"temperature": 1.0, "mask_rate": 20.0}
)
