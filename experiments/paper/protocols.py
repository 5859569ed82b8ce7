"""The data, network and budget that the methods of an experiment share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from drsjax import config

SEEDS, FULL_SEEDS, TRIAL_SEEDS = (0, 1, 2), (0, 1, 2, 3, 4), (100,)


class Protocol(NamedTuple):
    """A shipped config, changes to it, and the further changes of its full setting for a GPU."""

    title: str
    config: str
    changes: Mapping[str, Any]
    full: Mapping[str, Any]


def _of(method: str, **settings: Any) -> dict[str, Any]:
    return {f"{method}.{key}": value for key, value in settings.items()}


_RESNET = {"model.encoder": "resnet18", "train.epochs": 50}  # The paper's tables use ResNet-18.
_LONGER = {"train.epochs": 100}
# Without its penalty each is `finetune`, whose tuned rate it takes.
_SMALL = _of("kl_summed", rate_factor=0.125) | _of("renyi_summed", rate_factor=0.125)
_TINY = _SMALL | {"data.name": "tiny_imagenet", "data.image_size": 32, "train.epochs": 5}
_ALEXNET = {"model.encoder": "alexnet", "model.dropout": 0.5, "train.epochs": 20}
_ALEXNET |= _of("drs_kfac", distillation=1.0, temperature=4.0, rank=256, rate_factor=0.3)
_LONG = {"data.num_tasks": 100, "model.encoder": "paper_cnn"}
_LONG |= _of("drs_kfac", distillation=2.0, temperature=4.0, stability=16.0)
# A cheap stand-in for `cifar100` in trials, with three times the validation images.
_NARROW = {"model.encoder": "pooled_narrow", "train.epochs": 12, "data.validation_fraction": 0.3}
# 20 tasks x 14 epochs x 2,250 images / 63 = 10,000 steps
_MLP = {"data.num_tasks": 20, "model.encoder": "mlp", "train.epochs": 14, "train.batch_size": 63}

PROTOCOLS = {
    "cifar100": Protocol("CIFAR-100, 10 tasks", "cifar100", {}, _LONGER),
    "tinyimagenet": Protocol("Tiny-ImageNet, 20 tasks", "tinyimagenet", {}, _LONGER),
    "cifar100_20": Protocol("CIFAR-100, 20 tasks", "cifar100_20", {}, _LONGER),
    "pyramid": Protocol("CIFAR-100, 10 tasks, pyramid", "cifar100_pyramid", {}, _LONGER),
    "narrow": Protocol("CIFAR-100, 10 tasks, narrow", "cifar100", _NARROW, _LONGER),
    "alexnet": Protocol("CIFAR-100, 10 tasks, AlexNet", "cifar100_small", _ALEXNET, _LONGER),
    "small": Protocol("CIFAR-100 [10]", "cifar100_small", _SMALL, _RESNET),
    "small_20": Protocol(
        "CIFAR-100 [20]", "cifar100_small", _SMALL | {"data.num_tasks": 20}, _RESNET
    ),
    "emnist": Protocol("EMNIST [10]", "emnist", {}, _RESNET),
    "emnist_20": Protocol("EMNIST [20]", "emnist_20", {}, _RESNET),
    "tiny_20": Protocol(
        "Tiny-ImageNet [20]", "cifar100_small", _TINY | {"data.num_tasks": 20}, _RESNET
    ),
    "tiny_100": Protocol(
        "Tiny-ImageNet [100]",
        "cifar100_small",
        _TINY | _LONG,
        {"train.epochs": 50},
    ),
    "mlp": Protocol("CIFAR-100 [20], MLP", "cifar100_small", _MLP, {}),
}


class Arm(NamedTuple):
    """One method under one protocol, with any changes by dotted key."""

    protocol: str
    method: str
    changes: tuple[tuple[str, Any], ...] = ()
    seeds: tuple[int, ...] = SEEDS

    def changed(self, **settings: Any) -> Arm:
        """With changes to the method's own settings."""
        return self._replace(changes=(*self.changes, *_of(self.method, **settings).items()))

    @property
    def label(self) -> str:
        changes = (f"{key.partition('.')[2]}={value}" for key, value in self.changes)
        return ",".join((self.method, *changes))

    def resolve(self, full: bool) -> dict[str, Any]:
        """Every dotted key's value."""
        protocol = PROTOCOLS[self.protocol]
        changes = {**protocol.changes, **(protocol.full if full else {}), **dict(self.changes)}
        changes["data.revision"] = 1  # The records have its validation splits.
        return config.resolve(f"{protocol.config}:{self.method}", changes)[1]

    def seeds_in(self, full: bool) -> tuple[int, ...]:
        return FULL_SEEDS if full and self.seeds != TRIAL_SEEDS else self.seeds
