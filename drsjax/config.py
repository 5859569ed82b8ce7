"""From a config file and its flags to an `Experiment`. Only this layer sees a `ConfigDict`."""

import ast
import contextlib
import dataclasses
import difflib
import hashlib
import os
import runpy
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from drsjax._registry import ENCODERS, METHODS
from drsjax.errors import UserError, naming
from drsjax.runs.experiment import Experiment
from drsjax.settings import (
    AUTO,
    DataSettings,
    ModelSettings,
    ReadoutSettings,
    RunSettings,
    Section,
    TrainSettings,
    flatten,
)
from drsjax.store.migrations import Json
from drsjax.store.spec import is_location

Values = Mapping[str, Any]  # Settings by dotted key.

SHARED: dict[str, type[Section]] = {
    "data": DataSettings,
    "model": ModelSettings,
    "train": TrainSettings,
    "readout": ReadoutSettings,
    "run": RunSettings,
}
_FOR_ADDED_TASKS = "rate_factor", "schedule", "stability"


def sections() -> dict[str, type[Section]]:
    return SHARED | {name: method.Settings for name, method in METHODS.items()}


def default_config() -> ConfigDict:
    """The config from which a config file starts.

    Returns:
        Every setting at its default, in a `ConfigDict` that is locked against new keys.
    """
    # The sections check their own types, and let "auto" stand for a number.
    groups = {k: ConfigDict(vars(section()), type_safe=False) for k, section in sections().items()}
    return ConfigDict({"methods": ("drs_kfac", "drs_paper"), "seeds": (0, 1, 2), **groups}).lock()


def defaults() -> Json:
    """The default of each dotted key."""
    return flatten(default_config().to_dict())


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    known = list(known)
    close = [key for key in known if key.endswith(f".{name.rpartition('.')[2]}")]
    close = close or [key for key in known if key.startswith(f"{name}_")]
    close = close or difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {' or '.join(close)}?" if close else "see `drsjax run --help [METHOD]`"
    if kind != "setting":
        hint = f"choose from {', '.join(known)}"
    return UserError(f"unknown {kind} {name!r}; {hint}")


