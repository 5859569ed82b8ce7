"""The folder of one run. Only this module knows its files' names; docs/outputs.md lists them."""

from dataclasses import dataclass
from pathlib import Path

from drsjax.errors import naming
from drsjax.store.files import read_json, write_bytes, write_json
from drsjax.store.migrations import Json
from drsjax.store.spec import RunSpec


class _File:
    """A path within the folder."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, folder: RunFolder, _: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path

    spec_file = _File("run.json")
    results_file = _File("results.json")
    model_file = _File("model.json")
    probe_file = _File("probe.json")
    timing_file = _File("timing.json")
    picture_file = _File("accuracy.png")
    log = _File("steps.csv")
    checkpoints = _File("checkpoints")
    tensorboard = _File("tensorboard")
    meta = _File("meta")

    @property
    def is_begun(self) -> bool:
        """Whether it has more than its spec, which a run writes for all its methods at once."""
        return any(path != self.spec_file for path in self.path.glob("[!.]*"))

    @property
    def is_finished(self) -> bool:
        return self.results_file.exists()

    def spec(self) -> RunSpec:
        content = read_json(self.spec_file)
        with naming(self.spec_file):
            return RunSpec.from_json(content)

    def write_spec(self, spec: RunSpec) -> None:
        write_json(self.spec_file, spec.to_json())

    def results(self) -> Json:
        return read_json(self.results_file)

    def seconds(self) -> float:
        return read_json(self.timing_file)["seconds"] if self.timing_file.exists() else float("nan")

    def finish(self, results: Json, seconds: float, picture: bytes | None) -> None:
        if picture:
            write_bytes(self.picture_file, picture)
        write_json(self.timing_file, {"seconds": round(seconds, 1)})
        write_json(self.results_file, results)  # last: it marks the run finished


def matching(root: Path, pattern: str) -> list[RunFolder]:
    """The folders of runs among those that `pattern` matches in `root`."""
    folders = map(RunFolder, sorted(root.glob(f"{pattern}/")))
    return [folder for folder in folders if folder.spec_file.exists()]
