"""What results.json and summary.json hold. docs/outputs.md describes each field."""

import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from drsjax import metrics, workdir
from drsjax.data import scenarios
from drsjax.schedule import Schedule
from drsjax.training import Progress

Results = dict[str, Any]


def _with_nulls(values: np.ndarray) -> Any:
    return np.where(np.isnan(values), None, values.astype(object)).tolist()  # type: ignore[call-overload]


def array(values: Any) -> np.ndarray:
    """Stored numbers as floats, with NaN for null."""
    return np.array(values, dtype=float)


def _scores(accuracy: np.ndarray) -> dict[str, Any]:
    return {
        "acc": _with_nulls(metrics.acc(accuracy)),
        "bwt": _with_nulls(metrics.bwt(accuracy)),
        "forgetting": _with_nulls(metrics.forgetting(accuracy)),
        "accuracy": _with_nulls(accuracy),
    }


def device_name() -> str:
    device = jax.devices()[0]
    return f"cpu ({platform.machine()})" if device.platform == "cpu" else device.device_kind


def collect(
    method: str,
    run: Mapping[str, Any],
    schedule: Schedule,
    progress: Progress,
    class_names: Sequence[str],
) -> Results:
    """One method's results. They hold no time, so the same run always gives the same file."""
    seeds = [s.seed for s in schedule.streams]
    stages = zip(seeds, progress.failed_stage.tolist(), strict=True)
    budgets = [schedule.num_steps(stage) for stage in range(schedule.num_stages)]
    versions = {name: metadata.version(name) for name in ("drsjax", "jax", "flax", "optax")}
    return {
        "method": method,
        "seeds": seeds,
        "scenario": f"{schedule.streams[0].scenario}-incremental",
        "chance": scenarios.chance(schedule.streams[0]),
        "failed": [{"seed": seed, "task": stage + 1} for seed, stage in stages if stage >= 0],
        **_scores(progress.test),
        "validation": _scores(progress.validation),
        "gradient_evaluations": np.sum(budgets, axis=0).tolist(),
        **run,
        "class_names": list(class_names),
        "task_classes": [[classes.tolist() for classes in s.classes] for s in schedule.streams],
        "task_names": [s.names for s in schedule.streams],
        "task_sizes": [s.sizes().tolist() for s in schedule.streams],
        "environment": {"device": device_name(), **versions},
    }


def read_all(root: Path) -> dict[str, Results]:
    """The results of every finished method in a workdir."""
    runs = sorted(root.glob("*/run.json"))
    paths = (run.with_name("results.json") for run in runs)
    return {path.parent.name: workdir.read_json(path) for path in paths if path.exists()}


def summarise(finished: Mapping[str, Results]) -> dict[str, dict[str, Any]]:
    """Each method's metrics by seed. Forward transfer is null without a `single` run."""
    summary = {}
    for method, results in finished.items():
        accuracy = array(results["accuracy"])
        single = (
            array(finished["single"]["accuracy"]) if "single" in finished else accuracy * np.nan
        )
        summary[method] = {key: results[key] for key in ("seeds", "acc", "bwt", "forgetting")}
        summary[method]["fwt"] = _with_nulls(metrics.fwt(accuracy, single))
        summary[method]["validation_acc"] = results["validation"]["acc"]
        summary[method]["failed"] = [failure["seed"] for failure in results["failed"]]
    return summary
