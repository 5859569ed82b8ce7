"""The points of a sweep: each method, with each choice of the settings that vary."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from drsjax import config, settings
from drsjax._registry import METHODS
from drsjax.config import Values
from drsjax.errors import UserError
from drsjax.runs.experiment import Experiment
from drsjax.store.migrations import Json


class Point(NamedTuple):
    """An experiment of one method, and how it differs from the config, by dotted key."""

    experiment: Experiment
    changes: Json

    @property
    def method(self) -> str:
        return next(iter(self.experiment.methods))

    @property
    def label(self) -> str:
        return settings.label(self.method, self.changes)


def point(values: Values, method: str, changes: Values) -> Point:
    return Point(config.to_experiment({**values, **changes, "methods": (method,)}), dict(changes))


def check_key(key: str, values: Values) -> None:
    section = key.partition(".")[0]
    if key not in values:
        raise config.unknown("setting", key, values)
    if section in ("seeds", "methods", "run"):
        raise UserError(f"{key} can't be varied; set it with --config.{key}")
    if section in METHODS and section not in values["methods"]:
        raise UserError(f"{key} is varied, but {section} is not among the methods")


def choices(key: str, given: object) -> list[Any]:
    """The different values in a list, or in text with commas."""
    if isinstance(given, str):
        given = config.items(given)
    default = config.defaults()[key]
    parsed = [config.parse(v, default) for v in (given if isinstance(given, Iterable) else [given])]
    if not parsed:
        raise UserError(f"{key} is given no values")
    return [value for i, value in enumerate(parsed) if value not in parsed[:i]]


def points(values: Values, grid: Values) -> list[Point]:
    """Each method on the product of the keys that are its own or shared."""
    config.to_experiment(values)
    for key in grid:
        check_key(key, values)
    every = []
    for method in dict.fromkeys(values["methods"]):
        others = METHODS.keys() - {method}
        axes = {k: choices(k, v) for k, v in grid.items() if k.partition(".")[0] not in others}
        rows = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
        every += [point(values, method, row) for row in rows]
    return every
