"""The one chain from each earlier format to today's. No other module knows an earlier format.

To change what is stored, raise `FORMAT`, add a step for the JSON files and one for checkpoints,
and freeze a workdir of the last release among the tests. Files are upgraded as they are read.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from drsjax.errors import UserError
from drsjax.store import metrics

FORMAT = 2

Json = dict[str, Any]
Arrays = dict[str, np.ndarray]

# Format 1 gained settings from release to release. By section, what their absence implied:
_PENALTY = {"examples": 0, "positions": 0, "distillation": 0.0, "decay_to": "zero"}
_PENALTY |= {"mask_old_classes": True, "free_head": False}
_IMPLIED: dict[str, Json] = {
    "data": {"scenario": "task", "tasks": "classes", "layout": "auto", "standardize": False}
    | dict.fromkeys(("train_size", "validation_size", "test_size", "people_per_task"), 0)
    | {"output_multiple": 1, "revision": 1, "class_order": "seed", "first_task_classes": 0},
    "train": {"min_steps": 0, "distortion": 0.0, "rotations": False, "precision": "float32"},
    "drs_kfac": _PENALTY | {"end_at": "x"},
    "kfac_summed": _PENALTY,
}
_ANY_METHOD = {"mask_old_classes": False, "latent": True, "optimizer": "adam"}
_HEAD_ALONE: Json = {"kind": "head", "shrinkage": "auto", "class_share": "auto"}
_HEAD_ALONE |= {"random_features": 0, "drift_ridge": 0.3}
_DATA: Json = {"num_test_copies": 0, "extends": None, "earlier_settings": [], "origin": None}


def _run_to_2(run: Json, names: Json) -> Json:
    """`names` is a file of the same run that has its class and task names, or is empty."""
    config = run["config"]
    (method,) = config.keys() - {"seeds", "data", "model", "train"}
    config = config | {name: _IMPLIED[name] | config[name] for name in ("data", "train")}
    config["readout"] = dict(_HEAD_ALONE)
    config[method] = _ANY_METHOD | _IMPLIED.get(method, {}) | config[method]
    are_given = config["data"]["tasks"] == "given" or "extends" in run["data"]
    data = run["data"] | {key: run["data"].get(key, value) for key, value in _DATA.items()}
    data["meta_sha256"], data["class_names"] = None, names.get("class_names")
    data["task_names"] = names["task_names"][0] if names and are_given else []
    return run | {"method": method, "config": config, "data": data}


def _incremental(scores: Json, sizes: np.ndarray) -> Json:
    values = metrics.incremental(np.array(scores["accuracy"], float), sizes)
    return {key: metrics.with_nulls(by_seed) for key, by_seed in values.items()}


def _json_to_2(kind: str, content: Json, path: Path) -> Json:
    if kind == "run":
        siblings = filter(Path.exists, map(path.with_name, ("model.json", "results.json")))
        return _run_to_2(content, next((json.loads(file.read_bytes()) for file in siblings), {}))
    if kind == "results":
        num_seeds, num_tasks = len(content["seeds"]), len(content["accuracy"][0])
        unrecorded = {
            "bytes_kept": None,
            "task_names": [[str(task + 1) for task in range(num_tasks)]] * num_seeds,
            "task_sizes": [[None] * num_tasks] * num_seeds,
            "task_chance": [[None] * num_tasks] * num_seeds,
        }
        content = unrecorded | content | {"readout": "head", "by_readout": [{}] * num_seeds}
        content |= dict.fromkeys(("calibration_error", "novelty_auroc"), [None] * num_seeds)
        sizes = np.array([[s or [None] * 3 for s in seed] for seed in content["task_sizes"]], float)
        content["validation"] |= _incremental(content["validation"], sizes[..., 1])
        return _run_to_2(content | _incremental(content, sizes[..., 2]), content)
    if kind == "model":  # Where the scaling has no row of blanks, the means served as those.
        return content | {"scaling": [rows and [*rows, rows[0]][:3] for rows in content["scaling"]]}
    return content


def _arrays_to_2(stored: Arrays, wanted: Mapping[str, Any]) -> Arrays:
    """A wide layer's whole matrices become the sketches and factors that `wanted` has for them."""
    from drsjax import _nystrom, kronecker  # Reading JSON needs no JAX.

    arrays = stored | {"log_size": stored["progress.log_size"]}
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


# By the format that each step reads.
_JSON_STEPS = {1: _json_to_2}
_ARRAY_STEPS = {1: _arrays_to_2}


def _formats_since(version: int, path: Path) -> range:
    if version not in range(1, FORMAT + 1):
        raise UserError(f"{path} has format {version!r}; upgrade drsjax to read it")
    return range(version, FORMAT)


def upgraded(kind: str, content: Json, path: Path) -> Json:
    """The content of the JSON file at `path`, with every field that today's format has."""
    for version in _formats_since(content["format"], path):
        content = _JSON_STEPS[version](kind, content, path)
    return content | {"format": FORMAT}


def upgraded_arrays(stored: Arrays, wanted: Mapping[str, Any], path: Path) -> Arrays:
    """The arrays of the checkpoint at `path`, under today's names."""
    for version in _formats_since(int(stored["format"]), path):
        stored = _ARRAY_STEPS[version](stored, wanted)
    return stored
