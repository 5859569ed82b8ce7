"""What results.json and summary.json hold. docs/outputs.md describes each field."""

import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from drsjax._trees import PyTree, num_bytes
from drsjax.engine.problems import Problem
from drsjax.methods import learner
from drsjax.runs.training import Progress
from drsjax.store import metrics, workdir

Results = dict[str, Any]

_BY_SEED = (
    *("seeds", "acc", "bwt", "forgetting", "accuracy", "gradient_evaluations"),
    *("task_classes", "task_names", "task_sizes", "task_chance"),
)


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
    problem: Problem,
    budgets: list[int],
    state: PyTree,
    progress: Progress,
) -> Results:
    """One method's results. They hold no time, so the same run always gives the same file."""
    streams, chance = problem.streams, problem.chance()
    seeds = [s.seed for s in streams]
    stages = zip(seeds, progress.failed_stage.tolist(), strict=True)
    versions = {name: metadata.version(name) for name in ("drsjax", "jax", "flax", "optax")}
    return {
        "method": method,
        "seeds": seeds,
        "scenario": f"{streams[0].scenario}-incremental",
        "chance": float(np.nanmean(chance)),
        "failed": [{"seed": seed, "task": stage + 1} for seed, stage in stages if stage >= 0],
        **_scores(progress.test),
        "validation": _scores(progress.validation),
        "gradient_evaluations": budgets,
        "bytes_kept": num_bytes(learner.kept(state)) // len(seeds),
        **run,
        "class_names": list(problem.dataset.class_names),
        "task_classes": [[classes.tolist() for classes in s.classes] for s in streams],
        "task_names": [s.names for s in streams],
        "task_sizes": [s.sizes().tolist() for s in streams],
        "task_chance": _with_nulls(chance),
        "environment": {"device": device_name(), **versions},
    }


def pooled(parts: Sequence[tuple[Results, int]]) -> Results:
    """The results of one method and config, from one seed of each part, given by its place."""

    def by_seed(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        keys = (key for key in _BY_SEED if all(key in record for record in records))
        pairs = list(zip(records, (place for _, place in parts), strict=True))
        return {key: [record[key][place] for record, place in pairs] for key in keys}

    runs = [run for run, _ in parts]
    found = {key: value for run in runs for key, value in run.items() if key not in _BY_SEED}
    found |= by_seed(runs)
    if "task_chance" in found:
        found["chance"] = float(np.nanmean(array(found["task_chance"])))
    found["validation"] = by_seed([run["validation"] for run in runs])
    found["failed"] = [f for run, i in parts for f in run["failed"] if f["seed"] == run["seeds"][i]]
    found["environment"] = {
        key: " and ".join(dict.fromkeys(run["environment"][key] for run in runs))
        for key in found["environment"]
    }
    found["config"] = {**found["config"], "seeds": found["seeds"]}
    return found


def sound(run: Results) -> np.ndarray:
    """Marks the seeds that did not diverge."""
    return ~np.isin(run["seeds"], [failure["seed"] for failure in run["failed"]])


def at_chance(run: Results) -> list[str]:
    """Says where the final test accuracy is no better than an answer that ignores the input."""
    final = array(run["accuracy"])[:, -1]
    chance = np.broadcast_to(array(run.get("task_chance", run["chance"])), final.shape)
    tested = ~np.isnan(final[sound(run)]).all(axis=0)
    if not tested.any():
        return []
    final, chance = final[sound(run)][:, tested], chance[sound(run)][:, tested]
    margins = final - chance - 1e-9
    if (low := margins.mean(axis=1) <= 0).any():
        seeds = ", ".join(map(str, np.array(run["seeds"])[sound(run)][low]))
        return [
            f"scores {final[low].mean():.1%} on seed {seeds}, no better than chance: always naming "
            f"the commonest class scores {chance[low].mean():.1%}."
        ]
    low = margins.mean(axis=0) <= 0
    if run.get("scenario") != "task-incremental" or "task_chance" not in run or not low.any():
        return []
    names = np.array(run["task_names"][0])[tested][low]
    listed = ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
    return [f"is no better than chance, or always naming the commonest class, on task {listed}."]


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
