"""Finds the finished runs in workdirs, and pools the seeds of those that are the same run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from drsjax.errors import UserError, naming
from drsjax.store import results, workdir
from drsjax.store.files import read_json
from drsjax.store.folder import RunFolder
from drsjax.store.results import Results
from drsjax.store.spec import RunSpec


class StoredSeed(NamedTuple):
    """Where one seed is stored: a results file, its content, and the place among its seeds."""

    path: Path
    results: Results
    place: int

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path.parent)

    @property
    def num_seeds(self) -> int:
        return len(self.results["seeds"])


class Variant(NamedTuple):
    """One method, with one config, on one dataset.

    Attributes:
        spec, results: As in a run.json and a results.json, for all its seeds.
        stored: Where each of those seeds is.
        repeats: Further copies of those seeds, which are left out.
    """

    spec: RunSpec
    results: Results
    stored: list[StoredSeed]
    repeats: list[StoredSeed]


def folders(path: Path) -> Iterator[RunFolder]:
    """The folders of runs in or below `path`. Of a tuned method, only the winner's count."""
    folder = RunFolder(path)
    if folder.spec_file.exists() or folder.is_finished:
        yield folder
    elif (path / workdir.TUNING_FILE).exists() and (path.parent / workdir.SWEEP_FILE).exists():
        winner = read_json(path / workdir.TUNING_FILE)["folder"]
        if winner and (path / winner).is_dir():
            yield from folders(path / winner)
    else:
        for inner in sorted(path.glob("[!.]*/")):
            if inner.name != workdir.TRIALS or not (path / workdir.SWEEP_FILE).exists():
                yield from folders(inner)


def _results_files(paths: Sequence[Path]) -> list[Path]:
    distinct: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        files = [path] if path.is_file() else [folder.results_file for folder in folders(path)]
        if not files:
            raise UserError(f"{path} holds no drsjax run")
        distinct |= {file.resolve(): file for file in files}
    return list(distinct.values())


def unfinished(paths: Sequence[Path]) -> list[Path]:
    return [file.parent for file in _results_files(paths) if not file.exists()]


def _variant(copies: list[StoredSeed]) -> Variant:
    first: dict[int, StoredSeed] = {}
    for copy in copies:
        first.setdefault(copy.results["seeds"][copy.place], copy)
    stored = [first[seed] for seed in sorted(first)]
    repeats = [copy for copy in copies if first[copy.results["seeds"][copy.place]] is not copy]
    pooled = results.pooled([(seed.results, seed.place) for seed in stored])
    return Variant(RunSpec.from_json(pooled), pooled, stored, repeats)


def find(paths: Sequence[Path]) -> list[Variant]:
    """The finished runs in or below `paths`, which may also be results files."""
    alike: dict[str, list[tuple[RunSpec, list[StoredSeed]]]] = {}
    for path in filter(Path.exists, _results_files(paths)):
        run = read_json(path, "results")
        with naming(path):
            spec = RunSpec.from_json(run)
        groups = alike.setdefault(spec.key(), [])
        copies = next((seeds for other, seeds in groups if not other.differences(spec)), None)
        if copies is None:
            groups.append((spec, copies := []))
        copies += [StoredSeed(path, run, place) for place in range(len(run["seeds"]))]
    if not alike:
        raise UserError(f"no run in {', '.join(map(str, paths))} has finished")
    return [_variant(copies) for groups in alike.values() for _, copies in groups]


def by_method(path: Path, methods: Sequence[str] = ()) -> dict[str, Variant]:
    """The one finished variant of each method in `path`, or of each of `methods`."""
    variants, chosen = find([path]), {}
    present = list(dict.fromkeys(variant.spec.method for variant in variants))
    for method in methods or present:
        candidates = [variant for variant in variants if variant.spec.method == method]
        if not candidates:
            raise UserError(f"{path} has no finished {method}; it has {', '.join(present)}")
        if len(candidates) > 1 or candidates[0].repeats:
            example = candidates[0].stored[0].folder.path
            example = example.parent if example.name.startswith("seed_") else example
            raise UserError(f"{path} holds several runs of {method}; name one, such as {example}")
        chosen[method] = candidates[0]
    return chosen
