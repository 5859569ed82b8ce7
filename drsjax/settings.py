"""The settings that all methods share: typed, described and checked in one place."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from drsjax.errors import UserError


class Rule(NamedTuple):
    """The values that a setting may take."""

    text: str
    holds: Callable[[Any], bool]


ANY = Rule("", lambda _: True)
POSITIVE = Rule("above 0", lambda value: 0 < value < math.inf)
NON_NEGATIVE = Rule("0 or more", lambda value: 0 <= value < math.inf)
FRACTION = Rule("in [0, 1)", lambda value: 0 <= value < 1)
RELAXATION = Rule("in (0, 2)", lambda value: 0 < value < 2)


def one_of(*choices: Any) -> Rule:
    return Rule("one of " + ", ".join(map(str, choices)), lambda value: value in choices)


def setting(default: Any, description: str, rule: Rule = ANY) -> Any:
    """A field of a `Section`. Its description feeds `--help` and the config reference."""
    return dataclasses.field(default=default, metadata={"description": description, "rule": rule})


_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Section:
    """A group of settings, checked when it is made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), type(field.default)
            if kind is float and type(value) is int:
                value = float(value)
                object.__setattr__(self, field.name, value)
            rule = field.metadata["rule"]
            if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
                raise UserError(f"{field.name} must be {_TYPE_NAMES[kind]}, not {value!r}")
            if not rule.holds(value):
                raise UserError(f"{field.name} must be {rule.text}, not {value!r}")


@dataclass(frozen=True)
class DataSettings(Section):
    name: str = setting(
        "cifar100", "The dataset.", one_of("cifar100", "tiny_imagenet", "fashion_mnist_sample")
    )
    path: str = setting("", "A local copy: the official archive, its unpacked folder or an .npz.")
    image_size: int = setting(
        0, "Resize images to this side, bicubically; 0 keeps their size.", NON_NEGATIVE
    )
    num_tasks: int = setting(10, "All the classes are dealt into this many tasks.", POSITIVE)
    validation_fraction: float = setting(
        0.1, "The share of each class's training images that is held out.", FRACTION
    )


@dataclass(frozen=True)
class ModelSettings(Section):
    encoder: str = setting(
        "small_cnn",
        "The network before the latent.",
        one_of("mlp", "paper_cnn", "paper_resnet", "small_cnn", "wide_cnn", "alexnet", "resnet18"),
    )
    dropout: float = setting(0.0, "The encoder's dropout rate.", FRACTION)
    latent_size: int = setting(32, "The width of z.", POSITIVE)
    sample_latent: bool = setting(True, "Sample z in training; False is the deterministic latent.")
    decoder_depth: int = setting(2, "Hidden layers between z and the heads.", NON_NEGATIVE)
    decoder_width: int = setting(512, "Their width.", POSITIVE)
    decoder_features: bool = setting(False, "Give the decoder the encoder's features beside z.")


@dataclass(frozen=True)
class TrainSettings(Section):
    epochs: int = setting(10, "Passes over each task, for every method.", POSITIVE)
    batch_size: int = setting(64, "Examples per gradient evaluation.", POSITIVE)
    learning_rate: float = setting(1e-3, "Adam's rate, before a method's `rate_factor`.", POSITIVE)
    crop: int = setting(0, "Shift training images by up to this many pixels.", NON_NEGATIVE)
    flip: bool = setting(False, "Mirror half of the training images.")


@dataclass(frozen=True)
class RunSettings(Section):
    """How a run is carried out. These may change between a run and its resume."""

    seeds_at_once: int = setting(
        0,
        "The most seeds in a device's `vmap`; 0 is one on a CPU, else all that fit.",
        NON_NEGATIVE,
    )
    device_gb: float = setting(
        0.0, "Each device's memory, in GB, to plan for; 0 asks the device.", NON_NEGATIVE
    )
    checkpoint_seconds: float = setting(60.0, "Time between checkpoints in a task.", NON_NEGATIVE)
