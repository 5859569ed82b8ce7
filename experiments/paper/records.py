"""A JSONL file for each protocol, with a line for each seed of an arm."""

import functools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from drsjax import config
from drsjax.errors import UserError
from drsjax.settings import ReadoutSettings, flatten
from drsjax.store import files, metrics, migrations, results
from drsjax.store.migrations import Json
from drsjax.store.spec import RunSpec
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

    def only(self, seeds: list[int]) -> Runs:
        kept = np.isin(self.seeds, seeds)
        return Runs([s for s in self.seeds if s in seeds], self.accuracy[kept], self.seconds[kept])

    def fwt(self, single: Runs) -> np.ndarray:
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
    shared = plan.data, plan.model, plan.train, ReadoutSettings("head")
    spec = RunSpec(arm.method, vars(plan.methods[arm.method]), (), *shared, {})
    stored = portable(spec.config())
    stored["data"]["output_multiple"] = plan.data.head_multiple  # as a run stores it
    return stored


def _read(folder: Path, protocol: str) -> dict[tuple[str, int], Json]:
    """By label and seed. In format 1 each record was a file, PROTOCOL/LABEL.SEED.json."""
    path, records = folder / f"{protocol}.jsonl", []
    for file in sorted(folder.glob(f"{protocol}/*.json")):
        label, _, seed = file.stem.rpartition(".")
        records.append({"label": label, "seed": int(seed), **json.loads(file.read_bytes())})
    if path.exists():
        records += map(json.loads, path.read_bytes().splitlines())
    return {(r["label"], r["seed"]): migrations.upgraded("run", r, path) for r in records}


class Store:
    """A folder of records, all of the reduced setting or all of the full one."""

    def __init__(self, folder: Path, full: bool = False) -> None:
        self.folder, self.full = folder, full
        self._protocols: dict[str, dict[tuple[str, int], Json]] = {}

    def records(self, protocol: str) -> dict[tuple[str, int], Json]:
        if protocol not in self._protocols:
            self._protocols[protocol] = _read(self.folder, protocol)
        return self._protocols[protocol]

    def add(self, protocol: str, records: Iterable[Json], lock: Path) -> None:
        """Writes the protocol's file anew, in order. Other processes may be adding to it too."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):
            merged = _read(self.folder, protocol) | {(r["label"], r["seed"]): r for r in records}
            lines = (json.dumps({"format": migrations.FORMAT} | merged[k]) for k in sorted(merged))
            content = "".join(f"{line}\n" for line in lines).encode()
            files.write_bytes(self.folder / f"{protocol}.jsonl", content)
        self._protocols[protocol] = merged

    def record(self, arm: Arm, seed: int) -> Json | None:
        """None if it has not run. A record of other settings is refused."""
        if not (record := self.records(arm.protocol).get((arm.label, seed))):
            return None
        old, new = flatten(record["config"]), flatten(sections(arm, self.full))
        if changed := sorted(k for k in old.keys() | new.keys() if old.get(k) != new.get(k)):
            raise UserError(
                f"seed {seed} of {arm.label} in {self.folder / arm.protocol}.jsonl has another "
                f"{', '.join(changed)}; delete its record to run it again"
            )
        return record

    def runs(self, arm: Arm) -> Runs:
        made = {s: record for s in arm.seeds_in(self.full) if (record := self.record(arm, s))}
        size = len(next(iter(made.values()))["accuracy"]) if made else 1
        accuracy = np.full((len(made), size, size), np.nan)
        for matrix, record in zip(accuracy, made.values(), strict=True):
            for task, row in enumerate(record["accuracy"]):
                matrix[task, : task + 1] = results.array(row)
        return Runs(list(made), accuracy, results.array([r["seconds"] for r in made.values()]))

    def made(self, arms: Iterable[Arm]) -> dict[Arm, Runs]:
        """The arms that have any runs."""
        return {arm: runs for arm in arms if (runs := self.runs(arm)).seeds}

    def is_whole(self, *arms: Arm) -> bool:
        return all(self.record(arm, seed) for arm in arms for seed in arm.seeds_in(self.full))
