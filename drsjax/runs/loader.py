"""From what a user asks for to a problem, and to the spec of each run on it."""

import contextlib
from collections.abc import Sequence

from drsjax import data
from drsjax.data import Dataset
from drsjax.data.dataset import fingerprint
from drsjax.data.decoding.npz import Arrays
from drsjax.engine import problems
from drsjax.engine.problems import Problem
from drsjax.errors import UserError
from drsjax.methods.base import MethodSettings
from drsjax.methods.parts.episodes import MetaSettings
from drsjax.runs import meta
from drsjax.runs.experiment import Experiment
from drsjax.settings import DataSettings, RunSettings
from drsjax.store.migrations import Json
from drsjax.store.spec import RunSpec


class Loader:
    """Builds problems, and keeps the last dataset. A `blind` one's have no test split."""

    def __init__(self, arrays: Arrays | None, run: RunSettings, blind: bool = False) -> None:
        self.arrays, self.run, self.blind = arrays, run, blind
        self._key: object = None
        self._dataset: Dataset | None = None
        self._description: Json = {}
        self._meta_hashes: dict[DataSettings, str | None] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Leaves the dataset behind: another process reads the files itself."""
        return Loader, (self.arrays, self.run, self.blind)

    def problem(self, wanted: Experiment | RunSpec, seeds: Sequence[int]) -> Problem:
        source = wanted.data
        key = source.name, source.path, source.layout, source.image_size, source.revision
        if self._dataset is None or key != self._key:
            self._dataset, self._description = None, {}  # The host may have no room for two.
            self._dataset, self._key = data.load(source, self.arrays, self.run.cache_data), key
        build = problems.build_blind if self.blind else problems.build
        problem = build(self._dataset, source, wanted.model, wanted.train, seeds).read_by(
            wanted.readout
        )
        if not self._description:
            self._description = data.describe(problem.dataset, source.name)
            self._description |= {"num_test": 0, "official_size": None} if self.blind else {}
        return problem

    def _meta_sha256(self, settings: MetaSettings) -> str | None:
        """None if the data can't be read: a run that is past its meta-training needs none."""
        source = meta.source(settings)
        if source not in self._meta_hashes:
            self._meta_hashes[source] = None
            with contextlib.suppress(UserError):
                dataset = data.load(source, cached=self.run.cache_data)
                self._meta_hashes[source] = fingerprint(dataset)
        return self._meta_hashes[source]

    def spec(self, problem: Problem, method: str, settings: MethodSettings) -> RunSpec:
        """The run of a method on the last problem. Refuses a method that does not suit it."""
        problem.method(method, settings)
        meta_sha256 = self._meta_sha256(settings) if isinstance(settings, MetaSettings) else None
        dataset = self._description | {
            "class_names": list(problem.dataset.class_names),
            "task_names": problem.streams[0].names if problem.data.tasks == "given" else [],
            "meta_sha256": meta_sha256,
            "extends": None,
            "earlier_settings": [],
            "origin": None,
        }
        seeds = tuple(stream.seed for stream in problem.streams)
        shared = problem.data, problem.model, problem.train, problem.readout
        return RunSpec(method, dict(vars(settings)), seeds, *shared, dataset)
