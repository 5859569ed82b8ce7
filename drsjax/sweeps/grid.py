"""The points of a sweep: each method, with each choice of the settings that vary."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from drsjax import config
from drsjax.errors import UserError
from drsjax.methods import METHODS
from drsjax.runs.experiment import Experiment
from drsjax.settings import assignments


class Point(NamedTuple):
    """An experiment of one method, and how it differs from the config, by dotted key."""

    experiment: Experiment
    changes: dict[str, Any]

    @property
    def method(self) -> str:
        return next(iter(self.experiment.methods))

    @property
    def label(self) -> str:
        return " ".join([self.method, *assignments(self.method, self.changes)])


def point(values: Mapping[str, Any], method: str, changes: Mapping[str, Any]) -> Point:
    return Point(config.to_experiment({**values, **changes, "methods": (method,)}), dict(changes))


def check_key(key: str, values: Mapping[str, Any]) -> None:
    section = key.partition(".")[0]
    if key not in values:
        raise config.unknown("setting", key, values)
    if section in ("seeds", "methods", "run"):
        raise UserError(f"{key} can't be varied; set it with --config.{key}")
    if section in METHODS and section not in values["methods"]:
        raise UserError(f"{key} is varied, but {section} is not among the methods")


def choices(key: str, given: Any) -> list[Any]:
    """The different values in a list, or in text with commas."""
    if isinstance(given, str):
        given = [item.strip(" '\"") for item in given.strip("()[] ").split(",") if item.strip()]
    default = config.defaults()[key]
    found = [config.parse(v, default) for v in (given if isinstance(given, Iterable) else [given])]
    if not found:
        raise UserError(f"{key} is given no values")
    return [value for i, value in enumerate(found) if value not in found[:i]]


def points(values: Mapping[str, Any], grid: Mapping[str, Any]) -> list[Point]:
    """Each method on the product of the keys that are its own or shared."""
    config.to_experiment(values)
    for key in grid:
        check_key(key, values)
    found = []
    for method in dict.fromkeys(values["methods"]):
        others = METHODS.keys() - {method}
        axes = {k: choices(k, v) for k, v in grid.items() if k.partition(".")[0] not in others}
        rows = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
        found += [point(values, method, row) for row in rows]
    return found
