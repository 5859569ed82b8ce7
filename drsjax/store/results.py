"""What results.json and summary.json hold. docs/outputs.md describes each field."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from drsjax.store import metrics
from drsjax.store.migrations import Json
from drsjax.store.spec import RunSpec

Results = Json

_METRICS = "acc", "bwt", "forgetting", "last_accuracy", "average_accuracy"
_SCORES = *_METRICS, "accuracy"
_BY_SEED = (
    *("seeds", *_SCORES, "gradient_evaluations"),
    *("by_readout", "calibration_error", "novelty_auroc"),
    *("task_classes", "task_names", "task_sizes", "task_chance"),
)


def array(values: object) -> np.ndarray:
    """Stored numbers as floats, with NaN for null."""
    return np.array(values, dtype=float)


def scores(accuracy: metrics.Accuracy, sizes: np.ndarray) -> Json:
    """Those of one split, whose tasks have these `sizes`."""
    values = {
        "acc": metrics.acc(accuracy),
        "bwt": metrics.bwt(accuracy),
        "forgetting": metrics.forgetting(accuracy),
        **metrics.incremental(accuracy, sizes),
        "accuracy": accuracy,
    }
    return {key: metrics.with_nulls(np.asarray(value)) for key, value in values.items()}


def of_readout(run: Results, kind: str, key: str = "last_accuracy") -> np.ndarray:
    """By seed, one of a read-out's test scores. It is NaN where that was not scored."""
    if kind == run["readout"]:
        return array(run[key])
    return array([scored[kind][key] if kind in scored else None for scored in run["by_readout"]])


def pooled(parts: Sequence[tuple[Results, int]]) -> Results:
    """The results of one method and config, from one seed of each part, given by its place."""
    runs = [run for run, _ in parts]
    pool: Json = runs[-1] | {key: [run[key][place] for run, place in parts] for key in _BY_SEED}
    if not np.isnan(chance := array(pool["task_chance"])).all(axis=1).any():
        pool["chance"] = float(np.nanmean(chance))
    pool["validation"] = {key: [run["validation"][key][i] for run, i in parts] for key in _SCORES}
    pool["failed"] = [f for run, i in parts for f in run["failed"] if f["seed"] == run["seeds"][i]]
    pool["environment"] = {
        key: " and ".join(dict.fromkeys(run["environment"][key] for run in runs))
        for key in pool["environment"]
    }
    pool["config"] = pool["config"] | {"seeds": pool["seeds"]}
    return pool


def sound(run: Results) -> Bool[np.ndarray, " seeds"]:
    """Marks the seeds that did not diverge."""
    return ~np.isin(run["seeds"], [failure["seed"] for failure in run["failed"]])


def merit(run: Results) -> tuple[bool, float]:
    """Orders runs by validation ACC, with any that has a diverged seed below the rest."""
    by_seed = [acc for acc in run["validation"]["acc"] if acc is not None]
    return not run["failed"], float(np.mean(by_seed or -1))


def at_chance(run: Results) -> list[str]:
    """Says where the final test accuracy is no better than an answer that ignores the input."""
    final = array(run["accuracy"])[sound(run), -1]
    tested = ~np.isnan(final).all(axis=0)
    if not tested.any():
        return []
    final, by_task = final[:, tested], array(run["task_chance"])[sound(run)][:, tested]
    chance = np.where(np.isnan(by_task), array(run["chance"]), by_task)
    if (low := (final - chance).mean(axis=1) <= 1e-9).any():
        seeds = ", ".join(map(str, np.array(run["seeds"])[sound(run)][low]))
        return [
            f"scores {final[low].mean():.1%} on seed {seeds}, no better than chance: always naming "
            f"the commonest class scores {chance[low].mean():.1%}."
        ]
    low = (final - by_task).mean(axis=0) <= 1e-9
    if run["scenario"] != "task-incremental" or not low.any():
        return []
    names = np.array(run["task_names"][0])[tested][low]
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    listed = ", ".join(names[:5]) + more
    return [f"is no better than chance, or always naming the commonest class, on task {listed}."]


def forward_transfer(run: Results, others: Iterable[Results]) -> Float[np.ndarray, " seeds"]:
    """Against the best `single` among `others` with the run's protocol and model, or else NaN."""

    def terms(results: Results) -> object:
        spec = RunSpec.from_json(results)
        return spec.protocol(), spec.model

    singles = [each for each in others if each["method"] == "single" and terms(each) == terms(run)]
    if not singles:
        return np.full(len(run["seeds"]), np.nan)
    single = max(singles, key=merit)
    paired = metrics.on_seeds(array(single["accuracy"]), single["seeds"], run["seeds"])
    return metrics.fwt(array(run["accuracy"]), paired)


def summarise(runs: Mapping[str, Results]) -> dict[str, Json]:
    """By label, each run's metrics by seed."""
    return {
        label: {
            **{key: run[key] for key in ("seeds", *_METRICS)},
            "fwt": metrics.with_nulls(forward_transfer(run, runs.values())),
            "validation_acc": run["validation"]["acc"],
            "failed": [failure["seed"] for failure in run["failed"]],
        }
        for label, run in runs.items()
    }
