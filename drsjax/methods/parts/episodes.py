"""The settings of a method that meta-trains, and the form of its episodes."""

from dataclasses import dataclass

import jax
from jax import Array
from jaxtyping import Float

from drsjax.batch import Batch
from drsjax.methods import base
from drsjax.settings import DATASET, POSITIVE, Rule, setting


@dataclass(frozen=True)
class MetaSettings(base.BaselineSettings):
    """The settings that a method with a `meta_step` extends: its other data, and its episodes."""

    meta_data: str = setting("cifar10", "The dataset to meta-train on.", DATASET)
    meta_path: str = setting("", "A local copy of it.")
    meta_invert: bool = setting(False, "Swap its black and white, to match the stream's.")
    meta_steps: int = setting(2000, "Episodes, rounded up to whole passes.", POSITIVE)
    ways: int = setting(
        10, "Groups of one class in an episode.", Rule("2 or more", lambda n: n > 1)
    )
    shots: int = setting(5, "Examples of a group to learn from, and as many to test on.", POSITIVE)


def halves(settings: MetaSettings, episode: Batch) -> Float[Array, "2 ways shots *image"]:
    """The images to learn from and those to test on.

    Each example of an episode is a group of 2 x shots images, one below the other.
    """
    ways, _, *rest = episode.images.shape
    groups = episode.images.reshape(ways, 2 * settings.shots, -1, *rest)
    shuffled = jax.random.permutation(jax.random.fold_in(episode.key, 1), groups, axis=1)
    return shuffled.reshape(ways, 2, settings.shots, -1, *rest).swapaxes(0, 1)
