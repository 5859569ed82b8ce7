"""Writes files whole, and reads our JSON files in today's format, whichever release wrote them."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from drsjax.errors import UserError
from drsjax.store import migrations
from drsjax.store.migrations import FORMAT, Json

# The fields that each kind of file has, once it is upgraded.
_FIELDS = {
    "run": "method config data",
    "results": "method config data seeds accuracy acc bwt forgetting validation failed chance "
    "gradient_evaluations environment",
    "model": "inputs class_names scaling task_names task_classes task_outputs",
    "timing": "seconds",
    "probe": "logits",
    "summary": "methods",
    "sweep": "command errors",
    "batch": "cells",
    "tuning": "seeds trials winner folder",
    "pending": "values trial_seeds trials sha256",
    "report": "files",
}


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


def write_json(path: Path, content: Mapping[str, object]) -> None:
    """Writes an object, one key to a line, with its format version first. It makes the folder."""
    items = {"format": FORMAT, **content}.items()
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in items)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_json(path: Path, kind: str = "") -> Json:
    """Reads one of our files. Its kind is by default its name, without .json."""
    kind, text = kind or path.stem, path.read_bytes()
    foreign = UserError(f"{path} is damaged, or is not a drsjax file")
    try:
        content = migrations.upgraded(kind, json.loads(text), path)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise foreign from error
    if not content.keys() >= set(_FIELDS[kind].split()):
        raise foreign
    return content
