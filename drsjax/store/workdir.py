"""A workdir: the folders of one experiment's methods, or the cells of a sweep or a tuning."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from drsjax import _locks
from drsjax.errors import UserError
from drsjax.store import results
from drsjax.store.files import read_json, write_json
from drsjax.store.folder import RunFolder, matching
from drsjax.store.results import Results
from drsjax.store.spec import RunSpec

SWEEP_FILE, TUNING_FILE, TRIALS = "sweep.json", "tuning.json", "trials"


def methods(root: Path) -> list[RunFolder]:
    return matching(root, "*")


def cells(root: Path) -> list[RunFolder]:
    return matching(root, "*/*/seed_*")


def command(root: Path) -> str | None:
    """Whose workdir it is: "run", which covers `extend`, or "sweep", "tune" or nobody's."""
    if (root / SWEEP_FILE).exists():
        return read_json(root / SWEEP_FILE)["command"]
    return "run" if methods(root) else None


def check_command(root: Path, wanted: str) -> None:
    if (owner := command(root)) not in (wanted, None):
        raise UserError(f"{root} belongs to `drsjax {owner}`. Use another --workdir")


def record_sweep(root: Path, kind: str, errors: Mapping[str, str]) -> None:
    write_json(root / SWEEP_FILE, {"command": kind, "errors": errors})


def specs(root: Path) -> list[RunSpec]:
    """Those of all the runs or cells in `root`."""
    return [folder.spec() for folder in (*methods(root), *cells(root), *cells(root / TRIALS))]


def check(root: Path, specs: Sequence[RunSpec]) -> None:
    """Refuses a folder that holds anything but these runs, and others of their experiment."""
    check_command(root, "run")
    names = [spec.method for spec in specs]
    for folder in methods(root):
        if folder.path.name in names and not folder.is_begun:
            continue
        stored = folder.spec()
        if folder.is_finished:
            folder.results()
        for spec in specs:
            if differences := stored.differences(spec, seeds=True):
                raise UserError(
                    f"{folder.path} holds another run: {'; '.join(differences)}. Use another "
                    "--workdir, or go on with that run by `drsjax resume`"
                )
    for folder in (RunFolder(root / name) for name in names):
        if folder.is_begun and not folder.spec_file.exists():
            raise UserError(f"{folder.path} holds files but no run.json. Use another --workdir")
    if (root / "summary.json").exists():
        read_json(root / "summary.json")


def lock(root: Path) -> contextlib.AbstractContextManager[object]:
    return _locks.hold(root / ".lock", root)


@contextlib.contextmanager
def claim(root: Path, specs: Sequence[RunSpec]) -> Iterator[None]:
    """Locks `root` for these runs, unless it holds others, and records those still to be done."""
    with lock(root):
        check(root, specs)
        for spec in specs:
            if not (folder := RunFolder(root / spec.method)).is_finished:
                folder.write_spec(spec)
        yield


def finished(root: Path) -> dict[str, Results]:
    return {folder.path.name: folder.results() for folder in methods(root) if folder.is_finished}


def write_summary(root: Path) -> None:
    write_json(root / "summary.json", {"methods": results.summarise(finished(root))})
