"""One small file for each seed of an arm: its settings, its accuracies and its time."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drsjax import config
from drsjax.errors import UserError
from drsjax.store import metrics, migrations, results, workdir
from experiments.paper.protocols import Arm


class Runs(NamedTuple):
    """The finished seeds of an arm. `accuracy` is R[seed, after task, on task], in percent."""

    seeds: list[int]
    accuracy: np.ndarray
    seconds: np.ndarray

    @property
    def acc(self) -> np.ndarray:
        return metrics.acc(self.accuracy)

    @property
    def bwt(self) -> np.ndarray:
        return metrics.bwt(self.accuracy)

    @property
    def learned(self) -> np.ndarray:
        return metrics.just_learned(self.accuracy)

    @property
    def seen(self) -> np.ndarray:
        return metrics.over_seen_tasks(self.accuracy)

    def only(self, seeds: list[int]) -> "Runs":
        kept = np.isin(self.seeds, seeds)
        return Runs([s for s in self.seeds if s in seeds], self.accuracy[kept], self.seconds[kept])

    def fwt(self, single: "Runs") -> np.ndarray:
        """On the seeds that both have."""
        ours, theirs = self.only(single.seeds), single.only(self.seeds)
        return metrics.fwt(ours.accuracy, theirs.accuracy) if ours.seeds else np.zeros(0)


def portable(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A config without its seeds, and without paths, which differ from machine to machine."""
    return {
        name: {key: value for key, value in section.items() if not key.endswith("path")}
        for name, section in stored.items()
        if name != "seeds"
    }


@functools.cache
def sections(arm: Arm, full: bool) -> dict[str, Any]:
    """The config that an arm's records have."""
    plan = config.to_experiment(arm.resolve(full))
    found = portable(plan.config(arm.method))
    found["data"]["output_multiple"] = plan.data.head_multiple  # as a run stores it
    return found


class Store(NamedTuple):
    """A folder of records, all of the reduced setting or all of the full one."""

    folder: Path
    full: bool = False

    def path(self, arm: Arm, seed: int) -> Path:
        return self.folder / arm.protocol / f"{arm.label}.{seed}.json"

    def record(self, arm: Arm, seed: int) -> dict[str, Any] | None:
        """None if it has not run. A record of other settings is refused."""
        if not (path := self.path(arm, seed)).exists():
            return None
        record = workdir.read_json(path, "config", "accuracy")
        old = workdir.flatten(migrations.completed(record["config"]))
        new = workdir.flatten(sections(arm, self.full))
        if changed := [key for key in new if old.get(key, new[key]) != new[key]]:
            raise UserError(f"{path} has another {', '.join(changed)}; delete it to run it again")
        return record

    def runs(self, arm: Arm) -> Runs:
        found = {s: own for s in arm.seeds_in(self.full) if (own := self.record(arm, s))}
        size = len(next(iter(found.values()))["accuracy"]) if found else 1
        accuracy = np.full((len(found), size, size), np.nan)
        for matrix, record in zip(accuracy, found.values(), strict=True):
            for task, row in enumerate(record["accuracy"]):
                matrix[task, : task + 1] = results.array(row)
        return Runs(list(found), accuracy, results.array([r["seconds"] for r in found.values()]))

    def made(self, arms: Iterable[Arm]) -> dict[Arm, Runs]:
        """The arms that have any runs."""
        return {arm: runs for arm in arms if (runs := self.runs(arm)).seeds}

    def is_whole(self, *arms: Arm) -> bool:
        return all(self.path(a, seed).exists() for a in arms for seed in a.seeds_in(self.full))
