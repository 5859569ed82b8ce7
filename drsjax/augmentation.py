"""Varies scaled images on the device: random distortions, and quarter turns as further classes."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

Images = Float[Array, "batch height width channels"]

NUM_TURNS = 4
_WHITE = 2.0  # Scaled pixels run from about -2 to 2.
_MAX_ANGLE = jnp.pi / 6  # Far enough from 45 degrees that an image's quarter turn stays plain.
_NUM_WARPS, _NUM_TONES = 5, 7


def _warped(image: Array, amounts: Float[Array, " 5"]) -> Array:
    """Sheared, shifted and rotated about its middle, to the nearest pixel, on grey."""
    shear_rows, shear_columns, down, right, turn = amounts
    height, width = image.shape[:2]
    y, x = jnp.mgrid[:height, :width] - (jnp.array([height, width])[:, None, None] - 1) / 2
    sin, cos = jnp.sin(_MAX_ANGLE * turn), jnp.cos(_MAX_ANGLE * turn)
    rows = cos * y + (shear_rows - sin) * x + (height - 1 + down * height) / 2
    columns = cos * x + (shear_columns + sin) * y + (width - 1 + right * width) / 2
    places = jnp.rint(rows).astype(int), jnp.rint(columns).astype(int)
    return image.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _toned(image: Array, amounts: Float[Array, " 7"]) -> Array:
    """With other brightness, colour, contrast or sharpness; posterised, solarised or stretched."""
    brightness, colour, contrast, sharpness, coarseness, solarising, stretching = amounts
    edged = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    blurred = (edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]) / 4
    low, high = image.min((0, 1), keepdims=True), image.max((0, 1), keepdims=True)
    stretched = _WHITE * (2 * image - low - high) / jnp.maximum(high - low, 1e-3)
    step = _WHITE * 2 ** (6 * jnp.abs(coarseness) - 7)
    changes = (
        brightness * (image + _WHITE),
        colour * (image - image.mean(axis=-1, keepdims=True)),
        contrast * (image - image.mean()),
        sharpness * (image - blurred),
        (coarseness != 0) * ((jnp.floor(image / step) + 0.5) * step - image),
        (solarising != 0) * (image > _WHITE * (1 - 2 * jnp.abs(solarising))) * -2 * image,
        (stretching != 0) * (stretched - image),
    )
    return jnp.clip(image + sum(changes), jnp.minimum(low, -_WHITE), jnp.maximum(high, _WHITE))


def distorted(images: Images, key: PRNGKeyArray, strength: float) -> Images:
    """Gives each image one of twelve distortions, or none, by a uniformly random amount.

    This is TrivialAugment (Müller and Hutter 2021). At a strength of 1 it has that paper's wide
    ranges, except that it shifts by up to half a side, rotates by up to 30 degrees and never
    equalises.
    """
    choice_key, amount_key = jax.random.split(key)
    count = _NUM_WARPS + _NUM_TONES
    choices = jax.random.randint(choice_key, (len(images),), 0, count + 1)
    sizes = jax.random.uniform(amount_key, (len(images), 1), images.dtype, -strength, strength)
    amounts = sizes * jax.nn.one_hot(choices, count, dtype=images.dtype)
    images = jax.vmap(_toned)(images, amounts[:, _NUM_WARPS:])
    return jax.vmap(_warped)(images, amounts[:, :_NUM_WARPS])


def all_turns(images: Images) -> Float[Array, "4 batch side side channels"]:
    return jnp.stack([jnp.rot90(images, turns, (1, 2)) for turns in range(NUM_TURNS)])


def turned(images: Images, turns: Int[Array, " batch"]) -> Images:
    """Each image after its own number of quarter turns."""
    which = jnp.broadcast_to(turns[:, None, None, None], images.shape)
    return jax.lax.select_n(which, *all_turns(images))


def over_turns(scores: Float[Array, "4 batch outputs"]) -> Float[Array, "batch classes"]:
    """A class's mean score over the turns of an image. Output 4c + k is class c, turned k times."""
    return jnp.stack([scores[turns, :, turns::NUM_TURNS] for turns in range(NUM_TURNS)]).mean(
        axis=0
    )