def shipped() -> dict[str, Path]:
    folder = Path(str(resources.files("drsjax.configs")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.parent in (Path("configs"), Path()) and path.stem in shipped():
        return shipped()[path.stem]
    raise UserError(f"no config file {name}; the shipped configs are {', '.join(shipped())}")


@contextlib.contextmanager
def _users_program(path: Path) -> Iterator[Json]:
    try:
        yield runpy.run_path(str(path))
    except Exception as error:
        raise UserError(f"{path}: {type(error).__name__}: {error}") from error


def _read(path: Path) -> Json:
    with _users_program(path) as names:
        return flatten(names["get_config"]().to_dict())


def load_plugin(path: Path) -> None:
    """Runs a file for the methods and encoders that it registers, in `get_config` or outside."""
    with _users_program(path) as names:
        names.get("get_config", dict)()


def literal(text: str) -> object:
    """The Python value that `text` spells, or else the text."""
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def items(text: str) -> list[str]:
    """The parts of a list with commas, with or without brackets and quotes."""
    parts = (part.strip(" '\"") for part in text.strip("()[] ").split(","))
    return [part for part in parts if part]


def parse(text: Any, default: Any) -> Any:
    """A flag's or a Python value. What does not parse stays text, for its setting to refuse."""
    if isinstance(text, np.ndarray | np.generic):
        text = text.tolist()
    if isinstance(text, os.PathLike):
        return os.fspath(text)
    if isinstance(default, tuple) and not isinstance(text, str):
        return tuple(text) if isinstance(text, Iterable) else (text,)
    if (isinstance(default, str) and default != AUTO) or not isinstance(text, str):
        return text
    if isinstance(default, bool):
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    if isinstance(default, tuple):
        return tuple(parse(item, default[0]) for item in items(text))
    return literal(text)


def _parsed(overrides: Values) -> Json:
    known = defaults()
    for key in overrides:
        if key not in known:
            raise unknown("setting", key, known)
    return {key: parse(text, known[key]) for key, text in overrides.items()}


def resolve(spec: str, overrides: Values) -> tuple[str, Json]:
    """The config's name and every dotted key's value, for `FILE[:METHOD,...]` and changes."""
    name, colon, methods = spec.rpartition(":")
    if not colon or methods.endswith(".py"):
        name, methods = spec, ""
    path = _find(name)
    given, known = _read(path), defaults()  # in this order: the file may register a method
    if new_keys := [key for key in given if key not in known]:
        raise unknown("setting", new_keys[0], known)
    texts = {**overrides, "methods": methods} if methods else overrides
    return path.stem, known | given | _parsed(texts)


def to_experiment(values: Values) -> Experiment:
    """Checks every section, also those of methods that will not run."""
    checked: dict[str, Any] = {}
    for name, section in sections().items():
        with naming(name, "."):
            keys = (field.name for field in dataclasses.fields(section))
            checked[name] = section(**{key: values[f"{name}.{key}"] for key in keys})
    for method in values["methods"] or [""]:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
    if (encoder := values["model.encoder"]) not in (*ENCODERS, AUTO):
        raise UserError(f"model.encoder must be one of {', '.join(ENCODERS)}, not {encoder!r}")
    methods = {method: checked[method] for method in values["methods"]}
    return Experiment(methods, tuple(values["seeds"]), **{name: checked[name] for name in SHARED})


def default_workdir(name: str, values: Values, *ignored: str) -> Path:
    """`runs/NAME-HASH`: the same for the same settings, whichever methods run."""
    known = defaults()
    changed = {
        key: value
        for key, value in sorted(values.items())
        if value != known[key] and key.partition(".")[0] not in ("methods", "run", *ignored)
    }
    return Path("runs", f"{name}-{hashlib.sha256(repr(changed).encode()).hexdigest()[:8]}")


def for_added_tasks(overrides: Values) -> tuple[RunSettings, str, Json]:
    """The `run` settings, `data.layout`, and the changes to training by dotted key.

    All others shape the model or its memory, and stay as the finished run has them.
    """
    values, training = _parsed(overrides), {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        if section == "train" or (section in METHODS and name in _FOR_ADDED_TASKS):
            training[key] = value
        elif key != "data.layout" and section != "run":
            raise UserError(
                f"{key} stays as the finished run has it; train.*, run.*, data.layout and a "
                f"method's {', '.join(_FOR_ADDED_TASKS)} may change"
            )
    experiment = to_experiment(defaults() | values)
    return experiment.run, experiment.data.layout, training


def for_resuming(overrides: Values) -> tuple[RunSettings, Json]:
    """The `run` settings, and all the changes by dotted key. None may change a result."""
    values = _parsed(overrides)
    for key in values:
        if not (key.startswith("run.") or is_location(key)):
            raise UserError(
                f"{key} stays as the workdir has it; run.*, data.path, data.layout and a method's "
                "meta_path may change"
            )
    return to_experiment(defaults() | values).run, values


def of_method(method: str, overrides: Values) -> Json:
    """Changes to one method's settings, by their own names."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    for key in overrides:
        if not key.startswith(f"{method}."):
            raise UserError(f"{key} is not a setting of {method}")
    return {key.partition(".")[2]: value for key, value in _parsed(overrides).items()}


def reference(section: type[Section]) -> Iterator[tuple[str, str, str]]:
    """Each of its keys, with its default and its description."""
    for field in dataclasses.fields(section):
        sentences = [field.metadata["description"]]
        if rule := field.metadata["rule"].text:
            sentences.append(f"Must be {rule}.")
        if field.metadata["traced"]:
            sentences.append("Traced.")
        if factor := field.metadata["search"]:
            sentences.append(f"Tuned within a factor of {factor:g}.")
        yield field.name, repr(field.default), " ".join(sentences)
