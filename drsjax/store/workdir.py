"""A workdir holds one experiment: a folder for each method, all on the same config and data."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from drsjax import _locks
from drsjax.errors import UserError
from drsjax.settings import DataSettings
from drsjax.store import migrations

FORMAT = 1  # of the JSON files


def write_bytes(path: Path, content: bytes) -> None:
    """Writes a file whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:  # A full disk's error names no file.
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error
    partial.replace(path)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Writes an object, one key to a line, with its format version first."""
    items = {"format": FORMAT, **content}.items()
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in items)
    write_bytes(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    """Reads one of our files, which must have `keys`."""
    foreign = UserError(f"{path} is damaged, or is not a drsjax file")
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise foreign from error
    if version != FORMAT:
        raise UserError(f"{path} has format {version!r}; upgrade drsjax to read it")
    if not content.keys() >= set(keys):
        raise foreign
    return content


def read_run(path: Path, *keys: str) -> dict[str, Any]:
    """A run.json or a results.json, with the settings that its release implied."""
    stored = read_json(path, "config", "data", *keys)
    return stored | {"config": migrations.completed(stored["config"])}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """How two runs differ, in what both define. Data is known by its content, not by its path."""
    old, new = flatten(stored["config"]), flatten(wanted["config"])
    keys = sorted(old.keys() & new.keys() - {"data.path", "data.layout"})
    found = [
        f"{key} is {old[key]} there and {new[key]} here" for key in keys if old[key] != new[key]
    ]
    if stored["data"]["sha256"] != wanted["data"]["sha256"]:
        summary = "{num_classes} classes, {num_train} training examples, SHA-256 {sha256:.8}".format
        there, here = summary(**stored["data"]), summary(**wanted["data"])
        found.append(f"the data differs ({there} there; {here} here)")
    return found


def check(root: Path, runs: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuses a folder that holds anything but `runs` and their like."""
    if (root / "sweep.json").exists():
        raise UserError(f"{root} holds a sweep. Use another --workdir")
    for path in sorted(root.glob("*/run.json")):
        stored = read_run(path)
        if path.with_name("results.json").exists():
            read_json(path.with_name("results.json"), "accuracy")
        for wanted in runs.values():
            if found := differences(stored, wanted):
                raise UserError(
                    f"{path.parent} holds another run: {'; '.join(found)}. Use another --workdir"
                )
    for method in runs:
        folder = root / method
        if not (folder / "run.json").exists() and any(folder.glob("[!.]*")):
            raise UserError(f"{folder} holds files but no run.json. Use another --workdir")
    if (root / "summary.json").exists():
        read_json(root / "summary.json", "methods")


def data_revision(root: Path) -> int:
    """The newest `data.revision` among the runs or cells in `root`, or today's if it has none."""
    patterns = "*/run.json", "*/*/seed_*/run.json", "trials/*/*/seed_*/run.json"
    paths = (path for pattern in patterns for path in root.glob(pattern))
    revisions = (read_run(path)["config"]["data"]["revision"] for path in paths)
    return max(revisions, default=DataSettings.revision)


@contextlib.contextmanager
def claim(root: Path, runs: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    """Locks `root` for `runs` (each method's `config` and `data`), unless it holds others."""
    with _locks.hold(root / ".lock", root):
        check(root, runs)
        yield
