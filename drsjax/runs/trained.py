"""Rebuilds a finished run's learners from its folders alone."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from drsjax.data import Dataset, Stream, labels
from drsjax.data.inputs import Inputs
from drsjax.engine import loop, problems, reading
from drsjax.engine.loop import Snapshot
from drsjax.errors import UserError, naming
from drsjax.methods.base import Context, Method
from drsjax.runs import model_file, probe
from drsjax.runs.experiment import method_settings
from drsjax.store import checkpoints
from drsjax.store.folder import RunFolder
from drsjax.store.spec import RunSpec
from drsjax.store.variants import Variant


class Trained(NamedTuple):
    """Some seeds of a finished run, as it ended. The streams have no examples."""

    spec: RunSpec
    context: Context
    method: Method
    inputs: Inputs
    class_names: tuple[str, ...]
    streams: list[Stream]
    end: Snapshot

    def spelled(self, dataset: Dataset) -> list[str]:
        """The names of another dataset's classes, as the run spells those that it has."""
        if self.spec.data.scenario != "task":  # With a head for each task, ids are its own.
            labels.check_ids(self.class_names, dataset.class_names, dataset.label_ids)
        return labels.matched(self.class_names, dataset.class_names)


def load(variant: Variant, places: Sequence[int]) -> Trained:
    """The learners of the variant's seeds at `places`."""
    stored = [variant.stored[place] for place in places]
    spec = dataclasses.replace(variant.spec, seeds=tuple(variant.spec.seeds[i] for i in places))
    with naming(stored[0].folder.path):
        settings = method_settings(spec)
    for seed in stored:
        if not checkpoints.newest_first(seed.folder.checkpoints):
            raise UserError(f"{seed.folder.path} has no checkpoint, so it holds no weights")
    by_folder = {seed.folder: RunSpec.from_json(seed.results) for seed in stored}
    files = {folder: model_file.read(folder, each) for folder, each in by_folder.items()}
    first = files[stored[0].folder]
    streams = [files[seed.folder].streams[seed.place] for seed in stored]
    context = problems.build_context(streams[0], first.inputs.shape, spec.model, spec.train)
    method = problems.build_method(spec.method, context, settings, {})
    unread = reading.blank(spec.readout, context, method, streams[0])

    @functools.cache
    def restore(folder: RunFolder) -> Snapshot:  # An earlier checkpoint would be another model.
        like = loop.blank(method, len(by_folder[folder].seeds), context.num_tasks, unread)
        return checkpoints.restore(checkpoints.newest_first(folder.checkpoints)[0], like)

    end = loop.joined([restore(seed.folder).of([seed.place]) for seed in stored])
    if all(seed.folder.probe_file.exists() for seed in stored):
        by_seed = probe.logits(method, end.state, first.inputs.shape, streams[0])
        for seed, logits, stage in zip(stored, by_seed, end.progress.failed_stage, strict=True):
            if stage < 0:
                probe.check(seed.folder, seed.place, logits)
    return Trained(spec, context, method, first.inputs, first.class_names, streams, end)
