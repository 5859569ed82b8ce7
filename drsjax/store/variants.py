"""Finds the finished runs in workdirs, and pools the seeds of those that are the same run."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drsjax.errors import UserError
from drsjax.store import results, workdir
from drsjax.store.results import Results

_NEEDED = (
    *("method", "seeds", "accuracy", "acc", "bwt", "forgetting", "validation", "failed"),
    *("chance", "gradient_evaluations", "environment"),
)


class Source(NamedTuple):
    """Where one seed is stored: a results file, and its place among that file's seeds."""

    path: Path
    place: int
    num_seeds: int


class Variant(NamedTuple):
    """One method, with one config, on one dataset.

    Attributes:
        results: As in a results.json, for all its seeds.
        sources: One for each of them.
        repeats: Further copies of those seeds, which are left out.
    """

    results: Results
    sources: list[Source]
    repeats: list[Source]

    @property
    def method(self) -> str:
        return self.results["method"]


def settings_of(run: Results) -> dict[str, Any]:
    """By dotted key, the settings that make two runs different."""
    flat = workdir.flatten(run["config"])
    return {k: v for k, v in flat.items() if k not in ("seeds", "data.path", "data.layout")}


def _folders(folder: Path) -> Iterator[Path]:
    """The folders of runs. Of a tuned method, only the winner's count."""
    if any((folder / name).exists() for name in ("run.json", "results.json")):
        yield folder
    elif (folder / "tuning.json").exists() and (folder.parent / "sweep.json").exists():
        winner = workdir.read_json(folder / "tuning.json", "folder")["folder"]
        if winner and (folder / winner).is_dir():
            yield from _folders(folder / winner)
    else:
        for inner in sorted(folder.glob("[!.]*/")):
            if inner.name != "trials" or not (folder / "sweep.json").exists():
                yield from _folders(inner)


def _files(paths: Sequence[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        own = [path] if path.is_file() else [inner / "results.json" for inner in _folders(path)]
        if not own:
            raise UserError(f"{path} holds no drsjax run")
        found |= {file.resolve(): file for file in own}
    return list(found.values())


def unfinished(paths: Sequence[Path]) -> list[Path]:
    return [file.parent for file in _files(paths) if not file.exists()]


def find(paths: Sequence[Path]) -> list[Variant]:
    """The finished runs in or below `paths`, which may also be results files."""
    groups: dict[str, dict[int, list[tuple[Results, Source]]]] = {}
    for path in filter(Path.exists, _files(paths)):
        run = workdir.read_run(path, *_NEEDED)
        history = run["data"]["sha256"], run["data"].get("earlier_settings")
        key = json.dumps([run["method"], history, settings_of(run)], sort_keys=True)
        for place, seed in enumerate(run["seeds"]):
            source = Source(path, place, len(run["seeds"]))
            groups.setdefault(key, {}).setdefault(seed, []).append((run, source))
    if not groups:
        raise UserError(f"no run in {', '.join(map(str, paths))} has finished")
    variants = []
    for by_seed in groups.values():
        copies = [by_seed[seed] for seed in sorted(by_seed)]
        pooled = results.pooled([(run, source.place) for (run, source), *_ in copies])
        repeats = [source for own in copies for _, source in own[1:]]
        variants.append(Variant(pooled, [own[0][1] for own in copies], repeats))
    return variants


def by_method(path: Path, methods: Sequence[str] = ()) -> dict[str, Variant]:
    """The one finished variant of each method in `path`, or of each of `methods`."""
    variants, found = find([path]), {}
    present = list(dict.fromkeys(variant.method for variant in variants))
    for method in methods or present:
        own = [variant for variant in variants if variant.method == method]
        if not own:
            raise UserError(f"{path} has no finished {method}; it has {', '.join(present)}")
        if len(own) > 1 or own[0].repeats:
            example = own[0].sources[0].path.parent
            example = example.parent if example.name.startswith("seed_") else example
            raise UserError(f"{path} holds several runs of {method}; name one, such as {example}")
        found[method] = own[0]
    return found
