"""Lets a workdir go on under the settings that it began with, after their defaults have changed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from drsjax.settings import Section

# A run.json from 0.1.0 lacks these settings. It took every example and position, as 0 does now.
_ADDED = {"examples": 0, "positions": 0}
_CHANGED = {"rank": 0}  # the defaults that changed when those were added

# Up to 0.2.0 every run was task-incremental, on whole classes of 8-bit images.
_ADDED_DATA = {"scenario": "task", "tasks": "classes", "standardize": False} | dict.fromkeys(
    ("train_size", "validation_size", "test_size", "people_per_task"), 0
)


def _predates(method: str, config: Mapping[str, Any]) -> bool:
    return method in ("drs_kfac", "kfac_summed") and "examples" not in config.get(method, _ADDED)


def completed(method: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, with the values that it implied for settings added since."""
    config = {**config, "data": _ADDED_DATA | config.get("data", {})}
    return {**config, method: _ADDED | config[method]} if _predates(method, config) else config


def earlier_defaults(method: str, config: Mapping[str, Any], settings: Section) -> dict[str, Any]:
    """The values that the stored run had by default, for the `settings` now left at theirs."""
    if not _predates(method, config):
        return {}
    stored, earlier = completed(method, config)[method], _ADDED | _CHANGED
    return {
        field.name: earlier[field.name]
        for field in dataclasses.fields(settings)
        if field.name in earlier
        and stored[field.name] == earlier[field.name] != field.default
        and getattr(settings, field.name) == field.default
    }
