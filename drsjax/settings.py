"""The settings that all methods share: typed, described and checked in one place."""

import dataclasses
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from drsjax._registry import BUILT_IN_ENCODERS, DATASETS
from drsjax.errors import UserError


class Rule(NamedTuple):
    """The values that a setting may take."""

    text: str
    holds: Callable[[Any], bool]


ANY = Rule("", lambda _: True)
POSITIVE = Rule("above 0", lambda value: 0 < value < math.inf)
NON_NEGATIVE = Rule("0 or more", lambda value: 0 <= value < math.inf)
FRACTION = Rule("in [0, 1)", lambda value: 0 <= value < 1)
SHARE = Rule("in [0, 1]", lambda value: 0 <= value <= 1)
_ABOVE_ROUNDING = Rule("0.001 or more", lambda value: 1e-3 <= value < math.inf)
RELAXATION = Rule("in (0, 2)", lambda value: 0 < value < 2)


def one_of(*choices: object) -> Rule:
    """The rule that a setting is one of `choices`."""
    return Rule("one of " + ", ".join(map(str, choices)), lambda value: value in choices)


AUTO = "auto"


def setting(
    default: Any,
    description: str,
    rule: Rule = ANY,
    auto: str = "",
    *,
    traced: bool = False,
    search: float = 0.0,
    kind: type | None = None,
) -> Any:
    """A field of a method's settings, or of any other section of the config.

    Args:
        default: Its type is the setting's: bool, int, float or str.
        description: For `--help` and the config reference.
        rule: The values that it may take, such as `POSITIVE` or `one_of("x", "y")`.
        auto: How the data decides the value. If given, the setting may also be "auto".
        traced: Whether the method gets this float as a traced scalar, on which it can't branch.
            All values then share one compiled program, and a sweep maps over them.
        search: If above 0, tuning by default looks this many times above and below the config's.
        kind: The setting's type, if its default is "auto".

    Returns:
        A dataclass field. Making the section raises `UserError` if its value breaks the rule.
    """
    if auto:
        description += f" auto: {auto}."
        rule = rule._replace(text=rule.text and f"{rule.text}, or auto")
    metadata = {"description": description, "rule": rule, "auto": bool(auto)}
    metadata |= {"traced": traced, "search": search, "kind": kind or type(default)}
    return dataclasses.field(default=default, metadata=metadata)


def inherited(section: Any, name: str, default: Any) -> Any:
    """A parent section's setting, with another default."""
    return dataclasses.field(default=default, metadata=section.__dataclass_fields__[name].metadata)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def varying(choices: Sequence[Mapping[str, object]]) -> list[str]:
    """The keys whose values are not the same in all."""
    keys = dict.fromkeys(key for choice in choices for key in choice)
    return [key for key in keys if len({repr(choice.get(key)) for choice in choices}) > 1]


def assignments(section: str, values: Mapping[str, object]) -> list[str]:
    """KEY=VALUE for each dotted key, without the name of `section`."""
    texts = (str(v).removesuffix(".0") if isinstance(v, float) else v for v in values.values())
    return [f"{k.removeprefix(f'{section}.')}={v}" for k, v in zip(values, texts, strict=True)]


def label(method: str, values: Mapping[str, object]) -> str:
    """A method with some settings, such as "drs_kfac stability=5"."""
    return " ".join([method, *assignments(method, values)])


_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


def _is_tracer(value: object) -> bool:
    """Only a process that has imported JAX can hold one."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)


@dataclass(frozen=True)
class Section:
    """A group of settings, checked when it is made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), field.metadata["kind"]
            if _is_tracer(value) or (field.metadata["auto"] and value == AUTO):
                continue
            if kind is float and type(value) is int:
                value = float(value)
                object.__setattr__(self, field.name, value)
            rule = field.metadata["rule"]
            if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
                raise UserError(f"{field.name} must be {_TYPE_NAMES[kind]}, not {value!r}")
            if not rule.holds(value):
                raise UserError(f"{field.name} must be {rule.text}, not {value!r}")

    def traced(self) -> dict[str, float]:
        """The settings that compiled programs take as arguments."""
        fields = (field for field in dataclasses.fields(self) if field.metadata["traced"])
        return {field.name: getattr(self, field.name) for field in fields}


# No namespace can be written, so no name leads TFDS to a remote register.
_TFDS_NAME = r"tfds:\w+(/\w[\w.-]*)?(:[0-9][0-9.*]*)?"
DATASET = Rule(
    f"one of {', '.join(DATASETS)}, tfds:NAME[/CONFIG][:VERSION]",
    lambda value: value in DATASETS or bool(re.fullmatch(_TFDS_NAME, value)),
)


