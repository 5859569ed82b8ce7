"""What a learner receives, and how the device makes it from example indices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Batch(NamedTuple):
    """One minibatch of one seed. A block has one more leading axis.

    Attributes:
        images: Floats, (uint8 - 127.5) / 64, shaped (batch, height, width, channels).
        labels: Each example's class, counted within its task.
        tasks: Each example's task.
        class_mask: (batch, head size): which outputs its task uses.
        weights: 1 for an example and 0 for padding.
        progress: The share of the task's budget spent before this batch. It is negative for a
            batch that only pads a block, which must change nothing.
        key: This batch's randomness.
    """

    images: Array
    labels: Array
    tasks: Array
    class_mask: Array
    weights: Array
    progress: Array
    key: Array


class Examples(NamedTuple):
    """A split on the device, shared by all seeds: uint8 images and their class ids."""

    images: Array
    classes: Array


class ClassTable(NamedTuple):
    """One seed's deal: each class's task and label, and the outputs that each task uses."""

    tasks: Array
    labels: Array
    class_mask: Array


def augment(images: Array, key: Array, crop: int, flip: bool) -> Array:
    """Shifts each image by up to `crop` pixels, filling with zeros, and mirrors half if `flip`."""
    crop_key, flip_key = jax.random.split(key)
    if crop:
        padded = jnp.pad(images, ((0, 0), (crop, crop), (crop, crop), (0, 0)))
        corners = jax.random.randint(crop_key, (len(images), 2), 0, 2 * crop + 1, jnp.int32)
        shape, zero = images.shape[1:], jnp.int32(0)
        images = jax.vmap(lambda x, at: jax.lax.dynamic_slice(x, (*at, zero), shape))(
            padded, corners
        )
    if flip:
        mirrored = jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1))
        images = jnp.where(mirrored, images[:, :, ::-1], images)
    return images


def gather(
    examples: Examples,
    table: ClassTable,
    indices: Array,
    key: Array,
    progress: Array | float = 0.0,
    crop: int = 0,
    flip: bool = False,
) -> Batch:
    """The batch of the examples at `indices`, where -1 marks padding."""
    augment_key, key = jax.random.split(key)
    real, indices = indices >= 0, jnp.maximum(indices, 0)
    images = augment(examples.images[indices], augment_key, crop, flip)
    classes = examples.classes[indices]
    tasks = table.tasks[classes]
    return Batch(
        images=(images.astype(jnp.float32) - 127.5) / 64,
        labels=table.labels[classes],
        tasks=tasks,
        class_mask=table.class_mask[tasks],
        weights=real.astype(jnp.float32),
        progress=jnp.asarray(progress),
        key=key,
    )
