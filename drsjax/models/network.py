"""The model: image -> encoder -> Gaussian latent z -> shared decoder -> one head per task.

Parameters are `{part: {layer: {name: array}}}`, for the parts "encoder" and "decoder". A head is
`{"kernel", "bias"}`; methods keep the heads, since they differ in which of them train.

Where all tasks share one head, it is the decoder's last layer, "output", so that whatever protects
the shared weights protects it too. Each task's own head is then `{}`, which changes nothing.

Without the latent there is no z and no hidden layer in the decoder: a head takes the features.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from drsjax._registry import ENCODERS
from drsjax._trees import PyTree
from drsjax.curvature import Probe
from drsjax.errors import UserError
from drsjax.models import probes
from drsjax.models.encoders import MIN_IMAGE_SIZE
from drsjax.models.layers import dense_relu, flatten, reroute
from drsjax.settings import ModelSettings

Params = dict[str, PyTree]
Images = Float[Array, "batch height width channels"]
Features = Float[Array, "batch features"]

SHARED_HEAD = "decoder.output"


class Output(NamedTuple):
    """The Gaussian q(z | x) of each image, and the decoder's output, which `head_logits` takes."""

    mean: Float[Array, "batch latent"]
    log_std: Float[Array, "batch latent"]
    hidden: Features  # With a shared head, these are the logits already.


def _no_features(params: Params, images: Images) -> Features:
    raise NotImplementedError("this model gives no features")


class Model(NamedTuple):
    """Pure functions of one network.

    Attributes:
        init: `init(key)` gives the encoder's and the decoder's parameters.
        init_head: `init_head()` gives a head of zeros. A random one would send large, meaningless
            gradients into the shared layers at the start of each task.
        apply: `apply(params, images, key)` gives an `Output`. A key of None turns dropout off and
            sets z to its mean.
        probe: `apply` without a key, in the form that `curvature.batch_sums` takes.
        image_shape: (height, width, channels).
        head_size: A head's outputs.
        shared_head: Whether all tasks have the same one.
        rebuild: `rebuild(latent=..., shared_head=...)` gives the model with either changed.
        features: `features(params, inputs)` gives the encoder's features, which come before the
            latent, with no randomness. Read-outs classify by them.
    """

    init: Callable[[Array], Params]
    init_head: Callable[[], Params]
    apply: Callable[[Params, Images, Array | None], Output]
    probe: Probe
    image_shape: tuple[int, ...]
    head_size: int
    shared_head: bool
    rebuild: Callable[..., Model]
    features: Callable[[Params, Images], Features] = _no_features


def head_logits(head: Params, hidden: Features) -> Float[Array, "batch classes"]:
    """Returns a task's logits from `Output.hidden`. With a shared head, `head` is `{}`."""
    return hidden @ head["kernel"] + head["bias"][None] if head else hidden


class _Part(nn.Module):
    settings: ModelSettings
    latent: bool
    shared_outputs: int = 0


class _Encoder(_Part):
    @nn.compact
    def __call__(self, images: Array, train: bool) -> tuple[Array, Array, Array]:
        def drop(x: Array, rate: float) -> Array:
            return nn.Dropout(rate, deterministic=not train)(x)

        with nn.intercept_methods(reroute):
            features = flatten(ENCODERS[self.settings.encoder](images, drop, self.settings.dropout))
        if not self.latent:
            return features, jnp.zeros_like(features), features
        size = self.settings.latent_size
        mean = nn.Dense(size, name="mean")(features)
        zeros, bias = nn.initializers.zeros, nn.initializers.constant(-1.0)
        log_std = nn.Dense(size, kernel_init=zeros, bias_init=bias, name="log_std")(features)
        return mean, log_std, features


class _Decoder(_Part):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(self.settings.decoder_depth if self.latent else 0):
            x = dense_relu(x, self.settings.decoder_width)
        if self.shared_outputs:
            x = nn.Dense(self.shared_outputs, kernel_init=nn.initializers.zeros, name="output")(x)
        return x


class _Network(_Part):
    @nn.compact
    def __call__(self, images: Array, train: bool) -> Output:
        encoder = _Encoder(self.settings, self.latent, name="encoder")
        mean, log_std, features = encoder(images, train)
        z = mean
        if self.latent and train and self.settings.sample_latent:
            z += jnp.exp(log_std) * jax.random.normal(self.make_rng("latent"), mean.shape)
        if self.latent and self.settings.decoder_features:
            z = jnp.concatenate([z, features], axis=-1)
        hidden = _Decoder(self.settings, self.latent, self.shared_outputs, name="decoder")(z)
        return Output(mean, log_std, hidden)


def build(
    settings: ModelSettings,
    image_shape: tuple[int, ...],
    head_size: int,
    shared_head: bool = False,
    latent: bool = True,
) -> Model:
    """The model for images shaped (height, width, channels) and heads of `head_size` classes."""
    smallest = MIN_IMAGE_SIZE.get(settings.encoder, 1)
    if min(image_shape[:2]) < smallest:
        raise UserError(
            f"{settings.encoder} needs images of at least {smallest}x{smallest}, "
            f"not {image_shape[0]}x{image_shape[1]}; set data.image_size"
        )
    network = _Network(settings, latent, head_size if shared_head else 0)

    def init(key: Array) -> Params:
        variables = network.init(key, jnp.zeros((1, *image_shape)), False)
        if others := variables.keys() - {"params"}:
            raise UserError(
                f"the encoder {settings.encoder} keeps {', '.join(others)}, which no prox can "
                "protect; use GroupNorm or LayerNorm in place of BatchNorm"
            )
        return {"encoder": {}, "decoder": {}, **variables.get("params", {})}

    def apply(params: Params, images: Array, key: Array | None) -> Output:
        rngs = None if key is None else {"params": key}  # Flax derives every stream from this one
        return cast(Output, network.apply({"params": params}, images, key is not None, rngs=rngs))

    def features(params: Params, inputs: Array) -> Array:
        variables = {"params": params["encoder"]}
        return cast(Array, _Encoder(settings, latent=False).apply(variables, inputs, False)[0])

    def init_head() -> Params:
        if shared_head:
            return {}
        images = jnp.zeros((1, *image_shape))
        width = jax.eval_shape(lambda: apply(init(jax.random.key(0)), images, None)).hidden.shape[1]
        return {"kernel": jnp.zeros((width, head_size)), "bias": jnp.zeros(head_size)}

    probe = probes.build(lambda params, images: apply(params, images, None))
    options = {"shared_head": shared_head, "latent": latent}
    rebuild = functools.partial(build, settings, image_shape, head_size, **options)
    return Model(
        init, init_head, apply, probe, image_shape, head_size, shared_head, rebuild, features
    )