@dataclass(frozen=True)
class DataSettings(Section):
    """The config's `data` section: which dataset, and how it is split into tasks."""

    name: str = setting("cifar100", "The dataset.", DATASET)
    path: str = setting("", "A local copy: an archive, a folder or an .npz.")
    layout: str = setting(
        "auto",
        "Where an array of images has its channels.",
        one_of("channels_first", "channels_last"),
        auto="by its shape",
    )
    image_size: int = setting(
        0, "Resize images to this side, bicubically; 0 is the dataset's own rule.", NON_NEGATIVE
    )
    standardize: bool = setting(
        False, "Scale inputs by the first task's statistics, as data beyond 8 bits always is."
    )
    scenario: str = setting(
        "task", "Task-, domain- or class-incremental.", one_of("task", "domain", "class")
    )
    tasks: str = setting(
        "classes",
        "What tells the tasks apart.",
        one_of("classes", "given", "shards", "people", "permuted", "rotated"),
        auto="given if the data has task ids, else classes",
    )
    num_tasks: int = setting(
        10,
        "All the classes, examples or people are dealt into this many tasks.",
        POSITIVE,
        auto="those given, else up to 10, with two classes or more in each",
    )
    validation_fraction: float = setting(
        0.1, "The share of each class's training examples that is held out.", FRACTION
    )
    train_size: int = setting(0, "The most training examples in a task; 0 is all.", NON_NEGATIVE)
    validation_size: int = setting(0, "The most validation examples; 0 is all.", NON_NEGATIVE)
    test_size: int = setting(0, "The most test examples; 0 is all.", NON_NEGATIVE)
    people_per_task: int = setting(
        0, "The most people in a task of people; 0 is as many as fill its sizes.", NON_NEGATIVE
    )
    output_multiple: int = setting(
        64,
        "On given tasks a shared head has a multiple of this many outputs, as room for more.",
        POSITIVE,
    )
    revision: int = setting(
        2,
        "The rules for splits, scaling and `auto` budgets. A workdir begun before 0.10.0 keeps 1.",
        one_of(1, 2),
    )
    class_order: str = setting(
        "seed",
        "The order in which classes are dealt: seed (shuffled by each), pycil (PyCIL's, by NumPy's "
        "seed 1993), sorted, or all their names with commas.",
    )
    first_task_classes: int = setting(
        0, "The classes of the first task, such as 50 for B50; 0 is an equal share.", NON_NEGATIVE
    )

    @property
    def head_multiple(self) -> int:
        """`output_multiple`, where it applies."""
        return self.output_multiple if self.tasks == "given" and self.scenario != "task" else 1

    @property
    def task_sizes(self) -> tuple[int, int, int]:
        return self.train_size, self.validation_size, self.test_size


@dataclass(frozen=True)
class ModelSettings(Section):
    encoder: str = setting(
        "small_cnn",
        f"The network before the latent: {', '.join(BUILT_IN_ENCODERS)}, or one of your own.",
        auto="mlp for vectors and below 12 pixels a side, small_cnn up to 96, then resnet18",
    )
    dropout: float = setting(0.0, "The encoder's dropout rate.", FRACTION)
    latent_size: int = setting(32, "The width of z.", POSITIVE)
    sample_latent: bool = setting(True, "Sample z in training; False is the deterministic latent.")
    decoder_depth: int = setting(2, "Hidden layers between z and the heads.", NON_NEGATIVE)
    decoder_width: int = setting(512, "Their width.", POSITIVE)
    decoder_features: bool = setting(False, "Give the decoder the encoder's features beside z.")


@dataclass(frozen=True)
class TrainSettings(Section):
    epochs: int = setting(
        10,
        "Passes over each task, for every method.",
        POSITIVE,
        auto="5, with a `min_steps` of 500 unless you set that",
    )
    batch_size: int = setting(64, "Examples per gradient evaluation.", POSITIVE)
    learning_rate: float = setting(
        1e-3, "The rate, before a method's `rate_factor`.", POSITIVE, traced=True
    )
    crop: int = setting(0, "Shift training images by up to this many pixels.", NON_NEGATIVE)
    flip: bool = setting(False, "Mirror half of the training images.")
    min_steps: int = setting(
        0, "A task gets more epochs if it needs them to reach this many steps.", NON_NEGATIVE
    )
    distortion: float = setting(
        0.0, "The strength of TrivialAugment's distortions; 1 is about its wide ranges.", SHARE
    )
    rotations: bool = setting(
        False, "Learn each class's quarter turns as further classes, and average them at test time."
    )
    precision: str = setting(
        "float32",
        "The inputs of a training step's products. Sums, weights and proxes stay in float32.",
        one_of("float32", "bfloat16"),
    )

    @property
    def num_turns(self) -> int:
        return 4 if self.rotations else 1


@dataclass(frozen=True)
class ReadoutSettings(Section):
    """What answers when the task is unknown. Read-outs never affect training."""

    kind: str = setting(
        AUTO,
        "What gives `accuracy` and the predictions. With any but head, the others are scored too.",
        one_of("head", "mean", "gaussian", "ridge"),
        auto="head if the task is known or the workdir's runs have only that, else gaussian",
    )
    shrinkage: float = setting(
        AUTO,
        "Added to each covariance's diagonal, as a share of the mean variance.",
        _ABOVE_ROUNDING,
        auto="chosen on held-out examples",
        kind=float,
    )
    class_share: float = setting(
        AUTO,
        "The share of a class's own covariance in its Gaussian; 0 is LDA.",
        SHARE,
        auto="chosen on held-out examples",
        kind=float,
    )
    random_features: int = setting(
        0, "The width for ridge, which is scored if this is above 0. Try 4096.", NON_NEGATIVE
    )
    drift_ridge: float = setting(
        0.3,
        "The ridge of the map that carries the statistics along with the features.",
        _ABOVE_ROUNDING,
    )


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
    cells_at_once: int = setting(
        0,
        "The most cells in a group of a sweep; 0 is up to 32, with up to 4 GB of state.",
        NON_NEGATIVE,
    )
    tensorboard: bool = setting(False, "Write TensorBoard logs. It needs the tensorboard extra.")
    cache_data: bool = setting(
        False,
        "Keep the decoded images of your own files for next time, until `drsjax clear-cache`.",
    )
