"""What a learner receives, and how the device makes it from example indices."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from drsjax import augmentation
from drsjax.augmentation import NUM_TURNS
from drsjax.settings import TrainSettings

_VARY = 100  # Keeps these draws apart from a method's uses of a batch's key.


class Batch(NamedTuple):
    """One minibatch of one seed. A block has one more leading axis.

    Attributes:
        images: Floats of about unit size, shaped (batch, height, width, channels).
        labels: The output of the head that stands for each example's class.
        tasks: Each example's task.
        class_mask: (batch, head size): the outputs that compete.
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

    @property
    def is_real(self) -> Array:
        return self.progress >= 0


class Examples(NamedTuple):
    """A split on the device, shared by all seeds: its images and their class ids."""

    images: Array
    classes: Array


class Picks(NamedTuple):
    """Which examples make a batch, with -1 for padding, and the task that each one belongs to."""

    indices: Any
    tasks: Any


class TaskTable(NamedTuple):
    """One seed's tasks. `pixels` and `scaling` are the stream's.

    Attributes:
        classes: (task, place): its class ids, padded with -1.
        outputs: (task, place): their outputs.
        class_mask: (task, output): the outputs that compete in training.
        test_mask: The same in evaluation.
        shared_outputs: By class, its output of a shared head, or -1. The last entry is always -1.
    """

    classes: Any
    outputs: Any
    class_mask: Any
    test_mask: Any
    pixels: Any
    scaling: Any
    shared_outputs: Any


def rearrange(images: ArrayLike, sources: ArrayLike) -> Array:
    """Takes each image's pixels from the places in its row of `sources`; -1 gives 0."""
    images, sources = jnp.asarray(images), jnp.asarray(sources)[..., None]
    taken = jnp.take_along_axis(jax.lax.collapse(images, 1, 3), sources, axis=1)
    return jnp.where(sources >= 0, taken, 0).reshape(images.shape)


def scale(images: ArrayLike, scaling: ArrayLike | None) -> Array:
    """(x - 127.5) / 64, or asinh((x - mean) / deviation), which tames later tasks' outliers.

    `data.scaling` describes the rows of `scaling`.
    """
    images = jnp.asarray(images, jnp.float32)
    if scaling is None:
        return (images - 127.5) / 64
    mean, deviation, blank = jnp.asarray(scaling)[:, None, None, None]
    silent = (images == blank) | (deviation == 0)
    return jnp.where(silent, 0, jnp.arcsinh((images - mean) / deviation))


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


def right_outputs(examples: Examples, table: TaskTable, picks: Picks, labels: Array) -> Array:
    """A batch's `labels` for evaluation, where an example's class may not be one of its task's."""
    classes = examples.classes[jnp.maximum(picks.indices, 0)]
    in_task = (table.classes[picks.tasks] == classes[:, None]).any(axis=1)
    return jnp.where(in_task, labels, table.shared_outputs.at[classes].get(mode="clip"))


def gather(
    examples: Examples,
    table: TaskTable,
    picks: Picks,
    key: Array,
    progress: Array | float = 0.0,
    crop: int = 0,
    flip: bool = False,
) -> Batch:
    augment_key, key = jax.random.split(key)
    real, indices, tasks = picks.indices >= 0, jnp.maximum(picks.indices, 0), picks.tasks
    images = augment(examples.images[indices], augment_key, crop, flip)
    if table.pixels is not None:
        images = rearrange(images, table.pixels[tasks])
    is_own = table.classes[tasks] == examples.classes[indices, None]
    return Batch(
        images=scale(images, table.scaling),
        labels=(is_own * table.outputs[tasks]).sum(axis=1),
        tasks=tasks,
        class_mask=table.class_mask[tasks],
        weights=real.astype(jnp.float32),
        progress=jnp.asarray(progress),
        key=key,
    )


def upright(batch: Batch, train: TrainSettings) -> Batch:
    """With the outputs of a head that has one for each turn of a class, if `train` asks for it."""
    if not train.rotations:
        return batch
    class_mask = batch.class_mask.repeat(NUM_TURNS, axis=-1)
    return batch._replace(labels=NUM_TURNS * batch.labels, class_mask=class_mask)


def varied(batch: Batch, train: TrainSettings, distort: bool = True) -> Batch:
    """An `upright` batch, with the distortions and the random turns that `train` asks for."""
    distort_key, turn_key = jax.random.split(jax.random.fold_in(batch.key, _VARY))
    images, labels = batch.images, batch.labels
    if distort and train.distortion:
        images = augmentation.distorted(images, distort_key, train.distortion)
    if train.rotations:
        turns = jax.random.randint(turn_key, labels.shape, 0, NUM_TURNS, labels.dtype)
        images, labels = augmentation.turned(images, turns), labels + turns
    return batch._replace(images=images, labels=labels)
