"""Lets a workdir go on under the settings that it began with, after their defaults have changed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from drsjax import _nystrom, kronecker
from drsjax.settings import Section

_EXACT_FISHER = {"examples": 0, "positions": 0}  # as in 0.1.0
# By section, the settings that an earlier release's run.json lacks, and the values that it implied.
_IMPLIED: dict[str, dict[str, Any]] = {
    "data": {"scenario": "task", "tasks": "classes", "standardize": False, "output_multiple": 1}
    | {"revision": 1}
    | dict.fromkeys(("train_size", "validation_size", "test_size", "people_per_task"), 0),
    "train": {"min_steps": 0},
    "drs_kfac": {**_EXACT_FISHER, "end_at": "x", "distillation": 0.0, "decay_to": "zero"},
    "kfac_summed": {**_EXACT_FISHER, "distillation": 0.0, "decay_to": "zero"},
}
_ANY_METHOD = {"latent": True, "optimizer": "adam"}


def completed(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, with the values that it implied for settings added since."""
    methods = config.keys() - {"seeds", "data", "model", "train"}
    config = {k: _ANY_METHOD | v if k in methods else v for k, v in config.items()}
    return {k: _IMPLIED[k] | v if k in _IMPLIED else v for k, v in config.items()}


def earlier_defaults(method: str, config: Mapping[str, Any], settings: Section) -> dict[str, Any]:
    """The values that the stored run had by default, for the `settings` now left at theirs."""
    stored = config.get(method, {})
    earlier = {key: value for key, value in _IMPLIED.get(method, {}).items() if key not in stored}
    if "examples" in earlier and stored.get("rank") == 0:  # Its default changed when those came.
        earlier["rank"] = 0
    untouched = (f for f in dataclasses.fields(settings) if getattr(settings, f.name) == f.default)
    return {
        f.name: earlier[f.name] for f in untouched if earlier.get(f.name, f.default) != f.default
    }


def with_sketches(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's arrays, with the sketches and factors that stand for 0.9.0's wide matrices."""
    arrays = dict(stored)
    for name, leaf in wanted.items():
        layer, _, field = name.rpartition(".")
        if name in arrays or layer not in stored or field not in ("product", "vectors"):
            continue
        by_seed = [
            _nystrom.of_matrix(a) if field == "product" else kronecker.sketch(a, leaf.shape[-1])
            for a in stored[layer]
        ]
        for part in by_seed[0]._fields:
            arrays[f"{layer}.{part}"] = np.stack([getattr(one, part) for one in by_seed])
    return arrays
