"""The methods, encoders, datasets and executors by name. Listing them imports no JAX."""

import pkgutil
from collections import UserDict
from typing import Any


class Registry(UserDict[str, Any]):
    """An entry that is text is the address of a built-in object, imported when it is asked for."""

    def __getitem__(self, name: str) -> Any:
        entry = self.data[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


_REFERENCES = "finetune", "single", "joint"
_DRS = "drs_kfac", "drs_paper"
_ABLATIONS = "kl_summed", "renyi_summed", "kfac_summed", "drs_diagonal", "drs_l1"
_RIVALS = (
    *("l2", "ewc", "si", "lwf", "vcl", "evcl", "ucl", "tag", "upgd", "spg"),
    *("gpm", "sgp", "hat", "wsn", "ibpcl", "ban", "replay", "agem", "pocl", "sbmcl"),
    "frozen",
)
METHODS = Registry(
    {name: f"drsjax.methods.drs.{name}" for name in _DRS}
    | {name: f"drsjax.methods.{name}" for name in _REFERENCES}
    | {name: f"drsjax.methods.drs.{name}" for name in _ABLATIONS}
    | {name: f"drsjax.methods.baselines.{name}" for name in _RIVALS}
)
BUILT_IN_METHODS = tuple(METHODS)

BUILT_IN_ENCODERS = (
    *("mlp", "mlp_2x400", "paper_cnn", "paper_resnet", "small_cnn", "wide_cnn", "pooled_narrow"),
    *("pooled_cnn", "pooled_wide", "pyramid_narrow", "pyramid_wide", "alexnet", "resnet18"),
)
ENCODERS = Registry({name: f"drsjax.models.encoders:{name}" for name in BUILT_IN_ENCODERS})

_DATASETS = (
    *("cifar10", "cifar100", "tiny_imagenet", "imagenet", "mnist", "fashion_mnist"),
    *("fashion_mnist_sample", "emnist", "celeba", "casia", "omniglot", "custom"),
)
DATASETS = Registry({name: f"drsjax.data.sources.catalog:{name.upper()}" for name in _DATASETS})

EXECUTORS = "slurm", "local"  # submitit's
