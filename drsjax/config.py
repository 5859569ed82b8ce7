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

from drsjax.errors import UserError, naming
from drsjax.methods import METHODS
from drsjax.models import ENCODERS
from drsjax.runs.experiment import Experiment
from drsjax.settings import AUTO, DataSettings, ModelSettings, RunSettings, Section, TrainSettings
from drsjax.store.workdir import flatten

_SHARED: dict[str, Any] = {
    "data": DataSettings,
    "model": ModelSettings,
    "train": TrainSettings,
    "run": RunSettings,
}
_FOR_ADDED_TASKS = "rate_factor", "schedule", "stability"


def _sections() -> dict[str, type[Section]]:
    return _SHARED | {name: method.Settings for name, method in METHODS.items()}


def default_config() -> ConfigDict:
    """Every setting at its default, locked against new keys. A config file starts from this."""
    # The sections check their own types, and let "auto" stand for a number.
    sections = {
        k: ConfigDict(vars(section()), type_safe=False) for k, section in _sections().items()
    }
    return ConfigDict({"methods": ("drs_kfac", "drs_paper"), "seeds": (0, 1, 2), **sections}).lock()


def defaults() -> dict[str, Any]:
    """The default of each dotted key."""
    return flatten(default_config().to_dict())


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    known = list(known)
    close = [key for key in known if key.endswith(f".{name.rpartition('.')[2]}")]
    close = close or [key for key in known if key.startswith(f"{name}_")]
    close = close or difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {' or '.join(close)}?" if close else "see `drsjax run --help`"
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
def _users_program(path: Path) -> Iterator[dict[str, Any]]:
    try:
        yield runpy.run_path(str(path))
    except Exception as error:
        raise UserError(f"{path}: {type(error).__name__}: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    with _users_program(path) as names:
        return flatten(names["get_config"]().to_dict())


def load_plugin(path: Path) -> None:
    """Runs a file for the methods and encoders that it registers, in `get_config` or outside."""
    with _users_program(path) as names:
        names.get("get_config", dict)()


def parse(text: Any, default: Any) -> Any:
    """A flag's or a Python value. What does not parse stays text, for its setting to refuse."""
    if isinstance(text, np.ndarray | np.generic):
        text = text.tolist()
    if isinstance(text, os.PathLike):
        return os.fspath(text)
    if isinstance(default, tuple) and not isinstance(text, str):
        return tuple(text) if isinstance(text, Iterable) else (text,)
    if isinstance(default, str) or not isinstance(text, str):
        return text
    if isinstance(default, bool):
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    if isinstance(default, tuple):
        items = (item.strip(" '\"") for item in text.strip("()[] ").split(","))
        return tuple(parse(item, default[0]) for item in items if item)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def resolve(spec: str, overrides: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The config's name and every dotted key's value, for `FILE[:METHOD,...]` and changes."""
    name, colon, methods = spec.rpartition(":")
    if not colon or methods.endswith(".py"):
        name, methods = spec, ""
    path = _find(name)
    given, known = _read(path), defaults()  # in this order: the file may register a method
    values = known | given
    for key in (*values, *overrides):
        if key not in known:
            raise unknown("setting", key, known)
    texts = {**overrides, "methods": methods} if methods else overrides
    return path.stem, values | {key: parse(text, known[key]) for key, text in texts.items()}


def to_experiment(values: Mapping[str, Any]) -> Experiment:
    """Checks every section, also those of methods that will not run."""
    sections: dict[str, Any] = {}
    for name, section in _sections().items():
        with naming(name, "."):
            keys = (field.name for field in dataclasses.fields(section))
            sections[name] = section(**{key: values[f"{name}.{key}"] for key in keys})
    for method in values["methods"] or [""]:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
    if (encoder := values["model.encoder"]) not in (*ENCODERS, AUTO):
        raise UserError(f"model.encoder must be one of {', '.join(ENCODERS)}, not {encoder!r}")
    methods = {method: sections[method] for method in values["methods"]}
    return Experiment(methods, tuple(values["seeds"]), **{name: sections[name] for name in _SHARED})


def default_workdir(name: str, values: Mapping[str, Any], *ignored: str) -> Path:
    """`runs/NAME-HASH`: the same for the same settings, whichever methods run."""
    known = defaults()
    changed = {
        key: value
        for key, value in sorted(values.items())
        if value != known[key] and key.partition(".")[0] not in ("methods", "run", *ignored)
    }
    return Path("runs", f"{name}-{hashlib.sha256(repr(changed).encode()).hexdigest()[:8]}")


def for_added_tasks(overrides: Mapping[str, Any]) -> tuple[RunSettings, str, dict[str, Any]]:
    """The `run` settings, `data.layout`, and the changes to training by dotted key.

    All others shape the model or its memory, and stay as the finished run has them.
    """
    known, training = defaults(), []
    for key in overrides:
        if key not in known:
            raise unknown("setting", key, known)
        section, _, name = key.partition(".")
        if section == "train" or (section in METHODS and name in _FOR_ADDED_TASKS):
            training.append(key)
        elif key != "data.layout" and section != "run":
            raise UserError(
                f"{key} stays as the finished run has it; train.*, run.*, data.layout and a "
                f"method's {', '.join(_FOR_ADDED_TASKS)} may change"
            )
    values = known | {key: parse(text, known[key]) for key, text in overrides.items()}
    experiment = to_experiment(values)
    return experiment.run, experiment.data.layout, {key: values[key] for key in training}


def of_method(method: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Changes to one method's settings, by their own names."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    known = {key: value for key, value in defaults().items() if key.startswith(f"{method}.")}
    for key in overrides:
        if not key.startswith(f"{method}."):
            raise UserError(f"{key} is not a setting of {method}")
        if key not in known:
            raise unknown("setting", key, known)
    return {key.partition(".")[2]: parse(text, known[key]) for key, text in overrides.items()}


def reference() -> dict[str, list[tuple[str, str, str]]]:
    """For each section, its keys with their defaults and descriptions."""
    rows: dict[str, list[tuple[str, str, str]]] = {name: [] for name in _sections()}
    for name, section in _sections().items():
        for field in dataclasses.fields(section):
            rule = field.metadata["rule"].text
            text = field.metadata["description"] + (f" Must be {rule}." if rule else "")
            text += " Traced." * field.metadata["traced"]
            if factor := field.metadata["search"]:
                text += f" Tuned within a factor of {factor:g}."
            rows[name].append((field.name, repr(field.default), text))
    return rows
